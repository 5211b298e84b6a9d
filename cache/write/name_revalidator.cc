#include "cache/write/name_revalidator.h"

#include "cache/index/inspection.h"

namespace warmset::writing {

absl::StatusOr<Inode> NameRevalidator::Revalidate(const DirEntry& dir_entry,
                                                  const std::stop_token& stop) {
  // A lookup often arrives together with the file's RELEASE. If that ended its hold during the
  // watch, the origin would be asked twice. Reading the file's state waits for it.
  ASSIGN_OR_RETURN(const std::optional<index::Node> known, index_.Find(dir_entry));
  const auto staged = known ? staged_files_.Find(known->inode) : nullptr;
  // The RELEASE may also come just after this, and then its hold is no sign of a change.
  const Inode was_in_use = staged && staged->GetState().IsInUse() ? known->inode : 0;
  // Most lookups meet no change that this node is making, and need no lock.
  {
    const index::PathHolds::Watch watch(index_.holds());
    ASSIGN_OR_RETURN(const Comparison compared, Compare(dir_entry, stop));
    const bool own = compared.staged || (was_in_use != 0 && was_in_use == compared.inode());
    if (compared.matches && (own || !watch.Covers(compared.path))) return compared.inode();
    if (!compared.staged) {
      ASSIGN_OR_RETURN(const std::optional<Inode> inode, Apply(dir_entry, compared, &watch));
      if (inode) return *inode;
    }
  }
  // The difference may have been this node's own change, on its way to the index.
  ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock({dir_entry}, stop));
  while (true) {
    ASSIGN_OR_RETURN(const Comparison compared, Compare(dir_entry, stop));
    if (compared.matches) return compared.inode();
    if (compared.staged) {
      // If the other client's file is removed, a retry must not put this one in its place.
      if (const StagedFile::State state = compared.staged->GetState();
          state.kind != ChangeKind::kAppend && state.obstacle == Obstacle::kNone && !state.commit) {
        RETURN_IF_ERROR(compared.staged->SetObstacle(Obstacle::kConflict));
      }
      RETURN_IF_ERROR(staged_files_.Detach(*compared.staged, compared.entry));
      ASSIGN_OR_RETURN(const std::optional<index::Node> node, index_.Find(dir_entry));
      return node ? node->inode : 0;
    }
    ASSIGN_OR_RETURN(const std::optional<Inode> inode, Apply(dir_entry, compared, nullptr));
    if (inode) return *inode;
  }
}

absl::StatusOr<NameRevalidator::Comparison> NameRevalidator::Compare(
    const DirEntry& dir_entry, const std::stop_token& stop) const {
  Comparison compared;
  ASSIGN_OR_RETURN(compared.path, index_.PathOf(dir_entry));
  ASSIGN_OR_RETURN(compared.node, index_.Find(dir_entry));
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(compared.inode());
  const StagedFile::State state = staged ? staged->GetState() : StagedFile::State();
  if (state.IsInUse()) compared.staged = staged;
  // A writer that is replacing the file is going to win. And while an upload is in doubt, another
  // version at the origin may be the writer's own.
  compared.matches = state.IsInUse() && !state.handles.empty() &&
                     (state.kind == ChangeKind::kReplace || state.exclusive || state.commit);
  // A source that is a single file cannot be written.
  compared.matches = compared.matches || (compared.node && compared.node->is_source);
  if (compared.matches) return compared;

  const bool was_file = compared.node && compared.node->version != kLocalOnlyVersion &&
                        !index::IsDirectory(compared.node->inode);
  ASSIGN_OR_RETURN(compared.entry, origin_.WithRetries({.stop = stop}, [&](auto&, auto&) {
    return origin_.Inspect(compared.path, was_file, stop);
  }));
  if (!compared.staged) {
    compared.matches = index::MatchesInspection(compared.node, compared.entry);
  } else if (state.base.version == origin::kNoFile) {
    compared.matches = !compared.entry;
  } else {
    compared.matches = compared.entry && compared.entry->object.version == state.base.version;
  }
  return compared;
}

absl::StatusOr<std::optional<Inode>> NameRevalidator::Apply(
    const DirEntry& dir_entry, const Comparison& compared,
    const index::PathHolds::Watch* watch) const {
  std::optional<Inode> inode;
  RETURN_IF_ERROR(index_.EditAndInvalidate([&](index::Editor& editor) -> absl::Status {
    editor.SetSkipInvalidation(true);  // The kernel is waiting for this very lookup.
    ASSIGN_OR_RETURN(const std::optional<index::Node> parent, editor.Get(dir_entry.inode));
    ASSIGN_OR_RETURN(std::optional<index::Node> node, editor.Find(dir_entry.inode, dir_entry.name));
    if (!parent || parent->retired || (node ? node->inode : 0) != compared.inode() ||
        (watch != nullptr && watch->Covers(compared.path))) {
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(
        index::ApplyInspection(editor, dir_entry.inode, dir_entry.name, compared.entry));
    ASSIGN_OR_RETURN(node, editor.Find(dir_entry.inode, dir_entry.name));
    inode = node ? node->inode : 0;
    return absl::OkStatus();
  }));
  return inode;
}

}  // namespace warmset::writing
