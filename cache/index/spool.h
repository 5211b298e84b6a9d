#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "cache/origin/origin.h"

namespace warmset::index {

// Keeps any number of entries for later in bounded memory: all but the last batch go to a nameless
// file in `directory`.
class Spool {
 public:
  explicit Spool(std::string directory) : directory_(std::move(directory)) {}

  absl::Status Add(const origin::Entry& entry);

  // Hands them all back, a few thousand at a time.
  absl::Status Replay(
      const std::function<absl::Status(std::span<const origin::Entry>)>& take) const;

 private:
  struct Batch {
    std::size_t bytes;
    std::uint64_t checksum;
  };

  std::string directory_;
  Fd file_;
  std::vector<Batch> written_;
  std::string unwritten_;
};

}  // namespace warmset::index
