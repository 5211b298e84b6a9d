#pragma once

// What reading and changing a mounted file system have in common.

#include <sys/stat.h>

#include <string>

#include "base/fd.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// openat2(2). These set errno if the result is not valid.
Fd OpenAt(int directory, const std::string& path, int flags, std::uint64_t resolve);
Fd OpenBeneath(const Fd& directory, const std::string& path, int flags);  // Through no link.

std::string VersionOf(const struct stat& status);

// A directory's key gains a slash.
Entry EntryOf(std::string key, const struct stat& status);

}  // namespace warmset::origin
