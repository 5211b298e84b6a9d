#pragma once

// The records in a staging directory. docs/formats.md describes their layout.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "cache/index/node.h"
#include "cache/origin/mutator.h"
#include "cache/write/holes.h"

namespace warmset::writing {

using index::Inode;

// Identifies one open descriptor. The value is the number of the kernel's request, so replaying
// that request after a crash does not open the file twice.
using Handle = std::uint64_t;
// Set in the handle of a descriptor that bypasses the kernel's page cache. Request numbers are
// even.
inline constexpr Handle kDirectHandle = 1;

// How a staged file differs from the origin's version that it is based on.
enum class ChangeKind {
  kAppend,   // Only by writes with O_APPEND, if at all.
  kModify,   // Some of the old content has changed.
  kReplace,  // The file was truncated to nothing, by a writer that still has it open.
};

// Why a staged file may not be uploaded under its own name. It is set aside once it is closed.
enum class Obstacle {
  kNone,
  kConflict,      // Another client has changed the file.
  kNameTaken,     // Its writer has got EEXIST. If it is empty, it is dropped.
  kWriterKilled,  // It would replace a whole file with a part of one.
  kUnverified,    // The node went down before it was synced to disk, or its record is damaged.
};

// An upload that may have taken effect. See origin::Upload::commit_token.
struct PendingCommit {
  std::string token;
  std::uint64_t staged_size = 0;  // How much of the staged file it has.
  std::uint64_t object_size = 0;  // The same, unless the staged file is `rebased`.
  bool is_latest = false;         // The staged file has not changed since.
  // It has the owner, the mode and the time from when its first part was written, and the writer
  // has set others since.
  bool lacks_attributes = false;
};

// All that a later server needs to deliver a staged file, even without the index.
struct StagedFileRecord {
  bool IsUnsent() const { return dirty && !unlinked; }

  origin::Caller caller;     // The last caller to open the file. Uploads use its identity.
  std::set<Handle> handles;  // The descriptors that are open for writing.
  bool filled = false;       // The data file exists and holds the whole file, but for its holes.
  bool dirty = false;        // The origin may lack some of the changes.
  bool unlinked = false;     // It was removed, replaced or set aside, and is never uploaded.
  bool time_set = false;     // The time was set explicitly after the last write.
  bool mode_set = false;     // The mode was set explicitly, and overrides the replaced file's.
  std::string boot_id;       // Under any other boot id, unsynced data cannot be trusted.

  // The first release's records end here. See RecoverRecord.
  origin::Object base;  // The file's path, and the version that was last seen or sent there.
  std::optional<origin::Access> access;
  ChangeKind kind = ChangeKind::kAppend;
  Obstacle obstacle = Obstacle::kNone;
  std::uint64_t sent_size = 0;  // The file's size before the unsent changes.
  Holes holes;                  // `base` has their bytes, unless the file is `rebased`.
  bool exclusive = false;       // It was created with O_EXCL, and has not been uploaded.
  // It is being replaced: it was truncated to nothing through `truncated_by`, which is still open,
  // and no bytes have been acknowledged since.
  bool truncated = false;
  Handle truncated_by = 0;
  bool keeps_old_file = false;  // The origin still has the file from before that truncation.
  // Another client has changed the file, so the bytes before `sent_size` are not those of `base`.
  // Only what follows them can be uploaded, appended to `base`.
  bool rebased = false;
  std::optional<PendingCommit> commit;
};

// A multi-step change to the origin that has begun.
struct IntentRecord {
  bool IsRename() const { return !to.empty(); }

  std::string key;  // The key that is uploaded, or the source of a rename.
  std::string to;   // The destination of a rename. Empty for an upload.
  Inode inode = 0;
  Inode new_parent = 0;
  origin::Caller caller;
  std::string note;  // See origin::Attempt.
};

// The parts of a staged file that have reached the origin, in an upload that is not complete.
struct PartsRecord {
  struct Part {
    std::uint64_t size = 0;
    std::uint64_t checksum = 0;  // The XXH3 of the bytes that were sent.
    std::string receipt;
  };

  std::string key;
  std::string boot_id;
  std::uint64_t intent = 0;  // The number of the intent that aborts the upload, if it needs one.
  origin::MultipartUpload upload;
  // What the upload began with. See origin::Upload.
  std::optional<origin::Access> access;
  bool keep_access = false;
  absl::Time modified;
  std::map<std::size_t, Part> parts;  // By index.
};

std::string Encode(const StagedFileRecord& record);
std::string Encode(const PartsRecord& record);
std::string Encode(const IntentRecord& record);

//   DataLoss: the record is damaged.  IsNewerFormat: a newer release wrote it.
absl::StatusOr<StagedFileRecord> DecodeStagedFile(std::string_view bytes);
absl::StatusOr<PartsRecord> DecodeParts(std::string_view bytes);
absl::StatusOr<IntentRecord> DecodeIntent(std::string_view bytes);

}  // namespace warmset::writing
