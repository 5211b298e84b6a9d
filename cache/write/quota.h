#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "cache/write/staged_files.h"

namespace warmset::writing {

// The limits on how large a volume's files may grow. Safe to call from many threads.
class Quota {
 public:
  Quota(index::Index& index, const StagedFiles& staged_files)
      : index_(index), staged_files_(staged_files) {}

  void SetLimit(std::optional<std::uint64_t> bytes) { limit_bytes_ = bytes.value_or(UINT64_MAX); }

  // The limit, less the source's size and the growth of the staged files.
  std::uint64_t BytesLeft() const;

  // Fails with EFBIG or EDQUOT if the file may not grow to `size`.
  absl::Status CheckGrowth(const StagedFile& staged, std::uint64_t size) const;

 private:
  index::Index& index_;
  const StagedFiles& staged_files_;
  std::atomic<std::uint64_t> limit_bytes_ = UINT64_MAX;
};

}  // namespace warmset::writing
