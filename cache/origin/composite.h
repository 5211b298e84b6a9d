#pragma once

#include <map>
#include <memory>
#include <string>

#include "cache/origin/origin.h"

namespace warmset::origin {

struct Directory {
  std::shared_ptr<Origin> origin;
  std::string file_name;  // The name of the file in this directory, if the source is a single file.
};

// Presents each origin as a top-level directory with the given name. A listing fails if listing any
// of the origins fails. Objects keep their locations and versions, so they share cached bytes with
// other volumes.
//
// A change is forwarded to the origin of its directory. It fails with EROFS if that origin is not
// writable. A rename from one origin to another fails with EXDEV.
//
// Each origin has its own credentials, so SetCredentials on the result does nothing.
std::unique_ptr<Origin> JoinAsDirectories(std::map<std::string, Directory> directories);

}  // namespace warmset::origin
