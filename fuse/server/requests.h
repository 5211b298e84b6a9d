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

// How a new server gets the requests that a dead server had read but not replied to.
enum class Replay {
  kAuto,     // The kernel resends them if it can. Otherwise like kJournal.
  kJournal,  // The server reads them from the journal.
};

// The side effects of executing a request.
enum class Effect {
  kNone,    // It may run twice concurrently, and may be failed with EINTR while it runs.
  kSync,    // It changes nothing that the kernel caches, so it may be failed with EINTR.
  kChange,  // The kernel's cached state depends on the reply.
};
Effect EffectOf(std::string_view request);

// Set in the `unique` of a request that the kernel resends.
inline constexpr std::uint64_t kResentBit = std::uint64_t{1} << 63;

// Receives the requests of one connection, and sends their replies. Each request stays in the
// journal until its reply is sent. Safe to call from many threads.
//
// Two threads or two servers may reply to the same request, and the kernel uses the first reply.
// But a request with side effects is never executed again once it has a reply, because that could
// undo a later request.
class Requests {
 public:
  struct PendingRequest {
    std::uint64_t unique;
    pid_t thread;  // 0 if it is outside the mounter's PID namespace.
    Effect effect;
  };

  static absl::StatusOr<std::unique_ptr<Requests>> Open(
      std::shared_ptr<const Connection> connection);

  // The INIT that an earlier server received; empty if none did.
  std::string_view saved_init() const { return journal_->init(); }

  // Call once, before Receive. Returns the earlier server's pending requests, unless the kernel
  // will resend them.
  std::vector<std::string> Recover(Replay replay);

  // Whether an earlier server had already read the request.
  bool IsRepeated(std::string_view request) const;

  // Waits for the next request that needs a reply. Returns nothing once the connection has ended.
  // If `interruptible`, a signal ends the wait, and the result is empty.
  //
  // The request is copied to `storage`, because a reply from another thread could free its slot
  // while the handler still uses it. A WRITE is not, so it is valid only until its reply. It is
  // large, and nobody replies for a change that has begun.
  std::optional<std::string_view> Receive(std::string& storage, bool interruptible = false);

  // Like writev(2). The first piece is the fuse_out_header.
  ssize_t SendReply(std::span<const iovec> reply);
  void SendError(std::uint64_t unique, int error);

  // The requests that have no reply yet.
  std::vector<PendingRequest> PendingRequests() const;
  std::optional<std::string> Find(std::uint64_t unique) const;

  const Connection& connection() const { return *connection_; }
  bool writable() const { return journal_->writable(); }
  Journal& journal() { return *journal_; }
  std::size_t max_write_bytes() const { return journal_->max_write_bytes(); }

 private:
  Requests(std::shared_ptr<const Connection> connection, std::unique_ptr<Journal> journal)
      : connection_(std::move(connection)), journal_(std::move(journal)) {}

  void SaveReply(std::span<const iovec> reply);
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
