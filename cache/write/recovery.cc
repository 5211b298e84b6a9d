#include "cache/write/recovery.h"

#include "cache/write/staged_files.h"

namespace warmset::writing {
namespace {

// The first release kept a file's path and version only in the index, and did not record what kind
// of change it had.
void UpgradeRecord(StagedFileRecord& record, const index::File& file) {
  const StagedFileRecord indexed = RecordOf(file);
  record.base = indexed.base;
  record.access = indexed.access;
  record.sent_size = indexed.sent_size;
  // That release may have begun an upload, which a precondition would take for another client's. So
  // a writer that is still at work replaces the file, as it would have.
  record.truncated = !record.handles.empty();
  if (record.dirty) record.kind = record.truncated ? ChangeKind::kReplace : ChangeKind::kModify;
}

}  // namespace

std::optional<StagedFileRecord> RecoverRecord(StagedFileRecord record,
                                              const std::optional<index::File>& file,
                                              const std::string& unknown_path,
                                              const std::string& boot_id) {
  const bool is_synced = IsClosedAndDirty(record);
  if (record.base.key.empty() && file) {
    UpgradeRecord(record, *file);
  } else if (record.base.key.empty()) {
    if (!record.IsUnsent()) return std::nullopt;
    record.base.key = unknown_path;
    record.kind = ChangeKind::kModify;
    record.obstacle = Obstacle::kUnverified;
  } else if (file && !file->node.retired) {
    // These differ if a rename or a change of attributes was interrupted.
    record.base.key = file->path;
    if (!record.commit && !record.rebased) record.base.version = RecordOf(*file).base.version;
  }
  if (record.boot_id == boot_id || is_synced) return record;
  if (!record.IsUnsent()) return std::nullopt;
  record.handles.clear();
  record.obstacle = Obstacle::kUnverified;
  return record;
}

}  // namespace warmset::writing
