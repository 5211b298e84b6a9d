#include "cache/write/metadata_operations.h"

#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"

namespace warmset::writing {
namespace {

using index::Editor;
using index::Node;
using origin::Refuse;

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

// A file keeps its number if it has the bytes that we know it by. If another node had replaced
// them, it gets a new one, as at a refresh.
absl::Status Adopt(Editor& editor, const Node& node, const origin::Changed& changed) {
  Node after = node;
  after.version = changed.entry.object.version;
  if (node.version == changed.old_version || !node.link_target.empty())
    return editor.Change(node, after);
  origin::Entry entry = changed.entry;
  if (!entry.access) entry.access = node.access;
  if (entry.modified == absl::UnixEpoch()) entry.modified = node.modified;
  editor.SetSkipInvalidation(false);
  return editor.PutFile(node.parent, node.name, entry).status();
}

}  // namespace

absl::StatusOr<std::optional<Attributes>> Names::FindTaken(const DirEntry& spot,
                                                           const Attempt& attempt) {
  ASSIGN_OR_RETURN(const std::optional<Node> node, context_.Find(spot));
  if (!node) return std::nullopt;
  if (!attempt.again) return Refuse(EEXIST, "{} exists", Quote(spot.name));
  return context_.Stat(node->inode);
}

absl::StatusOr<Attributes> Names::MakeDirectory(const DirEntry& spot, std::uint32_t mode,
                                                const Attempt& attempt) {
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({spot}, attempt.stop));
  ASSIGN_OR_RETURN(const std::optional<Attributes> made, FindTaken(spot, attempt));
  if (made) return *made;
  ASSIGN_OR_RETURN(const Attributes parent, context_.Stat(spot.inode));
  const origin::Access access = AccessOfNew(parent, attempt.caller, mode, /*is_directory=*/true);
  ASSIGN_OR_RETURN(const origin::Entry entry,
                   context_.Persist(attempt, [&](auto& origin, auto& next) {
                     return origin.MakeDirectory(claim.paths[0] + '/', access, next);
                   }));
  Node directory;
  RETURN_IF_ERROR(context_.Edit([&](Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<Node> listed, editor.Find(spot.inode, spot.name));
    if (listed) return Refuse(EEXIST, "{} exists", Quote(spot.name));
    ASSIGN_OR_RETURN(const Node added, editor.AddDirectory(spot.inode, spot.name, /*is_new=*/true));
    directory = added;
    directory.access = entry.access.value_or(access);
    directory.listed = true;
    return editor.Change(added, directory);
  }));
  return context_.Stat(directory.inode);
}

absl::StatusOr<Attributes> Names::MakeLink(const DirEntry& spot, const std::string& target,
                                           const Attempt& attempt) {
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({spot}, attempt.stop));
  ASSIGN_OR_RETURN(const std::optional<Attributes> made, FindTaken(spot, attempt));
  if (made) return *made;
  ASSIGN_OR_RETURN(const origin::Entry entry,
                   context_.Persist(attempt, [&](auto& origin, auto& next) {
                     return origin.MakeLink(claim.paths[0], target, next);
                   }));
  RETURN_IF_ERROR(context_.Edit(
      [&](Editor& editor) { return editor.PutFile(spot.inode, spot.name, entry).status(); }));
  ASSIGN_OR_RETURN(const std::optional<Node> link, context_.Find(spot));
  return context_.Stat(link->inode);
}

// By the index, which has the files that are not sent yet. The origin judges the rest.
absl::Status Names::CheckEmpty(const Node& node) {
  ASSIGN_OR_RETURN(const index::Tree tree, context_.index.Read());
  bool empty = true;
  RETURN_IF_ERROR(tree.VisitChildren(node.inode, "", [&](const Node&) { return empty = false; }));
  return empty ? absl::OkStatus() : Refuse(ENOTEMPTY, "{} is not empty", Quote(node.name));
}

// Before a name leaves its directory: in a bucket, the last one would take the directory with it.
absl::Status Names::Vacate(const Node& node, const std::string& path, const Attempt& attempt) {
  bool alone = true;
  {
    ASSIGN_OR_RETURN(const index::Tree tree, context_.index.Read());
    RETURN_IF_ERROR(tree.VisitChildren(node.parent, "", [&](const Node& sibling) {
      alone = sibling.inode == node.inode || sibling.version == kUnborn;
      return alone;
    }));
  }
  if (!alone) return absl::OkStatus();
  return context_.Persist(attempt, [&](auto& origin, auto& next) {
    return origin.PreserveDirectory(path.substr(0, path.rfind('/') + 1), next);
  });
}

absl::Status Names::Remove(const DirEntry& spot, const Attempt& attempt) {
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({spot}, attempt.stop));
  const std::string& path = claim.paths[0];
  ASSIGN_OR_RETURN(const std::optional<Node> node, context_.Find(spot));
  if (!node) return attempt.again ? absl::OkStatus() : Refuse(ENOENT, "{} is gone", Quote(path));
  RETURN_IF_ERROR(CheckEmpty(*node));
  RETURN_IF_ERROR(Vacate(*node, path, attempt));
  RETURN_IF_ERROR(context_.Persist(
      attempt, [&](auto& origin, auto& next) { return origin.Remove(KeyOf(*node, path), next); }));
  if (const std::shared_ptr<StagedFile> draft = context_.DraftOf(node->inode))
    draft->MarkUnlinked();
  return context_.Edit([&](Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<Node> now, editor.Find(spot.inode, spot.name));
    return now ? editor.Retire(*now) : absl::OkStatus();
  });
}

absl::Status Names::Rename(const DirEntry& from, const DirEntry& to, bool may_replace,
                           const Attempt& attempt) {
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({from, to}, attempt.stop));
  ASSIGN_OR_RETURN(const std::optional<Node> node, context_.Find(from));
  ASSIGN_OR_RETURN(const std::optional<Node> victim, context_.Find(to));
  if (!node)
    return victim && attempt.again ? absl::OkStatus()
                                   : Refuse(ENOENT, "{} is gone", Quote(claim.paths[0]));
  if (IsWithin(claim.paths[1], claim.paths[0]))
    return Refuse(EINVAL, "{} would lie in itself", Quote(claim.paths[0]));
  if (victim) {
    const bool directory = index::IsDirectory(victim->inode);
    if (!may_replace || directory != index::IsDirectory(node->inode)) {
      return Refuse(!may_replace ? EEXIST
                    : directory  ? EISDIR
                                 : ENOTDIR,
                    "{} is in the way", Quote(claim.paths[1]));
    }
    RETURN_IF_ERROR(CheckEmpty(*victim));
  }

  RETURN_IF_ERROR(files_.SyncLocked(node->inode, attempt.stop));
  if (from.inode != to.inode) RETURN_IF_ERROR(Vacate(*node, claim.paths[0], attempt));
  return Move({{KeyOf(*node, claim.paths[0]), KeyOf(*node, claim.paths[1]), node->inode, to.inode,
                attempt.caller}},
              attempt, /*quiet=*/true);
}

absl::Status Names::Resume(Intent intent, const std::stop_token& stop) {
  const absl::StatusOr<index::File> now = context_.FileOf(intent.inode);
  if (now.ok() && now->path == PathOfKey(intent.to)) {
    context_.intents.Finish(intent);
    return absl::OkStatus();
  }
  const Attempt attempt{.caller = intent.caller, .again = true, .late = true, .stop = stop};
  absl::Status status = Move(std::move(intent), attempt, /*quiet=*/false);
  if (IsUnfinished(status)) return status;
  if (!status.ok() && origin::ErrnoOf(status) != ECANCELED)
    LogWarning("a rename cannot be finished: {}", Message(status));
  return absl::OkStatus();
}

absl::Status Names::Move(Intent intent, const Attempt& attempt, bool quiet) {
  const auto moved = context_.Persist(attempt, [&](auto& origin, auto& next) {
    return origin.Rename(intent.key, intent.to, context_.intents.AttemptAt(intent, next));
  });
  absl::Status status = moved.ok() ? RecordRename(intent, *moved, quiet) : moved.status();
  IsUnfinished(status) ? context_.intents.Postpone(std::move(intent))
                       : context_.intents.Finish(intent);
  return status;
}

absl::Status Names::RecordRename(const Intent& intent, const std::vector<origin::Changed>& moved,
                                 bool quiet) {
  const std::string to = PathOfKey(intent.to);
  const DirEntry spot{intent.new_parent, to.substr(to.rfind('/') + 1)};
  const bool directory = index::IsDirectory(intent.inode);
  ASSIGN_OR_RETURN(const index::File before, context_.FileOf(intent.inode));
  if (before.node.retired || before.path != PathOfKey(intent.key))
    return absl::OkStatus();  // A listing will tell.
  ASSIGN_OR_RETURN(const std::optional<Node> victim, context_.Find(spot));
  if (const auto draft = victim ? context_.DraftOf(victim->inode) : nullptr) draft->MarkUnlinked();

  RETURN_IF_ERROR(context_.Edit([&](Editor& editor) -> absl::Status {
    editor.SetSkipInvalidation(quiet);
    ASSIGN_OR_RETURN(const std::optional<Node> old, editor.Find(spot.inode, spot.name));
    if (old) RETURN_IF_ERROR(editor.Retire(*old));
    ASSIGN_OR_RETURN(const std::optional<Node> node, editor.Get(intent.inode));
    Node after = *node;
    after.parent = spot.inode;
    after.name = spot.name;
    RETURN_IF_ERROR(editor.Change(*node, after));
    for (const origin::Changed& changed : moved) {
      ASSIGN_OR_RETURN(const std::optional<Node> file,
                       FindBelow(editor, spot.inode,
                                 changed.entry.object.key.substr(to.size() - spot.name.size())));
      // A draft that may yet be sent must keep its name, and will replace whatever is there.
      const std::shared_ptr<StagedFile> draft = file ? context_.DraftOf(file->inode) : nullptr;
      if (!file || index::IsDirectory(file->inode)) continue;
      const StagedFile::State state = draft ? draft->Look() : StagedFile::State();
      if (file->version != changed.old_version && (state.dirty || !state.handles.empty())) continue;
      RETURN_IF_ERROR(Adopt(editor, *file, changed));
    }
    return absl::OkStatus();
  }));
  context_.lister.ScheduleInvalidation();

  for (const std::shared_ptr<StagedFile>& draft : context_.Drafts()) {
    if (!directory && draft->inode() != intent.inode) continue;
    const absl::StatusOr<index::File> file = context_.FileOf(draft->inode());
    if (file.ok() && IsWithin(file->path, to))
      draft->SetHold(context_.index.holds().Take(file->path));
  }
  if (directory) {
    std::map<std::string, origin::Changed> versions;
    for (const origin::Changed& changed : moved) versions[changed.entry.object.key] = changed;
    warmer_.RefileBelow(intent.inode, before.path, to, std::move(versions));
  } else if (const auto after = context_.FileOf(intent.inode);
             after.ok() && !after->node.retired && !moved.empty()) {
    warmer_.Refile(before, *after);
  }
  return absl::OkStatus();
}

absl::StatusOr<origin::Changed> Names::ReviseAtOrigin(const index::File& file,
                                                      origin::AttributeChange revision,
                                                      const Attempt& attempt) {
  if (file.node.retired) return Refuse(ESTALE, "{} has been replaced", Quote(file.path));
  const std::string key = KeyOf(file.node, file.path);
  revision.known = {key, file.node.version, file.node.size};
  Intent intent{{.key = key, .caller = attempt.caller}};
  auto changed = context_.Persist(attempt, [&](auto& origin, auto& next) {
    return origin.SetAttributes(key, revision, context_.intents.AttemptAt(intent, next));
  });
  changed.ok() ? context_.intents.Finish(intent) : files_.CleanUp(std::move(intent), attempt.stop);
  return changed;
}

absl::Status Names::SetAttributes(Inode inode, origin::AttributeChange revision,
                                  const Attempt& attempt) {
  if (!revision.uid && !revision.gid && !revision.mode && !revision.modified)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const WriteContext::Claim claim, context_.Lock({{inode}}, attempt.stop));
  ASSIGN_OR_RETURN(const Attributes shown, context_.Stat(inode));
  revision.shown = {shown.uid, shown.gid, shown.mode & ALLPERMS};
  if (!S_ISDIR(shown.mode) && (revision.mode.value_or(0) & (S_ISUID | S_ISGID)) != 0) {
    return Refuse(EPERM, "no file is made set-user-id or set-group-id");
  }

  // A mode and a time can go along with a draft's bytes. An owner is for the origin to judge, now.
  const bool owner = revision.ChangesOwner();
  if (owner) RETURN_IF_ERROR(files_.SyncLocked(inode, attempt.stop));
  const std::shared_ptr<StagedFile> draft = context_.DraftOf(inode);
  const StagedFile::State state = draft ? draft->Look() : StagedFile::State();
  ASSIGN_OR_RETURN(const index::File before, context_.FileOf(inode));
  std::optional<origin::Changed> changed;
  if (!state.unlinked && (owner || !state.dirty)) {
    ASSIGN_OR_RETURN(changed, ReviseAtOrigin(before, revision, attempt));
  } else if (state.dirty) {
    if (revision.modified) RETURN_IF_ERROR(draft->Date(*revision.modified));
    if (revision.mode) RETURN_IF_ERROR(draft->MarkStyled());
  }
  // A draft that is open must keep its name, even if another node has replaced the file.
  const bool adopt = changed && !index::IsDirectory(inode) &&
                     (state.handles.empty() || changed->old_version == before.node.version);

  RETURN_IF_ERROR(context_.Edit([&](Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<Node> node, editor.Get(inode));
    Node after = *node;
    after.modified = revision.modified.value_or(node->modified);
    if (revision.mode) after.access = {shown.uid, shown.gid, *revision.mode};
    if (changed && changed->entry.access) after.access = changed->entry.access;
    RETURN_IF_ERROR(editor.Change(*node, after));
    return adopt && !node->retired ? Adopt(editor, after, *changed) : absl::OkStatus();
  }));
  context_.lister.ScheduleInvalidation();
  if (const auto after = context_.FileOf(inode); adopt && after.ok() && !after->node.retired) {
    warmer_.Refile(before, *after);
  }
  return absl::OkStatus();
}

}  // namespace warmset::writing
