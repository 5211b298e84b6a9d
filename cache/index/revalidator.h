#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/index/index.h"
#include "cache/origin/origin.h"

namespace warmset::index {

// Brings single names in line with the origin, between listings. Safe to call from many threads.
//
// A name has one check under way at a time, and callers who ask meanwhile share the next. A check
// may hang in a system call, so another thread lets its callers go.
class Revalidator {
 public:
  struct Options {
    std::string file_name;            // See Merge::Begin.
    std::function<void()> on_change;  // After each edit, which leaves stale names.
    absl::Duration timeout = absl::Seconds(3);
    // Once a caller has waited in vain, nobody waits for this long, or until a check succeeds.
    absl::Duration pause = absl::Seconds(30);
  };

  Revalidator(Index& index, origin::Origin& origin, Options options)
      : index_(index), origin_(origin), options_(std::move(options)) {}
  ~Revalidator() { Close(); }

  // Calls `done` once the index has what the origin said of the name after this call began, or
  // once that has failed or taken too long. Unless the origin is writable, it makes no directory
  // and leaves any directory alone. The empty name stands for all the names in the directory.
  void Check(Inode directory, const std::string& name, std::function<void()> done);

  // Lets all callers go, now and from now on.
  void Close();

 private:
  using Name = std::pair<Inode, std::string>;
  using Ticket = std::uint64_t;  // Callers are numbered as they come.

  struct Waiter {
    absl::Time deadline;
    std::function<void()> done;
  };

  void Work(const std::stop_token& stop);
  void Watch(const std::stop_token& stop);
  void Release(const std::vector<Ticket>& tickets) ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Status Update(const Name& name, const std::stop_token& stop);
  absl::Status ListAgain(Inode directory, const std::stop_token& stop);
  void InspectNewDirectories(Inode directory, std::vector<origin::Entry>& page, absl::Time until,
                             const std::stop_token& stop);
  // Nothing if there is no such file.
  absl::StatusOr<std::optional<origin::Entry>> Ask(const std::string& key,
                                                   const std::stop_token& stop);
  void NoteAnswer(absl::Time asked);

  Index& index_;
  origin::Origin& origin_;
  const Options options_;

  Mutex mutex_;
  Ticket next_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<Ticket, Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  // The names that are queued or being checked, each with the callers of its next check.
  std::map<Name, std::vector<Ticket>> names_ ABSL_GUARDED_BY(mutex_);
  std::deque<Name> queue_ ABSL_GUARDED_BY(mutex_);
  int workers_ ABSL_GUARDED_BY(mutex_) = 0;
  bool watching_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time paused_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time quiet_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();  // Of the log.

  ThreadGroup threads_;
};

}  // namespace warmset::index
