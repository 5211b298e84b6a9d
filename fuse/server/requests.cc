#include "fuse/server/requests.h"

#include <linux/fuse.h>

#include <algorithm>
#include <array>

#include "base/clock.h"
#include "base/log.h"
#include "fuse/mount/capabilities.h"
#include "fuse/mount/notify.h"

namespace warmset::fuse {
namespace {

fuse_in_header HeaderOf(std::string_view request) {
  fuse_in_header header{};
  request.copy(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

// The server keeps no lookup counts, so it ignores FORGET. It also ignores INTERRUPT, which the
// kernel sends for any signal: honouring it would turn a SIGCHLD into a failed read or a SIGBUS.
// Session handles readers that are killed.
bool NeedsReply(std::string_view request) {
  const std::uint32_t opcode = HeaderOf(request).opcode;
  return request.size() >= sizeof(fuse_in_header) && opcode != FUSE_FORGET &&
         opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

}  // namespace

std::uint64_t UniqueOf(std::string_view request) { return HeaderOf(request).unique; }

bool IsInit(std::string_view request) { return HeaderOf(request).opcode == FUSE_INIT; }

Effect EffectOf(std::string_view request) {
  static constexpr auto kChanges = std::to_array<std::uint32_t>(
      {FUSE_SETATTR, FUSE_MKNOD, FUSE_SYMLINK, FUSE_LINK, FUSE_MKDIR, FUSE_UNLINK, FUSE_RMDIR,
       FUSE_RENAME, FUSE_RENAME2, FUSE_OPEN, FUSE_CREATE, FUSE_WRITE, FUSE_RELEASE});
  const std::uint32_t opcode = HeaderOf(request).opcode;
  if (opcode == FUSE_FLUSH || opcode == FUSE_FSYNC) return Effect::kSync;
  return std::ranges::count(kChanges, opcode) > 0 ? Effect::kChange : Effect::kNone;
}

absl::StatusOr<std::unique_ptr<Requests>> Requests::Open(
    std::shared_ptr<const Connection> connection) {
  ASSIGN_OR_RETURN(std::unique_ptr<Journal> journal, Journal::Map(connection->journal));
  return std::unique_ptr<Requests>(new Requests(std::move(connection), std::move(journal)));
}

std::vector<std::string> Requests::Recover(Replay replay) {
  const MutexLock lock(mutex_);
  std::vector<std::string> requests;
  for (std::size_t slot = 0; slot < journal_->slots(); ++slot) {
    const std::string_view request = journal_->Request(slot);
    const std::string_view reply = NeedsReply(request) ? journal_->SavedReply(slot) : "";
    if (!reply.empty()) std::ignore = write(connection_->device.get(), reply.data(), reply.size());
    if (NeedsReply(request) && reply.empty()) {
      Track(slot, requests.emplace_back(request));
      inherited_.insert(UniqueOf(request));
    } else {
      Free(slot);
    }
  }
  if (journal_->init().empty()) return requests;  // This is the connection's first server.

  // libfuse would reject a resent INIT as a duplicate, and that would end the mount.
  if (replay == Replay::kJournal || !Offers(journal_->init(), kResends) ||
      std::ranges::any_of(requests, IsInit) || !Resend(*connection_).ok()) {
    LogInfo("taking over {}: {} requests from the journal", connection_->volume_id,
            requests.size());
    return requests;
  }
  LogInfo("taking over {}: the kernel resends {} requests", connection_->volume_id,
          requests.size());
  for (const auto& [unique, slot] : std::exchange(slot_by_unique_, {})) Free(slot);
  return {};
}

bool Requests::IsRepeated(std::string_view request) const {
  const MutexLock lock(mutex_);
  return (UniqueOf(request) & kResentBit) != 0 || inherited_.contains(UniqueOf(request));
}

std::optional<std::string_view> Requests::Receive(std::string& storage, bool interruptible) {
  while (const std::optional<std::size_t> slot = TakeSlot()) {
    const std::span<char> buffer = journal_->Slot(*slot);
    const ssize_t size = read(connection_->device.get(), buffer.data(), buffer.size());
    const bool interrupted = size < 0 && errno == EINTR;
    if (size < 0 && !interrupted && errno != ENOENT) {
      const absl::Status error = ErrnoError("read a request");
      if (!connection_->Alive()) return std::nullopt;
      LogWarning("{}", Message(error));
      Clock::Real().SleepFor(absl::Milliseconds(100), {});
    }
    std::string_view request(buffer.data(), std::max<ssize_t>(size, 0));
    if (HeaderOf(request).opcode != FUSE_WRITE) request = storage.assign(request);

    const MutexLock lock(mutex_);
    if (!NeedsReply(request)) {
      Free(*slot);
      if (interrupted && interruptible) return request;
      continue;
    }
    Track(*slot, request);
    return request;
  }
  return std::nullopt;
}

void Requests::SaveReply(std::span<const iovec> reply) {
  const MutexLock lock(mutex_);
  const auto slot =
      slot_by_unique_.find(static_cast<const fuse_out_header*>(reply.front().iov_base)->unique);
  if (slot == slot_by_unique_.end() || EffectOf(journal_->Request(slot->second)) == Effect::kNone)
    return;
  std::string bytes;
  for (const iovec& piece : reply)
    bytes.append(static_cast<const char*>(piece.iov_base), piece.iov_len);
  journal_->SaveReply(slot->second, bytes);
}

ssize_t Requests::SendReply(std::span<const iovec> reply) {
  if (writable()) SaveReply(reply);
  // Send the reply before freeing the slot. If we die in between, our successor only replies again.
  const ssize_t result =
      writev(connection_->device.get(), reply.data(), static_cast<int>(reply.size()));
  const int error = errno;
  {
    const MutexLock lock(mutex_);
    const auto* header = static_cast<const fuse_out_header*>(reply.front().iov_base);
    if (const auto replied = slot_by_unique_.extract(header->unique)) Free(replied.mapped());
  }
  errno = error;
  return result;
}

void Requests::SendError(std::uint64_t unique, int error) {
  fuse_out_header header{.len = sizeof header, .error = -error, .unique = unique};
  SendReply(std::array{iovec{&header, sizeof header}});
}

std::vector<Requests::PendingRequest> Requests::PendingRequests() const {
  std::vector<PendingRequest> pending;
  const MutexLock lock(mutex_);
  pending.reserve(slot_by_unique_.size());
  for (const auto& [unique, slot] : slot_by_unique_) {
    const std::string_view request = journal_->Request(slot);
    pending.push_back({unique, static_cast<pid_t>(HeaderOf(request).pid), EffectOf(request)});
  }
  return pending;
}

std::optional<std::string> Requests::Find(std::uint64_t unique) const {
  const MutexLock lock(mutex_);
  const auto found = slot_by_unique_.find(unique);
  if (found == slot_by_unique_.end()) return std::nullopt;
  return std::string(journal_->Request(found->second));
}

std::optional<std::size_t> Requests::TakeSlot() {
  const MutexLock lock(mutex_);
  while (free_slots_.empty()) {
    if (journal_->Grow()) return journal_->slots() - 1;
    if (!connection_->Alive()) return std::nullopt;
    slot_freed_.WaitFor(mutex_, absl::Seconds(1));
  }
  const std::size_t slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void Requests::Track(std::size_t slot, std::string_view request) {
  if (IsInit(request)) journal_->SaveInit(request);
  slot_by_unique_[UniqueOf(request)] = slot;
}

void Requests::Free(std::size_t slot) {
  journal_->Clear(slot);
  free_slots_.push_back(slot);
  slot_freed_.NotifyOne();
}

}  // namespace warmset::fuse
