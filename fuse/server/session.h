#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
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

// The threads that serve one connection, taking over from whoever served it before.
//
// Each worker sleeps in read(2) and answers a hit itself; more start as they are needed. A watchdog
// looks after the two kinds of request that would otherwise hang. One whose worker is stuck on a
// disk is run again by another thread. One whose reader has been killed is failed, since the kernel
// lets no process die while we owe it an answer. Neither is done to a change; see Effect.
//
// There is no way to stop a session but to end its connection or its process. A server that is
// asked to leave just exits, so that every upgrade takes the path that a crash does.
class Session {
 public:
  // A writable mount needs the volume's `writer`.
  static absl::StatusOr<std::unique_ptr<Session>> Start(
      std::shared_ptr<const Connection> connection, std::shared_ptr<volume::Volume> volume,
      Replay replay, std::shared_ptr<writing::Writer> writer = nullptr);

  // Waits for the connection to end.
  ~Session();

 private:
  struct Worker {
    std::atomic<std::uint64_t> serving = 0;  // A request's unique; 0 between requests.
    // The watchdog's own.
    std::uint64_t seen_serving = 0;
    int ticks = 0;
  };

  Session(std::shared_ptr<volume::Volume> volume, std::shared_ptr<writing::Writer> writer,
          std::shared_ptr<Dispatcher> dispatcher);

  void TakeOver(Replay replay);
  // The worker begins with `request`, unless that is empty.
  void StartWorker(std::string request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work(std::list<Worker>::iterator self, std::string request);
  // False when the worker should end.
  bool Next(std::string& request);
  void KeepOneReceiving() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Watch(const std::stop_token& stop);
  void RescueStuck();
  void ReleaseKilled(std::set<std::uint64_t>& waited);

  const std::shared_ptr<volume::Volume> volume_;
  const std::shared_ptr<writing::Writer> writer_;
  const std::shared_ptr<Dispatcher> dispatcher_;
  const int max_workers_;  // Not counting those that are stuck.

  Mutex mutex_;
  std::list<Worker> workers_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> inherited_ ABSL_GUARDED_BY(mutex_);  // From the last server.
  int receiving_ ABSL_GUARDED_BY(mutex_) = 0;
  int stuck_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::uint64_t, int> rescues_ ABSL_GUARDED_BY(mutex_);  // By unique.

  ThreadGroup threads_;
};

}  // namespace warmset::fuse
