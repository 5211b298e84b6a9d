#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/reason.h"
#include "csi/kube/json.h"

namespace warmset::kube {

// A claim's annotation status.warmset.io/detail, which docs/placement.md describes. The controller
// writes it; the webhook, kubectl-warmset and users' scripts read it. Fields are only ever added.
struct StatusDetail {
  struct Prewarm {
    std::uint64_t copies = 0;                     // While it is 0, the rest is not written.
    std::optional<std::uint64_t> bytes_per_copy;  // Once some node has counted them.
    std::uint64_t loaded_bytes = 0;               // Of all copies together.
    std::uint64_t spread_over = 0;                // How many nodes. 0 if each copy is whole.
    std::uint64_t bytes_per_second = 0;
    std::uint64_t seconds_left = 0;  // Written only while bytes_per_second is not 0.

    bool operator==(const Prewarm&) const = default;
  };

  // Never fails, since a claim's owner can write anything there: what is not valid reads as unset.
  // Its strings are as they came, and must be made Printable for a terminal.
  static StatusDetail Parse(std::string_view text);

  // Equal values give equal text. All strings must be valid UTF-8.
  std::string ToJson() const;

  Reason reason = Reason::kNone;  // Why the claim is Failed or Partial.
  // The dataset's WarmthLabel. Empty for a claim that is not valid, which has only a reason.
  std::string node_label;
  std::optional<std::uint64_t> bytes;  // Once some node has listed the dataset.
  std::uint64_t files = 0;             // This and the next are written only with `bytes`.
  std::string last_refresh;
  std::uint64_t nodes = 0;                             // How many hold some of it.
  std::map<std::string, std::uint64_t> cached_bytes;   // By node, for those that hold most.
  TextMap volume_faults;                               // By node.
  std::map<std::string, Reason> volume_fault_reasons;  // By node. Never kNone.
  TextMap disk_faults;                                 // By node.
  Prewarm prewarm;

  bool operator==(const StatusDetail&) const = default;
};

}  // namespace warmset::kube
