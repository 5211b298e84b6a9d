#pragma once

#include <optional>

#include "cache/index/node.h"
#include "cache/write/records.h"

namespace warmset::writing {

// Returns the record with which this server takes over a staged file that an earlier one left, or
// nothing if the file is no longer needed. `file` is what the index has for its inode, if anything.
// `unknown_path` is used if neither has the file's path.
std::optional<StagedFileRecord> RecoverRecord(StagedFileRecord record,
                                              const std::optional<index::File>& file,
                                              const std::string& unknown_path,
                                              const std::string& boot_id);

}  // namespace warmset::writing
