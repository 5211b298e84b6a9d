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

// A block whose key and bytes follow from its number.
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

// Turns over the bits of `mask` in one byte of a file.
void FlipBits(const std::string& path, std::uint64_t offset, std::uint8_t mask = 1);

// What `du` would say, in bytes. Files may come and go meanwhile.
std::uint64_t AllocatedBytes(const std::string& path);

// A store of one disk in a temporary directory, for a test to drive.
class TestStore {
 public:
  // Closed, until Open. Unless a test lowers the timeout, no pause of the machine is a stall.
  explicit TestStore(std::uint64_t capacity_bytes);
  ~TestStore();

  // Closes it first if it is open.
  void Open();
  void Close() { store_.reset(); }

  // Before Open: moves the disk to /dev/shm, for a test that would spend its time in syncs.
  void UseMemory();

  Store* operator->() const { return store_.get(); }
  DiskReport Report() const { return store_->Report().front(); }

  // Writes the blocks together, and waits for their answers.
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
