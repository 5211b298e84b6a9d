#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cache/origin/bucket/bucket.h"

namespace warmset::origin {

// Renaming a directory with more objects fails with EXDEV, which makes `mv` fall back to copying.
inline constexpr std::size_t kMaxObjectsToMove = 10'000;

struct MoveRequest {
  std::string root;  // `from`, `to` and the result's keys are relative to it.
  std::string from;
  std::string to;
  bool may_replace = false;
  std::optional<ObjectHead> head;  // That of `from`, if it has just been fetched.
};

// Implements Mutator::Rename for a bucket. Every object is copied before any is deleted, so either
// the source or the target is always complete. The note lists the objects with their versions, so
// an attempt that resumes from it, however late, moves nothing that was written since.
absl::StatusOr<std::vector<Changed>> MoveObjects(Bucket& bucket, MoveRequest request,
                                                 const Attempt& attempt);

// Fails with ENOTEMPTY if a directory contains anything but its marker.
absl::Status CheckEmpty(Bucket& bucket, const std::string& directory, const std::stop_token& stop);

}  // namespace warmset::origin
