#include "cache/write/staged_file.h"

#include <sys/stat.h>

#include <array>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"

namespace warmset::writing {
namespace {

absl::Time Now() { return Clock::Real().Now(); }

}  // namespace

StagedFile::StagedFile(const Staging& staging, Inode inode, StagedFileRecord record,
                       std::uint64_t sent_size)
    : staging_(staging), inode_(inode), state_{std::move(record)} {
  state_.dirty_since = state_.used_at = Now();
  state_.sent_size = sent_size;
  if (!state_.filled) return;
  // If it is gone, so much the worse for each later call, which says so.
  struct stat status{};
  if (const absl::StatusOr<Fd> file = OpenToSend(); file.ok()) fstat(file->get(), &status);
  state_.size = status.st_size;
  state_.modified = absl::TimeFromTimespec(status.st_mtim);
}

StagedFile::State StagedFile::Look() const {
  const MutexLock lock(mutex_);
  return state_;
}

absl::Status StagedFile::Save(const StagedFileRecord& next) {
  if (discarded_) return origin::Refuse(ESTALE, "its staged copy has been discarded");
  StagedFileRecord record = next;
  record.boot = BootId();
  if (IsStranded(record) && !IsStranded(state_)) {
    ASSIGN_OR_RETURN(const Fd file, OpenToSend());
    if (fsync(file.get()) != 0) return staging_.Explain(ErrnoError("sync a file"));
  }
  RETURN_IF_ERROR(staging_.Save(Staging::Kind::kDraft, inode_, Encode(record),
                                /*durable=*/IsStranded(record) || IsStranded(state_)));
  static_cast<StagedFileRecord&>(state_) = std::move(record);
  return absl::OkStatus();
}

absl::Status StagedFile::Open(Handle handle, const origin::Caller& caller) {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  next.handles.insert(handle);
  next.caller = caller;
  state_.used_at = Now();
  return Save(next);
}

void StagedFile::Close(std::optional<Handle> handle) {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  std::erase_if(next.handles, [&](Handle open) { return handle.value_or(open) == open; });
  if (const absl::Status saved = Save(next); !saved.ok()) {
    LogWarning("{}", Message(saved));
    state_.handles = next.handles;
  }
  Rest();
}

void StagedFile::Rest() {
  state_.used_at = Now();
  if (state_.unlinked || (state_.handles.empty() && !state_.dirty)) hold_.reset();
}

void StagedFile::SetHold(index::PathHolds::Hold hold) {
  const MutexLock lock(mutex_);
  hold_ = std::move(hold);
  Rest();
}

absl::Status StagedFile::EndFill(std::uint64_t size) {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  next.filled = true;
  // Part of the file is a change to it.
  if (size < state_.sent_size) next.dirty = true;
  state_.size = size;
  state_.dirty_since = Now();
  return Save(next);
}

// The record goes first, so that no crash leaves a change that it does not tell of.
absl::Status StagedFile::Soil() {
  if (!state_.dirty) state_.dirty_since = Now();
  if (!state_.dirty || state_.dated || !state_.filled) {
    StagedFileRecord next = state_;
    next.filled = next.dirty = true;
    next.dated = false;
    RETURN_IF_ERROR(Save(next));
  }
  ++state_.changes;
  state_.modified = absl::Now();
  state_.used_at = Now();
  return absl::OkStatus();
}

absl::StatusOr<bool> StagedFile::Write(std::uint64_t offset, std::span<const char> bytes) {
  const MutexLock lock(mutex_);
  if (!state_.filled || offset < sending_bytes_) return false;
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, O_WRONLY));
  RETURN_IF_ERROR(Soil());
  if (const absl::Status status = WriteAt(file.get(), offset, bytes); !status.ok()) {
    std::ignore =
        ftruncate(file.get(), static_cast<off_t>(state_.size));  // As the kernel believes.
    return staging_.Explain(status);
  }
  state_.size = std::max(state_.size, offset + bytes.size());
  return true;
}

absl::Status StagedFile::Truncate(std::uint64_t size) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, state_.filled ? O_WRONLY : kNewFile));
  RETURN_IF_ERROR(Soil());
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0)
    return staging_.Explain(ErrnoError("truncate a file"));
  state_.size = size;
  return absl::OkStatus();
}

absl::Status StagedFile::Date(absl::Time modified) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, O_WRONLY));
  const std::array times = {timespec{.tv_nsec = UTIME_OMIT}, absl::ToTimespec(modified)};
  if (futimens(file.get(), times.data()) != 0) return staging_.Explain(ErrnoError("date a file"));
  state_.modified = modified;
  StagedFileRecord next = state_;
  next.dated = true;
  return Save(next);
}

absl::Status StagedFile::MarkStyled() {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  next.styled = true;
  return Save(next);
}

void StagedFile::MarkUnlinked() {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  next.unlinked = true;
  // A successor that knows no better would send it, so it must then know nothing.
  if (!Save(next).ok()) staging_.Remove(Staging::Kind::kDraft, inode_);
  state_.unlinked = true;
  Rest();
}

absl::StatusOr<std::optional<std::size_t>> StagedFile::Read(std::uint64_t offset,
                                                            std::span<char> out) const {
  Fd file;
  {
    const MutexLock lock(mutex_);
    if (!state_.filled || discarded_) return std::nullopt;
    ASSIGN_OR_RETURN(file, OpenToSend());
  }
  std::size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file.get(), &out[done], out.size() - done, static_cast<off_t>(offset + done)));
    if (count < 0) return staging_.Explain(ErrnoError("read a file"));
    if (count == 0) break;
    done += count;
  }
  return done;
}

StagedFile::State StagedFile::BeginSending() {
  const MutexLock lock(mutex_);
  sending_bytes_ = state_.size;
  state_.dirty_since = Now();
  return state_;
}

void StagedFile::EndSending(const State& sent, const absl::Status& outcome) {
  const MutexLock lock(mutex_);
  sending_bytes_ = 0;
  state_.fault = outcome;
  if (!outcome.ok()) return;
  state_.sent_size = sent.size;
  if (state_.changes != sent.changes) return;
  StagedFileRecord next = state_;
  next.dirty = next.styled = false;
  Save(next).IgnoreError();  // Then it is sent again, which does no harm.
  Rest();
}

void StagedFile::Discard() {
  const MutexLock lock(mutex_);
  discarded_ = true;
  hold_.reset();
  staging_.Remove(Staging::Kind::kDraft, inode_);
  staging_.Remove(Staging::Kind::kData, inode_);
}

}  // namespace warmset::writing
