#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace warmset {

// Selects files by gitignore's rules: `*`, `?`, `[a-z]`, `**`, `!`, and a slash to anchor a
// pattern. A pattern that matches a folder selects everything in it.
class Globs {
 public:
  // Selects nothing.
  Globs() = default;

  static Globs All();

  // InvalidArgument names the bad pattern, or the limit of 256.
  static absl::StatusOr<Globs> Parse(std::span<const std::string> patterns);

  // `path` is a file's, relative to the volume's root: "train/0007.tar".
  bool Match(std::string_view path) const;

 private:
  std::vector<std::string> patterns_;
};

}  // namespace warmset
