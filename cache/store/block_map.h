#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "cache/db/database.h"
#include "cache/store/layout.h"

namespace warmset::store {

struct SegmentRecord {
  std::string owner;
  std::uint32_t length = 0;         // File size in bytes, a multiple of kPageBytes.
  std::uint32_t written_bytes = 0;  // Total size of all blocks ever written to the segment.
  std::uint32_t live_bytes = 0;     // Total size of the blocks that the map still points to.
  absl::Time last_use;              // An owner's last use is the latest among its segments.
};

// A row of the "residents" table, which lists each segment's blocks by offset.
struct Resident {
  BlockKey key;
  std::uint32_t offset = 0;
};

// The database that records which blocks one disk holds, and where. Safe to call from many threads.
// Errors are those of Database.
class BlockMap {
 public:
  // The format version of the whole store: tables, checksums and segment files.
  static constexpr int kVersion = 1;

  // A write transaction. Its changes are committed atomically.
  class Edit {
   public:
    absl::StatusOr<std::optional<Extent>> Find(const BlockKey& key) const;

    // The key must not be in the map.
    absl::Status Put(const BlockKey& key, const Extent& extent, std::string_view checksums);
    absl::Status Delete(const BlockKey& key, const Extent& extent);

    absl::Status PutSegment(SegmentId segment, const SegmentRecord& record);
    absl::Status DeleteSegment(SegmentId segment);

    absl::Status Commit() { return transaction_.Commit(); }

   private:
    friend class BlockMap;
    Edit(Database& database, Database::Transaction transaction)
        : database_(database), transaction_(std::move(transaction)) {}

    Database& database_;
    Database::Transaction transaction_;
  };

  static absl::StatusOr<BlockMap> Open(const std::string& directory);

  // False if the block is not there. Allocates nothing.
  absl::StatusOr<bool> Find(const BlockKey& key, Location& location) const;

  absl::StatusOr<std::map<SegmentId, SegmentRecord>> Segments() const;

  // Returns up to `max_blocks` of a segment's blocks, starting at offset `from`.
  absl::StatusOr<std::vector<Resident>> Residents(SegmentId segment, std::uint32_t from,
                                                  std::size_t max_blocks) const;

  // Returns up to `max_blocks` blocks with their extents, in key order, starting at `from`.
  absl::StatusOr<std::vector<std::pair<BlockKey, Extent>>> Blocks(const BlockKey& from,
                                                                  std::size_t max_blocks) const;

  // Checks that up to `max_blocks` blocks, starting at `from`, are in order and can be found. A
  // damaged key misleads searches without any error, and can hide blocks however often they are
  // written again. Returns where to go on, or nullopt at the end.
  absl::StatusOr<std::optional<BlockKey>> Scrub(const BlockKey& from, std::size_t max_blocks) const;

  absl::StatusOr<Edit> Begin();

  bool damaged() const { return database_->damaged(); }
  std::uint64_t FileBytes() const { return database_->FileBytes(); }
  std::uint64_t PageBytes() const { return database_->PageBytes(); }

 private:
  explicit BlockMap(std::unique_ptr<Database> database) : database_(std::move(database)) {}

  std::unique_ptr<Database> database_;
};

}  // namespace warmset::store
