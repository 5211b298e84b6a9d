#include "cli/kubectl/progress_printer.h"

#include <sys/ioctl.h>

#include <cstdlib>

#include "base/files.h"

namespace warmset::kubectl {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool IsTerminal(int fd) {
  const char* kind = std::getenv("TERM");
  return isatty(fd) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// Truncates `line` to the terminal's width, because a wrapped line cannot be erased.
std::string_view Truncated(std::string_view line, int fd) {
  winsize size{};
  std::size_t end = ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
  // Do not cut a UTF-8 character in two.
  while (end > 0 && end < line.size() && (line[end] & 0xc0) == 0x80) --end;
  return line.substr(0, end);
}

}  // namespace

ProgressPrinter::ProgressPrinter(int fd) : fd_(fd), terminal_(IsTerminal(fd)) {}

ProgressPrinter::~ProgressPrinter() {
  if (terminal_) WriteAll(fd_, kEraseLine).IgnoreError();
}

void ProgressPrinter::Show(std::string_view line, std::string_view summary) {
  if (terminal_) {
    WriteAll(fd_, fmt::format("{}{}", kEraseLine, Truncated(line, fd_))).IgnoreError();
  } else if (last_summary_ != summary) {
    last_summary_ = summary;
    WriteAll(fd_, last_summary_ + "\n").IgnoreError();
  }
}

}  // namespace warmset::kubectl
