#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/huge_pages.h"
#include "cache/store/account_table.h"
#include "cache/store/contents.h"
#include "cache/store/health.h"

namespace warmset::store {

// The parts of a disk that its writer thread works with.
struct Context {
  const DiskOptions& options;
  Clock& clock;
  FileSystem& files;
  AccountTable& accounts;
  Health& health;
  Counters& counters;
};

// Makes every change to one disk's segment files and block map, in an order that survives a power
// cut. The caller decides whether there is enough space. Not thread-safe.
//
// After an error, call RollBack. Call Commit before any change other than adding blocks.
class SegmentWriter {
 public:
  struct Segment {
    SegmentRecord record;     // As committed. Its length is zero until the first commit.
    std::uint32_t bytes = 0;  // The file's size, including uncommitted blocks.
    bool sealed = false;      // No more blocks may be appended.
  };

  // An owner's segments, without those that are being dropped.
  struct OwnerSegments {
    std::set<SegmentId> segments;  // Never empty. Blocks are added to the last.
    std::uint64_t bytes = 0;
    absl::Time last_use;
  };

  // Reconciles the segment files with the map, however the previous process exited.
  static absl::StatusOr<std::unique_ptr<SegmentWriter>> Load(const Context& context,
                                                             Contents& contents);
  ~SegmentWriter();

  // A block is added in two steps, so that a disk that hangs holds at most one run of its callers'
  // memory. Allocate chooses the extent and may do I/O. Append must be called next. It copies the
  // block, unless that is whole, page-aligned and has a `backing`.
  // At Commit, the block replaces any with the same key. At most max_changes() blocks may be
  // uncommitted.
  absl::Status Allocate(const std::string& owner, std::size_t size);
  void Append(const BlockKey& key, const SharedBytes& shared);
  absl::Status Commit();
  void RollBack();

  absl::Status Erase(std::span<const BlockKey> keys);

  bool HasSegment(SegmentId id) const { return segments_.contains(id); }

  // Hides a segment's blocks from readers immediately. Sweep frees the space later.
  void Drop(SegmentId id);

  // Deletes dropped and empty segments, and removes blocks that readers found damaged from the map.
  absl::Status Sweep();

  // Copies a segment's live blocks to another segment, then drops it. Returns false if it stopped
  // early because UsedBytes would have exceeded `limit_bytes`.
  absl::StatusOr<bool> Compact(SegmentId id, std::uint64_t limit_bytes);

  // Records that `owner`, which must be in owners(), was used at `time`. Writes the time to the map
  // only if the saved time is older by more than `slack`.
  absl::Status Touch(const std::string& owner, absl::Time time, absl::Duration slack);

  // An upper bound on the disk space used, including blocks that are appended but not committed.
  std::uint64_t UsedBytes() const;

  // The maximum that a block of this size adds to UsedBytes.
  std::uint64_t CostOf(std::size_t size) const;

  // The maximum growth of the map in one transaction, not counting new records.
  std::uint64_t MapReserve() const;

  const std::map<std::string, OwnerSegments>& owners() const { return owners_; }
  const Segment& segment(SegmentId id) const { return segments_.at(id); }
  std::size_t segment_bytes() const { return segment_bytes_; }
  std::size_t max_changes() const { return max_changes_; }  // In one transaction.

 private:
  class Change;

  struct Appended {
    BlockKey key;
    Extent extent;
    std::string checksums;
  };

  // The blocks in `buffer_`, which will be written to one contiguous range of one segment.
  struct Run {
    SegmentId segment = 0;
    std::size_t offset = 0;
    std::size_t size = 0;
    // By their offset in the run: the blocks that are written from their own memory instead.
    std::map<std::size_t, SharedBytes> uncopied;
  };

  SegmentWriter(const Context& context, Contents& contents, std::uint64_t room_bytes);

  absl::Status LoadSegment(SegmentId id, SegmentRecord record);
  std::uint64_t SlackOf(std::uint64_t file_bytes) const;
  SegmentId AddSegment(const std::string& owner, absl::Time now);
  void Resize(SegmentId id, std::size_t bytes);
  absl::Status StartRun(const std::string& owner, std::size_t size);
  absl::Status WriteRun();
  absl::Status Delete(SegmentId id);
  absl::Status DeleteLostSegments();
  absl::Status EraseLostBlocks();

  const Context context_;
  Contents& contents_;
  const std::uint64_t allocation_unit_;
  const std::size_t segment_bytes_;
  const std::size_t max_changes_;

  std::map<SegmentId, Segment> segments_;
  std::map<std::string, OwnerSegments> owners_;
  SegmentId last_id_ = 0;
  std::uint64_t slack_bytes_ = 0;  // Of all segments.
  std::uint64_t data_bytes_ = 0;   // The sum over `segments_`.
  std::uint64_t map_bytes_;

  HugeBuffer buffer_;
  Run run_;
  std::vector<Appended> appended_;
  std::uint64_t appended_record_bytes_ = 0;
  std::map<SegmentId, Fd> unsynced_;  // The segments of `appended_`.
};

}  // namespace warmset::store
