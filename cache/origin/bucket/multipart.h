#pragma once

#include <algorithm>
#include <cstdint>
#include <stop_token>
#include <string>
#include <vector>

#include "cache/origin/bucket/metadata.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// One request copies about as fast as one connection sends, so a copy needs many at once.
inline std::uint64_t CopyPartBytesFor(std::uint64_t object_bytes) {
  constexpr std::uint64_t kParts = 32;
  return std::clamp((object_bytes / kParts / kMiB + 1) * kMiB, kMinPartBytes, 32 * kMiB);
}

// The requests with which a service makes one object from many parts. Nobody sees the object before
// Complete. Each call is one request, with the errors of Bucket. Safe to call from many threads.
class MultipartApi {
 public:
  struct Target {
    std::string name;
    std::string id;  // From Begin.
  };

  virtual ~MultipartApi() = default;

  // Returns the upload's id. Unless that is empty, it is the note for Bucket::Abort.
  virtual absl::StatusOr<std::string> Begin(const std::string& name, const Metadata& metadata,
                                            const std::stop_token& stop) = 0;

  // Both return the part's receipt. `index` counts from 0.
  virtual absl::StatusOr<std::string> PutPart(const Target& target, std::size_t index,
                                              const Upload& upload, ByteRange range,
                                              const std::stop_token& stop) = 0;
  //   IsVersionGone: the original no longer has that version.
  virtual absl::StatusOr<std::string> CopyPart(const Target& target, std::size_t index,
                                               const Object& original, ByteRange range,
                                               const std::stop_token& stop) = 0;

  // Returns the new version. A service takes the metadata either here or in Begin.
  virtual absl::StatusOr<std::string> Complete(const Target& target,
                                               const std::vector<std::string>& receipts,
                                               const Metadata& metadata,
                                               const Precondition& precondition,
                                               const std::stop_token& stop) = 0;

  // The size of the parts of an object of `size` bytes.
  virtual std::uint64_t PartBytes(std::uint64_t size, std::uint64_t min_part_bytes) const = 0;
};

struct PlannedPart {
  bool operator==(const PlannedPart&) const = default;

  ByteRange range;
  bool is_copied = false;
};

// Divides an object into parts, which have `sent_bytes` or `copied_bytes` where they can. `copied`
// is as Upload::unchanged.
std::vector<PlannedPart> PlanParts(std::uint64_t size, const std::vector<ByteRange>& copied,
                                   std::uint64_t sent_bytes, std::uint64_t copied_bytes);

}  // namespace warmset::origin
