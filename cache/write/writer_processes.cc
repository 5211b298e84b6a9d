#include "cache/write/writer_processes.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/files.h"

namespace warmset::writing {
namespace {

constexpr std::size_t kMaxThreads = 1024;

// 0 if it is not known.
pid_t ProcessOf(pid_t thread) {
  constexpr std::string_view kLine = "\nTgid:";
  const std::string status = ReadFile(fmt::format("/proc/{}/status", thread)).value_or("");
  const std::size_t line = status.find(kLine);
  if (line == std::string::npos) return 0;
  return static_cast<pid_t>(std::strtol(&status[line + kLine.size()], nullptr, 10));
}

}  // namespace

void Authors::Add(pid_t thread) {
  const MutexLock lock(mutex_);
  if (everybody_ || processes_.contains(thread)) return;
  everybody_ = (processes_[thread] = ProcessOf(thread)) == 0 || processes_.size() == kMaxThreads;
}

bool Authors::Include(pid_t thread) const {
  const MutexLock lock(mutex_);
  if (everybody_ || processes_.contains(thread)) return true;
  const pid_t process = ProcessOf(thread);
  return process == 0 || std::ranges::any_of(processes_, [&](const auto& author) {
           return author.second == process;
         });
}

}  // namespace warmset::writing
