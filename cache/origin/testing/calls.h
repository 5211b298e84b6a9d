#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cache/origin/origin.h"

namespace warmset::origin {

// Returns a whole listing, sorted by key.
inline absl::StatusOr<std::vector<Entry>> ListAll(Origin& origin, const ListOptions& options = {}) {
  std::vector<Entry> entries;
  RETURN_IF_ERROR(origin.List(options, [&](const std::vector<Entry>& page) {
    entries.insert(entries.end(), page.begin(), page.end());
    return absl::OkStatus();
  }));
  std::ranges::sort(entries, {}, [](const Entry& entry) { return entry.object.key; });
  return entries;
}

inline absl::StatusOr<std::vector<std::string>> ListKeys(Origin& origin,
                                                         const ListOptions& options = {}) {
  ASSIGN_OR_RETURN(const std::vector<Entry> entries, ListAll(origin, options));
  std::vector<std::string> keys(entries.size());
  std::ranges::transform(entries, keys.begin(),
                         [](const Entry& entry) { return entry.object.key; });
  return keys;
}

inline absl::StatusOr<std::string> ReadString(Origin& origin, const Object& object,
                                              std::uint64_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(origin.Read(object, offset, bytes, {}));
  return bytes;
}

}  // namespace warmset::origin
