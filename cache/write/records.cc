#include "cache/write/records.h"

#include <xxhash.h>

#include "base/bytes.h"

namespace warmset::writing {
namespace {

constexpr std::uint64_t kVersion = 1;

enum Flag : std::uint64_t { kFilled = 1, kDirty = 2, kUnlinked = 4, kTimeSet = 8, kModeSet = 16 };

absl::Status Damaged() { return absl::DataLossError("the record is damaged"); }

std::string EncodeHeader(const origin::Caller& caller) {
  std::string body;
  AppendVarint(body, kVersion);
  AppendVarint(body, caller.uid);
  AppendVarint(body, caller.gid);
  AppendVarint(body, caller.groups.size());
  for (const std::uint32_t group : caller.groups) AppendVarint(body, group);
  return body;
}

std::string AddChecksum(const std::string& body) {
  std::string record;
  AppendFixed64(record, XXH3_64bits(body.data(), body.size()));
  return record + body;
}

absl::StatusOr<ByteReader> DecodeHeader(std::string_view record, origin::Caller& caller) {
  ByteReader outer(record);
  const std::uint64_t checksum = outer.Fixed64();
  const std::string_view body = outer.Rest();
  if (!outer.ok() || checksum != XXH3_64bits(body.data(), body.size())) return Damaged();
  ByteReader reader(body);
  if (const std::uint64_t version = reader.Varint(); version > kVersion) {
    return Error(Code::kFailedPrecondition, Reason::kNewerFormat,
                 "the record has format version {}, but this release supports up to {}", version,
                 kVersion);
  }
  caller.uid = reader.Varint();
  caller.gid = reader.Varint();
  for (auto left = reader.Varint(); left > 0 && reader.ok(); --left)
    caller.groups.push_back(reader.Varint());
  return reader;
}

}  // namespace

std::string Encode(const StagedFileRecord& record) {
  std::string body = EncodeHeader(record.caller);
  AppendVarint(body, (record.filled ? kFilled : 0) | (record.dirty ? kDirty : 0) |
                         (record.unlinked ? kUnlinked : 0) | (record.time_set ? kTimeSet : 0) |
                         (record.mode_set ? kModeSet : 0));
  AppendString(body, record.boot_id);
  AppendVarint(body, record.handles.size());
  for (const Handle handle : record.handles) AppendVarint(body, handle);
  return AddChecksum(body);
}

std::string Encode(const IntentRecord& record) {
  std::string body = EncodeHeader(record.caller);
  AppendVarint(body, record.inode);
  AppendVarint(body, record.new_parent);
  for (const std::string* text : {&record.key, &record.to, &record.note}) AppendString(body, *text);
  return AddChecksum(body);
}

absl::StatusOr<StagedFileRecord> DecodeStagedFile(std::string_view bytes) {
  StagedFileRecord record;
  ASSIGN_OR_RETURN(ByteReader reader, DecodeHeader(bytes, record.caller));
  const std::uint64_t flags = reader.Varint();
  record.filled = (flags & kFilled) != 0;
  record.dirty = (flags & kDirty) != 0;
  record.unlinked = (flags & kUnlinked) != 0;
  record.time_set = (flags & kTimeSet) != 0;
  record.mode_set = (flags & kModeSet) != 0;
  record.boot_id = reader.String();
  for (auto left = reader.Varint(); left > 0 && reader.ok(); --left)
    record.handles.insert(reader.Varint());
  if (!reader.ok()) return Damaged();
  return record;
}

absl::StatusOr<IntentRecord> DecodeIntent(std::string_view bytes) {
  IntentRecord record;
  ASSIGN_OR_RETURN(ByteReader reader, DecodeHeader(bytes, record.caller));
  record.inode = reader.Varint();
  record.new_parent = reader.Varint();
  for (std::string* text : {&record.key, &record.to, &record.note}) *text = reader.String();
  if (!reader.ok()) return Damaged();
  return record;
}

}  // namespace warmset::writing
