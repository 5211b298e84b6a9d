#include "cache/write/records.h"

#include <xxhash.h>

#include <array>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "cache/index/records.h"

namespace warmset::writing {
namespace {

using index::AppendAccess;
using index::ReadAccess;

// A reader of version 1 ignores the fields and flags that it does not know. It would upload a hole
// as zeros, so the record of a file with a hole has a later version, which that reader refuses.
constexpr std::uint64_t kFirstVersion = 1;
constexpr std::uint64_t kOneHoleVersion = 2;  // It starts at 0, and the record has only its end.
constexpr std::uint64_t kVersion = 3;

enum Flag : std::uint64_t {
  kFilled = 1,
  kDirty = 2,
  kUnlinked = 4,
  kTimeSet = 8,
  kModeSet = 16,
  kHasBase = 32,
  kHasAccess = 64,
  kExclusive = 128,
  kTruncated = 256,
  kKeepsOldFile = 512,
  kRebased = 1024,
  kHasCommit = 2048,
  // Cancels kRebased. A release that does not know this flag takes every file with a hole to be
  // rebased, and would otherwise upload the hole as zeros.
  kBaseHasHole = 4096,
  kCommitLacksAttributes = 8192,
  kListsHoles = 16384,
};

constexpr auto kFlagMembers = std::to_array<std::pair<Flag, bool StagedFileRecord::*>>({
    {kFilled, &StagedFileRecord::filled},
    {kDirty, &StagedFileRecord::dirty},
    {kUnlinked, &StagedFileRecord::unlinked},
    {kTimeSet, &StagedFileRecord::time_set},
    {kModeSet, &StagedFileRecord::mode_set},
    {kExclusive, &StagedFileRecord::exclusive},
    {kTruncated, &StagedFileRecord::truncated},
    {kKeepsOldFile, &StagedFileRecord::keeps_old_file},
    {kRebased, &StagedFileRecord::rebased},
});

absl::Status Damaged() { return absl::DataLossError("the record is damaged"); }

std::string EncodeHeader(const origin::Caller& caller, std::uint64_t version = kFirstVersion) {
  std::string body;
  AppendVarint(body, version);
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
  const bool lists_holes = record.holes != Holes::Before(record.holes.end());
  std::uint64_t version = record.holes.empty() ? kFirstVersion : kOneHoleVersion;
  if (lists_holes) version = kVersion;
  std::string body = EncodeHeader(record.caller, version);
  std::uint64_t flags =
      kHasBase | (record.access ? kHasAccess : 0) | (record.commit ? kHasCommit : 0);
  for (const auto& [flag, member] : kFlagMembers) flags |= record.*member ? flag : 0;
  if (!record.holes.empty() && !record.rebased) flags |= kRebased | kBaseHasHole;
  if (lists_holes) flags |= kListsHoles;
  if (record.commit && record.commit->lacks_attributes) flags |= kCommitLacksAttributes;
  AppendVarint(body, flags);
  AppendString(body, record.boot_id);
  AppendVarint(body, record.handles.size());
  for (const Handle handle : record.handles) AppendVarint(body, handle);

  AppendString(body, record.base.key);
  AppendString(body, record.base.version);
  for (const std::uint64_t number :
       {record.base.size, record.sent_size, record.holes.end(), record.truncated_by,
        static_cast<std::uint64_t>(record.kind), static_cast<std::uint64_t>(record.obstacle)}) {
    AppendVarint(body, number);
  }
  if (record.access) AppendAccess(body, *record.access);
  if (const auto& commit = record.commit) {
    AppendString(body, commit->token);
    AppendVarint(body, commit->staged_size);
    AppendVarint(body, commit->object_size);
    AppendVarint(body, commit->is_latest ? 1 : 0);
  }
  if (lists_holes) {
    AppendVarint(body, record.holes.ranges().size());
    for (const ByteRange& hole : record.holes.ranges()) {
      for (const std::uint64_t number : {hole.offset, hole.size}) AppendVarint(body, number);
    }
  }
  return AddChecksum(body);
}

std::string Encode(const PartsRecord& record) {
  std::string body = EncodeHeader({});
  for (const std::string* text : {&record.key, &record.boot_id, &record.upload.id,
                                  &record.upload.commit_token, &record.upload.replaces}) {
    AppendString(body, *text);
  }
  AppendVarint(body, record.intent);
  AppendVarint(body, absl::ToUnixNanos(record.modified));
  AppendVarint(body, record.keep_access ? 1 : 0);
  AppendVarint(body, record.access ? 1 : 0);
  if (record.access) AppendAccess(body, *record.access);
  AppendVarint(body, record.parts.size());
  for (const auto& [index, part] : record.parts) {
    for (const std::uint64_t number : {index, part.size, part.checksum}) AppendVarint(body, number);
    AppendString(body, part.receipt);
  }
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
  for (const auto& [flag, member] : kFlagMembers) record.*member = (flags & flag) != 0;
  if ((flags & kBaseHasHole) != 0) record.rebased = false;
  record.boot_id = reader.String();
  for (auto left = reader.Varint(); left > 0 && reader.ok(); --left)
    record.handles.insert(reader.Varint());
  if ((flags & kHasBase) != 0) {
    for (std::string* text : {&record.base.key, &record.base.version}) *text = reader.String();
    for (std::uint64_t* size : {&record.base.size, &record.sent_size}) *size = reader.Varint();
    record.holes = Holes::Before(reader.Varint());
    record.truncated_by = reader.Varint();
    const std::uint64_t kind = reader.Varint();
    const std::uint64_t obstacle = reader.Varint();
    if (kind > static_cast<std::uint64_t>(ChangeKind::kReplace) ||
        obstacle > static_cast<std::uint64_t>(Obstacle::kUnverified)) {
      return Damaged();
    }
    record.kind = static_cast<ChangeKind>(kind);
    record.obstacle = static_cast<Obstacle>(obstacle);
  }
  if ((flags & kHasAccess) != 0) record.access = ReadAccess(reader);
  if ((flags & kHasCommit) != 0) {
    record.commit = {std::string(reader.String()), reader.Varint(), reader.Varint(),
                     reader.Varint() != 0, (flags & kCommitLacksAttributes) != 0};
  }
  if ((flags & kListsHoles) != 0) {
    std::vector<ByteRange> holes;
    for (auto left = reader.Varint(); left > 0 && reader.ok(); --left)
      holes.push_back({reader.Varint(), reader.Varint()});
    record.holes = Holes(std::move(holes));
  }
  if (!reader.ok()) return Damaged();
  return record;
}

absl::StatusOr<PartsRecord> DecodeParts(std::string_view bytes) {
  origin::Caller unused;
  ASSIGN_OR_RETURN(ByteReader reader, DecodeHeader(bytes, unused));
  PartsRecord record;
  for (std::string* text : {&record.key, &record.boot_id, &record.upload.id,
                            &record.upload.commit_token, &record.upload.replaces}) {
    *text = reader.String();
  }
  record.intent = reader.Varint();
  record.modified = absl::FromUnixNanos(static_cast<std::int64_t>(reader.Varint()));
  record.keep_access = reader.Varint() != 0;
  if (reader.Varint() != 0) record.access = ReadAccess(reader);
  for (auto left = reader.Varint(); left > 0 && reader.ok(); --left) {
    const std::size_t index = reader.Varint();
    record.parts[index] = {reader.Varint(), reader.Varint(), std::string(reader.String())};
  }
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
