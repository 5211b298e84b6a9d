#include "cache/write/writer_processes.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/files.h"

namespace warmset::writing {
namespace {

constexpr std::size_t kMaxThreads = 1024;

// Returns 0 if the thread's process is unknown.
pid_t ProcessOf(pid_t thread) {
  constexpr std::string_view kLine = "\nTgid:";
  const std::string status = ReadFile(fmt::format("/proc/{}/status", thread)).value_or("");
  const std::size_t line = status.find(kLine);
  if (line == std::string::npos) return 0;
  return static_cast<pid_t>(std::strtol(&status[line + kLine.size()], nullptr, 10));
}

}  // namespace

void WriterProcesses::Add(pid_t thread) {
  const MutexLock lock(mutex_);
  if (match_all_ || processes_.contains(thread)) return;
  match_all_ = (processes_[thread] = ProcessOf(thread)) == 0 || processes_.size() == kMaxThreads;
}

bool WriterProcesses::Contains(pid_t thread) const {
  const MutexLock lock(mutex_);
  if (match_all_ || processes_.contains(thread)) return true;
  const pid_t process = ProcessOf(thread);
  return process == 0 || std::ranges::any_of(processes_, [&](const auto& writer) {
           return writer.second == process;
         });
}

}  // namespace warmset::writing
