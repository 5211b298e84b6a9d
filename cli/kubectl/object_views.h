#pragma once

// The few fields of Kubernetes' objects that the plugin uses, and the JSON that kubectl gives and
// takes. A field that is missing or of the wrong type reads as empty: a claim's owner can write
// anything into its status. Text is as it came, and must be made Printable for a terminal.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/status.h"
#include "csi/kube/state.h"

namespace warmset::kubectl {

using TextMap = std::map<std::string, std::string>;

struct Ref {
  std::string name_space;
  std::string name;
  std::string uid;
};

// status.warmset.io/detail, which docs/placement.md describes.
struct Detail {
  struct Prewarm {
    std::uint64_t copies = 0;
    std::uint64_t bytes_per_copy = 0;
    std::uint64_t loaded_bytes = 0;
    std::uint64_t spread_over = 0;
    std::uint64_t bytes_per_second = 0;
    std::uint64_t seconds_left = 0;
  };

  std::optional<std::uint64_t> bytes;  // Once some node has listed it.
  std::uint64_t files = 0;
  std::string last_refresh;
  std::string node_label;
  std::uint64_t nodes = 0;                            // How many hold some of it.
  std::map<std::string, std::uint64_t> cached_bytes;  // Of those that hold most.
  TextMap volume_faults;                              // By node.
  TextMap disk_faults;
  Prewarm prewarm;
};

struct ClaimView {
  bool Is(csi::State wanted) const { return state == NameOf(wanted); }
  std::string Option(const std::string& key) const;  // Empty if it is not set.

  Ref ref;
  absl::Time created;
  bool ours = false;  // It has warmset's annotations, or its volume is warmset's.
  bool deleting = false;
  TextMap options;  // The `warmset.io/` annotations, without that prefix.
  std::string storage_class;
  std::string volume_name;  // Empty until it is bound.
  std::uint64_t requested_bytes = 0;
  bool expanding = false;  // Its volume is yet to have that size.
  std::string state;       // Empty until the controller has spoken.
  std::string message;
  Detail detail;
};

struct PodView {
  enum class Stage {
    kGated,  // By warmset.
    kUnscheduled,
    kMounting,
    kStarting,  // It has its volumes.
    kRunning,
    kFinished,
  };

  bool Uses(const ClaimView& claim) const;

  Ref ref;
  absl::Time created;
  std::string node;
  std::vector<std::string> claims;  // By name, those of its ephemeral volumes included.
  Stage stage = Stage::kRunning;
  bool ready = false;
  std::string holdup;     // What the scheduler or kubelet says that it waits for.
  std::string component;  // Of one of warmset's own: "controller", "plugin" or "sidecar".
};

struct NodeView {
  std::string name;
  std::map<std::string, std::uint64_t> warmth;  // Percent, by the label's name.
  std::optional<std::uint64_t> room_bytes;      // While it reports to the controller.
  std::optional<std::uint64_t> capacity_bytes;
  std::string fault;  // Of its disks.
};

struct EventView {
  std::string subject_uid;
  std::string reason;
  std::string message;
  absl::Time last_seen;
};

struct StorageClass {
  std::string name;
  bool ours = false;
};

struct LeaseView {
  absl::Time renewed;
};

// For any T above that is an object. `json` is a List, one object, or nothing at all.
template <typename T>
absl::StatusOr<std::vector<T>> ParseAll(std::string_view json);

struct NewClaim {
  std::string name;
  std::string name_space;  // Empty for kubectl's default.
  TextMap options;
  std::string storage_class;
  std::uint64_t bytes = 0;
  bool writable = false;
};

std::string ManifestOf(const NewClaim& claim);

// A merge patch that sets `options`, and removes those that are empty. With `forget_state` it
// removes the state too, which the controller then writes anew.
std::string PatchOf(const TextMap& options, bool forget_state);

// Exactly, as Kubernetes writes it: "200Gi".
std::string QuantityOf(std::uint64_t bytes);

}  // namespace warmset::kubectl
