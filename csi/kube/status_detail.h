#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/reason.h"
#include "csi/kube/json.h"

namespace warmset::kube {

// A claim's annotation status.warmset.io/detail, which docs/placement.md describes. The controller
// writes it; the webhook, kubectl-warmset and users' scripts read it. Fields are only ever added.
struct StatusDetail {
  struct Prewarm {
    std::uint64_t copies = 0;                     // If 0, none of this struct is written.
    std::optional<std::uint64_t> bytes_per_copy;  // Set once a node has counted them.
    std::uint64_t loaded_bytes = 0;               // The total over all copies.
    std::uint64_t spread_over = 0;  // The number of nodes that share the shards; 0 if not sharded.
    std::uint64_t bytes_per_second = 0;
    std::uint64_t seconds_left = 0;  // Written only while bytes_per_second is not 0.

    bool operator==(const Prewarm&) const = default;
  };

  // Written data that the origin lacks. The totals leave out nodes that have stopped reporting.
  struct Unsent {
    std::uint64_t files = 0;
    std::uint64_t bytes = 0;
    // When the oldest change was made, or the Unix epoch if that is not known. An age would need a
    // write to the claim every second.
    absl::Time since = absl::UnixEpoch();
    std::vector<std::string> nodes;  // If empty, none of this struct is written.
    // The nodes on which an upload has failed or the volume is not open, or that do not report.
    std::vector<std::string> stalled_nodes;

    bool operator==(const Unsent&) const = default;
  };

  // Never fails, since a claim's owner can write anything in the annotation. Invalid fields read as
  // unset. Strings are not sanitized: pass them through Printable before showing them.
  static StatusDetail Parse(std::string_view text);

  // Equal values give equal text. All strings must be valid UTF-8.
  std::string ToJson() const;

  Reason reason = Reason::kNone;  // Why the claim is Failed or Partial.
  // The dataset's WarmthLabel. Empty for a claim that is not valid, which has only a reason, its
  // fingerprint and the fields about writes.
  std::string node_label;
  std::optional<std::uint64_t> bytes;  // Set once a node has listed the dataset.
  std::uint64_t files = 0;  // `files` and `last_refresh` are written only if `bytes` is set.
  std::string last_refresh;
  std::string fingerprint;  // Of the latest listing; with `as_of`, of the first for that time.
  std::string as_of;
  std::optional<std::uint64_t> quota_bytes;  // The namespace's cachePerNode.
  std::uint64_t nodes = 0;  // The number of nodes that have any of the dataset cached.
  std::map<std::string, std::uint64_t> cached_bytes;   // By node; only the warmest nodes.
  TextMap volume_faults;                               // By node.
  std::map<std::string, Reason> volume_fault_reasons;  // By node. Never kNone.
  TextMap disk_faults;                                 // By node.
  Prewarm prewarm;

  Unsent unsent;
  std::uint64_t set_aside_files = 0;  // Stored below .warmset-recovered/ at the origin.
  bool write_race = false;            // The origin does not enforce conditional writes.

  bool operator==(const StatusDetail&) const = default;
};

}  // namespace warmset::kube
