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

using origin::Refuse;

constexpr std::uint64_t kMaxFileBytes = 5 * 1024 * kGiB;  // As in S3.
constexpr std::uint64_t kRoomAtOnceBytes = 64 * kMiB;

absl::StatusOr<std::string> ReadWaiting(volume::Volume& volume, Inode file, std::uint64_t offset,
                                        std::size_t size, const std::stop_token& stop) {
  return Await<std::string>(stop, [&](const auto& give) {
    volume.Read(file, offset, size, [give](const absl::StatusOr<volume::Volume::Pieces>& pieces) {
      if (!pieces.ok()) return give(pieces.status());
      std::string bytes;
      for (const std::span<const char> piece : *pieces) bytes.append(piece.data(), piece.size());
      give(std::move(bytes));
    });
  });
}

}  // namespace

origin::Access AccessOfNew(const Attributes& directory, const origin::Caller& caller,
                           std::uint32_t mode, bool is_directory) {
  const bool inherits = (directory.mode & S_ISGID) != 0;
  return {caller.uid, inherits ? directory.gid : caller.gid,
          (mode & (ACCESSPERMS | S_ISVTX)) | (inherits && is_directory ? S_ISGID : 0U)};
}

absl::StatusOr<Attributes> Files::Create(const DirEntry& spot, std::uint32_t mode, bool exclusive,
                                         Handle handle, const Attempt& attempt) {
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({spot}, attempt.stop));
  const std::string& path = claim.paths[0];
  ASSIGN_OR_RETURN(std::optional<index::Node> node, context_.Find(spot));
  // A listing has brought it since the kernel looked. This has it look again.
  if (node && (node->version != kUnborn || !attempt.again))
    return Refuse(exclusive ? EEXIST : ESTALE, "{} exists", Quote(path));
  if (!node) {
    RETURN_IF_ERROR(context_.Persist(
        attempt, [&](auto& origin, auto& next) { return origin.CheckWritable(path, next); }));
    ASSIGN_OR_RETURN(const Attributes directory, context_.Stat(spot.inode));
    const origin::Entry entry{
        .object = {path, std::string(kUnborn)},
        .modified = absl::Now(),
        .access = AccessOfNew(directory, attempt.caller, mode, /*is_directory=*/false)};
    RETURN_IF_ERROR(context_.Edit([&](index::Editor& editor) -> absl::Status {
      RETURN_IF_ERROR(editor.PutFile(spot.inode, spot.name, entry).status());
      ASSIGN_OR_RETURN(node, editor.Find(spot.inode, spot.name));
      return index::IsDirectory(node->inode) ? Refuse(EISDIR, "{} is a directory", Quote(path))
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

absl::Status Files::Open(Inode inode, bool truncate, Handle handle, const Attempt& attempt) {
  // What is appended to must be the origin's latest, or another node's writes would be undone.
  if (const auto file = context_.FileOf(inode); file.ok() && !truncate && !attempt.again) {
    context_.Check({file->node.parent, file->node.name}, attempt.stop);
  }
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({{inode}}, attempt.stop));
  ASSIGN_OR_RETURN(const index::File file, context_.FileOf(inode));
  const std::shared_ptr<StagedFile> draft = context_.DraftOf(inode);
  if (!draft || !draft->Look().unlinked) {
    if (file.node.retired) return Refuse(ESTALE, "{} has been replaced", Quote(file.path));
    RETURN_IF_ERROR(context_.Persist(
        attempt, [&](auto& origin, auto& next) { return origin.CheckWritable(file.path, next); }));
  }
  return OpenLocked(file, truncate || (!draft && file.node.version == kUnborn), handle, attempt);
}

absl::Status Files::OpenLocked(const index::File& file, bool truncate, Handle handle,
                               const Attempt& attempt) {
  std::shared_ptr<StagedFile> draft = context_.DraftOf(file.node.inode);
  const bool added = !draft;
  if (added) draft = context_.AddDraft(file.node, {});
  absl::Status status = draft->Open(handle, attempt.caller);
  draft->SetHold(context_.index.holds().Take(file.path));
  if (status.ok() && truncate) status = draft->Truncate(0);
  if (!status.ok()) added ? context_.DropDraft(*draft) : draft->Close(handle);
  return status;
}

void Files::Close(Inode file, Handle handle) {
  if (const std::shared_ptr<StagedFile> draft = context_.DraftOf(file)) draft->Close(handle);
}

void Files::NoteAuthor(Inode file, pid_t thread) {
  if (const std::shared_ptr<StagedFile> draft = context_.DraftOf(file))
    draft->authors().Add(thread);
}

bool Files::IsAuthor(Inode file, pid_t thread) {
  const std::shared_ptr<StagedFile> draft = context_.DraftOf(file);
  return !draft || draft->authors().Include(thread);
}

absl::StatusOr<std::shared_ptr<StagedFile>> Files::Require(Inode file) const {
  if (std::shared_ptr<StagedFile> draft = context_.DraftOf(file)) return draft;
  return Refuse(EIO, "the staged copy of inode {} has been lost", file);
}

std::uint64_t Files::QuotaLeft() {
  const std::uint64_t quota = quota_bytes_;
  if (quota == UINT64_MAX) return quota;
  std::uint64_t used = context_.index.GetState().value_or(index::State()).bytes;
  for (const std::shared_ptr<StagedFile>& draft : context_.Drafts()) {
    const StagedFile::State state = draft->Look();
    if (state.filled && !state.unlinked)
      used += state.size - std::min(state.sent_size, used + state.size);
  }
  return quota - std::min(used, quota);
}

std::uint64_t Files::FreeBytes() { return std::min(context_.staging.FreeBytes(), QuotaLeft()); }

absl::Status Files::CheckGrowth(const StagedFile& draft, std::uint64_t size) {
  if (size > kMaxFileBytes)
    return Refuse(EFBIG, "a file has at most {}", FormatBytes(kMaxFileBytes));
  if (quota_bytes_ == UINT64_MAX) return absl::OkStatus();
  const StagedFile::State state = draft.Look();
  const std::uint64_t now = state.filled ? state.size : state.sent_size;
  if (size <= now || state.unlinked || size - now <= QuotaLeft()) return absl::OkStatus();
  return Refuse(EDQUOT, "the write-quota of {} is used up", FormatBytes(quota_bytes_));
}

absl::Status Files::AwaitRoom(std::uint64_t bytes, const std::stop_token& stop) {
  const auto make_room = [this] {
    context_.store.Yield(context_.options.store_path, kRoomAtOnceBytes);
  };
  return context_.staging.AwaitRoom(bytes, make_room, stop);
}

absl::StatusOr<bool> Files::TryWrite(Inode file, std::uint64_t offset,
                                     std::span<const char> bytes) {
  ASSIGN_OR_RETURN(const std::shared_ptr<StagedFile> draft, Require(file));
  RETURN_IF_ERROR(CheckGrowth(*draft, offset + bytes.size()));
  if (context_.staging.FreeBytes() < bytes.size()) return false;
  return draft->Write(offset, bytes);
}

absl::Status Files::Write(Inode file, std::uint64_t offset, std::span<const char> bytes,
                          const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<StagedFile> draft, Require(file));
  RETURN_IF_ERROR(CheckGrowth(*draft, offset + bytes.size()));
  RETURN_IF_ERROR(AwaitRoom(bytes.size(), stop));
  ASSIGN_OR_RETURN(const bool written, draft->Write(offset, bytes));
  if (written) return absl::OkStatus();
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({{file}}, stop, /*hold=*/false));
  RETURN_IF_ERROR(Fill(*draft, UINT64_MAX, stop));
  return draft->Write(offset, bytes).status();
}

absl::Status Files::Truncate(Inode file, std::uint64_t size, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<StagedFile> draft, Require(file));
  RETURN_IF_ERROR(CheckGrowth(*draft, size));
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({{file}}, stop, /*hold=*/false));
  if (size > 0) RETURN_IF_ERROR(Fill(*draft, size, stop));
  return draft->Truncate(size);
}

absl::Status Files::Fill(StagedFile& draft, std::uint64_t max_bytes, const std::stop_token& stop) {
  const StagedFile::State state = draft.Look();
  if (state.filled) return absl::OkStatus();
  const std::uint64_t size = std::min(state.sent_size, max_bytes);
  ASSIGN_OR_RETURN(const Fd staged, draft.BeginFill());
  for (std::uint64_t at = 0; at < size; at += store::kBlockBytes) {
    const std::size_t wanted = std::min(store::kBlockBytes, size - at);
    RETURN_IF_ERROR(AwaitRoom(wanted, stop));
    ASSIGN_OR_RETURN(const std::string bytes,
                     ReadWaiting(context_.volume, draft.inode(), at, wanted, stop));
    if (bytes.size() != wanted) return Refuse(ESTALE, "inode {} has shrunk", draft.inode());
    RETURN_IF_ERROR(context_.staging.Explain(WriteAt(staged.get(), at, bytes)));
  }
  return draft.EndFill(size);
}

bool Files::Read(Inode file, std::uint64_t offset, std::size_t size,
                 const volume::Volume::OnRead& done) {
  const std::shared_ptr<StagedFile> draft = context_.DraftOf(file);
  if (!draft) return false;
  const auto buffer = std::make_unique_for_overwrite<char[]>(size);
  const absl::StatusOr<std::optional<std::size_t>> count =
      draft->Read(offset, {buffer.get(), size});
  if (count.ok() && !*count) return false;
  const std::span<const char> piece(buffer.get(), count.ok() ? **count : 0);
  done(count.ok() ? absl::StatusOr<volume::Volume::Pieces>(volume::Volume::Pieces(&piece, 1))
                  : count.status());
  return true;
}

absl::Status Files::Sync(Inode file, bool opened, const std::stop_token& stop) {
  const absl::StatusOr<std::shared_ptr<StagedFile>> draft = Require(file);
  if (!draft.ok()) return opened ? draft.status() : absl::OkStatus();
  if (!(*draft)->Look().dirty) return absl::OkStatus();
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({{file}}, stop));
  return SyncLocked(file, stop);
}

absl::Status Files::SyncLocked(Inode file, const std::stop_token& stop) {
  const std::shared_ptr<StagedFile> draft = context_.DraftOf(file);
  if (!draft) return absl::OkStatus();
  if (const StagedFile::State state = draft->Look(); !state.dirty || state.unlinked)
    return absl::OkStatus();
  const StagedFile::State state = draft->BeginSending();
  absl::Status status = Send(*draft, state, stop);
  draft->EndSending(state, status);
  return status;
}

absl::Status Files::Send(const StagedFile& draft, const StagedFile::State& state,
                         const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const index::File before, context_.FileOf(draft.inode()));
  ASSIGN_OR_RETURN(Fd staged, draft.OpenToSend());
  const origin::Upload upload{
      .key = before.path,
      .file = std::make_shared<Fd>(std::move(staged)),
      .size = state.size,
      .access = before.node.access,
      .modified = state.dated ? std::optional(state.modified) : std::nullopt,
      .keep_access = !state.styled && before.node.version != kUnborn};
  Intent intent = context_.intents.Claim(upload.key, "")
                      .value_or(Intent{{.key = upload.key, .caller = state.caller}});
  const absl::StatusOr<origin::Entry> entry =
      context_.Persist({.caller = state.caller, .stop = stop}, [&](auto& origin, auto& attempt) {
        return origin.Put(upload, context_.intents.AttemptAt(intent, attempt));
      });
  if (!entry.ok()) {
    CleanUp(std::move(intent), stop);
    return entry.status();
  }
  context_.intents.Finish(intent);
  uploaded_bytes_ += state.size;

  bool replaced = false;
  RETURN_IF_ERROR(context_.Edit([&](index::Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, editor.Get(draft.inode()));
    if (!node) return absl::OkStatus();
    index::Node after = *node;
    after.version = entry->object.version;
    after.size = entry->object.size;
    after.modified = state.modified;
    if (entry->access) after.access = entry->access;
    replaced = node->retired;
    return editor.Change(*node, after);
  }));
  if (before.node.version != entry->object.version) warmer_.Forget(before);
  // Another inode has the name, and the version that we have just replaced.
  if (replaced) context_.revalidator.Check(before.node.parent, "", [] {});
  return absl::OkStatus();
}

void Files::CleanUp(Intent intent, const std::stop_token& stop) {
  const absl::StatusOr<origin::Mutator*> mutator = context_.Mutator();
  if (intent.note.empty() || !mutator.ok()) return context_.intents.Finish(intent);
  const absl::Status status = (*mutator)->AbortUpload(
      intent.key, {.caller = intent.caller, .stop = stop, .note = intent.note});
  if (IsUnfinished(status)) return context_.intents.Postpone(std::move(intent));
  if (!status.ok()) LogWarning("an unfinished upload is left at the origin: {}", Message(status));
  context_.intents.Finish(intent);
}

}  // namespace warmset::writing
