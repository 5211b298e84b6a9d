#pragma once

// The records in a staging directory. docs/formats.md describes their layout.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "cache/index/node.h"
#include "cache/origin/mutator.h"

namespace warmset::writing {

using index::Inode;

// Identifies one open descriptor. The value is the number of the kernel's request, so replaying
// that request after a crash does not open the file twice.
using Handle = std::uint64_t;

struct StagedFileRecord {
  origin::Caller caller;     // The last caller to open the file. Uploads use its identity.
  std::set<Handle> handles;  // The descriptors that are open for writing.
  bool filled = false;       // The data file exists and holds the whole file.
  bool dirty = false;        // The origin may lack some of the changes.
  bool unlinked = false;
  bool time_set = false;  // The time was set explicitly after the last write.
  bool mode_set = false;  // The mode was set explicitly, and overrides the replaced file's.
  std::string boot_id;    // Under any other boot id, unsynced data cannot be trusted.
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

std::string Encode(const StagedFileRecord& record);
std::string Encode(const IntentRecord& record);

//   DataLoss: the record is damaged.  IsNewerFormat: a newer release wrote it.
absl::StatusOr<StagedFileRecord> DecodeStagedFile(std::string_view bytes);
absl::StatusOr<IntentRecord> DecodeIntent(std::string_view bytes);

}  // namespace warmset::writing
