#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cache/store/store.h"
#include "cache/store/testing/faulty_file_system.h"
#include "test/support.h"

namespace warmset::store {

inline constexpr std::size_t kKiB = 1 << 10;
inline constexpr std::size_t kMiB = 1 << 20;

// A block whose key and bytes are derived from its number.
struct TestBlock {
  std::uint64_t number = 0;
  std::size_t size = 64 * kKiB;

  BlockKey key() const;
  SharedBytes bytes() const;
};

// `count` blocks of one size, numbered from `first`.
std::vector<TestBlock> Blocks(std::uint64_t first, std::size_t count, std::size_t size = 64 * kKiB);

std::vector<BlockKey> KeysOf(const std::vector<TestBlock>& blocks);

// Every file under `path`, with its bytes.
std::map<std::string, std::string> FilesUnder(const std::string& path);

// Flips the bits of `mask` in one byte of a file.
void FlipBits(const std::string& path, std::uint64_t offset, std::uint8_t mask = 1);

// The disk usage in bytes, like `du`. Files may be created and deleted concurrently.
std::uint64_t AllocatedBytes(const std::string& path);

// A store of one disk in a temporary directory, for a test to drive.
class TestStore {
 public:
  // The store is closed until Open. The disk timeout is a minute, so that a slow test machine does
  // not take the disk offline.
  explicit TestStore(std::uint64_t capacity_bytes);
  ~TestStore();

  // Closes the store first if it is open.
  void Open();
  void Close() { store_.reset(); }

  // Puts the disk in /dev/shm, for tests that sync a lot. Call it before Open.
  void UseMemory();

  Store* operator->() const { return store_.get(); }
  DiskReport Report() const { return store_->Report().front(); }

  // Queues all the blocks, then waits and returns the status of each.
  std::vector<absl::Status> Write(const std::vector<TestBlock>& blocks,
                                  const std::string& owner = "a");
  absl::Status Write(const TestBlock& block, const std::string& owner = "a");

  // Writes, and returns the blocks that were accepted.
  std::vector<TestBlock> Fill(const std::vector<TestBlock>& blocks, const std::string& owner = "a");

  // Whether a read hits. Throws if it gives a wrong byte.
  bool Hits(const TestBlock& block, std::size_t offset, std::size_t size) const;
  bool Hits(const TestBlock& block) const { return Hits(block, 0, block.size); }
  std::size_t CountHits(const std::vector<TestBlock>& blocks) const;

  const std::string& path() const { return disks.front().path; }
  std::vector<std::string> SegmentFiles() const;

  test::TempDir directory;
  test::FakeClock clock;
  FaultyFileSystem files;
  std::vector<DiskOptions> disks;

 private:
  std::string memory_path_;
  std::unique_ptr<Store> store_;
};

}  // namespace warmset::store
