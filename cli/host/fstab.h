#pragma once

#include <string_view>

#include "base/status.h"
#include "cli/host/mount.h"

namespace warmset::cli {

// The fourth field of an fstab line, as mount(8) hands it on. A key=value that is no flag of
// `warmset mount` becomes a setting, which RunMount judges. InvalidArgument names the option.
absl::StatusOr<MountFlags> ParseFstabOptions(std::string_view text);

}  // namespace warmset::cli
