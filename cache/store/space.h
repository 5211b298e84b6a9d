#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cache/store/eviction.h"
#include "cache/store/moves.h"
#include "cache/store/segment_writer.h"

namespace warmset::store {

// Keeps one disk within its limits: admits blocks, and compacts or evicts to make room for them.
// For the writer thread. Errors are those of SegmentWriter.
//
// There are two lines below a limit. Data is evicted above the upper, which leaves the map room for
// one transaction. Blocks are admitted up to the lower. The gap is where compaction copies to, and
// keeps a map that grows from evicting what was just admitted.
class Space {
 public:
  Space(const Context& context, SegmentWriter& writer) : context_(context), writer_(writer) {}

  // Looks at what others have left of the file system. Call it before each batch.
  absl::Status Measure();

  // Allocates a place for a block, or says which limit refuses it. May commit the blocks before it.
  absl::StatusOr<std::optional<std::string>> Admit(const std::string& owner, std::size_t size,
                                                   Terms terms);

  absl::Status Evict(const std::string& owner);

  // Measures, gives back what is over a limit, and saves when owners were last used.
  absl::Status Tidy();

  // Brings the figures of the report up to date.
  void Publish() const;

  // Of each owner it gives only the name.
  Stock TakeStock() const;

 private:
  std::uint64_t CapacityBytes() const;
  std::uint64_t LimitBytes() const;
  bool IsAbove(std::uint64_t limit_bytes) const;
  std::uint64_t AdmissionBytes() const;  // The lower line.
  bool HasRoomFor(std::size_t size) const;
  std::string ExplainFull() const;

  // Each returns false if it found nothing to free.
  absl::StatusOr<bool> FreeSome(const Demand& demand);
  absl::StatusOr<bool> CompactOne(const std::optional<std::string>& only_owner);

  absl::Status EvictNewest(const std::string& owner);
  void Drop(SegmentId id);
  absl::Status Review(const std::string& owner);

  const Context context_;
  SegmentWriter& writer_;
  const absl::Time grace_end_ = Clock::Real().Now() + 4 * context_.options.timeout;
  std::uint64_t available_bytes_ = 0;  // What it could use and still leave keep_free_bytes.
};

}  // namespace warmset::store
