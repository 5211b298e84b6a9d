#include "cache/index/path_holds.h"

namespace warmset::index {

PathHolds::Hold PathHolds::Take(const std::string& path, bool below) {
  const MutexLock lock(mutex_);
  const auto held = held_.try_emplace(below ? path + '/' : path).first;
  ++held->second.count;
  return {this, [this, held](const void*) {
            const MutexLock again(mutex_);
            held->second.ended = ++now_;
            if (--held->second.count == 0 && watches_.empty()) held_.erase(held);
          }};
}

std::uint64_t PathHolds::BeginWatch() {
  const MutexLock lock(mutex_);
  return *watches_.insert(now_);
}

PathHolds::Watch::Watch(PathHolds& holds) : holds_(holds), began_(holds.BeginWatch()) {}

PathHolds::Watch::~Watch() {
  const MutexLock lock(holds_.mutex_);
  holds_.watches_.erase(holds_.watches_.find(began_));
  const std::uint64_t oldest = holds_.watches_.empty() ? UINT64_MAX : *holds_.watches_.begin();
  if (oldest <= began_) return;
  std::erase_if(holds_.held_, [&](const auto& held) { return !held.second.During(oldest); });
}

bool PathHolds::Watch::Covers(std::string_view path) const {
  const MutexLock lock(holds_.mutex_);
  if (holds_.held_.empty()) return false;
  const auto held = [this](std::string_view key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(holds_.mutex_) {
    const auto found = holds_.held_.find(key);
    return found != holds_.held_.end() && found->second.During(began_);
  };
  const std::string directory = std::string(path) + '/';
  for (std::size_t at = 0; (at = directory.find('/', at)) != std::string::npos;) {
    if (held(std::string_view(directory).substr(0, ++at))) return true;
  }
  return held(path);
}

bool PathHolds::Watch::CoversSomeOf(const std::string& directory) const {
  if (Covers(directory)) return true;
  const std::string prefix = directory + '/';
  const MutexLock lock(holds_.mutex_);
  for (auto held = holds_.held_.lower_bound(prefix);
       held != holds_.held_.end() && held->first.starts_with(prefix); ++held) {
    if (held->second.During(began_)) return true;
  }
  return false;
}

bool PathHolds::Watch::CoversNothing() const {
  const MutexLock lock(holds_.mutex_);
  return holds_.held_.empty();
}

}  // namespace warmset::index
