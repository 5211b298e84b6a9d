#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>

#include "base/fd.h"

namespace warmset::store {

// Simulates a power cut for a directory, on a disk that guarantees only what has been fsynced.
//
// Each 512-byte sector written since its file's last sync ends up either old or new, regardless of
// write order. The same goes for the file's size, and for each name in a directory. Syncing a file
// does not make its name durable. The caller reports the writes and syncs. Not thread-safe.
class VolatileDisk {
 public:
  // Everything now under `root` is durable. The power fails during call number `fatal_call`.
  VolatileDisk(std::string root, std::uint64_t fatal_call, std::uint64_t seed);

  // Call OnWrite after a real write, and OnSync instead of a real sync.
  void OnWrite(int fd, std::uint64_t offset, std::size_t size);
  void OnSync(int fd);

  bool has_power() const { return !after_cut_; }

  // Replaces the directory with its state after the power cut.
  void Restore() const;

 private:
  struct Node {
    Fd handle;  // Keeps the inode number from being reused.
    bool is_directory = false;
    std::string bytes;                   // A file's durable contents.
    std::map<std::string, ino_t> names;  // A directory's durable entries.
  };

  // File contents by path; nullopt for a directory.
  using Tree = std::map<std::string, std::optional<std::string>>;

  ino_t Track(const std::string& path);
  std::map<std::string, ino_t> NamesNow(const Node& directory);
  void Save(ino_t inode, bool recursively);
  bool SurvivesCall();
  void Collect(ino_t inode, const std::string& path, Tree& tree);
  std::string Mix(std::string old_bytes, const std::string& new_bytes);

  const std::string root_;
  std::uint64_t calls_left_;
  std::mt19937_64 random_;
  std::map<ino_t, Node> nodes_;
  std::optional<Tree> after_cut_;
};

}  // namespace warmset::store
