#pragma once

// Lists an ordered space of keys by several ranges at once, so that one flat prefix is as quick as
// a tree. It starts as one range and splits as it proves long; see split.h. Memory is one page for
// each open range, however long the listing.

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "cache/origin/origin.h"

namespace warmset::origin {

struct PageRequest {
  std::string token;  // From the range's last page. Empty for its first.
  std::string after;  // All keys on the page must be greater.
};

struct Page {
  std::vector<Entry> entries;  // In order of key.
  std::string next_token;      // Empty if this is the last page.
  bool can_split = true;       // False if the server cannot list by ranges of keys.
};

// The keys after `next.after`, up to and including `last`.
struct KeyRange {
  PageRequest next;
  std::optional<std::string> last;
};

// Decides which pages to ask for. A listing begins with the page of a default KeyRange.
class ListingPlan {
 public:
  // Takes the next page of `range`, and drops from it the keys that belong to another. Returns what
  // is left of the range: nothing, one range, or two.
  std::vector<KeyRange> Advance(KeyRange range, Page& page);

 private:
  std::size_t full_pages_ = 0;
  std::size_t splits_ = 0;
  std::size_t open_ranges_ = 1;
  std::string alphabet_;
  std::string first_key_;
};

// Called from many threads. It does its own retrying.
using PageSource = std::function<absl::StatusOr<Page>(const PageRequest&, std::stop_token)>;

// `sink` is called on the calling thread, and never with an empty page. `reserve_page` is as in
// ListOptions.
absl::Status ListInParallel(
    const PageSource& source, const PageSink& sink, const std::stop_token& stop,
    const std::function<std::shared_ptr<const void>()>& reserve_page = nullptr);

}  // namespace warmset::origin
