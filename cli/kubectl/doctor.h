#pragma once

// Diagnoses why a pod is slow or pending. docs/troubleshooting.md lists the findings.

#include <string>
#include <string_view>
#include <vector>

#include "cli/kubectl/cluster_view.h"

namespace warmset::kubectl {

struct Finding {
  enum class Severity {
    kProblem,  // Lasts until someone acts.
    kNote,     // Informational: the condition may be temporary or intended.
  };

  std::string FixWithCommand() const { return command.empty() ? fix : fix + ": " + command; }

  Severity severity = Severity::kProblem;
  std::string reason;  // One word, which scripts may rely on.
  std::string cause;
  std::string fix;
  std::string command;  // A command to copy, if any. It is printed after `fix` and a colon.
  std::vector<std::string> subjects;  // Such as "pod/train-0". Empty for the driver as a whole.
  // If set, findings with the same reason and claim are merged, even if their causes differ.
  std::string claim_uid;
};

// Returns problems first, then notes. A finding that several objects share appears once. `target`
// is "pod/NAME", "pvc/NAME", a bare name of either kind, or empty for everything in `cluster`.
//   NotFound: `target` is neither a pod nor a warmset claim.
absl::StatusOr<std::vector<Finding>> Diagnose(const ClusterView& cluster, std::string_view target);

}  // namespace warmset::kubectl
