#pragma once

// The objects of csi/kube/objects.h, extended with fields that only kubectl-warmset needs. A field
// that is missing or of the wrong type reads as empty. Text is not sanitized: pass it through
// Printable before showing it.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/status.h"
#include "csi/kube/objects.h"
#include "csi/kube/state.h"
#include "csi/kube/status_detail.h"

namespace warmset::kubectl {

using kube::TextMap;

struct ClaimView : kube::Claim {
  static ClaimView Parse(const kube::Json& object);

  bool Is(kube::State wanted) const { return state == NameOf(wanted); }
  std::string Option(const std::string& key) const;  // Empty if it is not set.
  // The most that its size and its namespace's quota let a node cache.
  std::uint64_t MaxBytesPerNode() const;

  absl::Time created;
  bool ours = false;       // It has warmset's annotations, or its volume is warmset's.
  bool expanding = false;  // Its volume is still smaller than requested_bytes.
  std::string state;       // Empty until the controller has written one.
  std::string message;
  kube::StatusDetail detail;
};

struct PodView : kube::Pod {
  enum class Stage {
    kGated,  // It has warmset's scheduling gate.
    kUnscheduled,
    kMounting,
    kStarting,  // Its volumes are mounted.
    kRunning,
    kFinished,
  };

  static PodView Parse(const kube::Json& object);

  bool Uses(const ClaimView& claim) const;

  Stage stage = Stage::kRunning;
  bool ready = false;
  std::string waiting_reason;  // Why the pod waits, according to the scheduler or kubelet.
  std::string other_gate;      // A scheduling gate that is not warmset's.
  std::string component;       // For warmset's own pods: "controller", "plugin" or "sidecar".
};

struct NodeView : kube::Node {
  static NodeView Parse(const kube::Json& object);

  absl::Time created;
  std::map<std::string, std::uint64_t> warmth;  // Percent, by the label's name.
  std::optional<std::uint64_t> room_bytes;      // Set while the node reports to the controller.
  std::optional<std::uint64_t> capacity_bytes;
  bool down = false;                        // Kubernetes says that it is not ready.
  std::string disconnected_since;           // See kube::kDisconnectedKey.
  std::string fault;                        // Why any of its cache disks are offline.
  std::vector<std::string> unsent_volumes;  // See kube::kUnsentKey.
};

struct EventView {
  static EventView Parse(const kube::Json& object);

  std::string object_uid;
  std::string reason;
  std::string message;
  absl::Time last_seen;
  std::string node;  // For warmset's own Events: the node concerned, if any.
  std::string object_name;
  Reason error_reason = Reason::kNone;
};

// A DaemonSet or a Deployment.
struct WorkloadView {
  static WorkloadView Parse(const kube::Json& object);

  std::string name;
  bool lacks_pods = false;  // Some pod of its current template has yet to be made.
};

struct CsiDriverView {
  static CsiDriverView Parse(const kube::Json& object);

  std::string name;
};

struct LeaseView {
  static LeaseView Parse(const kube::Json& object);

  absl::Time renewed;
};

// Whether warmset is its provisioner.
bool IsOurs(const kube::StorageClass& storage_class);

// Parses what kubectl printed: a List, one object, or nothing at all. T is one of the views above,
// or kube::StorageClass.
template <typename T>
absl::StatusOr<std::vector<T>> ParseAll(std::string_view json);

}  // namespace warmset::kubectl
