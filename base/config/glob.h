#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace warmset {

// Selects files by gitignore's rules: `*`, `?`, `[a-z]`, `**`, `!`, and a slash to anchor a
// pattern. A pattern that matches a directory selects everything in it. The last matching pattern
// wins, so unlike in git, `!` can exclude files from a directory that an earlier pattern selected.
class Globs {
 public:
  // Selects nothing.
  Globs() = default;

  static Globs All();

  // InvalidArgument names the bad pattern, or the limit of 256.
  static absl::StatusOr<Globs> Parse(std::span<const std::string> patterns);

  // `path` is a file's path relative to the volume's root: "train/0007.tar".
  bool Match(std::string_view path) const;

  // How far each pattern gets along a directory's path. Two directories with the same state have
  // the same relative paths selected. With no element true, nothing in the directory is selected.
  std::vector<bool> StateAt(std::string_view directory) const;

  // Drops the patterns that match `path`, and those with `!`. What is left after all of a volume's
  // files selects nothing in it.
  void DropMatching(std::string_view path);

  bool empty() const { return patterns_.empty(); }
  std::vector<std::string> Texts() const;

 private:
  struct Pattern {
    std::string text;
    bool negated = false;
    std::vector<std::string> segments;  // To match a whole path; "**" is any number of names.
  };

  static absl::StatusOr<Pattern> ParsePattern(std::string_view text);

  std::vector<Pattern> patterns_;
};

}  // namespace warmset
