#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/mutex.h"
#include "fuse/mount/connection.h"
#include "fuse/mount/journal.h"

namespace warmset::fuse {

// How the requests that a dead server had read get their answers.
enum class Replay {
  kAuto,  // The kernel sends them again, if it can.
  kOwn,   // We take them from the journal.
};

// What it does to carry a request out.
enum class Effect {
  kNone,    // It can be run twice at once, or its caller let go while it runs.
  kSync,    // It changes nothing that the kernel knows, so its caller can be let go.
  kChange,  // The kernel's idea of the volume depends on its answer.
};
Effect EffectOf(std::string_view request);

// In the `unique` of a request that the kernel sends again.
inline constexpr std::uint64_t kResentBit = std::uint64_t{1} << 63;

// The requests of one connection, from the kernel to their answers. Each is in the journal for all
// of that time. Safe to call from many threads.
//
// A request may be answered twice, by two threads or two servers. The kernel takes the first. But
// one with an effect is never carried out again once it is answered, since it could undo a later
// one.
class Requests {
 public:
  struct Waiter {
    std::uint64_t unique;
    pid_t thread;  // 0 if it is outside the mounter's PID namespace.
    Effect effect;
  };

  static absl::StatusOr<std::unique_ptr<Requests>> Open(
      std::shared_ptr<const Connection> connection);

  // The INIT that an earlier server received; empty if none did.
  std::string_view saved_init() const { return journal_->init(); }

  // Call once, before Receive. Returns those of an earlier server's requests that the kernel will
  // not send again.
  std::vector<std::string> Recover(Replay replay);

  // Whether an earlier server had read it.
  bool IsRepeated(std::string_view request) const;

  // Waits for the next request that needs an answer. False once the connection has ended.
  bool Receive(std::string& request);

  // Like writev(2). The first piece is the fuse_out_header.
  ssize_t Answer(std::span<const iovec> reply);
  void Refuse(std::uint64_t unique, int error);

  // Those that have no answer yet.
  std::vector<Waiter> Waiters() const;
  std::optional<std::string> Find(std::uint64_t unique) const;

  const Connection& connection() const { return *connection_; }
  bool writable() const { return journal_->writable(); }
  std::size_t max_write_bytes() const { return journal_->max_write_bytes(); }

 private:
  Requests(std::shared_ptr<const Connection> connection, std::unique_ptr<Journal> journal)
      : connection_(std::move(connection)), journal_(std::move(journal)) {}

  void SaveAnswer(std::span<const iovec> reply);
  std::optional<std::size_t> TakeSlot();
  void Track(std::size_t slot, std::string_view request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Free(std::size_t slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<const Connection> connection_;
  const std::unique_ptr<Journal> journal_;

  mutable Mutex mutex_;
  CondVar slot_freed_;
  std::vector<std::size_t> free_slots_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::uint64_t, std::size_t> slot_by_unique_ ABSL_GUARDED_BY(mutex_);
  std::unordered_set<std::uint64_t> inherited_ ABSL_GUARDED_BY(mutex_);
};

std::uint64_t UniqueOf(std::string_view request);
bool IsInit(std::string_view request);

}  // namespace warmset::fuse
