#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/volume/volume.h"
#include "fuse/mount/connection.h"
#include "fuse/server/dispatcher.h"

namespace warmset::fuse {

// The threads that serve one connection. A session takes over from the connection's previous
// server, if there was one.
//
// Each worker blocks in read(2), and replies to cache hits itself. More workers start on demand. A
// watchdog handles the two kinds of request that would otherwise hang. If a request's worker is
// stuck on a disk, another thread runs the request again. If a request's caller has been killed,
// the request is failed, because the kernel does not let a process exit while it waits for our
// reply. A request that changes the volume is never run again, and is asked to stop instead of
// being failed; see Effect.
//
// A session stops only when its connection or its process ends. A server that is asked to stop
// simply exits, so every upgrade uses the same recovery path as a crash.
class Session {
 public:
  // The journal outlives every call on the layer.
  using MakeLayer = std::function<std::shared_ptr<scratch::Layer>(Journal&)>;

  // A mount with a scratch layer needs `make_layer`, and any other writable one the volume's
  // `writer`.
  static absl::StatusOr<std::unique_ptr<Session>> Start(
      std::shared_ptr<const Connection> connection, std::shared_ptr<volume::Volume> volume,
      Replay replay, std::shared_ptr<writing::Writer> writer = nullptr,
      const MakeLayer& make_layer = nullptr);

  // Waits for the connection to end.
  ~Session();

 private:
  struct Worker {
    std::atomic<std::uint64_t> serving = 0;  // The request's FUSE id (`unique`), or 0.
    std::optional<pthread_t> receiver;       // Its thread, while it waits for a request.
    // Used only by the watchdog.
    std::uint64_t seen_serving = 0;
    int ticks = 0;
  };

  Session(std::shared_ptr<volume::Volume> volume, std::shared_ptr<writing::Writer> writer,
          std::shared_ptr<Dispatcher> dispatcher);

  void TakeOver(Replay replay);
  // The worker begins with `request`, unless that is empty.
  void StartWorker(std::string request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work(std::list<Worker>::iterator self, std::string storage);
  // Gets the next request, which is empty if the wait was interrupted. Returns nothing when the
  // worker should exit.
  std::optional<std::string_view> Next(Worker& self, std::string& storage);
  void KeepOneReceiving() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Watch(const std::stop_token& stop);
  void InterruptIdleWorkers();
  void RetryStuck();
  void FailKilledCallers(std::set<std::uint64_t>& waited);

  const std::shared_ptr<volume::Volume> volume_;
  const std::shared_ptr<writing::Writer> writer_;
  const std::shared_ptr<Dispatcher> dispatcher_;
  const int max_workers_;  // Not counting those that are stuck.

  Mutex mutex_;
  std::list<Worker> workers_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> inherited_ ABSL_GUARDED_BY(mutex_);  // From the previous server.
  int receiving_ ABSL_GUARDED_BY(mutex_) = 0;
  int stuck_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::uint64_t, int> retries_ ABSL_GUARDED_BY(mutex_);  // By unique.

  ThreadGroup threads_;
};

}  // namespace warmset::fuse
