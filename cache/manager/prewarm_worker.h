#pragma once

#include <functional>
#include <optional>
#include <set>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/fetch/throttle.h"
#include "cache/manager/index_version.h"
#include "cache/manager/refresher.h"
#include "cache/volume/admission.h"
#include "proto/node.pb.h"

namespace warmset::manager {

// Carries out one volume's WarmOrder: loads what it selects, and whatever of that is lost or new
// from then on. It saves nothing, since the index and the store say what is left to do. Keeping
// the data from eviction is the caller's part. Safe to call from many threads.
class PrewarmWorker {
 public:
  // `drop_unselected` erases the volume's cached data that nobody keeps.
  PrewarmWorker(volume::Volume& volume, const Refresher& refresher,
                std::function<void(const std::stop_token&)> drop_unselected)
      : volume_(volume), refresher_(refresher), drop_unselected_(std::move(drop_unselected)) {}
  ~PrewarmWorker() { Stop(); }

  // `spec` has a WarmOrder. Work goes on undisturbed unless it asks something new, or has new keys.
  // With `on_listed` the order is new, and a listing that is older will not do. It is called, on
  // another thread, once that is seen to.
  void Keep(const node::VolumeSpec& spec, const volume::AdmissionRequest& admission,
            std::function<void()> on_listed);
  void Stop();

  // Nothing while it is stopped.
  std::optional<node::WarmReport> Report() const;

  // A report that says only which request it answers.
  static node::WarmReport Echo(const node::VolumeSpec& spec);

 private:
  class Shift;

  volume::Volume& volume_;
  const Refresher& refresher_;
  const std::function<void(const std::stop_token&)> drop_unselected_;
  fetch::Throttle throttle_{Clock::Real()};

  mutable Mutex mutex_;
  node::VolumeSpec essence_ ABSL_GUARDED_BY(mutex_);  // What the shift goes by, of its spec.
  std::stop_source shift_over_ ABSL_GUARDED_BY(mutex_);
  std::optional<node::WarmReport> report_ ABSL_GUARDED_BY(mutex_);
  IndexVersion edition_ ABSL_GUARDED_BY(mutex_);          // That the report speaks for,
  std::set<std::string> faults_ ABSL_GUARDED_BY(mutex_);  // and what was wrong with disks then.

  ThreadGroup threads_;
};

}  // namespace warmset::manager
