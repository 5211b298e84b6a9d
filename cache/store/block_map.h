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
  std::uint32_t length = 0;         // Of the file, in whole pages.
  std::uint32_t written_bytes = 0;  // Of all the blocks ever put in it.
  std::uint32_t live_bytes = 0;     // Of those that the map still points to.
  absl::Time last_use;              // An owner's is the latest among its segments.
};

// A block, as its segment lists it.
struct Resident {
  BlockKey key;
  std::uint32_t offset = 0;
};

// The tables that say what one disk holds. Safe to call from many threads.
// Errors are those of Database.
class BlockMap {
 public:
  static constexpr int kVersion = 1;  // Of the whole store: tables, checksums and segment files.

  // Changes that are made together or not at all.
  class Edit {
   public:
    absl::StatusOr<std::optional<Place>> Find(const BlockKey& key) const;

    // The key must not be in the map.
    absl::Status Put(const BlockKey& key, const Place& place, std::string_view checksums);
    absl::Status Delete(const BlockKey& key, const Place& place);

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

  // Up to `most` of a segment's blocks, from the offset `from` on.
  absl::StatusOr<std::vector<Resident>> Residents(SegmentId segment, std::uint32_t from,
                                                  std::size_t most) const;

  // Up to `most` blocks with their places, in order from the key `from` on.
  absl::StatusOr<std::vector<std::pair<BlockKey, Place>>> Blocks(const BlockKey& from,
                                                                 std::size_t most) const;

  absl::StatusOr<Edit> Begin();

  bool damaged() const { return database_->damaged(); }
  std::uint64_t FileBytes() const { return database_->FileBytes(); }

 private:
  explicit BlockMap(std::unique_ptr<Database> database) : database_(std::move(database)) {}

  std::unique_ptr<Database> database_;
};

}  // namespace warmset::store
