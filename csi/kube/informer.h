#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mutex.h"
#include "csi/kube/api.h"
#include "csi/kube/objects.h"

namespace warmset::kube {

// A local cache of every object of type T, which is one of the types in objects.h. A thread keeps
// the cache current by listing and watching. While the API server is unreachable, the cache keeps
// its last contents. Safe to call from many threads.
template <typename T>
class Informer {
 public:
  using Objects = std::map<std::string, T>;  // By ObjectRef::Key.

  explicit Informer(Api& api, std::string field_selector = "")
      : api_(api),
        field_selector_(std::move(field_selector)),
        thread_([this](const std::stop_token& stop) { ListAndWatch(stop); }) {}

  // Increases whenever the contents change. It is 0 until the first list completes.
  std::uint64_t generation() const {
    const MutexLock lock(mutex_);
    return generation_;
  }

  std::optional<T> Find(const std::string& key) const {
    const MutexLock lock(mutex_);
    const auto found = objects_.find(key);
    return found == objects_.end() ? std::nullopt : std::optional(found->second);
  }

  Objects All() const {
    const MutexLock lock(mutex_);
    return objects_;
  }

  // `visit` runs under the informer's lock.
  template <typename Visitor>
  void Visit(const Visitor& visit) const {
    const MutexLock lock(mutex_);
    for (const auto& [key, object] : objects_) visit(object);
  }

 private:
  void ListAndWatch(const std::stop_token& stop) {
    const std::string collection(T::kCollection);
    const auto changed = [this](const Json& object, bool deleted) { Apply(object, deleted); };
    Backoff backoff(absl::Milliseconds(200), absl::Seconds(10));
    std::string version;
    while (!stop.stop_requested()) {
      const absl::Status status =
          version.empty() ? List(collection, version, stop)
                          : api_.Watch(collection, field_selector_, version, changed, stop);
      if (status.ok()) {
        backoff.Reset();
      } else if (status.code() == Code::kOutOfRange) {
        version.clear();
      } else if (!stop.stop_requested()) {
        LogWarning("cannot list or watch {}: {}", collection, Message(status));
      }
      Clock::Real().SleepFor(backoff.Next(), stop);
    }
  }

  absl::Status List(const std::string& collection, std::string& version,
                    const std::stop_token& stop) {
    Objects listed;
    const auto add = [&](const Json& object) {
      listed.emplace(ObjectRef::Of(object).Key(), T::Parse(object));
    };
    ASSIGN_OR_RETURN(version, api_.List(collection, field_selector_, add, stop));
    const MutexLock lock(mutex_);
    objects_ = std::move(listed);
    ++generation_;
    return absl::OkStatus();
  }

  void Apply(const Json& object, bool deleted) {
    const std::string key = ObjectRef::Of(object).Key();
    T parsed = T::Parse(object);
    const MutexLock lock(mutex_);
    if (deleted) {
      generation_ += objects_.erase(key);
    } else if (const auto [at, added] = objects_.try_emplace(key); added || at->second != parsed) {
      at->second = std::move(parsed);
      ++generation_;
    }
  }

  Api& api_;
  const std::string field_selector_;
  mutable Mutex mutex_;
  Objects objects_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
  std::jthread thread_;
};

}  // namespace warmset::kube
