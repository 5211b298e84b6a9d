#include "csi/kube/json.h"

#include <nlohmann/json.hpp>

namespace warmset::kube {

const Json& At(const Json& json, std::string_view pointer) {
  static const Json kNull;
  const Json::json_pointer parsed{std::string(pointer)};
  return json.contains(parsed) ? json[parsed] : kNull;
}

std::string TextAt(const Json& json, std::string_view pointer) {
  const Json& value = At(json, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

std::optional<std::uint64_t> NumberAt(const Json& json, std::string_view pointer) {
  const Json& value = At(json, pointer);
  if (!value.is_number_unsigned()) return std::nullopt;
  return value.get<std::uint64_t>();
}

absl::Time TimeAt(const Json& json, std::string_view pointer) {
  absl::Time time;
  const bool valid = absl::ParseTime(absl::RFC3339_full, TextAt(json, pointer), &time, nullptr);
  return valid ? time : absl::UnixEpoch();
}

std::string FormatTimestamp(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

std::string ValueIn(const TextMap& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? "" : found->second;
}

TextMap TextMapAt(const Json& json, std::string_view pointer, std::string_view prefix) {
  TextMap map;
  const Json& object = At(json, pointer);
  if (!object.is_object()) return map;
  for (const auto& [key, value] : object.items()) {
    if (key.starts_with(prefix)) map[key.substr(prefix.size())] = TextAt(value, "");
  }
  return map;
}

}  // namespace warmset::kube
