#pragma once

// Lists an ordered space of keys by several ranges at once, so that one flat prefix is as quick as
// a tree. It starts as one range and splits as it proves long; see split.h. Memory is one page for
// each open range, however long the listing.

#include <functional>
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
};

// Called from many threads. It does its own retrying.
using PageSource = std::function<absl::StatusOr<Page>(const PageRequest&, std::stop_token)>;

// `sink` is called on the calling thread, and never with an empty page.
absl::Status ListInParallel(const PageSource& source, const PageSink& sink,
                            const std::stop_token& stop);

}  // namespace warmset::origin
