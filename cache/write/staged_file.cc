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
                       std::uint64_t uploaded_size)
    : staging_(staging), inode_(inode), state_{std::move(record)} {
  state_.dirty_since = state_.used_at = Now();
  state_.uploaded_size = uploaded_size;
  if (!state_.filled) return;
  // A missing data file is not reported here. Each later call that needs it fails.
  struct stat status{};
  if (const absl::StatusOr<Fd> file = OpenForReading(); file.ok()) fstat(file->get(), &status);
  state_.size = status.st_size;
  state_.modified = absl::TimeFromTimespec(status.st_mtim);
}

StagedFile::State StagedFile::GetState() const {
  const MutexLock lock(mutex_);
  return state_;
}

absl::Status StagedFile::Save(const StagedFileRecord& next) {
  if (discarded_) return origin::FileError(ESTALE, "the staged file has been discarded");
  StagedFileRecord record = next;
  record.boot_id = BootId();
  if (IsClosedAndDirty(record) && !IsClosedAndDirty(state_)) {
    ASSIGN_OR_RETURN(const Fd file, OpenForReading());
    if (fsync(file.get()) != 0) return staging_.TranslateError(ErrnoError("sync a file"));
  }
  RETURN_IF_ERROR(staging_.Save(Staging::Kind::kFileRecord, inode_, Encode(record),
                                /*durable=*/IsClosedAndDirty(record) || IsClosedAndDirty(state_)));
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
  NoteUse();
}

void StagedFile::NoteUse() {
  state_.used_at = Now();
  if (state_.unlinked || (state_.handles.empty() && !state_.dirty)) hold_.reset();
}

void StagedFile::SetHold(index::PathHolds::Hold hold) {
  const MutexLock lock(mutex_);
  hold_ = std::move(hold);
  NoteUse();
}

absl::Status StagedFile::EndFill(std::uint64_t size) {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  next.filled = true;
  // Filling only part of the file truncates it, which is a change.
  if (size < state_.uploaded_size) next.dirty = true;
  state_.size = size;
  state_.dirty_since = Now();
  return Save(next);
}

// Saves the record before the data changes, so that a crash cannot leave changed data with a clean
// record.
absl::Status StagedFile::MarkDirty() {
  if (!state_.dirty) state_.dirty_since = Now();
  if (!state_.dirty || state_.time_set || !state_.filled) {
    StagedFileRecord next = state_;
    next.filled = next.dirty = true;
    next.time_set = false;
    RETURN_IF_ERROR(Save(next));
  }
  ++state_.changes;
  state_.modified = absl::Now();
  state_.used_at = Now();
  return absl::OkStatus();
}

absl::StatusOr<bool> StagedFile::Write(std::uint64_t offset, std::span<const char> bytes) {
  const MutexLock lock(mutex_);
  if (!state_.filled || offset < uploading_bytes_) return false;
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, O_WRONLY));
  RETURN_IF_ERROR(MarkDirty());
  if (const absl::Status status = WriteAt(file.get(), offset, bytes); !status.ok()) {
    // Restore the size that the kernel has cached.
    std::ignore = ftruncate(file.get(), static_cast<off_t>(state_.size));
    return staging_.TranslateError(status);
  }
  state_.size = std::max(state_.size, offset + bytes.size());
  return true;
}

absl::Status StagedFile::Truncate(std::uint64_t size) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, state_.filled ? O_WRONLY : kNewFile));
  RETURN_IF_ERROR(MarkDirty());
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0)
    return staging_.TranslateError(ErrnoError("truncate a file"));
  state_.size = size;
  return absl::OkStatus();
}

absl::Status StagedFile::SetModified(absl::Time modified) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, O_WRONLY));
  const std::array times = {timespec{.tv_nsec = UTIME_OMIT}, absl::ToTimespec(modified)};
  if (futimens(file.get(), times.data()) != 0)
    return staging_.TranslateError(ErrnoError("set a file's modification time"));
  state_.modified = modified;
  StagedFileRecord next = state_;
  next.time_set = true;
  return Save(next);
}

absl::Status StagedFile::MarkModeSet() {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  next.mode_set = true;
  return Save(next);
}

void StagedFile::MarkUnlinked() {
  const MutexLock lock(mutex_);
  StagedFileRecord next = state_;
  next.unlinked = true;
  // A restarted server that read the old record would upload the file. Remove the record if it
  // cannot be updated.
  if (!Save(next).ok()) staging_.Remove(Staging::Kind::kFileRecord, inode_);
  state_.unlinked = true;
  NoteUse();
}

absl::StatusOr<std::optional<std::size_t>> StagedFile::Read(std::uint64_t offset,
                                                            std::span<char> out) const {
  Fd file;
  {
    const MutexLock lock(mutex_);
    if (!state_.filled || discarded_) return std::nullopt;
    ASSIGN_OR_RETURN(file, OpenForReading());
  }
  std::size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file.get(), &out[done], out.size() - done, static_cast<off_t>(offset + done)));
    if (count < 0) return staging_.TranslateError(ErrnoError("read a file"));
    if (count == 0) break;
    done += count;
  }
  return done;
}

StagedFile::State StagedFile::BeginUpload() {
  const MutexLock lock(mutex_);
  uploading_bytes_ = state_.size;
  state_.dirty_since = Now();
  return state_;
}

void StagedFile::EndUpload(const State& uploaded, const absl::Status& outcome) {
  const MutexLock lock(mutex_);
  uploading_bytes_ = 0;
  state_.upload_error = outcome;
  if (!outcome.ok()) return;
  state_.uploaded_size = uploaded.size;
  if (state_.changes != uploaded.changes) return;
  StagedFileRecord next = state_;
  next.dirty = next.mode_set = false;
  Save(next).IgnoreError();  // On failure the file is uploaded again, which is harmless.
  NoteUse();
}

void StagedFile::Discard() {
  const MutexLock lock(mutex_);
  discarded_ = true;
  hold_.reset();
  staging_.Remove(Staging::Kind::kFileRecord, inode_);
  staging_.Remove(Staging::Kind::kData, inode_);
}

}  // namespace warmset::writing
