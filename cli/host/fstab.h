#pragma once

#include <string_view>

#include "base/status.h"
#include "cli/host/mount.h"

namespace warmset::cli {

// Parses the fourth field of an fstab line, as mount(8) passes it. A key=value that is not a flag
// of `warmset mount` becomes a setting, which RunMount validates. InvalidArgument names the option.
absl::StatusOr<MountFlags> ParseFstabOptions(std::string_view text);

}  // namespace warmset::cli
