#pragma once

#include <map>
#include <memory>
#include <string>

#include "cache/origin/origin.h"

namespace warmset::origin {

struct Directory {
  std::shared_ptr<Origin> origin;
  std::string file_name;  // What its source is called in the directory, should it be one file.
};

// Shows each origin as a top-level directory, by name. A listing fails if that of any one does.
// Objects keep their locations and versions, and so share cached bytes with other volumes.
//
// A change goes to the origin of its directory. It gives EROFS if that is not writable, and a
// rename from one to another gives EXDEV.
//
// Each origin has credentials of its own, so SetCredentials on the whole does nothing.
std::unique_ptr<Origin> JoinAsDirectories(std::map<std::string, Directory> directories);

}  // namespace warmset::origin
