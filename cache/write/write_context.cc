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

absl::StatusOr<std::optional<index::Node>> WriteContext::Find(const DirEntry& spot) {
  ASSIGN_OR_RETURN(const index::Tree tree, index.Read());
  return tree.FindVerified(spot.inode, spot.name);
}

absl::StatusOr<std::vector<std::string>> WriteContext::PathsOf(const std::vector<DirEntry>& spots) {
  std::vector<std::string> paths;
  for (const auto& [inode, name] : spots) {
    ASSIGN_OR_RETURN(const index::File file, FileOf(inode));
    if (!name.empty() && file.node.retired)
      return origin::Refuse(ESTALE, "its directory has been removed");
    paths.push_back(file.path + (file.path.empty() || name.empty() ? "" : "/") + name);
  }
  return paths;
}

absl::StatusOr<WriteContext::Claim> WriteContext::Lock(const std::vector<DirEntry>& spots,
                                                       const std::stop_token& stop, bool hold) {
  while (true) {
    Claim claim;
    ASSIGN_OR_RETURN(claim.paths, PathsOf(spots));
    claim.guard = locks.Lock(claim.paths, stop);
    if (!claim.guard) return absl::CancelledError("stopped");
    if (const std::optional<IntentRecord> earlier = intents.RenameAcross(claim.paths)) {
      claim.guard.reset();
      RETURN_IF_ERROR(finish_(*earlier, stop));
      continue;
    }
    for (std::size_t i = 0; hold && i < spots.size(); ++i) {
      const bool below = !spots[i].name.empty() || !index::IsDirectory(spots[i].inode);
      claim.holds.push_back(index.holds().Take(claim.paths[i], below));
    }
    // What we waited for may have been a rename.
    ASSIGN_OR_RETURN(const std::vector<std::string> now, PathsOf(spots));
    if (now == claim.paths) return claim;
  }
}

absl::Status WriteContext::Edit(const std::function<absl::Status(index::Editor&)>& edit) {
  const absl::Status status = index.Edit([&](index::Editor& editor) {
    editor.SetSkipInvalidation(true);
    return edit(editor);
  });
  return IsOutOfSpace(status) ? origin::RefuseWith(ENOSPC, Message(status)) : status;
}

absl::StatusOr<Attributes> WriteContext::Stat(Inode inode) {
  // In this order: a draft is clean, or gone, only once the index is up to date.
  const std::shared_ptr<StagedFile> draft = DraftOf(inode);
  const std::optional<StagedFile::State> state =
      draft ? std::optional(draft->Look()) : std::nullopt;
  ASSIGN_OR_RETURN(Attributes attributes, volume.Stat(inode));
  if (state && state->filled) attributes.size = state->size;
  if (state && state->dirty) attributes.modified = state->modified;
  return attributes;
}

absl::StatusOr<origin::Mutator*> WriteContext::Mutator() {
  if (origin::Mutator* mutator = origin.mutator()) return mutator;
  return origin::Refuse(EROFS, "the origin is not writable");
}

void WriteContext::Check(const DirEntry& spot, const std::stop_token& stop) {
  Await<bool>(stop, [&](const auto& give) {
    revalidator.Check(spot.inode, spot.name, [give] { give(true); });
  }).IgnoreError();
}

std::shared_ptr<StagedFile> WriteContext::DraftOf(Inode file) const {
  const MutexLock lock(mutex_);
  const auto found = drafts_.find(file);
  return found == drafts_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<StagedFile>> WriteContext::Drafts() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<StagedFile>> drafts;
  drafts.reserve(drafts_.size());
  for (const auto& [inode, draft] : drafts_) drafts.push_back(draft);
  return drafts;
}

std::shared_ptr<StagedFile> WriteContext::AddDraft(const index::Node& file,
                                                   StagedFileRecord record) {
  const auto draft =
      std::make_shared<StagedFile>(staging, file.inode, std::move(record), file.size);
  const MutexLock lock(mutex_);
  return drafts_[file.inode] = draft;
}

void WriteContext::DropDraft(StagedFile& draft) {
  draft.Discard();
  const MutexLock lock(mutex_);
  drafts_.erase(draft.inode());
}

}  // namespace warmset::writing
