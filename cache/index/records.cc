#include "cache/index/records.h"

#include <xxhash.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "base/text.h"

namespace warmset::index {
namespace {

enum NodeFlag : std::uint64_t {
  kIsRetired = 1,
  kIsSource = 2,
  kDirectoryListed = 4,
  kHasAccess = 8,
  kIsLink = 16,
  kVersionPacked = 32,
  kHasChangeTime = 64
};
enum StateFlag : std::uint64_t { kListed = 1, kRebuilt = 2, kHalfApplied = 4 };

constexpr std::size_t kChecksumBytes = 4;

std::uint32_t Checksum(std::string_view bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string WithChecksum(std::string row, std::uint64_t seed) {
  AppendFixed32(row, Checksum(row, seed));
  return row;
}

std::optional<ByteReader> VerifyChecksum(std::string_view row, std::uint64_t seed) {
  if (row.size() < kChecksumBytes) return std::nullopt;
  const std::string_view body = row.substr(0, row.size() - kChecksumBytes);
  if (ByteReader(row.substr(body.size())).Fixed32() != Checksum(body, seed)) return std::nullopt;
  return ByteReader(body);
}

void AppendTime(std::string& row, absl::Time time) { AppendVarint(row, absl::ToUnixMicros(time)); }

absl::Time ReadTime(ByteReader& reader) {
  return absl::FromUnixMicros(static_cast<std::int64_t>(reader.Varint()));
}

}  // namespace

void AppendAccess(std::string& row, const origin::Access& access) {
  for (const std::uint32_t number : {access.uid, access.gid, access.mode})
    AppendVarint(row, number);
}

origin::Access ReadAccess(ByteReader& reader) {
  origin::Access access;
  for (std::uint32_t* number : {&access.uid, &access.gid, &access.mode}) *number = reader.Varint();
  return access;
}

std::string EncodeNumber(std::uint64_t number) {
  std::string bytes;
  AppendFixed64(bytes, number);
  return bytes;
}

std::uint64_t DecodeNumber(std::string_view bytes) { return ByteReader(bytes).Fixed64(); }

std::string NameKey(Inode directory, std::string_view name) {
  return EncodeNumber(directory).append(name);
}

std::string StaleKey(const StaleName& stale) {
  return NameKey(stale.directory, stale.child == 0 ? stale.name : '/' + EncodeNumber(stale.child));
}

std::optional<StaleName> DecodeStale(std::string_view key, std::string_view row) {
  if (key.size() <= sizeof(Inode)) return std::nullopt;
  StaleName stale{.directory = DecodeNumber(key), .revision = DecodeNumber(row)};
  const std::string_view name = key.substr(sizeof(Inode));
  if (name.starts_with('/')) {
    stale.child = DecodeNumber(name.substr(1));
  } else {
    stale.name = name;
  }
  return stale;
}

std::string EncodeNode(const Node& node) {
  std::string row;
  // Most ETags are hex. Storing them as bytes makes the index a tenth smaller.
  const bool packed = !node.version.empty() && IsHex(node.version);
  AppendVarint(row, (node.retired ? kIsRetired : 0) | (node.is_source ? kIsSource : 0) |
                        (node.listed ? kDirectoryListed : 0) | (node.access ? kHasAccess : 0) |
                        (node.link_target.empty() ? 0 : kIsLink) | (packed ? kVersionPacked : 0) |
                        (node.changed ? kHasChangeTime : 0));
  AppendVarint(row, node.parent);
  AppendString(row, node.name);
  AppendTime(row, node.modified);
  if (IsDirectory(node.inode)) {
    AppendVarint(row, node.serial);
  } else {
    AppendVarint(row, node.size);
    AppendString(row, packed ? absl::HexStringToBytes(node.version) : node.version);
  }
  if (node.access) AppendAccess(row, *node.access);
  if (!node.link_target.empty()) AppendString(row, node.link_target);
  if (node.changed) AppendTime(row, *node.changed);
  return WithChecksum(std::move(row), node.inode);
}

std::optional<Node> DecodeNode(Inode inode, std::string_view row) {
  std::optional<ByteReader> reader = VerifyChecksum(row, inode);
  if (!reader) return std::nullopt;
  const std::uint64_t flags = reader->Varint();
  Node node{.inode = inode,
            .retired = (flags & kIsRetired) != 0,
            .is_source = (flags & kIsSource) != 0,
            .listed = (flags & kDirectoryListed) != 0};
  node.parent = reader->Varint();
  node.name = reader->String();
  node.modified = ReadTime(*reader);
  if (IsDirectory(inode)) {
    node.serial = reader->Varint();
  } else {
    node.serial = SerialOfFile(inode);
    node.size = reader->Varint();
    node.version = reader->String();
    if ((flags & kVersionPacked) != 0) node.version = ToHex(node.version);
  }
  if ((flags & kHasAccess) != 0) node.access = ReadAccess(*reader);
  if ((flags & kIsLink) != 0) node.link_target = reader->String();
  if ((flags & kHasChangeTime) != 0) node.changed = ReadTime(*reader);
  if (!reader->ok()) return std::nullopt;
  return node;
}

std::string EncodeState(const State& state) {
  std::string row;
  AppendVarint(row, (state.listed ? kListed : 0) | (state.rebuilt ? kRebuilt : 0) |
                        (state.half_applied ? kHalfApplied : 0));
  for (const std::uint64_t number :
       {state.generation, state.next_serial, state.revision, state.files, state.bytes,
        state.skipped.count, state.next_serial_at_listing, state.stamp, state.digest}) {
    AppendVarint(row, number);
  }
  AppendTime(row, state.listed_at);
  AppendString(row, state.verified_identity);
  AppendString(row, state.cached_default_access);
  AppendVarint(row, state.skipped.examples.size());
  for (const std::string& example : state.skipped.examples) AppendString(row, example);
  AppendString(row, state.snapshot.fingerprint);
  AppendVarint(row, state.digest_at_listing);
  if (state.snapshot.as_of) AppendVarint(row, absl::ToUnixMicros(*state.snapshot.as_of));
  return WithChecksum(std::move(row), 0);
}

std::optional<State> DecodeState(std::string_view row) {
  std::optional<ByteReader> reader = VerifyChecksum(row, 0);
  if (!reader) return std::nullopt;
  const std::uint64_t flags = reader->Varint();
  State state{.listed = (flags & kListed) != 0,
              .half_applied = (flags & kHalfApplied) != 0,
              .rebuilt = (flags & kRebuilt) != 0};
  for (std::uint64_t* number :
       {&state.generation, &state.next_serial, &state.revision, &state.files, &state.bytes,
        &state.skipped.count, &state.next_serial_at_listing, &state.stamp, &state.digest}) {
    *number = reader->Varint();
  }
  state.listed_at = ReadTime(*reader);
  state.verified_identity = reader->String();
  state.cached_default_access = reader->String();
  for (std::uint64_t left = reader->Varint(); left > 0 && reader->ok(); --left) {
    state.skipped.examples.emplace_back(reader->String());
  }
  if (!reader->AtEnd()) {  // The first release's row ends here.
    state.snapshot.fingerprint = reader->String();
    state.digest_at_listing = reader->Varint();
  }
  if (!reader->AtEnd())
    state.snapshot.as_of = absl::FromUnixMicros(static_cast<std::int64_t>(reader->Varint()));
  if (!reader->ok()) return std::nullopt;
  return state;
}

void AppendEntry(std::string& page, const origin::Entry& entry) {
  AppendString(page, entry.object.key);
  AppendString(page, entry.object.version);
  AppendVarint(page, entry.object.size);
  AppendTime(page, entry.modified);
  AppendVarint(page, entry.access ? 1 : 0);
  if (entry.access) AppendAccess(page, *entry.access);
  AppendString(page, entry.link_target);
}

std::vector<origin::Entry> DecodeEntries(std::string_view page) {
  std::vector<origin::Entry> entries;
  ByteReader reader(page);
  while (true) {
    origin::Entry entry;
    entry.object.key = reader.String();
    entry.object.version = reader.String();
    entry.object.size = reader.Varint();
    entry.modified = ReadTime(reader);
    if (reader.Varint() != 0) entry.access = ReadAccess(reader);
    entry.link_target = reader.String();
    if (!reader.ok()) return entries;
    entries.push_back(std::move(entry));
  }
}

std::uint64_t HashNode(const Node& node) {
  std::uint64_t hash = node.parent;
  const auto mix = [&](std::string_view text, std::uint64_t number) {
    hash = XXH3_64bits_withSeed(text.data(), text.size(), hash + number);
  };
  mix(node.name, 0);
  mix(node.link_target, node.is_source ? 1 : 0);
  if (node.link_target.empty()) mix(node.version, node.size);
  if (node.access) {
    for (const std::uint32_t number : {node.access->uid, node.access->gid, node.access->mode})
      mix("", number);
  }
  return hash;
}

Inode HashDirectory(Inode parent, std::string_view name) {
  return kDirectoryBit | XXH3_64bits_withSeed(name.data(), name.size(), parent) >> 2;
}

}  // namespace warmset::index
