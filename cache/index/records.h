#pragma once

// The index's rows, as docs/formats.md lays them out. Decoding gives nothing for a damaged row.

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "cache/index/node.h"

namespace warmset::index {

std::string EncodeNumber(std::uint64_t number);
std::uint64_t DecodeNumber(std::string_view bytes);  // Of the first eight; 0 if there are fewer.

// Sorts by directory, and then by name.
std::string NameKey(Inode directory, std::string_view name);

// A name's key, or for a child that keeps its name, a slash and its number in the name's place.
std::string StaleKey(const StaleName& stale);
std::optional<StaleName> DecodeStale(std::string_view key, std::string_view row);

// The checksum covers the inode number too, so a row that strays under another key fails it.
std::string EncodeNode(const Node& node);
std::optional<Node> DecodeNode(Inode inode, std::string_view row);

// A listing, as it is spooled and as it goes to other nodes. Whoever keeps a page checksums it.
void AppendEntry(std::string& page, const origin::Entry& entry);
std::vector<origin::Entry> DecodeEntries(std::string_view page);

std::string EncodeState(const State& state);
std::optional<State> DecodeState(std::string_view row);

// What a node adds to State::digest. It is the same in any index.
std::uint64_t HashNode(const Node& node);

// The first number to try for a directory.
Inode HashDirectory(Inode parent, std::string_view name);

}  // namespace warmset::index
