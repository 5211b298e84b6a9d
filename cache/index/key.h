#pragma once

#include <string_view>

namespace warmset::index {

// An object key, split into its path in the tree. The views point into the key.
struct ParsedKey {
  // The directories that the key implies, each with its slash: "train/cats/". If the key is not a
  // valid path, only the directories before the invalid name.
  std::string_view directories;
  std::string_view name;   // Empty for a directory marker, and for an invalid path.
  std::string_view error;  // Why the key is not a valid path. Empty if it is valid.

  bool operator==(const ParsedKey&) const = default;
};

ParsedKey ParseKey(std::string_view key);

}  // namespace warmset::index
