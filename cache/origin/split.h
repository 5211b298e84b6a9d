#pragma once

// Decides when and where to split a range of keys, so that both parts can be listed in parallel.
//
// S3 cannot say how many keys a range holds, so a split point is a guess. A bad guess costs one
// request but never loses a key, because any string divides a range correctly.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace warmset::origin {

// The state of a listing after one of its ranges has received a page and has more pages to come.
struct SplitFacts {
  std::size_t full_pages = 0;  // Pages that were followed by another page, in all ranges.
  std::size_t splits = 0;
  std::size_t open_ranges = 1;

  std::string_view alphabet;   // The characters in which keys were seen to differ, sorted.
  std::string_view first_key;  // Of the whole listing.
  std::string_view page_first;
  std::string_view page_last;
  std::optional<std::string_view> range_last;  // None if the range runs to the end.
};

inline constexpr std::size_t kMaxOpenRanges = 16;

// Returns a key after `page_last` and before `range_last`, or nullopt if the range should not be
// split.
std::optional<std::string> ChooseSplit(const SplitFacts& facts);

// Adds to the sorted `alphabet` the letters or digits by which two neighbouring keys differ.
void LearnAlphabet(std::string_view key, std::string_view next_key, std::string& alphabet);

}  // namespace warmset::origin
