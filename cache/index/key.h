#pragma once

#include <string_view>

namespace warmset::index {

// Where an origin's key goes in the tree. The views are into the key.
struct Placement {
  // The directories that it implies, each with its slash: "train/cats/". Of a key that is no valid
  // path, those before the fault.
  std::string_view directories;
  std::string_view name;   // Empty for a directory marker, or a key that is no valid path.
  std::string_view fault;  // Why it is none.

  bool operator==(const Placement&) const = default;
};

Placement Place(std::string_view key);

}  // namespace warmset::index
