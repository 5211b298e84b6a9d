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

// The options that say how files are shown: the default owner and modes, and `always-fresh`. After
// an edit it walks the index, and has the kernel drop what it learned under the old ones. The index
// notes when that is done, so that a server's death loses no edit. Safe to call from many threads.
class Appearance {
 public:
  Appearance(const DatasetOptions& dataset, index::Index& index, Kernel& kernel);

  void Change(const DatasetOptions& dataset);

  View Now(const index::Tree& tree) const;

 private:
  using Options = std::shared_ptr<const DatasetOptions>;

  void KeepTelling(const std::stop_token& stop);
  absl::Status Tell(const Options& wanted, const std::stop_token& stop);
  absl::Status Walk(const Options& wanted, bool owners, const std::stop_token& stop);
  void Record(const std::string& owners);

  index::Index& index_;
  Kernel& kernel_;

  mutable Mutex mutex_;
  Options current_ ABSL_GUARDED_BY(mutex_);
  bool telling_ ABSL_GUARDED_BY(mutex_) = false;

  // What the kernel goes by; empty if that is unknown or mixed. Only for the thread that tells.
  std::string told_owners_;
  Options told_fresh_;

  ThreadGroup threads_;
};

}  // namespace warmset::volume
