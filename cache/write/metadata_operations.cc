#include "cache/write/metadata_operations.h"

#include <sys/stat.h>

#include "absl/time/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cache/index/inspection.h"

namespace warmset::writing {
namespace {

using index::Editor;
using index::Node;
using origin::FileError;

std::string KeyOf(const Node& node, const std::string& path) {
  return index::IsDirectory(node.inode) && !path.empty() ? path + '/' : path;
}

absl::StatusOr<std::optional<Node>> FindBelow(const index::Tree& tree, Inode directory,
                                              std::string_view path) {
  std::optional<Node> node = Node{.inode = directory};
  for (const std::string_view name : Split(path, "/")) {
    if (!node) break;
    ASSIGN_OR_RETURN(node, tree.Find(node->inode, name));
  }
  return node;
}

// Records the version that a rename or an attribute change gave a file. The file keeps its inode
// number if its contents are the ones in the index. If another node had replaced the contents, the
// file gets a new inode number, as it would in a refresh.
absl::Status ApplyNewVersion(Editor& editor, const Node& node, const origin::Changed& changed) {
  Node after = node;
  after.version = changed.entry.object.version;
  if (changed.entry.changed) after = index::WithAttributesOf(after, changed.entry);
  if (node.version == changed.old_version || !node.link_target.empty())
    return editor.Change(node, after);
  origin::Entry entry = changed.entry;
  if (!entry.access) entry.access = node.access;
  if (entry.modified == absl::UnixEpoch()) entry.modified = node.modified;
  editor.SetSkipInvalidation(false);
  return editor.PutFile(node.parent, node.name, entry).status();
}

}  // namespace

MetadataOperations::MetadataOperations(const Dependencies& dependencies)
    : origin_(dependencies.origin),
      index_(dependencies.index),
      staged_files_(dependencies.staged_files),
      intents_(dependencies.intents),
      locks_(dependencies.locks),
      uploader_(dependencies.uploader),
      cache_writer_(dependencies.cache_writer) {}

absl::StatusOr<std::optional<Attributes>> MetadataOperations::FindExisting(
    const DirEntry& dir_entry, const Attempt& attempt) {
  ASSIGN_OR_RETURN(const std::optional<Node> node, index_.Find(dir_entry));
  if (!node) return std::nullopt;
  if (!attempt.repeated) return FileError(EEXIST, "{} exists", Quote(dir_entry.name));
  return staged_files_.Stat(node->inode);
}

absl::StatusOr<Attributes> MetadataOperations::MakeDirectory(const DirEntry& dir_entry,
                                                             std::uint32_t mode,
                                                             const Attempt& attempt) {
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({dir_entry}, attempt.stop));
  ASSIGN_OR_RETURN(const std::optional<Attributes> made, FindExisting(dir_entry, attempt));
  if (made) return *made;
  ASSIGN_OR_RETURN(const Attributes parent, staged_files_.Stat(dir_entry.inode));
  const origin::Access access =
      AccessForNewEntry(parent, attempt.caller, mode, /*is_directory=*/true);
  ASSIGN_OR_RETURN(const origin::Entry entry,
                   origin_.WithRetries(attempt, [&](auto& origin, auto& next) {
                     return origin.MakeDirectory(locked.paths[0] + '/', access, next);
                   }));
  Node directory;
  RETURN_IF_ERROR(index_.EditForKernel([&](Editor& editor) -> absl::Status {
    // After a crash, a listing may have found the directory that the earlier attempt made.
    ASSIGN_OR_RETURN(std::optional<Node> added, editor.Find(dir_entry.inode, dir_entry.name));
    if (added && !index::IsDirectory(added->inode))
      return FileError(EEXIST, "{} exists", Quote(dir_entry.name));
    if (!added) {
      ASSIGN_OR_RETURN(added,
                       editor.AddDirectory(dir_entry.inode, dir_entry.name, /*is_new=*/true));
    }
    directory = *added;
    directory.access = entry.access.value_or(access);
    directory.changed = directory.modified;
    directory.listed = true;
    return editor.Change(*added, directory);
  }));
  return staged_files_.Stat(directory.inode);
}

absl::StatusOr<Attributes> MetadataOperations::MakeLink(const DirEntry& dir_entry,
                                                        const std::string& target,
                                                        const Attempt& attempt) {
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({dir_entry}, attempt.stop));
  ASSIGN_OR_RETURN(const std::optional<Attributes> made, FindExisting(dir_entry, attempt));
  if (made) {
    // It may be another client's. The origin decides if the index does not have this target.
    ASSIGN_OR_RETURN(const index::File found, index_.FileOf(made->inode));
    if (found.node.link_target == target) return *made;
  }
  ASSIGN_OR_RETURN(const origin::Entry entry,
                   origin_.WithRetries(attempt, [&](auto& origin, auto& next) {
                     return origin.MakeLink(locked.paths[0], target, next);
                   }));
  std::optional<Node> link;
  RETURN_IF_ERROR(index_.EditForKernel([&](Editor& editor) -> absl::Status {
    RETURN_IF_ERROR(index::ApplyInspection(editor, dir_entry.inode, dir_entry.name, entry));
    ASSIGN_OR_RETURN(link, editor.Find(dir_entry.inode, dir_entry.name));
    return absl::OkStatus();
  }));
  return staged_files_.Stat(link->inode);
}

// The index may still have entries that another node has removed. Call this before locking, because
// a listing leaves locked paths as they are.
void MetadataOperations::RelistUnlessEmpty(const DirEntry& dir_entry, const std::stop_token& stop) {
  const std::optional<Node> node = index_.Find(dir_entry).value_or(std::nullopt);
  if (node && !CheckEmpty(*node).ok()) index_.TryRevalidate({node->inode}, stop);
}

// Checks the index, which includes files that are not uploaded yet. The origin checks the rest.
absl::Status MetadataOperations::CheckEmpty(const Node& node) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.raw().Read());
  bool empty = true;
  RETURN_IF_ERROR(tree.VisitChildren(node.inode, "", [&](const Node&) { return empty = false; }));
  return empty ? absl::OkStatus() : FileError(ENOTEMPTY, "{} is not empty", Quote(node.name));
}

// Call before removing a name from its directory. In a bucket, removing the last object would
// otherwise remove the directory too.
absl::Status MetadataOperations::PreserveParent(const Node& node, const std::string& path,
                                                const Attempt& attempt) {
  bool alone = true;
  {
    ASSIGN_OR_RETURN(const index::Tree tree, index_.raw().Read());
    RETURN_IF_ERROR(tree.VisitChildren(node.parent, "", [&](const Node& sibling) {
      alone = sibling.inode == node.inode || sibling.version == kLocalOnlyVersion;
      return alone;
    }));
  }
  if (!alone) return absl::OkStatus();
  return origin_.WithRetries(attempt, [&](auto& origin, auto& next) {
    return origin.PreserveDirectory(path.substr(0, path.rfind('/') + 1), next);
  });
}

// An earlier attempt may have removed the file, and another client may have made a new one since.
absl::Status MetadataOperations::CheckNotRewritten(const Node& node, const std::string& path,
                                                   const std::stop_token& stop) const {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(node.inode);
  const StagedFile::State state = staged ? staged->GetState() : StagedFile::State();
  if (index::IsDirectory(node.inode) || state.commit) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto now, origin_.Inspect(path, /*was_file=*/true, stop));
  // In a bucket, only the time tells two files with the same bytes apart.
  const bool same = !now || (index::IsSameFile(node, *now) &&
                             (state.dirty || !node.changed || !node.link_target.empty() ||
                              index::WithAttributesOf(node, *now).modified == node.modified));
  if (same) return absl::OkStatus();
  return FileError(EBUSY, "another client wrote {} while its removal was being retried",
                   Quote(path));
}

// A repeated attempt takes a missing name to mean that an earlier one succeeded. But an index that
// replaces a lost one lacks every name until it is listed, and those of unsent files after that.
absl::StatusOr<std::optional<Node>> MetadataOperations::FindOldName(const DirEntry& dir_entry,
                                                                    const Attempt& attempt) const {
  ASSIGN_OR_RETURN(const index::State state, index_.raw().GetState());
  ASSIGN_OR_RETURN(std::optional<Node> node, index_.Find(dir_entry));
  const bool may_be_lost = state.rebuilt || (attempt.repeated && index_.raw().opened_for_rebuild());
  if (node || !may_be_lost) return node;
  return FileError(EIO, "the index was lost while {} was being removed or renamed",
                   Quote(dir_entry.name));
}

absl::Status MetadataOperations::Remove(const DirEntry& dir_entry, const Attempt& attempt) {
  RelistUnlessEmpty(dir_entry, attempt.stop);
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({dir_entry}, attempt.stop));
  const std::string& path = locked.paths[0];
  ASSIGN_OR_RETURN(const std::optional<Node> node, FindOldName(dir_entry, attempt));
  if (!node)
    return attempt.repeated ? absl::OkStatus()
                            : FileError(ENOENT, "{} no longer exists", Quote(path));
  RETURN_IF_ERROR(CheckEmpty(*node));
  RETURN_IF_ERROR(PreserveParent(*node, path, attempt));
  RETURN_IF_ERROR(origin_.WithRetries(attempt, [&](auto& origin, auto& next) -> absl::Status {
    if (next.repeated) RETURN_IF_ERROR(CheckNotRewritten(*node, path, next.stop));
    return origin.Remove(KeyOf(*node, path), next);
  }));
  if (const std::shared_ptr<StagedFile> staged = staged_files_.Find(node->inode))
    staged->MarkUnlinked();
  return index_.EditForKernel([&](Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<Node> now, editor.Find(dir_entry.inode, dir_entry.name));
    return now ? editor.Retire(*now) : absl::OkStatus();
  });
}

absl::Status MetadataOperations::Rename(const DirEntry& from, const DirEntry& to, bool may_replace,
                                        const Attempt& attempt) {
  RelistUnlessEmpty(to, attempt.stop);
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({from, to}, attempt.stop));
  ASSIGN_OR_RETURN(const std::optional<Node> node, FindOldName(from, attempt));
  ASSIGN_OR_RETURN(const std::optional<Node> victim, index_.Find(to));
  if (!node)
    return victim && attempt.repeated
               ? absl::OkStatus()
               : FileError(ENOENT, "{} no longer exists", Quote(locked.paths[0]));
  if (IsWithin(locked.paths[1], locked.paths[0]))
    return FileError(EINVAL, "cannot move {} into itself", Quote(locked.paths[0]));
  if (victim) {
    const bool directory = index::IsDirectory(victim->inode);
    if (!may_replace || directory != index::IsDirectory(node->inode)) {
      return FileError(!may_replace ? EEXIST
                       : directory  ? EISDIR
                                    : ENOTDIR,
                       "the rename cannot replace {}", Quote(locked.paths[1]));
    }
    RETURN_IF_ERROR(CheckEmpty(*victim));
  }

  RETURN_IF_ERROR(uploader_.UploadNow(node->inode, attempt.stop));
  // If the upload met another node's version, the name has a new inode. The kernel then tries
  // again.
  ASSIGN_OR_RETURN(const index::File uploaded, index_.FileOf(node->inode));
  if (uploaded.node.retired) return ReplacedError(uploaded);
  if (from.inode != to.inode) RETURN_IF_ERROR(PreserveParent(*node, locked.paths[0], attempt));
  Attempt first = attempt;
  // Since a crash, a listing may have found what the earlier attempt did.
  if (victim && !attempt.repeated) first.replaced_version = victim->version;
  return Move({{KeyOf(*node, locked.paths[0]), KeyOf(*node, locked.paths[1]), node->inode, to.inode,
                attempt.caller}},
              may_replace, first);
}

absl::Status MetadataOperations::Resume(Intent intent, const std::stop_token& stop) {
  const absl::StatusOr<index::File> now = index_.FileOf(intent.inode);
  if (now.ok() && now->path == PathOfKey(intent.to)) {
    intents_.Finish(intent);
    return absl::OkStatus();
  }
  const Attempt attempt{
      .caller = intent.caller, .repeated = true, .recovering = true, .stop = stop};
  absl::Status status = Move(std::move(intent), /*may_replace=*/true, attempt);
  if (IsUnfinished(status)) return status;
  if (!status.ok() && origin::ErrnoOf(status) != ECANCELED)
    LogWarning("a rename cannot be finished: {}", Message(status));
  return absl::OkStatus();
}

absl::Status MetadataOperations::Move(Intent intent, bool may_replace, const Attempt& attempt) {
  const auto moved = origin_.WithRetries(attempt, [&](auto& origin, auto& next) {
    return origin.Rename(intent.key, intent.to, may_replace, intents_.AttemptFor(intent, next));
  });
  absl::Status status = moved.ok()
                            ? RecordRename(intent, *moved, /*for_kernel=*/!attempt.recovering)
                            : moved.status();
  IsUnfinished(status) ? intents_.Postpone(std::move(intent)) : intents_.Finish(intent);
  return status;
}

// Records come before the index, because Resume goes by the index to tell that a rename is done.
absl::Status MetadataOperations::MoveStagedFiles(const Intent& intent,
                                                 const std::vector<origin::Changed>& moved) {
  const std::string from = PathOfKey(intent.key);
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const StagedFile::State state = staged->GetState();
    const bool moves = origin::IsDirectoryKey(intent.key) || staged->inode() == intent.inode;
    if (!moves || !IsWithin(state.base.key, from)) continue;
    const std::string path = PathOfKey(intent.to) + state.base.key.substr(from.size());
    for (const auto& [entry, old_version] : moved) {
      if (entry.object.key == path)
        RETURN_IF_ERROR(staged->SetBaseVersion(old_version, entry.object.version));
    }
    RETURN_IF_ERROR(staged->Move(path));
  }
  return absl::OkStatus();
}

absl::Status MetadataOperations::RecordRename(const Intent& intent,
                                              const std::vector<origin::Changed>& moved,
                                              bool for_kernel) {
  RETURN_IF_ERROR(MoveStagedFiles(intent, moved));
  const std::string to = PathOfKey(intent.to);
  const DirEntry dir_entry{intent.new_parent, to.substr(to.rfind('/') + 1)};
  const bool directory = index::IsDirectory(intent.inode);
  ASSIGN_OR_RETURN(const index::File before, index_.FileOf(intent.inode));
  if (before.node.retired || before.path != PathOfKey(intent.key))
    return absl::OkStatus();  // The next listing updates the index.
  ASSIGN_OR_RETURN(const std::optional<Node> victim, index_.Find(dir_entry));
  if (const auto staged = victim ? staged_files_.Find(victim->inode) : nullptr)
    staged->MarkUnlinked();

  RETURN_IF_ERROR(index_.EditForKernel([&](Editor& editor) -> absl::Status {
    editor.SetSkipInvalidation(for_kernel);
    ASSIGN_OR_RETURN(const std::optional<Node> old, editor.Find(dir_entry.inode, dir_entry.name));
    if (old) RETURN_IF_ERROR(editor.Retire(*old));
    ASSIGN_OR_RETURN(const std::optional<Node> node, editor.Get(intent.inode));
    if (!node || node->retired) return absl::OkStatus();
    Node after = *node;
    after.parent = dir_entry.inode;
    after.name = dir_entry.name;
    RETURN_IF_ERROR(editor.Change(*node, after));
    for (const origin::Changed& changed : moved) {
      ASSIGN_OR_RETURN(
          const std::optional<Node> file,
          FindBelow(editor, dir_entry.inode,
                    changed.entry.object.key.substr(to.size() - dir_entry.name.size())));
      // A staged file that is in use keeps its name, until its upload meets the other version.
      const std::shared_ptr<StagedFile> staged = file ? staged_files_.Find(file->inode) : nullptr;
      if (!file || index::IsDirectory(file->inode)) continue;
      const StagedFile::State state = staged ? staged->GetState() : StagedFile::State();
      if (file->version != changed.old_version && state.IsInUse()) continue;
      RETURN_IF_ERROR(ApplyNewVersion(editor, *file, changed));
    }
    return absl::OkStatus();
  }));

  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    if (!directory && staged->inode() != intent.inode) continue;
    const absl::StatusOr<index::File> file = index_.FileOf(staged->inode());
    if (file.ok() && !file->node.retired && IsWithin(file->path, to))
      staged->SetHold(index_.holds().Take(file->path));
  }
  if (directory) {
    std::map<std::string, origin::Changed> versions;
    for (const origin::Changed& changed : moved) versions[changed.entry.object.key] = changed;
    cache_writer_.RekeyDirectory(intent.inode, before.path, to, std::move(versions));
  } else if (const auto after = index_.FileOf(intent.inode);
             after.ok() && !after->node.retired && !moved.empty()) {
    cache_writer_.Rekey(before, *after);
  }
  return absl::OkStatus();
}

absl::StatusOr<origin::Changed> MetadataOperations::SetAttributesAtOrigin(
    const index::File& file, origin::AttributeChange change, const Attempt& attempt) {
  const std::string key = KeyOf(file.node, file.path);
  change.known = {key, file.node.version, file.node.size};
  Intent intent{{.key = key, .caller = attempt.caller}};
  auto changed = origin_.WithRetries(attempt, [&](auto& origin, auto& next) {
    return origin.SetAttributes(key, change, intents_.AttemptFor(intent, next));
  });
  changed.ok() ? intents_.Finish(intent) : origin_.CleanUp(std::move(intent), attempt.stop);
  return changed;
}

absl::Status MetadataOperations::SetAttributes(Inode inode, origin::AttributeChange change,
                                               const Attempt& attempt) {
  if (!change.uid && !change.gid && !change.mode && !change.modified) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({{inode}}, attempt.stop));
  ASSIGN_OR_RETURN(const Attributes shown, staged_files_.Stat(inode));
  change.shown = {shown.uid, shown.gid, shown.mode & ALLPERMS};
  if (!S_ISDIR(shown.mode) && (change.mode.value_or(0) & (S_ISUID | S_ISGID)) != 0) {
    return FileError(EPERM, "set-user-id and set-group-id files are not allowed");
  }

  // New attributes can be uploaded later, with a staged file's contents. But a new owner goes to
  // the origin now, if the origin decides whether it is allowed.
  const bool sets_access = change.mode || change.ChangesOwner();
  const origin::Access access{change.uid.value_or(shown.uid), change.gid.value_or(shown.gid),
                              change.mode.value_or(change.shown.mode)};
  const bool owner = change.ChangesOwner() && !origin_.FeaturesOf(locked.paths[0]).stores_any_owner;
  if (owner) RETURN_IF_ERROR(uploader_.UploadNow(inode, attempt.stop));
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(inode);
  const StagedFile::State state = staged ? staged->GetState() : StagedFile::State();
  ASSIGN_OR_RETURN(const index::File before, index_.FileOf(inode));
  std::optional<origin::Changed> changed;
  if (!state.unlinked && (owner || !state.dirty)) {
    // A detached file's writer has just added to what now has the name, as `touch` does.
    if (before.node.retired && state.handles.empty()) return ReplacedError(before);
    ASSIGN_OR_RETURN(changed, SetAttributesAtOrigin(before, change, attempt));
  } else if (state.dirty) {
    if (change.modified) RETURN_IF_ERROR(staged->SetModified(*change.modified));
    if (sets_access) RETURN_IF_ERROR(staged->SetAccess(access));
  }
  // An open staged file must keep its name, even if another node has replaced the file.
  const bool apply_version = changed && !index::IsDirectory(inode) &&
                             (state.handles.empty() || changed->old_version == before.node.version);

  RETURN_IF_ERROR(index_.EditForKernel([&](Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<Node> node, editor.Get(inode));
    if (!node) return absl::OkStatus();
    Node after = *node;
    after.modified = change.modified.value_or(node->modified);
    after.changed = absl::Now();
    if (sets_access) after.access = access;
    if (changed && changed->entry.access) after.access = changed->entry.access;
    RETURN_IF_ERROR(editor.Change(*node, after));
    return apply_version && !node->retired ? ApplyNewVersion(editor, after, *changed)
                                           : absl::OkStatus();
  }));
  if (staged && changed)
    RETURN_IF_ERROR(staged->SetBaseVersion(changed->old_version, changed->entry.object.version));
  if (const auto after = index_.FileOf(inode);
      apply_version && after.ok() && !after->node.retired) {
    cache_writer_.Rekey(before, *after);
  }
  return absl::OkStatus();
}

}  // namespace warmset::writing
