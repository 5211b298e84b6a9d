#include "cache/write/file_operations.h"

#include <sys/stat.h>

#include "absl/time/clock.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "cache/write/await.h"

namespace warmset::writing {
namespace {

using origin::FileError;

constexpr std::uint64_t kMaxFileBytes = 5 * 1024 * kGiB;  // As in S3.
constexpr std::uint64_t kReclaimStepBytes = 64 * kMiB;

absl::StatusOr<std::string> ReadBlocking(volume::Volume& volume, Inode file, std::uint64_t offset,
                                         std::size_t size, const std::stop_token& stop) {
  return Await<std::string>(stop, [&](const auto& deliver) {
    volume.Read(file, offset, size,
                [deliver](const absl::StatusOr<volume::Volume::Pieces>& pieces) {
                  if (!pieces.ok()) return deliver(pieces.status());
                  std::string bytes;
                  for (const std::span<const char> piece : *pieces)
                    bytes.append(piece.data(), piece.size());
                  deliver(std::move(bytes));
                });
  });
}

}  // namespace

origin::Access AccessForNewEntry(const Attributes& directory, const origin::Caller& caller,
                                 std::uint32_t mode, bool is_directory) {
  const bool inherits = (directory.mode & S_ISGID) != 0;
  return {caller.uid, inherits ? directory.gid : caller.gid,
          (mode & (ACCESSPERMS | S_ISVTX)) | (inherits && is_directory ? S_ISGID : 0U)};
}

absl::StatusOr<Attributes> FileOperations::Create(const DirEntry& dir_entry, std::uint32_t mode,
                                                  bool exclusive, Handle handle,
                                                  const Attempt& attempt) {
  ASSIGN_OR_RETURN(const WriteContext::LockedPaths locked,
                   context_.Lock({dir_entry}, attempt.stop));
  const std::string& path = locked.paths[0];
  ASSIGN_OR_RETURN(std::optional<index::Node> node, context_.Find(dir_entry));
  // A listing added the name after the kernel's lookup. ESTALE makes the kernel look it up again.
  if (node && (node->version != kLocalOnlyVersion || !attempt.repeated))
    return FileError(exclusive ? EEXIST : ESTALE, "{} exists", Quote(path));
  if (!node) {
    RETURN_IF_ERROR(context_.WithRetries(
        attempt, [&](auto& origin, auto& next) { return origin.CheckWritable(path, next); }));
    ASSIGN_OR_RETURN(const Attributes directory, context_.Stat(dir_entry.inode));
    const origin::Entry entry{
        .object = {path, std::string(kLocalOnlyVersion)},
        .modified = absl::Now(),
        .access = AccessForNewEntry(directory, attempt.caller, mode, /*is_directory=*/false)};
    RETURN_IF_ERROR(context_.Edit([&](index::Editor& editor) -> absl::Status {
      RETURN_IF_ERROR(editor.PutFile(dir_entry.inode, dir_entry.name, entry).status());
      ASSIGN_OR_RETURN(node, editor.Find(dir_entry.inode, dir_entry.name));
      return index::IsDirectory(node->inode) ? FileError(EISDIR, "{} is a directory", Quote(path))
                                             : absl::OkStatus();
    }));
  }
  if (absl::Status opened = OpenLocked({*node, path}, /*truncate=*/true, handle, attempt);
      !opened.ok()) {
    context_.Edit([&](index::Editor& editor) { return editor.Retire(*node); }).IgnoreError();
    return opened;
  }
  return context_.Stat(node->inode);
}

absl::Status FileOperations::Open(Inode inode, bool truncate, Handle handle,
                                  const Attempt& attempt) {
  // An append must start from the origin's latest version, or it would undo another node's writes.
  if (const auto file = context_.FileOf(inode); file.ok() && !truncate && !attempt.repeated) {
    context_.Revalidate({file->node.parent, file->node.name}, attempt.stop);
  }
  ASSIGN_OR_RETURN(const WriteContext::LockedPaths locked, context_.Lock({{inode}}, attempt.stop));
  ASSIGN_OR_RETURN(const index::File file, context_.FileOf(inode));
  const std::shared_ptr<StagedFile> staged = context_.FindStaged(inode);
  if (!staged || !staged->GetState().unlinked) {
    if (file.node.retired) return FileError(ESTALE, "{} has been replaced", Quote(file.path));
    RETURN_IF_ERROR(context_.WithRetries(
        attempt, [&](auto& origin, auto& next) { return origin.CheckWritable(file.path, next); }));
  }
  return OpenLocked(file, truncate || (!staged && file.node.version == kLocalOnlyVersion), handle,
                    attempt);
}

absl::Status FileOperations::OpenLocked(const index::File& file, bool truncate, Handle handle,
                                        const Attempt& attempt) {
  std::shared_ptr<StagedFile> staged = context_.FindStaged(file.node.inode);
  const bool added = !staged;
  if (added) staged = context_.AddStaged(file.node, {});
  absl::Status status = staged->Open(handle, attempt.caller);
  staged->SetHold(context_.index.holds().Take(file.path));
  if (status.ok() && truncate) status = staged->Truncate(0);
  if (!status.ok()) added ? context_.DropStaged(*staged) : staged->Close(handle);
  return status;
}

void FileOperations::Close(Inode file, Handle handle) {
  if (const std::shared_ptr<StagedFile> staged = context_.FindStaged(file)) staged->Close(handle);
}

void FileOperations::AddWriterProcess(Inode file, pid_t thread) {
  if (const std::shared_ptr<StagedFile> staged = context_.FindStaged(file))
    staged->writer_processes().Add(thread);
}

bool FileOperations::IsWriterProcess(Inode file, pid_t thread) {
  const std::shared_ptr<StagedFile> staged = context_.FindStaged(file);
  return !staged || staged->writer_processes().Contains(thread);
}

absl::StatusOr<std::shared_ptr<StagedFile>> FileOperations::RequireStaged(Inode file) const {
  if (std::shared_ptr<StagedFile> staged = context_.FindStaged(file)) return staged;
  return FileError(EIO, "the staged file of inode {} has been lost", file);
}

std::uint64_t FileOperations::QuotaLeft() {
  const std::uint64_t quota = quota_bytes_;
  if (quota == UINT64_MAX) return quota;
  std::uint64_t used = context_.index.GetState().value_or(index::State()).bytes;
  for (const std::shared_ptr<StagedFile>& staged : context_.StagedFiles()) {
    const StagedFile::State state = staged->GetState();
    if (state.filled && !state.unlinked)
      used += state.size - std::min(state.uploaded_size, used + state.size);
  }
  return quota - std::min(used, quota);
}

std::uint64_t FileOperations::FreeBytes() {
  return std::min(context_.staging.FreeBytes(), QuotaLeft());
}

absl::Status FileOperations::CheckGrowth(const StagedFile& staged, std::uint64_t size) {
  if (size > kMaxFileBytes)
    return FileError(EFBIG, "the maximum file size is {}", FormatBytes(kMaxFileBytes));
  if (quota_bytes_ == UINT64_MAX) return absl::OkStatus();
  const StagedFile::State state = staged.GetState();
  const std::uint64_t now = state.filled ? state.size : state.uploaded_size;
  if (size <= now || state.unlinked || size - now <= QuotaLeft()) return absl::OkStatus();
  return FileError(EDQUOT, "the write-quota of {} is used up", FormatBytes(quota_bytes_));
}

absl::Status FileOperations::WaitForSpace(std::uint64_t bytes, const std::stop_token& stop) {
  const auto reclaim = [this] {
    context_.store.Reclaim(context_.options.store_path, kReclaimStepBytes);
  };
  return context_.staging.WaitForSpace(bytes, reclaim, stop);
}

absl::StatusOr<bool> FileOperations::TryWrite(Inode file, std::uint64_t offset,
                                              std::span<const char> bytes) {
  ASSIGN_OR_RETURN(const std::shared_ptr<StagedFile> staged, RequireStaged(file));
  RETURN_IF_ERROR(CheckGrowth(*staged, offset + bytes.size()));
  if (context_.staging.FreeBytes() < bytes.size()) return false;
  return staged->Write(offset, bytes);
}

absl::Status FileOperations::Write(Inode file, std::uint64_t offset, std::span<const char> bytes,
                                   const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<StagedFile> staged, RequireStaged(file));
  RETURN_IF_ERROR(CheckGrowth(*staged, offset + bytes.size()));
  RETURN_IF_ERROR(WaitForSpace(bytes.size(), stop));
  ASSIGN_OR_RETURN(const bool written, staged->Write(offset, bytes));
  if (written) return absl::OkStatus();
  ASSIGN_OR_RETURN(const WriteContext::LockedPaths locked,
                   context_.Lock({{file}}, stop, /*hold=*/false));
  RETURN_IF_ERROR(Fill(*staged, UINT64_MAX, stop));
  return staged->Write(offset, bytes).status();
}

absl::Status FileOperations::Truncate(Inode file, std::uint64_t size, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<StagedFile> staged, RequireStaged(file));
  RETURN_IF_ERROR(CheckGrowth(*staged, size));
  ASSIGN_OR_RETURN(const WriteContext::LockedPaths locked,
                   context_.Lock({{file}}, stop, /*hold=*/false));
  if (size > 0) RETURN_IF_ERROR(Fill(*staged, size, stop));
  return staged->Truncate(size);
}

absl::Status FileOperations::Fill(StagedFile& staged, std::uint64_t max_bytes,
                                  const std::stop_token& stop) {
  const StagedFile::State state = staged.GetState();
  if (state.filled) return absl::OkStatus();
  const std::uint64_t size = std::min(state.uploaded_size, max_bytes);
  ASSIGN_OR_RETURN(const Fd data, staged.BeginFill());
  for (std::uint64_t at = 0; at < size; at += store::kBlockBytes) {
    const std::size_t wanted = std::min(store::kBlockBytes, size - at);
    RETURN_IF_ERROR(WaitForSpace(wanted, stop));
    ASSIGN_OR_RETURN(const std::string bytes,
                     ReadBlocking(context_.volume, staged.inode(), at, wanted, stop));
    if (bytes.size() != wanted)
      return FileError(ESTALE, "inode {} shrank while it was being staged", staged.inode());
    RETURN_IF_ERROR(context_.staging.TranslateError(WriteAt(data.get(), at, bytes)));
  }
  return staged.EndFill(size);
}

bool FileOperations::Read(Inode file, std::uint64_t offset, std::size_t size,
                          const volume::Volume::OnRead& done) {
  const std::shared_ptr<StagedFile> staged = context_.FindStaged(file);
  if (!staged) return false;
  const auto buffer = std::make_unique_for_overwrite<char[]>(size);
  const absl::StatusOr<std::optional<std::size_t>> count =
      staged->Read(offset, {buffer.get(), size});
  if (count.ok() && !*count) return false;
  const std::span<const char> piece(buffer.get(), count.ok() ? **count : 0);
  done(count.ok() ? absl::StatusOr<volume::Volume::Pieces>(volume::Volume::Pieces(&piece, 1))
                  : count.status());
  return true;
}

absl::Status FileOperations::Sync(Inode file, bool opened, const std::stop_token& stop) {
  const absl::StatusOr<std::shared_ptr<StagedFile>> staged = RequireStaged(file);
  if (!staged.ok()) return opened ? staged.status() : absl::OkStatus();
  if (!(*staged)->GetState().dirty) return absl::OkStatus();
  ASSIGN_OR_RETURN(const WriteContext::LockedPaths locked, context_.Lock({{file}}, stop));
  return SyncLocked(file, stop);
}

absl::Status FileOperations::SyncLocked(Inode file, const std::stop_token& stop) {
  const std::shared_ptr<StagedFile> staged = context_.FindStaged(file);
  if (!staged) return absl::OkStatus();
  if (const StagedFile::State state = staged->GetState(); !state.dirty || state.unlinked)
    return absl::OkStatus();
  const StagedFile::State state = staged->BeginUpload();
  absl::Status status = Upload(*staged, state, stop);
  staged->EndUpload(state, status);
  return status;
}

absl::Status FileOperations::Upload(const StagedFile& staged, const StagedFile::State& state,
                                    const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const index::File before, context_.FileOf(staged.inode()));
  ASSIGN_OR_RETURN(Fd data, staged.OpenForReading());
  const origin::Upload upload{
      .key = before.path,
      .file = std::make_shared<Fd>(std::move(data)),
      .size = state.size,
      .access = before.node.access,
      .modified = state.time_set ? std::optional(state.modified) : std::nullopt,
      .keep_access = !state.mode_set && before.node.version != kLocalOnlyVersion};
  Intent intent = context_.intents.Take(upload.key, "")
                      .value_or(Intent{{.key = upload.key, .caller = state.caller}});
  const absl::StatusOr<origin::Entry> entry = context_.WithRetries(
      {.caller = state.caller, .stop = stop}, [&](auto& origin, auto& attempt) {
        return origin.Put(upload, context_.intents.AttemptFor(intent, attempt));
      });
  if (!entry.ok()) {
    CleanUp(std::move(intent), stop);
    return entry.status();
  }
  context_.intents.Finish(intent);
  uploaded_bytes_ += state.size;

  bool replaced = false;
  RETURN_IF_ERROR(context_.Edit([&](index::Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, editor.Get(staged.inode()));
    if (!node) return absl::OkStatus();
    index::Node after = *node;
    after.version = entry->object.version;
    after.size = entry->object.size;
    after.modified = state.modified;
    if (entry->access) after.access = entry->access;
    replaced = node->retired;
    return editor.Change(*node, after);
  }));
  if (before.node.version != entry->object.version) cache_writer_.EraseBlocks(before);
  // The name now belongs to another inode, whose version this upload has just overwritten.
  if (replaced) context_.revalidator.Check(before.node.parent, "", [] {});
  return absl::OkStatus();
}

void FileOperations::CleanUp(Intent intent, const std::stop_token& stop) {
  const absl::StatusOr<origin::Mutator*> mutator = context_.Mutator();
  if (intent.note.empty() || !mutator.ok()) return context_.intents.Finish(intent);
  const absl::Status status = (*mutator)->AbortUpload(
      intent.key, {.caller = intent.caller, .stop = stop, .note = intent.note});
  if (IsUnfinished(status)) return context_.intents.Postpone(std::move(intent));
  if (!status.ok()) LogWarning("an unfinished upload is left at the origin: {}", Message(status));
  context_.intents.Finish(intent);
}

}  // namespace warmset::writing
