#pragma once

// What a staging directory says of its files, as docs/formats.md lays it out.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "cache/index/node.h"
#include "cache/origin/mutator.h"

namespace warmset::writing {

using index::Inode;

// Stands for one open descriptor. It is the number of the kernel's request, so a request that is
// repeated after a crash opens nothing twice.
using Handle = std::uint64_t;

struct StagedFileRecord {
  origin::Caller caller;     // The last to open it, in whose name it is sent.
  std::set<Handle> handles;  // Those that may write.
  bool filled = false;       // The staged file is the whole file. Until then there is none.
  bool dirty = false;        // The origin may lack some of it.
  bool unlinked = false;
  bool dated = false;   // Its time was set by hand after the last write.
  bool styled = false;  // It has a mode of its own, and not that of the file that it replaces.
  std::string boot;     // That of the machine, after which what was not synced is worthless.
};

// A change to the origin that takes several steps, and has begun.
struct IntentRecord {
  bool IsRename() const { return !to.empty(); }

  std::string key;  // Of an upload, or what is renamed.
  std::string to;
  Inode inode = 0;
  Inode new_parent = 0;
  origin::Caller caller;
  std::string note;  // See origin::Attempt.
};

std::string Encode(const StagedFileRecord& record);
std::string Encode(const IntentRecord& record);

//   DataLoss: it is damaged.  IsNewerFormat: a newer release wrote it.
absl::StatusOr<StagedFileRecord> DecodeDraft(std::string_view bytes);
absl::StatusOr<IntentRecord> DecodeIntent(std::string_view bytes);

}  // namespace warmset::writing
