#include "cache/store/duplicates.h"

#include <map>

namespace warmset::store {

Duplicates FindDuplicates(std::span<const std::unique_ptr<Disk>> disks, const BlockKey& from,
                          std::size_t max_blocks, std::size_t max_bytes) {
  struct Copy {
    std::size_t disk = 0;
    std::size_t size = 0;
  };
  // The first N keys overall are among the first N of each disk. One extra key provides `next`.
  std::map<BlockKey, std::vector<Copy>> blocks;
  for (std::size_t disk = 0; disk < disks.size(); ++disk) {
    for (const auto& [key, size] : disks[disk]->BlocksFrom(from, max_blocks + 1)) {
      blocks[key].push_back({disk, size});
    }
  }

  Duplicates duplicates;
  duplicates.by_disk.resize(disks.size());
  PageBuffer scratch(Store::ScratchBytes(kBlockBytes));
  std::size_t seen = 0;
  std::size_t read_bytes = 0;
  for (const auto& [key, copies] : blocks) {
    if (seen++ == max_blocks || read_bytes >= max_bytes) {
      duplicates.next = key;
      break;
    }
    bool safe = false;
    for (const Copy& copy : copies) {
      if (safe) {
        duplicates.by_disk[copy.disk].push_back(key);
      } else if (&copy != &copies.back()) {
        safe = disks[copy.disk]->ReadOrErase(key, copy.size, scratch.bytes()).has_value();
        read_bytes += copy.size;
      }
    }
  }
  return duplicates;
}

}  // namespace warmset::store
