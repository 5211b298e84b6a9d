#pragma once

#include <string>
#include <utility>
#include <vector>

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

inline Finding Problem(std::string reason, std::string cause, std::string fix) {
  return {Finding::Severity::kProblem, std::move(reason), std::move(cause), std::move(fix)};
}

inline Finding AsNote(Finding finding) {
  finding.severity = Finding::Severity::kNote;
  return finding;
}

inline Finding Note(std::string reason, std::string cause, std::string fix,
                    std::string command = "") {
  return {Finding::Severity::kNote, std::move(reason), std::move(cause), std::move(fix),
          std::move(command)};
}

}  // namespace warmset::kubectl
