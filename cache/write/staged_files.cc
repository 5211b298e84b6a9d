#include "cache/write/staged_files.h"

#include <algorithm>

#include "cache/index/inspection.h"

namespace warmset::writing {

StagedFileRecord RecordOf(const index::File& file) {
  const bool uploaded = file.node.version != kLocalOnlyVersion;
  return {.base = {file.path, uploaded ? file.node.version : origin::kNoFile, file.node.size},
          .access = file.node.access,
          .sent_size = file.node.size};
}

std::shared_ptr<StagedFile> StagedFiles::Find(Inode file) const {
  const MutexLock lock(mutex_);
  const auto found = files_.find(file);
  return found == files_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<StagedFile>> StagedFiles::All() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<StagedFile>> all;
  all.reserve(files_.size());
  for (const auto& [inode, staged] : files_) all.push_back(staged);
  return all;
}

absl::StatusOr<Attributes> StagedFiles::Stat(Inode inode) const {
  // Read the staged file before the index: it becomes clean, or is dropped, only after the index
  // has been updated.
  const std::shared_ptr<StagedFile> staged = Find(inode);
  const std::optional<StagedFile::State> state =
      staged ? std::optional(staged->GetState()) : std::nullopt;
  ASSIGN_OR_RETURN(Attributes attributes, volume_.Stat(inode));
  if (state && state->filled) attributes.size = state->size;
  if (state && state->dirty) {
    attributes.modified = state->modified;
    if (!state->time_set) attributes.changed = std::max(attributes.changed, {state->modified});
  }
  return attributes;
}

std::shared_ptr<StagedFile> StagedFiles::Add(Inode file, StagedFileRecord record) {
  const auto staged = std::make_shared<StagedFile>(staging_, clock_, file, std::move(record));
  const MutexLock lock(mutex_);
  return files_[file] = staged;
}

void StagedFiles::Drop(StagedFile& staged) {
  // A file that never reached the origin has no contents without its staged file.
  if (const auto file = index_.FileOf(staged.inode());
      file.ok() && file->node.version == kLocalOnlyVersion) {
    RestoreBase(staged).IgnoreError();
  }
  staged.Discard();
  const MutexLock lock(mutex_);
  files_.erase(staged.inode());
}

absl::Status StagedFiles::Detach(StagedFile& staged,
                                 const std::optional<origin::Entry>& current) const {
  staged.SetHold(nullptr);
  ASSIGN_OR_RETURN(const std::optional<DirEntry> name, index_.Resolve(staged.GetState().base.key));
  if (!name) return absl::OkStatus();
  return index_.EditAndInvalidate([&](index::Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, editor.Find(name->inode, name->name));
    if (node && node->inode == staged.inode()) {
      RETURN_IF_ERROR(editor.Retire(*node));
    } else if (const auto other = node ? Find(node->inode) : nullptr) {
      if (other->GetState().IsInUse()) return absl::OkStatus();
    }
    return index::ApplyInspection(editor, name->inode, name->name, current);
  });
}

absl::Status StagedFiles::RestoreBase(StagedFile& staged) const {
  const absl::StatusOr<index::File> file = index_.FileOf(staged.inode());
  if (!file.ok() || file->node.retired) return absl::OkStatus();
  const origin::Object base = staged.GetState().base;
  if (base.version == origin::kNoFile) return Detach(staged, std::nullopt);
  return Detach(staged, origin::Entry{.object = base,
                                      .modified = file->node.modified,
                                      .access = file->node.access,
                                      .changed = file->node.changed});
}

}  // namespace warmset::writing
