#include "cache/write/staged_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/log.h"

namespace warmset::writing {
namespace {

absl::Status HoleError() {
  return origin::FileError(ESTALE, "another client has replaced the file's old contents");
}

}  // namespace

StagedFile::StagedFile(const Staging& staging, Clock& clock, Inode inode, StagedFileRecord record)
    : staging_(staging), clock_(clock), inode_(inode), state_{std::move(record)} {
  state_.unsent_since = state_.attempted_at = state_.used_at = clock_.Now();
  if (!state_.dirty) base_changes_ = 0;
  if (!state_.filled) return;
  // A missing data file is not reported here. Each later call that needs it fails.
  struct stat status{};
  const absl::StatusOr<Fd> file = OpenForReading();
  if (!file.ok() || fstat(file->get(), &status) != 0) return;
  state_.size = status.st_size;
  state_.modified = absl::TimeFromTimespec(status.st_mtim);
  state_.unsent_since = absl::TimeFromTimespec(status.st_ctim);
  const MutexLock lock(mutex_);
  CutHolesAtEnd().IgnoreError();  // A crash may have interrupted Truncate.
}

StagedFile::State StagedFile::GetState() const {
  const MutexLock lock(mutex_);
  return state_;
}

absl::Status StagedFile::Edit(const std::function<void(StagedFileRecord&)>& edit) {
  if (discarded_) return origin::FileError(ESTALE, "the staged file has been discarded");
  StagedFileRecord record = state_;
  edit(record);
  record.boot_id = BootId();
  const bool is_synced = IsClosedAndDirty(state_) && record.holes == state_.holes;
  if (IsClosedAndDirty(record) && !is_synced) {
    ASSIGN_OR_RETURN(const Fd file, OpenForReading());
    if (fsync(file.get()) != 0) return staging_.TranslateError(ErrnoError("sync a file"));
  }
  RETURN_IF_ERROR(staging_.Save(Staging::Kind::kFileRecord, inode_, Encode(record),
                                /*durable=*/IsClosedAndDirty(record) || IsClosedAndDirty(state_)));
  static_cast<StagedFileRecord&>(state_) = std::move(record);
  return absl::OkStatus();
}

absl::Status StagedFile::Open(Handle handle, const origin::Caller& caller,
                              const std::optional<origin::Access>& access) {
  const MutexLock lock(mutex_);
  state_.used_at = clock_.Now();
  return Edit([&](StagedFileRecord& record) {
    record.handles.insert(handle);
    record.caller = caller;
    if (!record.mode_set) record.access = access;
  });
}

void StagedFile::Close(std::optional<Handle> handle) {
  const auto close = [&](StagedFileRecord& record) {
    std::erase_if(record.handles, [&](Handle open) { return handle.value_or(open) == open; });
    if (!record.handles.empty() && handle != record.truncated_by) return;
    // A save that nobody waits for any more must not replace what others have written since.
    if (record.kind == ChangeKind::kReplace) record.kind = ChangeKind::kModify;
    record.truncated = record.keeps_old_file = false;
  };
  const MutexLock lock(mutex_);
  if (const absl::Status saved = Edit(close); !saved.ok()) {
    LogWarning("{}", Message(saved));
    close(state_);
  }
  NoteUse();
}

bool StagedFile::NoteWriterKilled() {
  const MutexLock lock(mutex_);
  if (!state_.IsUnsent() || !state_.keeps_old_file) return false;
  const auto mark = [](StagedFileRecord& record) { record.obstacle = Obstacle::kWriterKilled; };
  if (!Edit(mark).ok()) mark(state_);
  return true;
}

void StagedFile::Resume() {
  const MutexLock lock(mutex_);
  if (state_.obstacle != Obstacle::kWriterKilled) return;
  Edit([](StagedFileRecord& record) { record.obstacle = Obstacle::kNone; }).IgnoreError();
}

void StagedFile::NoteUse() {
  state_.used_at = clock_.Now();
  if (!state_.IsInUse()) hold_.reset();
}

void StagedFile::SetHold(index::PathHolds::Hold hold) {
  const MutexLock lock(mutex_);
  hold_ = std::move(hold);
  NoteUse();
}

absl::Status StagedFile::EndFill(std::uint64_t size) {
  const MutexLock lock(mutex_);
  state_.size = size;
  // Filling only part of the file truncates it, which is a change.
  if (size < state_.sent_size)
    return MarkChanged(ChangeKind::kModify, {size, state_.sent_size - size});
  return Edit([](StagedFileRecord& record) { record.filled = true; });
}

absl::Status StagedFile::EndFillAsNewFile(std::uint64_t size) {
  const MutexLock lock(mutex_);
  state_.size = size;
  return MarkChanged(size == 0 ? ChangeKind::kAppend : ChangeKind::kModify);
}

absl::Status StagedFile::EndFillWithHole(bool are_gone) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Fd file, BeginFill());
  if (ftruncate(file.get(), static_cast<off_t>(state_.sent_size)) != 0)
    return staging_.TranslateError(ErrnoError("extend a file"));
  state_.size = state_.sent_size;
  return Edit([&](StagedFileRecord& record) {
    record.filled = true;
    record.rebased = are_gone;
    record.holes = Holes::Before(record.sent_size);
  });
}

absl::Status StagedFile::FillHoles(
    const Holes& holes, const std::function<absl::Status(ByteRange, const Fd& data)>& copy) {
  if (holes.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Fd data, staging_.OpenData(inode_, O_WRONLY));
  for (const ByteRange& hole : holes.ranges()) RETURN_IF_ERROR(copy(hole, data));
  const MutexLock lock(mutex_);
  return Edit(
      [&](StagedFileRecord& record) { record.holes = record.holes.Without(holes.ranges()); });
}

// Otherwise a file that grew again would get its old bytes back.
absl::Status StagedFile::CutHolesAtEnd() {
  if (state_.holes.end() <= state_.size) return absl::OkStatus();
  state_.holes = state_.holes.Within({0, state_.size});
  return Edit([](StagedFileRecord&) {});
}

// Saves the record before the data changes, so that a crash cannot leave changed data with a record
// that does not say so. Most writes find the record as it should be, and save nothing.
absl::Status StagedFile::MarkChanged(ChangeKind kind, ByteRange range) {
  if (kind == ChangeKind::kModify && state_.truncated) kind = ChangeKind::kReplace;
  kind = std::max(kind, state_.kind);
  Obstacle obstacle = state_.obstacle;
  if (obstacle == Obstacle::kWriterKilled) obstacle = Obstacle::kNone;  // Another writer goes on.
  if (obstacle == Obstacle::kNameTaken) obstacle = Obstacle::kConflict;

  if (!state_.dirty) state_.unsent_since = state_.attempted_at = clock_.Now();
  if (!state_.dirty || !state_.filled || state_.time_set || state_.kind != kind ||
      state_.obstacle != obstacle || (state_.commit && state_.commit->is_latest)) {
    RETURN_IF_ERROR(Edit([&](StagedFileRecord& record) {
      record.filled = record.dirty = true;
      record.time_set = false;
      record.kind = kind;
      record.obstacle = obstacle;
      if (record.commit) record.commit->is_latest = false;
    }));
  }
  changed_.Mark(range, ++state_.changes);
  state_.modified = absl::Now();
  state_.used_at = clock_.Now();
  return absl::OkStatus();
}

absl::StatusOr<bool> StagedFile::Write(std::uint64_t offset, std::span<const char> bytes,
                                       bool has_append_flag) {
  const MutexLock lock(mutex_);
  const bool append = state_.IsAppend(offset, has_append_flag);
  if (!state_.filled || offset < state_.uploading_bytes) return false;
  if (!state_.holes.empty() && !append && state_.rebased) return HoleError();
  if (!state_.holes.Within({offset, bytes.size()}).empty()) return false;
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, O_WRONLY));
  const std::uint64_t from = std::min(offset, state_.size);  // Any gap is filled with zeros.
  RETURN_IF_ERROR(MarkChanged(append ? ChangeKind::kAppend : ChangeKind::kModify,
                              {from, offset + bytes.size() - from}));
  std::string merged;
  const std::uint64_t first = std::max(offset, protected_offset_);
  const std::uint64_t end =
      std::min(offset + bytes.size(), protected_offset_ + protected_bytes_.size());
  if (first < end) {
    merged.assign(bytes.data(), bytes.size());
    protected_bytes_.copy(&merged[first - offset], end - first, first - protected_offset_);
    bytes = merged;
  }
  if (const absl::Status status = WriteAt(file.get(), offset, bytes); !status.ok()) {
    // Restore the size that the kernel has cached.
    std::ignore = ftruncate(file.get(), static_cast<off_t>(state_.size));
    return staging_.TranslateError(status);
  }
  state_.size = std::max(state_.size, offset + bytes.size());
  return true;
}

void StagedFile::Protect(std::uint64_t offset, std::string_view bytes) {
  const MutexLock lock(mutex_);
  protected_offset_ = offset;
  protected_bytes_ = std::string(bytes);
}

absl::Status StagedFile::Truncate(std::uint64_t size, Handle handle) {
  const MutexLock lock(mutex_);
  if (!state_.holes.empty() && state_.rebased && size > 0) return HoleError();
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, state_.filled ? O_WRONLY : kNewFile));
  if (size == 0) {
    RETURN_IF_ERROR(Edit([&](StagedFileRecord& record) {
      record.truncated_by = handle;
      record.keeps_old_file = record.base.version != origin::kNoFile;
      record.truncated = record.filled = record.dirty = true;
      record.kind = ChangeKind::kReplace;
      record.rebased = false;
      record.holes = Holes();
    }));
    state_.unsent_since = state_.attempted_at = clock_.Now();
  }
  const std::uint64_t from = std::min(size, state_.size);
  const std::uint64_t to = std::max({size, state_.size, state_.sent_size});
  RETURN_IF_ERROR(MarkChanged(ChangeKind::kModify, {from, to - from}));
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0)
    return staging_.TranslateError(ErrnoError("truncate a file"));
  state_.size = size;
  return CutHolesAtEnd();
}

absl::Status StagedFile::SetModified(absl::Time modified) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Fd file, staging_.OpenData(inode_, O_WRONLY));
  const std::array times = {timespec{.tv_nsec = UTIME_OMIT}, absl::ToTimespec(modified)};
  if (futimens(file.get(), times.data()) != 0)
    return staging_.TranslateError(ErrnoError("set a file's modification time"));
  state_.modified = modified;
  return Edit([](StagedFileRecord& record) {
    record.time_set = true;
    if (record.commit) record.commit->is_latest = false;
  });
}

absl::Status StagedFile::SetAccess(const origin::Access& access) {
  const MutexLock lock(mutex_);
  return Edit([&](StagedFileRecord& record) {
    record.mode_set = true;
    record.access = access;
    if (record.commit) record.commit->is_latest = false;
  });
}

absl::StatusOr<std::optional<StagedFile::BytesRead>> StagedFile::Read(std::uint64_t offset,
                                                                      std::span<char> out) const {
  Fd file;
  Holes holes;
  {
    const MutexLock lock(mutex_);
    if (!state_.filled || discarded_) return std::nullopt;
    holes = state_.holes.Within({offset, out.size()});
    if (!holes.empty() && state_.rebased) return HoleError();
    ASSIGN_OR_RETURN(file, OpenForReading());
  }
  std::size_t done = origin::TotalBytes(holes.ranges()) == out.size() ? out.size() : 0;
  while (done < out.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file.get(), &out[done], out.size() - done, static_cast<off_t>(offset + done)));
    if (count < 0) return staging_.TranslateError(ErrnoError("read a file"));
    if (count == 0) break;
    done += count;
  }
  return BytesRead{done, std::move(holes)};
}

std::uint64_t StagedFile::LastChange(ByteRange range) const {
  const MutexLock lock(mutex_);
  return changed_.LastChange(range);
}

std::vector<ByteRange> StagedFile::RangesToCopy(std::uint64_t size,
                                                const origin::WriteFeatures& features) const {
  if (!features.copies_ranges) return {};
  const MutexLock lock(mutex_);
  const origin::Object& base = state_.base;
  const bool has_base_bytes = !state_.rebased && base.size == state_.sent_size;
  std::vector<ByteRange> ranges;
  if (state_.kind == ChangeKind::kAppend && (has_base_bytes || state_.rebased)) {
    ranges = {{0, base.size}};
  } else if (has_base_bytes && base_changes_) {
    ranges = changed_.UnchangedSince(*base_changes_, std::min(size, base.size));
  } else if (has_base_bytes) {
    for (const ByteRange& hole : state_.holes.ranges()) {
      if (const ByteRange chunks = ChangeMap::ChunksInside(hole); chunks.size > 0)
        ranges.push_back(chunks);
    }
  }
  if (base.version == origin::kNoFile || origin::TotalBytes(ranges) <= origin::kUploadPartBytes ||
      (features.copies_only_whole && ranges != std::vector{ByteRange{0, base.size}})) {
    ranges.clear();
  }
  return ranges;
}

absl::Status StagedFile::Move(const std::string& path) {
  const MutexLock lock(mutex_);
  return Edit([&](StagedFileRecord& record) { record.base.key = path; });
}

absl::Status StagedFile::SetBaseVersion(const std::string& old_version, const std::string& now) {
  const MutexLock lock(mutex_);
  if (state_.base.version != old_version || old_version == origin::kNoFile || old_version == now)
    return absl::OkStatus();
  return Edit([&](StagedFileRecord& record) { record.base.version = now; });
}

void StagedFile::MarkUnlinked() {
  const MutexLock lock(mutex_);
  // A restarted server that read the old record would upload the file. Remove the record if it
  // cannot be updated.
  if (!Edit([](StagedFileRecord& record) { record.unlinked = true; }).ok())
    staging_.Remove(Staging::Kind::kFileRecord, inode_);
  state_.unlinked = true;
  NoteUse();
}

void StagedFile::Discard() {
  const MutexLock lock(mutex_);
  discarded_ = true;
  hold_.reset();
  staging_.Remove(Staging::Kind::kFileRecord, inode_);
  staging_.Remove(Staging::Kind::kData, inode_);
}

StagedFile::State StagedFile::BeginUpload() {
  const MutexLock lock(mutex_);
  state_.uploading_bytes = state_.size;
  return state_;
}

void StagedFile::EndUpload() {
  const MutexLock lock(mutex_);
  state_.uploading_bytes = 0;
}

absl::Status StagedFile::SaveCommit(PendingCommit commit, std::uint64_t changes) {
  const MutexLock lock(mutex_);
  commit.is_latest = changes == state_.changes && commit.staged_size == state_.size;
  if (state_.commit && state_.commit->token == commit.token) return absl::OkStatus();
  RETURN_IF_ERROR(Edit([&](StagedFileRecord& record) {
    record.commit = commit.token.empty() ? std::nullopt : std::optional(commit);
  }));
  commit_changes_ = changes;
  return absl::OkStatus();
}

absl::Status StagedFile::ConfirmCommit(const std::string& version, bool acknowledged) {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(Edit([&](StagedFileRecord& record) {
    const PendingCommit commit = *std::exchange(record.commit, std::nullopt);
    record.base.version = version;
    record.base.size = commit.object_size;
    record.sent_size = commit.staged_size;
    record.exclusive = record.keeps_old_file = false;
    record.obstacle = Obstacle::kNone;
    if (!commit.is_latest) return;
    // What is left then is an append of nothing, which yields to any other client's write.
    if (!commit.lacks_attributes) record.dirty = record.mode_set = false;
    record.kind = ChangeKind::kAppend;
    // An empty upload is only a shell's first close, and the replacing goes on.
    if (acknowledged && commit.staged_size > 0) record.truncated = false;
  }));
  base_changes_ = state_.dirty ? commit_changes_ : state_.changes;
  state_.unsent_since = clock_.Now();
  NoteUse();
  return absl::OkStatus();
}

absl::Status StagedFile::Rebase(const origin::Object& base) {
  const MutexLock lock(mutex_);
  const std::uint64_t size = state_.size;
  return Edit([&](StagedFileRecord& record) {
    record.base = base;
    record.rebased = true;
    record.truncated = false;
    record.obstacle = Obstacle::kNone;
    record.commit.reset();
    // Opening a file to create it must not touch the one that another node has created meanwhile.
    if (record.kind == ChangeKind::kAppend && size == record.sent_size) record.dirty = false;
  });
}

absl::Status StagedFile::Acknowledge() {
  const MutexLock lock(mutex_);
  if (!state_.truncated || state_.dirty || state_.size == 0) return absl::OkStatus();
  return Edit([](StagedFileRecord& record) { record.truncated = false; });
}

absl::Status StagedFile::SetObstacle(Obstacle obstacle) {
  const MutexLock lock(mutex_);
  if (state_.obstacle == obstacle) return absl::OkStatus();
  return Edit([&](StagedFileRecord& record) { record.obstacle = obstacle; });
}

void StagedFile::SetMultipartFailures(int count) {
  const MutexLock lock(mutex_);
  state_.multipart_failures = count;
}

void StagedFile::NoteUploadResult(const absl::Status& status) {
  const MutexLock lock(mutex_);
  state_.attempted_at = clock_.Now();
  if (absl::IsCancelled(status)) return;
  state_.upload_error = status;
  state_.failures = status.ok() ? 0 : state_.failures + 1;
  if (status.ok()) state_.multipart_failures = 0;
}

}  // namespace warmset::writing
