#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "cache/origin/testing/memory_origin.h"
#include "cache/store/testing/faulty_file_system.h"
#include "cache/volume/components.h"
#include "cache/volume/prewarm.h"
#include "test/support.h"

namespace warmset::volume {

inline constexpr std::size_t kBlock = store::kBlockBytes;

// For a mount or a writer. The result keeps `components` alive.
inline std::shared_ptr<Volume> VolumeOf(const std::shared_ptr<Components>& components) {
  return {components, &components->volume};
}

Inventory FilesOf(Components& components, const Globs& selection = Globs::All());
CacheCounts CountsOf(Components& components, const Globs& selection = Globs::All(),
                     const Slots& slots = AllSlots());

// Waits for a listing first.
absl::Status PrewarmAll(Components& components, const Globs& selection = Globs::All());

// A kernel that caches no names, and has either all files open or none.
class FakeKernel : public Kernel {
 public:
  bool HasMounts() const override { return true; }
  bool HasInode(Inode /*file*/) const override { return files_open; }
  absl::Status Invalidate(std::span<const index::StaleName> /*names*/) override {
    return busy ? absl::UnavailableError("busy") : absl::OkStatus();
  }
  absl::Status DropPages(std::span<const Inode> /*files*/) override {
    ++page_drops;
    return absl::OkStatus();
  }

  std::atomic<int> page_drops = 0;
  std::atomic<bool> files_open = false;
  std::atomic<bool> busy = false;
};

// One origin, and one store on a real disk whose faults a test controls.
class TestNode {
 public:
  explicit TestNode(std::size_t memory_bytes = 64 << 20) : memory(memory_bytes) {}

  // Volumes must be closed first.
  void OpenStore(std::uint64_t capacity_bytes = 256 << 20);

  // Returns once the volume has a listing.
  std::shared_ptr<Components> OpenVolume(const std::string& id = "volume");

  test::TempDir directory;
  const std::shared_ptr<origin::MemoryOrigin> origin = std::make_shared<origin::MemoryOrigin>();
  const std::shared_ptr<FakeKernel> kernel = std::make_shared<FakeKernel>();
  store::FaultyFileSystem disk;
  fetch::Memory memory;
  std::unique_ptr<store::Store> store;
};

}  // namespace warmset::volume
