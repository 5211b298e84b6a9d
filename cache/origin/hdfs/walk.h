#pragma once

// Lists a tree whose server gives one directory at a time, by asking for several directories at
// once.

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "cache/origin/origin.h"

namespace warmset::origin {

struct BatchRequest {
  std::string directory;  // "" or "train/"
  std::string after;      // The last name of the directory's previous batch; empty for its first.
};

struct Batch {
  std::vector<Entry> entries;
  std::string next_after;  // Empty if this is the directory's last batch.
};

// Called from many threads. It does its own retrying.
using BatchSource =
    std::function<absl::StatusOr<Batch>(const BatchRequest&, const std::stop_token&)>;

// `sink` is called on the calling thread, and never with an empty page.
absl::Status WalkDirectories(const ListOptions& options, const BatchSource& source,
                             const PageSink& sink);

}  // namespace warmset::origin
