#pragma once

#include <string>
#include <string_view>

namespace warmset::kubectl {

// Shows the progress of a long operation. On a terminal it redraws one line, and erases the line at
// the end. Elsewhere, such as in a CI log, it prints a new line whenever the summary changes.
class ProgressPrinter {
 public:
  explicit ProgressPrinter(int fd);
  ~ProgressPrinter();
  ProgressPrinter(const ProgressPrinter&) = delete;
  ProgressPrinter& operator=(const ProgressPrinter&) = delete;

  // Both must be Printable. `line` is for a terminal. `summary` must have no running count.
  void Show(std::string_view line, std::string_view summary);

 private:
  const int fd_;
  const bool terminal_;
  std::string last_summary_;
};

}  // namespace warmset::kubectl
