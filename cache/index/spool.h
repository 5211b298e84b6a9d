#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "cache/origin/origin.h"

namespace warmset::index {

// Buffers any number of entries in bounded memory. All batches but the last go to an unlinked
// temporary file in `directory`.
class Spool {
 public:
  explicit Spool(std::string directory) : directory_(std::move(directory)) {}

  absl::Status Add(const origin::Entry& entry);

  // Passes all the entries to `consume`, in order, one batch at a time.
  absl::Status Replay(
      const std::function<absl::Status(std::span<const origin::Entry>)>& consume) const;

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
