#pragma once

// What a user says about a dataset: a claim's `warmset.io/` annotations, or `mount --set`.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/glob.h"
#include "base/source.h"
#include "base/status.h"

namespace warmset {

inline constexpr std::string_view kAnnotationPrefix = "warmset.io/";

struct DatasetOptions {
  SourceUrl source;
  std::string secret;  // Empty for anonymous access.

  bool refresh_on_start = true;  // `refresh`: on-start, or never.

  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t file_mode = 0444;
  std::uint32_t dir_mode = 0555;
};

// The keys of `values` come without kAnnotationPrefix. InvalidArgument names the key and the cause,
// and for an unknown key the nearest valid spelling.
absl::StatusOr<DatasetOptions> ParseDatasetOptions(
    const std::map<std::string, std::string>& values);

}  // namespace warmset
