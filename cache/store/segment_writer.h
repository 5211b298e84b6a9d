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
  Ledger& ledger;
  Health& health;
  Counters& counters;
};

// Makes every change to one disk's segment files and map, in an order that is safe against a power
// cut. Whether there is room is for the caller to judge. For one thread.
//
// After an error, call RollBack. Commit before any change other than adding blocks.
class SegmentWriter {
 public:
  struct Segment {
    SegmentRecord record;     // As committed. Its length is zero until the first commit.
    std::uint32_t bytes = 0;  // What the file may take now.
    bool sealed = false;      // Takes no more blocks.
  };

  // An owner's segments, without those that are being dropped.
  struct Share {
    std::set<SegmentId> segments;  // Never empty. Blocks are added to the last.
    std::uint64_t bytes = 0;
    absl::Time last_use;
  };

  // Squares the directory with the map, after whatever ended the last process.
  static absl::StatusOr<std::unique_ptr<SegmentWriter>> Load(const Context& context,
                                                             Contents& contents);
  ~SegmentWriter();

  // A block is added in two steps, so that its bytes are not held while the disk is waited for:
  // Allocate finds it a place, and Append, which comes next, only copies. At Commit it replaces any
  // under the same key. At most max_changes() blocks may be uncommitted.
  absl::Status Allocate(const std::string& owner, std::size_t size);
  void Append(const BlockKey& key, std::span<const char> block);
  absl::Status Commit();
  void RollBack();

  absl::Status Erase(std::span<const BlockKey> keys);

  // Hides a segment's blocks at once. Sweep frees its space.
  void Drop(SegmentId id);

  // Deletes dropped and empty segments, and takes what readers found damaged out of the map.
  absl::Status Sweep();

  // Moves a segment's live blocks to another and drops it. False if UsedBytes would have passed
  // `limit_bytes` first.
  absl::StatusOr<bool> Compact(SegmentId id, std::uint64_t limit_bytes);

  // Notes that an owner with a share was used at `time`, and saves it if the saved time is older
  // by more than `slack`.
  absl::Status Touch(const std::string& owner, absl::Time time, absl::Duration slack);

  // No less than the files take, or will once what was appended is committed.
  std::uint64_t UsedBytes() const;

  // The most that a block of this size adds to UsedBytes.
  static std::uint64_t CostOf(std::size_t size);

  // The most by which one transaction can grow the map, new records apart.
  std::uint64_t MapReserve() const;

  const std::map<std::string, Share>& shares() const { return shares_; }
  const Segment& segment(SegmentId id) const { return segments_.at(id); }
  std::size_t segment_bytes() const { return segment_bytes_; }
  std::size_t max_changes() const { return max_changes_; }  // In one transaction.

 private:
  class Change;

  struct Appended {
    BlockKey key;
    Place place;
    std::string checksums;
  };

  // Blocks in `buffer_` that are bound for one stretch of one segment.
  struct Run {
    SegmentId segment = 0;
    std::size_t offset = 0;
    std::size_t size = 0;
  };

  SegmentWriter(const Context& context, Contents& contents, std::uint64_t room_bytes);

  absl::Status Adopt(SegmentId id, SegmentRecord record);
  SegmentId AddSegment(const std::string& owner, absl::Time now);
  void Resize(SegmentId id, std::size_t bytes);
  absl::Status StartRun(const std::string& owner, std::size_t size);
  absl::Status WriteRun();
  absl::Status Delete(SegmentId id);
  absl::Status DeleteLostSegments();
  absl::Status EraseLostBlocks();

  const Context context_;
  Contents& contents_;
  const std::size_t segment_bytes_;
  const std::size_t max_changes_;

  std::map<SegmentId, Segment> segments_;
  std::map<std::string, Share> shares_;
  SegmentId last_id_ = 0;
  std::uint64_t data_bytes_ = 0;  // The sum over `segments_`.
  std::uint64_t map_bytes_;

  HugeBuffer buffer_;
  Run run_;
  std::vector<Appended> appended_;
  std::uint64_t appended_record_bytes_ = 0;
  std::map<SegmentId, Fd> unsynced_;  // The segments of `appended_`.
};

}  // namespace warmset::store
