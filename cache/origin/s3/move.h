#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "cache/origin/s3/objects.h"

namespace warmset::origin {

// Past this, renaming a directory gives EXDEV, which has `mv` copy it by itself.
inline constexpr std::size_t kMaxObjectsToMove = 10'000;

// Mutator::Rename, for a bucket. Every object is copied before any is deleted, so one of the two
// places is always whole. The note lists the objects by version: an attempt that resumes from it,
// however late, moves nothing that has been written since.
absl::StatusOr<std::vector<Changed>> MoveObjects(S3Objects& objects, const std::string& from,
                                                 const std::string& to, const Attempt& attempt);

// ENOTEMPTY if a directory holds anything but its marker.
absl::Status CheckEmpty(S3Objects& objects, const std::string& directory,
                        const std::stop_token& stop);

}  // namespace warmset::origin
