#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/mutex.h"
#include "base/status.h"
#include "csi/node/call.h"
#include "fuse/mount/holder.h"
#include "proto/cluster.pb.h"

namespace warmset::csi {

// The node's side of the sync with the controller. It tracks which volumes the node wants, and
// applies the controller's assignments. It is the only writer of the holder's desired state.
//
// A volume is wanted while it is mounted, has a Hold, or may have unsent files. A wanted volume
// keeps its last spec even if the controller refuses it or omits it, so a restarted server still
// has the credentials for its uploads. A volume that is only prewarmed stays until the controller
// omits it from an assignment that is not marked `unplanned`.
//
// Safe to call from many threads.
class DesiredStateSync {
 public:
  // Keeps a volume in the desired state until it is mounted.
  struct Hold {
    std::uint64_t revision = 0;      // The revision of a desired state that has the volume.
    std::set<std::string> pod_uids;  // Pods that are known to be older than this Hold.
    std::shared_ptr<void> release;
    std::string claim_namespace;
    // These two are set from the sidecar's reply to Prepare.
    bool writable = false;
    std::uint64_t scratch_bytes = 0;
    std::string shared_id;  // Set only for kubelet's id of an inline volume: the id to acquire.
  };

  // What the node knows of one volume.
  struct Usage {
    std::uint64_t budget_bytes = 0;            // 0 for no limit, or if the node has no spec for it.
    std::optional<node::VolumeReport> report;  // The sidecar's latest report, if any.
    bool report_is_current = false;            // The sidecar has replied recently.
  };

  explicit DesiredStateSync(fuse::Holder& holder);

  // Waits for the controller only if the node has no spec for the volume, or if the controller's
  // last reply was a refusal.
  //   Reason::kControllerDown: the controller has not replied.
  //   Reason::kNoSidecar: the sidecar has not reported.
  //   Any other error is the controller's refusal.
  absl::StatusOr<Hold> Acquire(const std::string& volume_id, const Call& call);

  // Sets VolumeSpec::mount_group of a volume that has a Hold. Returns a revision that has it.
  std::uint64_t SetMountGroup(const std::string& volume_id, const std::string& group);

  // Recomputes the wanted volumes from the current mounts, Holds and report.
  void UpdateWanted();

  Usage UsageOf(const std::string& volume_id);
  // The sidecar's latest report on the volume, which may be idle. Empty if there is none.
  node::VolumeReport LastReportOf(const std::string& volume_id);

  void SetReport(node::NodeReport report);
  void MarkReportStale();
  void AddNotice(const std::string& volume_id, cluster::v1::Notice::Kind kind,
                 std::string_view message, Reason reason = Reason::kNone);

  // ---- For the controller client

  // Returns the update once its sequence exceeds `sent`, or nullopt after at most `timeout`.
  std::optional<cluster::v1::NodeUpdate> NextUpdate(std::uint64_t sent, absl::Duration timeout);
  // `identity` is the certificate of the connection that the assignment arrived on. The sidecar
  // presents it to other nodes.
  void ApplyAssignment(const cluster::v1::NodeAssignment& assignment,
                       const node::Identity& identity = {});
  void SetConnectionError(const absl::Status& cause);

  struct Links {
    bool controller = false;  // Its last stream has brought an assignment, and no error since.
    bool sidecar = false;     // It has reported recently.
  };
  Links GetLinks();

 private:
  std::uint64_t Changed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasSpec(const std::string& volume_id) const;
  absl::Status Refusal(const std::string& volume_id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status RequestSpec(const std::string& volume_id, const Call& call)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Release(const std::string& volume_id);

  fuse::Holder& holder_;
  Mutex mutex_;  // Lock order: before the holder's mutex.
  CondVar changed_;
  cluster::v1::NodeUpdate update_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, cluster::v1::NodeAssignment::Decision> replies_ ABSL_GUARDED_BY(mutex_);
  std::multiset<std::string> holds_ ABSL_GUARDED_BY(mutex_);
  bool reported_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status connection_status_ ABSL_GUARDED_BY(mutex_) = Error(Code::kUnavailable,
                                                                  "not connected yet");
};

}  // namespace warmset::csi
