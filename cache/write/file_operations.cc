#include "cache/write/file_operations.h"

#include <sys/stat.h>

#include <set>

#include "absl/time/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "cache/index/inspection.h"

namespace warmset::writing {

using origin::FileError;

absl::Status LostStagedFileError(Inode file) {
  return FileError(EIO, "the staged file of inode {} has been lost", file);
}

absl::Status ReplacedError(const index::File& file) {
  return FileError(ESTALE, "{} has been replaced", Quote(file.path));
}

origin::Access AccessForNewEntry(const Attributes& directory, const origin::Caller& caller,
                                 std::uint32_t mode, bool is_directory) {
  const bool inherits = (directory.mode & S_ISGID) != 0;
  return {caller.uid, inherits ? directory.gid : caller.gid,
          (mode & (ACCESSPERMS | S_ISVTX)) | (inherits && is_directory ? S_ISGID : 0U)};
}

FileOperations::FileOperations(const Dependencies& dependencies)
    : volume_(dependencies.volume),
      origin_(dependencies.origin),
      index_(dependencies.index),
      staging_(dependencies.staging),
      staged_files_(dependencies.staged_files),
      locks_(dependencies.locks),
      quota_(dependencies.quota),
      streams_(dependencies.streams),
      uploader_(dependencies.uploader),
      contents_(volume_, origin_, staging_, staged_files_, uploader_) {}

absl::Status FileOperations::CheckWritable(const std::string& path, const Attempt& attempt) const {
  return origin_.WithRetries(
      attempt, [&](auto& origin, auto& next) { return origin.CheckWritable(path, next); });
}

// Adds a file to the index, or finds the one that an earlier attempt added.
absl::StatusOr<index::File> FileOperations::AddLocalFile(const DirEntry& dir_entry,
                                                         const std::string& path,
                                                         const origin::Access& access,
                                                         const Attempt& attempt) {
  const auto exists = [&] { return FileError(EEXIST, "{} exists", Quote(path)); };
  ASSIGN_OR_RETURN(std::optional<index::Node> node, index_.Find(dir_entry));
  if (node && (node->version != kLocalOnlyVersion || !attempt.repeated)) return exists();
  if (node) return index::File{*std::move(node), path};
  RETURN_IF_ERROR(CheckWritable(path, attempt));
  const origin::Entry entry{
      .object = {path, std::string(kLocalOnlyVersion)}, .modified = absl::Now(), .access = access};
  RETURN_IF_ERROR(index_.EditForKernel([&](index::Editor& editor) -> absl::Status {
    RETURN_IF_ERROR(index::ApplyInspection(editor, dir_entry.inode, dir_entry.name, entry));
    ASSIGN_OR_RETURN(node, editor.Find(dir_entry.inode, dir_entry.name));
    return index::IsDirectory(node->inode) ? exists() : absl::OkStatus();
  }));
  return index::File{*std::move(node), path};
}

void FileOperations::RemoveLocalFile(const index::File& file) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file.node.inode);
  staged_files_.Drop(staged ? *staged : *staged_files_.Add(file.node.inode, RecordOf(file)));
}

// If the index has been lost since an earlier attempt, the new one gets another inode. The first
// inode's empty file would be uploaded as well.
void FileOperations::DropEarlierCreation(const std::string& path, Handle handle) {
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const StagedFile::State state = staged->GetState();
    if (state.base.key == path && state.handles == std::set{handle} && state.size == 0 &&
        absl::IsNotFound(index_.FileOf(staged->inode()).status())) {
      staged_files_.Drop(*staged);
    }
  }
}

absl::StatusOr<Attributes> FileOperations::Create(const DirEntry& dir_entry, std::uint32_t mode,
                                                  OpenFlags flags, Handle handle,
                                                  const Attempt& attempt) {
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({dir_entry}, attempt.stop));
  if (attempt.repeated) DropEarlierCreation(locked.paths[0], handle);
  ASSIGN_OR_RETURN(const Attributes directory, volume_.Stat(dir_entry.inode));
  const absl::StatusOr<index::File> file = AddLocalFile(
      dir_entry, locked.paths[0],
      AccessForNewEntry(directory, attempt.caller, mode, /*is_directory=*/false), attempt);
  // A listing added the name after the kernel's lookup. ESTALE makes the kernel look it up again.
  if (origin::ErrnoOf(file.status()) == EEXIST && !flags.exclusive)
    return origin::MakeFileError(ESTALE, Message(file.status()));
  RETURN_IF_ERROR(file.status());
  if (absl::Status opened = OpenLocked(*file, flags, handle, attempt.caller); !opened.ok()) {
    RemoveLocalFile(*file);
    return opened;
  }
  return staged_files_.Stat(file->node.inode);
}

absl::Status FileOperations::Open(Inode inode, OpenFlags flags, bool just_looked_up, Handle handle,
                                  const Attempt& attempt) {
  // Changes to an outdated version would have to be appended to the current one, or set aside.
  if (const auto file = index_.FileOf(inode);
      file.ok() && !just_looked_up && !flags.truncate && !attempt.repeated) {
    index_.TryRevalidate({file->node.parent, file->node.name}, attempt.stop);
  }
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({{inode}}, attempt.stop));
  ASSIGN_OR_RETURN(const index::File file, index_.FileOf(inode));
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(inode);
  const StagedFile::State state = staged ? staged->GetState() : StagedFile::State();
  if (state.obstacle != Obstacle::kNone && state.handles.empty()) {
    if (!state.unlinked) RETURN_IF_ERROR(uploader_.SetAside(*staged));
    return ReplacedError(file);
  }
  if (!state.unlinked) {
    // The kernel repeats an open only once, which is too few for a name that many nodes write to.
    // An appender or a replacer does not depend on the old contents, so it can go on detached.
    ASSIGN_OR_RETURN(const auto successor, index_.Find({file.node.parent, file.node.name}));
    const bool may_be_detached = just_looked_up && (flags.truncate || flags.append) && successor &&
                                 !index::IsDirectory(successor->inode);
    if (file.node.retired && !may_be_detached) return ReplacedError(file);
    RETURN_IF_ERROR(CheckWritable(file.path, attempt));
  }
  flags.exclusive = false;
  return OpenLocked(file, flags, handle, attempt.caller);
}

absl::StatusOr<std::shared_ptr<StagedFile>> FileOperations::Stage(const index::File& file,
                                                                  bool exclusive, Handle handle,
                                                                  const origin::Caller& caller) {
  std::shared_ptr<StagedFile> staged = staged_files_.Find(file.node.inode);
  const bool added = !staged;
  if (added) {
    StagedFileRecord record = RecordOf(file);
    record.exclusive = exclusive;
    staged = staged_files_.Add(file.node.inode, std::move(record));
  }
  if (absl::Status opened = staged->Open(handle, caller, file.node.access); !opened.ok()) {
    if (added) staged_files_.Drop(*staged);
    return opened;
  }
  if (!file.node.retired) staged->SetHold(index_.holds().Take(file.path));
  return staged;
}

absl::Status FileOperations::OpenLocked(const index::File& file, OpenFlags flags, Handle handle,
                                        const origin::Caller& caller) {
  ASSIGN_OR_RETURN(const std::shared_ptr<StagedFile> staged,
                   Stage(file, flags.exclusive, handle, caller));
  absl::Status status;
  if (flags.truncate) {
    status = staged->Truncate(0, handle);
  } else if (file.node.version == kLocalOnlyVersion && !staged->GetState().filled) {
    status = staged->BeginFill().status();
    if (status.ok()) status = staged->EndFillAsNewFile(0);
  }
  if (!status.ok()) staged->Close(handle);
  return status;
}

absl::StatusOr<Attributes> FileOperations::Link(Inode file, const DirEntry& dir_entry,
                                                Handle handle, const Attempt& attempt) {
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({dir_entry}, attempt.stop));
  // An earlier server may have got as far as the upload. Its staged file proves that it was ours.
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, index_.Find(dir_entry));
  std::shared_ptr<StagedFile> copy =
      node && attempt.repeated ? staged_files_.Find(node->inode) : nullptr;
  ASSIGN_OR_RETURN(const Attributes source, staged_files_.Stat(file));
  if (!copy) {
    const origin::Access access{source.uid, source.gid, source.mode & ALLPERMS};
    ASSIGN_OR_RETURN(const index::File added,
                     AddLocalFile(dir_entry, locked.paths[0], access, attempt));
    const auto staged = Stage(added, /*exclusive=*/true, handle, attempt.caller);
    if (!staged.ok()) RemoveLocalFile(added);
    ASSIGN_OR_RETURN(copy, staged);
  }
  if (absl::Status status = CopyAndUpload(source, *copy, attempt.stop); !status.ok()) {
    staged_files_.Drop(*copy);
    return status;
  }
  copy->Close(handle);
  return staged_files_.Stat(copy->inode());
}

absl::Status FileOperations::CopyAndUpload(const Attributes& source, StagedFile& copy,
                                           const std::stop_token& stop) {
  // The copy counts as unsent only once it is whole, so a crash never delivers a part of it.
  if (!copy.GetState().filled) {
    RETURN_IF_ERROR(quota_.CheckGrowth(copy, source.size));
    ASSIGN_OR_RETURN(const Fd data, copy.BeginFill());
    RETURN_IF_ERROR(contents_.Copy(source.inode, source.size, data, stop));
    RETURN_IF_ERROR(copy.EndFillAsNewFile(source.size));
    RETURN_IF_ERROR(copy.SetModified(source.modified));
  }
  return uploader_.UploadNow(copy.inode(), stop);
}

void FileOperations::AbandonHandle(Handle handle) {
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const std::set<Handle> handles = staged->GetState().handles;
    if (!handles.contains(handle)) continue;
    if (handles.size() == 1) staged->NoteWriterKilled();
    staged->Close(handle);
  }
}

void FileOperations::AddWriterProcess(Inode file, pid_t thread) {
  if (const std::shared_ptr<StagedFile> staged = staged_files_.Find(file))
    staged->writer_processes().Add(thread);
}

FileOperations::CloseAction FileOperations::ActionOnClose(Inode file, pid_t thread) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return CloseAction::kUpload;  // Which reports the loss.
  const StagedFile::State state = staged->GetState();
  if (!state.IsUnsent() || !staged->writer_processes().Contains(thread))
    return CloseAction::kNothing;
  if (IsExitingOnSignal(thread))
    return staged->NoteWriterKilled() ? CloseAction::kRestoreOldFile
                                      : CloseAction::kUploadForKilled;
  // A shell's `>` and dd move the descriptor before they write, and close the first one. That must
  // not replace the old file with an empty one.
  if (state.keeps_old_file && state.size == 0 && HasOpenForWriting(thread, file))
    return CloseAction::kNothing;
  return CloseAction::kUpload;
}

absl::Status FileOperations::RestoreOldFile(Inode file, const std::stop_token& stop) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock(*staged, stop));
  const bool killed = staged->GetState().obstacle == Obstacle::kWriterKilled;
  return killed ? staged_files_.RestoreBase(*staged) : absl::OkStatus();
}

absl::StatusOr<bool> FileOperations::TryWrite(Inode file, std::uint64_t offset,
                                              std::span<const char> bytes, bool append) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return LostStagedFileError(file);
  RETURN_IF_ERROR(quota_.CheckGrowth(*staged, offset + bytes.size()));
  if (staging_.FreeBytes() < bytes.size()) return false;
  return WriteStaged(staged, offset, bytes, append);
}

absl::StatusOr<bool> FileOperations::WriteStaged(const std::shared_ptr<StagedFile>& staged,
                                                 std::uint64_t offset, std::span<const char> bytes,
                                                 bool append) {
  ASSIGN_OR_RETURN(const bool written, staged->Write(offset, bytes, append));
  if (written) streams_.NoteWrite(staged, {offset, bytes.size()});
  return written;
}

absl::Status FileOperations::Write(Inode file, std::uint64_t offset, std::span<const char> bytes,
                                   bool append, const std::stop_token& stop) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return LostStagedFileError(file);
  RETURN_IF_ERROR(quota_.CheckGrowth(*staged, offset + bytes.size()));
  RETURN_IF_ERROR(staging_.WaitForSpace(bytes.size(), stop));
  ASSIGN_OR_RETURN(const bool written, WriteStaged(staged, offset, bytes, append));
  if (written) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock(*staged, stop, /*hold=*/false));
  RETURN_IF_ERROR(staged->GetState().IsAppend(offset, append)
                      ? contents_.FillForAppend(*staged, stop)
                      : contents_.FillForChange(*staged, {offset, bytes.size()}, UINT64_MAX, stop));
  return WriteStaged(staged, offset, bytes, append).status();
}

absl::Status FileOperations::Truncate(Inode file, std::uint64_t size, Handle handle,
                                      const std::stop_token& stop) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return LostStagedFileError(file);
  RETURN_IF_ERROR(quota_.CheckGrowth(*staged, size));
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock(*staged, stop, /*hold=*/false));
  if (size > 0) RETURN_IF_ERROR(contents_.FillForChange(*staged, {}, size, stop));
  return staged->Truncate(size, handle);
}

absl::Status FileOperations::TruncateByName(Inode file, std::uint64_t size, bool just_looked_up,
                                            Handle handle, const Attempt& attempt) {
  RETURN_IF_ERROR(Open(file, {.truncate = size == 0}, just_looked_up, handle, attempt));
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  const auto truncate = [&]() -> absl::Status {
    RETURN_IF_ERROR(Truncate(file, size, handle, attempt.stop));
    ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock(*staged, attempt.stop));
    return uploader_.UploadNow(file, attempt.stop);
  };
  absl::Status status = truncate();
  staged->Close(handle);
  return status;
}

}  // namespace warmset::writing
