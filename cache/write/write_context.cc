#include "cache/write/write_context.h"

#include "cache/write/await.h"

namespace warmset::writing {

WriteContext::WriteContext(const Dependencies& dependencies, Options options, Finisher finish)
    : volume(*dependencies.volume),
      index(dependencies.index),
      lister(dependencies.lister),
      revalidator(dependencies.revalidator),
      origin(dependencies.origin),
      kernel(dependencies.kernel),
      store(dependencies.store),
      buffers(dependencies.buffers),
      owner(dependencies.owner),
      options(std::move(options)),
      staging(this->options.staging_directory, this->options.keep_free_bytes),
      intents(staging, index.holds()),
      finish_(std::move(finish)) {}

absl::StatusOr<index::File> WriteContext::FileOf(Inode inode) {
  ASSIGN_OR_RETURN(const index::Tree tree, index.Read());
  ASSIGN_OR_RETURN(std::optional<index::Node> node, tree.Get(inode));
  if (!node) return Error(Code::kNotFound, "inode {} is not in the index", inode);
  ASSIGN_OR_RETURN(std::string path, tree.PathOf(*node));
  return index::File{*std::move(node), std::move(path)};
}

absl::StatusOr<std::optional<index::Node>> WriteContext::Find(const DirEntry& dir_entry) {
  ASSIGN_OR_RETURN(const index::Tree tree, index.Read());
  return tree.FindVerified(dir_entry.inode, dir_entry.name);
}

absl::StatusOr<std::vector<std::string>> WriteContext::PathsOf(
    const std::vector<DirEntry>& dir_entries) {
  std::vector<std::string> paths;
  for (const auto& [inode, name] : dir_entries) {
    ASSIGN_OR_RETURN(const index::File file, FileOf(inode));
    if (!name.empty() && file.node.retired)
      return origin::FileError(ESTALE, "the parent directory has been removed");
    paths.push_back(file.path + (file.path.empty() || name.empty() ? "" : "/") + name);
  }
  return paths;
}

absl::StatusOr<WriteContext::LockedPaths> WriteContext::Lock(
    const std::vector<DirEntry>& dir_entries, const std::stop_token& stop, bool hold) {
  while (true) {
    LockedPaths locked;
    ASSIGN_OR_RETURN(locked.paths, PathsOf(dir_entries));
    locked.guard = locks.Lock(locked.paths, stop);
    if (!locked.guard) return absl::CancelledError("stopped");
    if (const std::optional<IntentRecord> earlier = intents.FindOverlappingRename(locked.paths)) {
      locked.guard.reset();
      RETURN_IF_ERROR(finish_(*earlier, stop));
      continue;
    }
    for (std::size_t i = 0; hold && i < dir_entries.size(); ++i) {
      const bool below = !dir_entries[i].name.empty() || !index::IsDirectory(dir_entries[i].inode);
      locked.holds.push_back(index.holds().Take(locked.paths[i], below));
    }
    // A rename may have changed the paths while we waited for the lock.
    ASSIGN_OR_RETURN(const std::vector<std::string> now, PathsOf(dir_entries));
    if (now == locked.paths) return locked;
  }
}

absl::Status WriteContext::Edit(const std::function<absl::Status(index::Editor&)>& edit) {
  const absl::Status status = index.Edit([&](index::Editor& editor) {
    editor.SetSkipInvalidation(true);
    return edit(editor);
  });
  return IsOutOfSpace(status) ? origin::MakeFileError(ENOSPC, Message(status)) : status;
}

absl::StatusOr<Attributes> WriteContext::Stat(Inode inode) {
  // Read the staged file before the index: it becomes clean, or is dropped, only after the index
  // has been updated.
  const std::shared_ptr<StagedFile> staged = FindStaged(inode);
  const std::optional<StagedFile::State> state =
      staged ? std::optional(staged->GetState()) : std::nullopt;
  ASSIGN_OR_RETURN(Attributes attributes, volume.Stat(inode));
  if (state && state->filled) attributes.size = state->size;
  if (state && state->dirty) attributes.modified = state->modified;
  return attributes;
}

absl::StatusOr<origin::Mutator*> WriteContext::Mutator() {
  if (origin::Mutator* mutator = origin.mutator()) return mutator;
  return origin::FileError(EROFS, "the origin is not writable");
}

void WriteContext::Revalidate(const DirEntry& dir_entry, const std::stop_token& stop) {
  Await<bool>(stop, [&](const auto& deliver) {
    revalidator.Check(dir_entry.inode, dir_entry.name, [deliver] { deliver(true); });
  }).IgnoreError();
}

std::shared_ptr<StagedFile> WriteContext::FindStaged(Inode file) const {
  const MutexLock lock(mutex_);
  const auto found = staged_files_.find(file);
  return found == staged_files_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<StagedFile>> WriteContext::StagedFiles() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<StagedFile>> staged_files;
  staged_files.reserve(staged_files_.size());
  for (const auto& [inode, staged] : staged_files_) staged_files.push_back(staged);
  return staged_files;
}

std::shared_ptr<StagedFile> WriteContext::AddStaged(const index::Node& file,
                                                    StagedFileRecord record) {
  const auto staged =
      std::make_shared<StagedFile>(staging, file.inode, std::move(record), file.size);
  const MutexLock lock(mutex_);
  return staged_files_[file.inode] = staged;
}

void WriteContext::DropStaged(StagedFile& staged) {
  staged.Discard();
  const MutexLock lock(mutex_);
  staged_files_.erase(staged.inode());
}

}  // namespace warmset::writing
