#pragma once

#include <string>
#include <string_view>

namespace warmset::kubectl {

// Shows how long work is going. On a terminal that is one line, which is redrawn and at last
// erased. Anywhere else, such as in a CI log, it is a new line whenever there is news.
class ProgressPrinter {
 public:
  explicit ProgressPrinter(int fd);
  ~ProgressPrinter();
  ProgressPrinter(const ProgressPrinter&) = delete;
  ProgressPrinter& operator=(const ProgressPrinter&) = delete;

  // Both are Printable. `line` is for a terminal; `news` has no running count.
  void Show(std::string_view line, std::string_view news);

 private:
  const int fd_;
  const bool terminal_;
  std::string last_summary_;
};

}  // namespace warmset::kubectl
