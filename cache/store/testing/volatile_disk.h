#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>

#include "base/fd.h"

namespace warmset::store {

// What a power cut would leave of a directory, on a disk that promises nothing but fsync.
//
// Since its last sync, each 512-byte sector of a file is old or new, whatever the order in which
// they were written; so is the file's size, and so is each name in a directory. Syncing a file does
// not save its name. The caller reports the writes and syncs; for one thread at a time.
class VolatileDisk {
 public:
  // All that is under `root` now is durable. The power fails during call number `fatal_call`.
  VolatileDisk(std::string root, std::uint64_t fatal_call, std::uint64_t seed);

  // After a write has been made, and in place of a sync.
  void OnWrite(int fd, std::uint64_t offset, std::size_t size);
  void OnSync(int fd);

  bool has_power() const { return !remains_; }

  // Replaces the directory with what the cut left.
  void Restore() const;

 private:
  struct Node {
    Fd handle;  // Keeps the inode, and so its number, from being used again.
    bool is_directory = false;
    std::string bytes;                   // Durable, of a file.
    std::map<std::string, ino_t> names;  // Durable, of a directory.
  };

  // By path; nothing for a directory.
  using Tree = std::map<std::string, std::optional<std::string>>;

  ino_t Meet(const std::string& path);
  std::map<std::string, ino_t> NamesNow(const Node& directory);
  void Save(ino_t inode, bool recursively);
  bool SurvivesCall();
  void Collect(ino_t inode, const std::string& path, Tree& tree);
  std::string Mix(std::string old_bytes, const std::string& new_bytes);

  const std::string root_;
  std::uint64_t calls_left_;
  std::mt19937_64 random_;
  std::map<ino_t, Node> nodes_;
  std::optional<Tree> remains_;
};

}  // namespace warmset::store
