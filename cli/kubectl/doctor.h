#pragma once

// Why is a pod slow, or pending? docs/troubleshooting.md lists the answers.

#include <string>
#include <string_view>
#include <vector>

#include "cli/kubectl/cluster_view.h"

namespace warmset::kubectl {

struct Finding {
  enum class Severity {
    kProblem,  // It will last until somebody acts.
    kNote,     // It explains something, and may pass or be intended.
  };

  std::string FixWithCommand() const { return command.empty() ? fix : fix + ": " + command; }

  Severity severity = Severity::kProblem;
  std::string reason;  // One word, which scripts may rely on.
  std::string cause;
  std::string fix;
  std::string command;  // If set, it ends the fix, after a colon. It is there to be copied.
  std::vector<std::string> subjects;  // Such as "pod/train-0". Empty for the driver as a whole.
  std::string claim_uid;              // If it is one claim's trouble, however it is worded.
};

// Problems come first, and what many subjects share is said once. `target` is "pod/NAME",
// "pvc/NAME", a name of either kind, or empty for everything in the cluster.
//   NotFound: there is no such pod, and no such claim of warmset's.
absl::StatusOr<std::vector<Finding>> Diagnose(const ClusterView& cluster, std::string_view target);

}  // namespace warmset::kubectl
