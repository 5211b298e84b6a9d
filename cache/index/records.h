#pragma once

// Encodes the index's rows as described in docs/formats.md. Decoding a damaged row returns nullopt.

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "cache/index/node.h"

namespace warmset::index {

std::string EncodeNumber(std::uint64_t number);
std::uint64_t DecodeNumber(std::string_view bytes);  // Reads 8 bytes. Returns 0 if there are fewer.

// Staged files' records use these too.
void AppendAccess(std::string& row, const origin::Access& access);
origin::Access ReadAccess(ByteReader& reader);

// Sorts by directory, and then by name.
std::string NameKey(Inode directory, std::string_view name);

// The same as NameKey. If `stale.child` is set, a slash and that inode number replace the name.
std::string StaleKey(const StaleName& stale);
std::optional<StaleName> DecodeStale(std::string_view key, std::string_view row);

// The checksum also covers the inode number, so a row stored under the wrong key fails it.
std::string EncodeNode(const Node& node);
std::optional<Node> DecodeNode(Inode inode, std::string_view row);

// The encoding of a listing in the spool and between peers. The caller checksums each page.
void AppendEntry(std::string& page, const origin::Entry& entry);
std::vector<origin::Entry> DecodeEntries(std::string_view page);

std::string EncodeState(const State& state);
std::optional<State> DecodeState(std::string_view row);

// The node's contribution to State::digest. It is the same in every index.
std::uint64_t HashNode(const Node& node);

// The preferred inode number for a directory. The caller resolves collisions.
Inode HashDirectory(Inode parent, std::string_view name);

}  // namespace warmset::index
