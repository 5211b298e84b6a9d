#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "base/metrics/series.h"
#include "base/mutex.h"

namespace warmset::metrics {

// Counts operations by their `kind` and `result`, which must both come from small fixed sets. Safe
// to call from many threads.
class OutcomeCounters {
 public:
  void Count(std::string kind, std::string result) {
    const MutexLock lock(mutex_);
    ++counts_[{std::move(kind), std::move(result)}];
  }

  void AddTo(const Series& series, const char* name, const char* help) const {
    const MutexLock lock(mutex_);
    for (const auto& [outcome, count] : counts_)
      series.With("kind", outcome.first).With("result", outcome.second).Counter(name, count, help);
  }

 private:
  mutable Mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::uint64_t> counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::metrics
