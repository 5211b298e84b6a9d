#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/mutex.h"
#include "base/status.h"
#include "csi/common/driver.h"
#include "csi/node/call.h"
#include "csi/node/desired_state_sync.h"
#include "fuse/mount/holder.h"
#include "proto/csi.pb.h"

namespace warmset::csi {

// CSI's node service, without gRPC. A volume is one FUSE mount at its staging path, and a bind
// mount of that for each pod. An inline volume has no staging path: it is mounted at the target of
// its first pod on the node, and further pods get a bind mount of any such target.
//
// Each call is idempotent: it reads the mount table and reaches the requested state. OK from Stage
// or Publish means that a live mount of the volume is at the path. An error means that no new mount
// is there.
//
// Unstage and Unpublish need neither the sidecar nor the controller, unless the volume has unsent
// files. They then wait for the uploads, and fail with Unavailable and Reason::kUnsentFiles if some
// remain. Unpublish waits before it unmounts, which holds up the pod's deletion and so a drain. It
// leaves out open files, which may be another pod's. Unstage unmounts first, and waits for all.
//
// Safe to call from many threads.
class Mounter {
 public:
  Mounter(fuse::Holder& holder, DesiredStateSync& state_sync, std::string control_address,
          std::string selinux_context = "")
      : holder_(holder),
        state_sync_(state_sync),
        control_address_(std::move(control_address)),
        selinux_context_(std::move(selinux_context)) {}

  absl::Status Stage(const spec::NodeStageVolumeRequest& request, const Call& call);
  absl::Status Unstage(const spec::NodeUnstageVolumeRequest& request, const Call& call);
  absl::Status Publish(const spec::NodePublishVolumeRequest& request, const Call& call);
  absl::Status Unpublish(const spec::NodeUnpublishVolumeRequest& request, const Call& call);

  // Reports cached bytes out of the volume's budget, and cached files out of all files. The numbers
  // come from the sidecar's last report, because a system call on the mount could hang.
  absl::StatusOr<spec::NodeGetVolumeStatsResponse> Stats(
      const spec::NodeGetVolumeStatsRequest& request);

 private:
  class VolumeLock;
  struct Prepared {
    std::set<std::string> pod_uids;
    std::uint64_t scratch_bytes = 0;
  };

  absl::StatusOr<bool> IsLive(const std::string& volume_id, const std::string& path) const;
  absl::StatusOr<DesiredStateSync::Hold> Prepare(
      const std::string& volume_id, const Call& call,
      const std::optional<std::string>& mount_group = std::nullopt);
  absl::Status PublishInline(const std::string& kubelet_id, const std::string& target,
                             bool read_only, const Call& call);
  absl::Status MountOrBind(const std::string& volume_id, const std::string& target,
                           std::uint64_t scratch_bytes, const Call& call);
  absl::Status MountUnlessLive(const std::string& volume_id, const std::string& path, bool writable,
                               const Call& call, std::uint64_t scratch_bytes = 0);
  std::optional<std::uint64_t> TakePrepared(const std::string& volume_id,
                                            const std::string& pod_uid);
  absl::StatusOr<bool> TakesWrites(const std::string& volume_id, const std::string& path);
  absl::Status WaitForUploads(const std::string& volume_id, bool skip_open_files, const Call& call);

  fuse::Holder& holder_;
  DesiredStateSync& state_sync_;
  const std::string control_address_;
  const std::string selinux_context_;

  Mutex mutex_;
  CondVar unlocked_;
  std::set<std::string> locked_ ABSL_GUARDED_BY(mutex_);
  // By volume: the pods that existed before Stage prepared the volume. Publish need not prepare it
  // again for them.
  std::map<std::string, Prepared> prepared_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::csi
