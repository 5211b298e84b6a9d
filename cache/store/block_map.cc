#include "cache/store/block_map.h"

#include <algorithm>

#include "base/bytes.h"

namespace warmset::store {
namespace {

enum Tables : Database::Table { kBlocks, kResidents, kSegments };

std::string SegmentKey(SegmentId segment) {
  std::string key;
  AppendFixed32(key, segment);
  return key;
}

std::string ResidentKey(SegmentId segment, std::uint32_t offset) {
  std::string key = SegmentKey(segment);
  AppendFixed32(key, offset);
  return key;
}

// `bytes` are KeyBytes::kSize long.
BlockKey ParseKey(std::string_view bytes) {
  BlockKey key;
  ByteReader reader(bytes);
  std::ranges::copy(reader.Bytes(sizeof(ObjectId)), key.object.begin());
  key.index = reader.Fixed32();
  return key;
}

absl::Status ParseLocation(Database& database, std::string_view value, Location& location) {
  ByteReader reader(value);
  Extent& extent = location.extent;
  extent.segment = reader.Varint();
  extent.offset = reader.Varint();
  extent.length = reader.Varint();
  const std::string_view checksums = reader.Rest();
  if (!reader.ok() || extent.segment == 0 || extent.length == 0 || extent.length > kBlockBytes ||
      checksums.size() != PagesFor(extent.length) * kChecksumBytes) {
    return database.MarkDamaged("a block's record is malformed");
  }
  std::ranges::copy(checksums, location.checksums.begin());
  return absl::OkStatus();
}

absl::StatusOr<bool> FindBlock(Database& database, const Database::Transaction& transaction,
                               const BlockKey& key, Location& location) {
  ASSIGN_OR_RETURN(const auto value, transaction.Get(kBlocks, KeyBytes(key).view()));
  if (!value) return false;
  RETURN_IF_ERROR(ParseLocation(database, *value, location));
  return true;
}

}  // namespace

absl::StatusOr<BlockMap> BlockMap::Open(const std::string& directory) {
  ASSIGN_OR_RETURN(auto database, Database::Open({.directory = directory,
                                                  .format = "store",
                                                  .version = kVersion,
                                                  .tables = {"blocks", "residents", "segments"}}));
  return BlockMap(std::move(database));
}

absl::StatusOr<bool> BlockMap::Find(const BlockKey& key, Location& location) const {
  ASSIGN_OR_RETURN(const Database::Transaction transaction, database_->Read());
  return FindBlock(*database_, transaction, key, location);
}

absl::StatusOr<std::map<SegmentId, SegmentRecord>> BlockMap::Segments() const {
  std::map<SegmentId, SegmentRecord> segments;
  const auto add = [&](Database::Row row) -> absl::StatusOr<bool> {
    const SegmentId segment = ByteReader(row.key).Fixed32();
    ByteReader value(row.value);
    const std::string_view fields = value.String();
    if (value.Fixed32() != Checksum(fields, segment) || !value.ok()) {
      return database_->MarkDamaged("a segment's record fails its checksum");
    }
    ByteReader reader(fields);
    SegmentRecord& record = segments[segment];
    record.owner = reader.String();
    record.length = reader.Varint();
    record.written_bytes = reader.Varint();
    record.live_bytes = reader.Varint();
    record.last_use = absl::FromUnixMillis(static_cast<std::int64_t>(reader.Varint()));
    return true;
  };
  ASSIGN_OR_RETURN(const Database::Transaction transaction, database_->Read());
  RETURN_IF_ERROR(transaction.Scan(kSegments, "", add));
  return segments;
}

absl::StatusOr<std::vector<Resident>> BlockMap::Residents(SegmentId segment, std::uint32_t from,
                                                          std::size_t max_blocks) const {
  std::vector<Resident> residents;
  const auto add = [&](Database::Row row) -> absl::StatusOr<bool> {
    ByteReader key(row.key);
    if (key.Fixed32() != segment) return false;
    Resident& resident = residents.emplace_back();
    resident.offset = key.Fixed32();
    // An out-of-order row would make a paging caller loop forever.
    if (!key.ok() || !key.Rest().empty() || resident.offset < from ||
        resident.offset == UINT32_MAX || row.value.size() != KeyBytes::kSize) {
      return database_->MarkDamaged("a segment's list of blocks is malformed");
    }
    from = resident.offset + 1;
    resident.key = ParseKey(row.value);
    return residents.size() < max_blocks;
  };
  ASSIGN_OR_RETURN(const Database::Transaction transaction, database_->Read());
  RETURN_IF_ERROR(transaction.Scan(kResidents, ResidentKey(segment, from), add));
  return residents;
}

absl::StatusOr<std::vector<std::pair<BlockKey, Extent>>> BlockMap::Blocks(
    const BlockKey& from, std::size_t max_blocks) const {
  std::vector<std::pair<BlockKey, Extent>> blocks;
  Location location;
  const auto add = [&](Database::Row row) -> absl::StatusOr<bool> {
    // An out-of-order row would make a paging caller loop forever.
    if (row.key.size() != KeyBytes::kSize || ParseKey(row.key) < from) {
      return database_->MarkDamaged("a block's key is malformed");
    }
    RETURN_IF_ERROR(ParseLocation(*database_, row.value, location));
    blocks.emplace_back(ParseKey(row.key), location.extent);
    return blocks.size() < max_blocks;
  };
  ASSIGN_OR_RETURN(const Database::Transaction transaction, database_->Read());
  RETURN_IF_ERROR(transaction.Scan(kBlocks, KeyBytes(from).view(), add));
  return blocks;
}

absl::StatusOr<std::optional<BlockKey>> BlockMap::Scrub(const BlockKey& from,
                                                        std::size_t max_blocks) const {
  ASSIGN_OR_RETURN(const Database::Transaction transaction, database_->Read());
  std::string_view previous;
  std::optional<BlockKey> next;
  const auto check = [&](Database::Row row) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const auto found, transaction.Get(kBlocks, row.key));
    if (row.key.size() != KeyBytes::kSize || row.key <= previous || !found) {
      return database_->MarkDamaged("its blocks are out of order");
    }
    previous = row.key;
    if (max_blocks-- == 0) next = ParseKey(row.key);
    return !next;
  };
  const KeyBytes start(from);
  RETURN_IF_ERROR(transaction.Scan(kBlocks, from == BlockKey() ? "" : start.view(), check));
  return next;
}

absl::StatusOr<BlockMap::Edit> BlockMap::Begin() {
  ASSIGN_OR_RETURN(Database::Transaction transaction, database_->Write());
  return Edit(*database_, std::move(transaction));
}

absl::StatusOr<std::optional<Extent>> BlockMap::Edit::Find(const BlockKey& key) const {
  Location location;
  ASSIGN_OR_RETURN(const bool found, FindBlock(database_, transaction_, key, location));
  return found ? std::optional(location.extent) : std::nullopt;
}

absl::Status BlockMap::Edit::Put(const BlockKey& key, const Extent& extent,
                                 std::string_view checksums) {
  std::string value;
  AppendVarint(value, extent.segment);
  AppendVarint(value, extent.offset);
  AppendVarint(value, extent.length);
  value.append(checksums);
  const KeyBytes bytes(key);
  RETURN_IF_ERROR(transaction_.Put(kBlocks, bytes.view(), value));
  return transaction_.Put(kResidents, ResidentKey(extent.segment, extent.offset), bytes.view());
}

absl::Status BlockMap::Edit::Delete(const BlockKey& key, const Extent& extent) {
  RETURN_IF_ERROR(transaction_.Delete(kBlocks, KeyBytes(key).view()));
  return transaction_.Delete(kResidents, ResidentKey(extent.segment, extent.offset));
}

absl::Status BlockMap::Edit::PutSegment(SegmentId segment, const SegmentRecord& record) {
  std::string fields;
  AppendString(fields, record.owner);
  AppendVarint(fields, record.length);
  AppendVarint(fields, record.written_bytes);
  AppendVarint(fields, record.live_bytes);
  AppendVarint(fields, absl::ToUnixMillis(record.last_use));
  std::string value;
  AppendString(value, fields);
  AppendFixed32(value, Checksum(fields, segment));
  return transaction_.Put(kSegments, SegmentKey(segment), value);
}

absl::Status BlockMap::Edit::DeleteSegment(SegmentId segment) {
  return transaction_.Delete(kSegments, SegmentKey(segment));
}

}  // namespace warmset::store
