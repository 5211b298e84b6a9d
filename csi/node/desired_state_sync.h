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

// The node's side of its talk with the controller: which volumes it wants, and what it was told.
// It is the only writer of the holder's desired state.
//
// A volume is wanted while it is mounted or a Hold is on it. Whatever the controller says, or fails
// to say, a wanted volume keeps the last spec that it had. A volume that is only kept warm stays
// until a controller that has planned leaves it out.
//
// Safe to call from many threads.
class DesiredStateSync {
 public:
  // Keeps a volume in the desired state, until a mount does.
  struct Hold {
    std::uint64_t revision = 0;      // Of a desired state that has the volume.
    std::set<std::string> pod_uids;  // Pods that are known to be older than this Hold.
    std::shared_ptr<void> release;
    bool writable = false;  // As the sidecar said, once it has been asked to prepare the volume.
  };

  // What the node knows of one volume.
  struct Usage {
    std::uint64_t budget_bytes = 0;            // 0 for no limit, or if the node has no spec for it.
    std::optional<node::VolumeReport> report;  // The latest, if the sidecar has given one.
    bool report_is_current = false;            // The sidecar has answered lately.
  };

  explicit DesiredStateSync(fuse::Holder& holder);

  // Waits for the controller only if the node has no spec for the volume, or was last refused it.
  //   Reason::kControllerDown, Reason::kNoSidecar: no word from that one.  Else: the refusal.
  absl::StatusOr<Hold> Acquire(const std::string& volume_id, const Call& call);

  // Stops wanting the volumes that are no longer mounted or held.
  void UpdateWanted();

  Usage UsageOf(const std::string& volume_id);

  void SetReport(node::NodeReport report);
  void MarkReportStale();
  void AddNotice(const std::string& volume_id, cluster::v1::Notice::Kind kind,
                 std::string_view message, Reason reason = Reason::kNone);

  // ---- For the link to the controller

  // The update, once its sequence is past `sent`; nothing if that does not happen within `limit`.
  std::optional<cluster::v1::NodeUpdate> NextUpdate(std::uint64_t sent, absl::Duration limit);
  // `identity` is the certificate that the orders came for. The sidecar shows it to other nodes.
  void ApplyOrders(const cluster::v1::NodeAssignment& orders, const node::Identity& identity = {});
  void SetConnectionError(const absl::Status& cause);

 private:
  std::uint64_t Changed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasSpec(const std::string& volume_id) const;
  absl::Status Refusal(const std::string& volume_id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Ask(const std::string& volume_id, const Call& call)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Release(const std::string& volume_id);

  fuse::Holder& holder_;
  Mutex mutex_;  // Taken before the holder's.
  CondVar changed_;
  cluster::v1::NodeUpdate update_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, cluster::v1::NodeAssignment::Decision> answers_ ABSL_GUARDED_BY(mutex_);
  std::multiset<std::string> holds_ ABSL_GUARDED_BY(mutex_);
  bool reported_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status connection_status_ ABSL_GUARDED_BY(mutex_) = Error(Code::kUnavailable,
                                                                  "not connected yet");
};

}  // namespace warmset::csi
