#pragma once

// When and where to cut a range of keys in two, so that both parts can be listed at once.
//
// S3 cannot say how many keys a range holds, so a cut is a guess. A bad guess costs one request and
// never a key: any string at all divides a range correctly.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace warmset::origin {

// What a listing has seen when one of its ranges has had a page, and has more.
struct SplitFacts {
  std::size_t full_pages = 0;  // In all ranges: pages that were followed by another.
  std::size_t splits = 0;
  std::size_t open_ranges = 1;

  std::string_view alphabet;   // The characters in which keys were seen to differ, sorted.
  std::string_view first_key;  // Of the whole listing.
  std::string_view page_first;
  std::string_view page_last;
  std::optional<std::string_view> range_last;  // None if the range runs to the end.
};

inline constexpr std::size_t kMaxOpenRanges = 16;

// A key after `page_last` and before `range_last`, or none if the range should stay whole.
std::optional<std::string> ChooseSplit(const SplitFacts& facts);

// Adds to the sorted `alphabet` the letters or digits by which two neighbouring keys differ.
void LearnAlphabet(std::string_view key, std::string_view next_key, std::string& alphabet);

}  // namespace warmset::origin
