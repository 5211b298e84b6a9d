#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cache/origin/origin.h"

namespace warmset::index {

// A file's number stands for one version of one path. It is the index's generation and a serial
// number, so it is never used again, not even by an index that replaces a damaged one.
//
// A directory's number stands for its path, and is a hash of it. So a working directory or a
// subPath mount outlives the directory's deletion and return, and even the loss of the index.
//
// A number stays with its file or directory through the writes and renames that this node makes.
using Inode = std::uint64_t;

inline constexpr Inode kRoot = 1;
inline constexpr Inode kDirectoryBit = Inode{1} << 62;
inline constexpr int kSerialBits = 40;

constexpr bool IsDirectory(Inode inode) { return inode == kRoot || (inode & kDirectoryBit) != 0; }
constexpr std::uint64_t SerialOfFile(Inode inode) {
  return inode & ((Inode{1} << kSerialBits) - 1);
}

struct Node {
  Inode inode = 0;
  Inode parent = 0;
  std::string name;
  std::uint64_t serial = 0;  // Counts files and directories as they enter the index.
  absl::Time modified = absl::UnixEpoch();
  bool retired = false;  // Replaced or deleted: it has lost its name, but may still be open.
  std::optional<origin::Access> access;  // It may change while the number stays.

  // Of a file.
  std::uint64_t size = 0;
  std::string version;
  bool is_source = false;   // The source names this one file, and no directory.
  std::string link_target;  // If set, this is a symbolic link, and its size is 0.

  // Of a directory: it was listed by itself, ahead of the whole source or since.
  bool listed = false;
};

struct File {
  Node node;
  std::string path;  // From the volume's root.
};

// Keys at the origin that cannot be shown as files.
struct Skipped {
  std::uint64_t count = 0;
  std::vector<std::string> examples;  // The first few, each with the reason.
};

// What holds for the index as a whole.
struct State {
  std::uint64_t generation = 0;
  std::uint64_t next_serial = 1;
  std::uint64_t revision = 0;  // Counts commits.
  bool listed = false;         // A listing of the whole source has been applied.
  bool half_applied = false;   // A later one has been, in part.
  absl::Time listed_at = absl::UnixEpoch();
  // Orders the listings of a volume in a cluster. One from the origin takes the time, or the next
  // number if that is more; one from another node keeps its own.
  std::uint64_t stamp = 0;
  std::uint64_t digest = 0;  // Equal in indexes that show the same; a sum over their names.
  // It replaces an index that a live mount had been using, so the kernel may know any name.
  bool rebuilt = false;
  // Directories from this serial number on may lack an `access` that their listing has yet to
  // bring.
  std::uint64_t next_serial_at_listing = 0;
  std::uint64_t files = 0;  // Links are not counted.
  std::uint64_t bytes = 0;
  Skipped skipped;
  std::string proven_identity;  // The last credentials that could list and read, hashed.
  std::string
      cached_default_access;  // The default owner and modes that the kernel knows; see Appearance.
};

// A name that has changed since the kernel may have cached it.
struct StaleName {
  Inode directory = 0;
  std::string name;
  std::uint64_t revision = 0;
  // If set, in place of `name`: this child keeps its name, and only its owner or mode has changed.
  Inode child = 0;
};

}  // namespace warmset::index
