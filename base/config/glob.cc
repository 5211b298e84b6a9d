#include "base/config/glob.h"

#include <fnmatch.h>

#include <algorithm>
#include <optional>

#include "base/text.h"

namespace warmset {
namespace {

constexpr std::size_t kMaxGlobs = 256;
constexpr std::size_t kMaxGlobBytes = 4096;

// Rejects mistakes that fnmatch(3) would silently treat as literal text or as a mismatch.
absl::Status CheckSegment(std::string_view segment) {
  if (segment.empty() || segment == "." || segment == "..") {
    return Error(Code::kInvalidArgument, R"(it has an empty, "." or ".." segment)");
  }
  for (std::size_t i = 0; i < segment.size(); ++i) {
    if (segment[i] == '\\') {
      if (++i == segment.size()) return Error(Code::kInvalidArgument, "a \\ escapes nothing");
    } else if (segment[i] == '[') {
      const bool negated = segment.find_first_of("!^", i) == i + 1;
      i = segment.find(']', i + (negated ? 3 : 2));  // A leading ] is a literal.
      if (i == std::string_view::npos) return Error(Code::kInvalidArgument, "a [ is not closed");
    }
  }
  return absl::OkStatus();
}

// On a mismatch, backtracks only to the most recent "**", which consumes one more name. Earlier
// ones need no retry, because the most recent can consume whatever they could. The cost is
// therefore O(segments * names).
bool MatchNames(std::span<const std::string> segments, std::span<const std::string> names) {
  std::size_t segment = 0;
  std::size_t name = 0;
  std::optional<std::size_t> after_stars;
  std::size_t stars_end = 0;
  while (name < names.size()) {
    if (segment < segments.size() && segments[segment] == "**") {
      after_stars = ++segment;
      stars_end = name;
    } else if (segment < segments.size() &&
               fnmatch(segments[segment].c_str(), names[name].c_str(), 0) == 0) {
      ++segment;
      ++name;
    } else if (after_stars) {
      segment = *after_stars;
      name = ++stars_end;
    } else {
      return false;
    }
  }
  while (segment < segments.size() && segments[segment] == "**") ++segment;
  return segment == segments.size();
}

std::vector<std::string> NamesOf(std::string_view path) {
  const std::vector<std::string_view> pieces = Split(path, "/");
  return {pieces.begin(), pieces.end()};
}

}  // namespace

Globs Globs::All() {
  Globs globs;
  globs.patterns_.push_back({.text = "**", .segments = {"**"}});
  return globs;
}

absl::StatusOr<Globs::Pattern> Globs::ParsePattern(std::string_view text) {
  if (text.size() > kMaxGlobBytes) {
    return Error(Code::kInvalidArgument, "it is longer than {} bytes", kMaxGlobBytes);
  }
  Pattern pattern{.text = std::string(text), .negated = text.starts_with('!')};
  if (pattern.negated) text.remove_prefix(1);
  const bool directories_only = text.ends_with('/') || text.ends_with("/**");
  if (text.ends_with('/')) text.remove_suffix(1);
  if (text.find('/') == std::string_view::npos) pattern.segments.emplace_back("**");
  if (text.starts_with("./")) text.remove_prefix(1);
  if (text.starts_with('/')) text.remove_prefix(1);

  for (const std::string_view segment : Split(text, "/")) {
    RETURN_IF_ERROR(CheckSegment(segment));
    pattern.segments.emplace_back(segment);
  }
  if (directories_only) pattern.segments.emplace_back("*");
  pattern.segments.emplace_back("**");
  return pattern;
}

absl::StatusOr<Globs> Globs::Parse(std::span<const std::string> patterns) {
  if (patterns.size() > kMaxGlobs) {
    return Error(Code::kInvalidArgument, "{} globs are more than the limit of {}", patterns.size(),
                 kMaxGlobs);
  }
  Globs globs;
  for (const std::string& text : patterns) {
    absl::StatusOr<Pattern> pattern = ParsePattern(Trim(text));
    if (!pattern.ok()) return Annotate(pattern.status(), "bad glob {}", Quote(text.substr(0, 200)));
    globs.patterns_.push_back(*std::move(pattern));
  }
  return globs;
}

bool Globs::Match(std::string_view path) const {
  const std::vector<std::string> names = NamesOf(path);
  const auto last = std::find_if(patterns_.rbegin(), patterns_.rend(), [&](const Pattern& pattern) {
    return MatchNames(pattern.segments, names);
  });
  return last != patterns_.rend() && !last->negated;
}

std::vector<bool> Globs::StateAt(std::string_view directory) const {
  const std::vector<std::string> names = NamesOf(directory);
  std::vector<bool> state;
  for (const Pattern& pattern : patterns_) {
    for (std::size_t length = 1; length <= pattern.segments.size(); ++length)
      state.push_back(MatchNames(std::span(pattern.segments).first(length), names));
  }
  return state;
}

void Globs::DropMatching(std::string_view path) {
  const std::vector<std::string> names = NamesOf(path);
  std::erase_if(patterns_, [&](const Pattern& pattern) {
    return pattern.negated || MatchNames(pattern.segments, names);
  });
}

std::vector<std::string> Globs::Texts() const {
  std::vector<std::string> texts;
  texts.reserve(patterns_.size());
  for (const Pattern& pattern : patterns_) texts.push_back(pattern.text);
  return texts;
}

}  // namespace warmset
