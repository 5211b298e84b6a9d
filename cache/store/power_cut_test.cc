// Simulates power cuts under the real store and the real LMDB. This file interposes libc's write
// and sync functions, so LMDB's calls come here too. Outside these tests, the calls pass through.

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <random>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "cache/store/testing/test_store.h"
#include "cache/store/testing/volatile_disk.h"

namespace warmset::store {
namespace {

Mutex disk_mutex;
VolatileDisk* disk ABSL_GUARDED_BY(disk_mutex) = nullptr;
std::atomic<std::uint64_t> lmdb_header_writes = 0;

ssize_t RecordWrite(int fd, off_t offset, ssize_t count) {
  const MutexLock lock(disk_mutex);
  if (disk == nullptr || count < 0 || fd <= STDERR_FILENO) return count;
  if ((fcntl(fd, F_GETFL) & O_DSYNC) != 0) ++lmdb_header_writes;
  disk->OnWrite(fd, offset, count);
  return count;
}

int Sync(long call, int fd) {
  if (const MutexLock lock(disk_mutex); disk != nullptr) {
    disk->OnSync(fd);
    return 0;
  }
  return static_cast<int>(syscall(call, fd));
}

}  // namespace

extern "C" ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  return RecordWrite(fd, offset, syscall(SYS_pwrite64, fd, bytes, size, offset));
}

extern "C" ssize_t writev(int fd, const iovec* pieces, int count) {
  const off_t offset = lseek(fd, 0, SEEK_CUR);
  return RecordWrite(fd, offset, syscall(SYS_writev, fd, pieces, count));
}

extern "C" int fsync(int fd) { return Sync(SYS_fsync, fd); }
extern "C" int fdatasync(int fd) { return Sync(SYS_fdatasync, fd); }

namespace {

void Attach(VolatileDisk* into) {
  const MutexLock lock(disk_mutex);
  disk = into;
}

bool HasPower() {
  const MutexLock lock(disk_mutex);
  return disk->has_power();
}

// Runs one cache directory through many power cuts. The owner "pinned" is never evicted, so its
// acknowledged writes can be checked. Two idle owners evict each other; erasures cause compaction.
class Trial {
 public:
  explicit Trial(std::uint64_t seed) : random_(seed) {
    store_.UseMemory();
    test::Ok(MakeDirectories(store_.path()));
  }

  // Opens the store, checks its contents, and runs operations until the power fails. The power may
  // fail during Open.
  void RunUntilPowerCut() {
    VolatileDisk volatile_disk(store_.path(), random_() % (random_() % 4 == 0 ? 16 : 160),
                               random_());
    {
      Attach(&volatile_disk);
      const absl::Cleanup detach = [&] {
        store_.Close();
        Attach(nullptr);
      };
      store_.Open();
      store_->SetOwner({.name = "pinned", .pinned = true});
      Check();
      while (HasPower()) Step();
    }
    volatile_disk.Restore();
  }

  std::size_t blocks_checked() const { return blocks_checked_; }

 private:
  static constexpr std::uint64_t kBlocksEach = 100;

  static TestBlock Block(std::uint64_t number) {
    return {number, 1 + number * 7919 % (number % 2 == 0 ? 3 * kKiB : 90 * kKiB)};
  }

  std::vector<TestBlock> Some(std::uint64_t owner, std::size_t max_blocks) {
    std::vector<TestBlock> blocks(1 + random_() % max_blocks);
    for (TestBlock& block : blocks) block = Block(owner * kBlocksEach + random_() % kBlocksEach);
    return blocks;
  }

  void Check() {
    REQUIRE(store_.Report().fault.empty());
    for (std::uint64_t number = 0; number < 3 * kBlocksEach; ++number) {
      const bool listed = store_->Contains(Block(number).key());
      const bool hit = store_.Hits(Block(number));
      // A store that opens over its limit evicts, possibly between the two calls.
      if (listed != hit && store_.Report().evicted_bytes == 0) {
        FAIL("the map lists block " << number << ", which cannot be read");
      }
      if (!hit && acknowledged_.contains(number)) FAIL("block " << number << " was lost");
    }
    blocks_checked_ += acknowledged_.size();
    REQUIRE(store_.Report().checksum_failures == 0);
  }

  void Step() {
    if (const auto choice = random_() % 100; choice < 35) {
      for (const TestBlock& block : Some(0, 24)) {
        store_->Write(block.key(), block.bytes(), "pinned",
                      [this, block](const absl::Status& status) {
                        if (status.ok() && HasPower()) acknowledged_.insert(block.number);
                      });
      }
    } else if (choice < 80) {
      const std::uint64_t owner = 1 + random_() % 2;
      store_.Write(Some(owner, 24), std::to_string(owner));
    } else if (choice < 98) {
      const std::vector<TestBlock> blocks = Some(0, 40);
      for (const TestBlock& block : blocks) acknowledged_.erase(block.number);
      store_->Erase(KeysOf(blocks));
    } else {
      acknowledged_.clear();
      store_->Evict("pinned");
    }
    store_->Flush();
  }

  std::mt19937_64 random_;
  std::set<std::uint64_t> acknowledged_;
  std::size_t blocks_checked_ = 0;
  TestStore store_{5 * kMiB};
};

void CutPower(std::uint64_t cuts) {
  constexpr std::uint64_t kCutsEach = 20;
  const std::uint64_t first_seed = test::NumberFromEnvironment("WARMSET_SEED", 1);
  std::size_t checked = 0;
  for (std::uint64_t seed = first_seed; seed < first_seed + cuts / kCutsEach; ++seed) {
    Trial trial(seed);
    for (std::uint64_t boot = 0; boot <= kCutsEach; ++boot) {
      CAPTURE(seed, boot);
      trial.RunUntilPowerCut();
    }
    checked += trial.blocks_checked();
  }
  CHECK(checked > cuts * 10);
  CHECK(lmdb_header_writes > cuts);
}

TEST_CASE("A power cut loses no acknowledged block and damages none", "[store]") { CutPower(200); }

TEST_CASE("A power cut in the middle of a move loses no block", "[tiers]") {
  TestStore store(8 * kMiB);
  store.UseMemory();
  const std::string root = store.path();
  store.disks.resize(2, store.disks.front());
  for (int number = 0; DiskOptions & options : store.disks) {
    options.tier = std::to_string(number++);
    options.path = root + "/" + options.tier;
  }
  const std::vector<TestBlock> blocks = Blocks(0, 12, 20 * kKiB);
  store.Open();
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  store.Close();

  std::mt19937_64 random(test::NumberFromEnvironment("WARMSET_SEED", 1));
  for (int cut = 0; cut < 60; ++cut) {
    CAPTURE(cut);
    VolatileDisk volatile_disk(root, random() % 60, random());
    {
      Attach(&volatile_disk);
      const absl::Cleanup detach = [&] {
        store.Close();
        Attach(nullptr);
      };
      store.Open();
      REQUIRE(store.CountHits(blocks) == blocks.size());
      for (std::size_t to = 0; HasPower(); to = 1 - to) {
        store->SetOwner({.name = "a", .pinned = true, .tier = store.disks[to].tier});
        REQUIRE(test::Eventually([&] {
          return test::Ok(ListDirectory(store.disks[1 - to].path + "/segments")).empty();
        }));
      }
    }
    volatile_disk.Restore();
  }
}

TEST_CASE("Ten thousand power cuts lose no acknowledged block", "[.soak]") { CutPower(10'000); }

}  // namespace
}  // namespace warmset::store
