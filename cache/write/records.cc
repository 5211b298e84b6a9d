#include "cache/write/records.h"

#include <xxhash.h>

#include "base/bytes.h"

namespace warmset::writing {
namespace {

constexpr std::uint64_t kVersion = 1;

enum Flag : std::uint64_t { kFilled = 1, kDirty = 2, kUnlinked = 4, kDated = 8, kStyled = 16 };

absl::Status Damaged() { return absl::DataLossError("it is damaged"); }

std::string Begin(const origin::Caller& caller) {
  std::string body;
  AppendVarint(body, kVersion);
  AppendVarint(body, caller.uid);
  AppendVarint(body, caller.gid);
  AppendVarint(body, caller.groups.size());
  for (const std::uint32_t group : caller.groups) AppendVarint(body, group);
  return body;
}

std::string Seal(const std::string& body) {
  std::string record;
  AppendFixed64(record, XXH3_64bits(body.data(), body.size()));
  return record + body;
}

absl::StatusOr<ByteReader> Open(std::string_view record, origin::Caller& caller) {
  ByteReader outer(record);
  const std::uint64_t checksum = outer.Fixed64();
  const std::string_view body = outer.Rest();
  if (!outer.ok() || checksum != XXH3_64bits(body.data(), body.size())) return Damaged();
  ByteReader reader(body);
  if (const std::uint64_t version = reader.Varint(); version > kVersion) {
    return Error(Code::kFailedPrecondition, Reason::kNewerFormat,
                 "it has version {}, and this release knows {}", version, kVersion);
  }
  caller.uid = reader.Varint();
  caller.gid = reader.Varint();
  for (auto left = reader.Varint(); left > 0 && reader.ok(); --left)
    caller.groups.push_back(reader.Varint());
  return reader;
}

}  // namespace

std::string Encode(const StagedFileRecord& record) {
  std::string body = Begin(record.caller);
  AppendVarint(body, (record.filled ? kFilled : 0) | (record.dirty ? kDirty : 0) |
                         (record.unlinked ? kUnlinked : 0) | (record.dated ? kDated : 0) |
                         (record.styled ? kStyled : 0));
  AppendString(body, record.boot);
  AppendVarint(body, record.handles.size());
  for (const Handle handle : record.handles) AppendVarint(body, handle);
  return Seal(body);
}

std::string Encode(const IntentRecord& record) {
  std::string body = Begin(record.caller);
  AppendVarint(body, record.inode);
  AppendVarint(body, record.new_parent);
  for (const std::string* text : {&record.key, &record.to, &record.note}) AppendString(body, *text);
  return Seal(body);
}

absl::StatusOr<StagedFileRecord> DecodeDraft(std::string_view bytes) {
  StagedFileRecord record;
  ASSIGN_OR_RETURN(ByteReader reader, Open(bytes, record.caller));
  const std::uint64_t flags = reader.Varint();
  record.filled = (flags & kFilled) != 0;
  record.dirty = (flags & kDirty) != 0;
  record.unlinked = (flags & kUnlinked) != 0;
  record.dated = (flags & kDated) != 0;
  record.styled = (flags & kStyled) != 0;
  record.boot = reader.String();
  for (auto left = reader.Varint(); left > 0 && reader.ok(); --left)
    record.handles.insert(reader.Varint());
  if (!reader.ok()) return Damaged();
  return record;
}

absl::StatusOr<IntentRecord> DecodeIntent(std::string_view bytes) {
  IntentRecord record;
  ASSIGN_OR_RETURN(ByteReader reader, Open(bytes, record.caller));
  record.inode = reader.Varint();
  record.new_parent = reader.Varint();
  for (std::string* text : {&record.key, &record.to, &record.note}) *text = reader.String();
  if (!reader.ok()) return Damaged();
  return record;
}

}  // namespace warmset::writing
