#pragma once

// Reads the value at a JSON pointer, such as "/metadata/name". A value that is missing, or is of
// another type, reads as null or as empty: users can write anything into their own objects.

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace warmset::kube {

using Json = nlohmann::json;
using TextMap = std::map<std::string, std::string>;

const Json& At(const Json& json, std::string_view pointer);
std::string TextAt(const Json& json, std::string_view pointer);

// Returns nullopt unless the value is an unsigned integer.
std::optional<std::uint64_t> NumberAt(const Json& json, std::string_view pointer);

// Returns the Unix epoch unless the value is an RFC 3339 time.
absl::Time TimeAt(const Json& json, std::string_view pointer);

// As in the timestamps of objects, such as "2026-01-31T12:00:00Z".
std::string FormatTimestamp(absl::Time time);

// Returns "" if the key is missing.
std::string ValueIn(const TextMap& map, const std::string& key);

// Returns the entries whose keys begin with `prefix`, with the prefix removed.
TextMap TextMapAt(const Json& json, std::string_view pointer, std::string_view prefix = "");

}  // namespace warmset::kube
