#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "base/config/options.h"
#include "base/mutex.h"
#include "base/threads.h"
#include "cache/index/index.h"
#include "cache/volume/kernel.h"
#include "cache/volume/view.h"

namespace warmset::volume {

// The options that determine how files are shown: the default owner and modes, and `always-fresh`.
// After the options change, a background thread walks the index and invalidates what the kernel
// cached under the old ones. The index records when the walk is complete, so a server crash does
// not lose a change. Safe to call from many threads.
class ViewOptions {
 public:
  ViewOptions(const DatasetOptions& dataset, index::Index& index, Kernel& kernel);

  void Change(const DatasetOptions& dataset);

  View ViewOf(const index::Tree& tree) const;

 private:
  using Options = std::shared_ptr<const DatasetOptions>;

  void RunInvalidation(const std::stop_token& stop);
  absl::Status Apply(const Options& target, const std::stop_token& stop);
  absl::Status InvalidateAffected(const Options& target, bool defaults_changed,
                                  const std::stop_token& stop);
  void SaveCachedDefaults(const std::string& defaults);

  index::Index& index_;
  Kernel& kernel_;

  mutable Mutex mutex_;
  Options current_ ABSL_GUARDED_BY(mutex_);
  bool invalidating_ ABSL_GUARDED_BY(mutex_) = false;

  // The options that the kernel's cache reflects. Empty or null if they are unknown or mixed. Only
  // the invalidation thread uses these.
  std::string cached_defaults_;
  Options cached_options_;

  ThreadGroup threads_;
};

}  // namespace warmset::volume
