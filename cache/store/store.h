#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "cache/store/block.h"

namespace warmset::store {

class Disk;
class FileSystem;
class Ledger;
class Mover;

struct DiskOptions {
  std::string path;  // A directory for the store alone; made if it is missing.
  std::string tier;
  // Everything under `path`, the map included, never takes more than this.
  std::uint64_t capacity_bytes = std::numeric_limits<std::uint64_t>::max();
  // The store grows only while its file system has this much free.
  std::uint64_t keep_free_bytes = 0;
  // Used only by owners that name its tier.
  bool only_when_named = false;
  // A disk that answers no call for this long, in real time, is set aside.
  absl::Duration timeout = absl::Seconds(3);
};

// Whom written blocks are charged to, and evicted with: one dataset. Anybody may read them.
struct Owner {
  std::string name;
  bool in_use = false;  // Mounted now.
  bool pinned = false;  // Prewarmed, and not to be evicted.
  std::uint64_t budget_bytes = std::numeric_limits<std::uint64_t>::max();  // Over all disks.
  std::string tier;  // Empty for the fastest disk with room. What lies elsewhere is moved.

  bool operator==(const Owner&) const = default;
};

struct DiskReport {
  std::string path;
  std::string tier;
  std::uint64_t capacity_bytes = 0;  // What it could hold now, given the other users of the disk.
  std::uint64_t used_bytes = 0;
  std::string fault;  // Why it is set aside or takes no writes; empty while it works.
  std::uint64_t checksum_failures = 0;
  std::uint64_t evicted_bytes = 0;
  bool only_when_named = false;
};

// Blocks on the node's disks. It is a cache: a full, slow, failing or damaged disk shows only as
// misses and refused writes. Safe to call from many threads.
class Store {
 public:
  // `disks` come fastest first, and may be none. Reads the saved maps, and no data.
  //   IsNewerFormat: a newer release wrote one of them; it is left as it is.
  //   IsInUse: another process has one of them open.
  // A disk with any other fault is set aside, and tried again later.
  static absl::StatusOr<std::unique_ptr<Store>> Open(std::span<const DiskOptions> disks,
                                                     Clock& clock);
  static absl::StatusOr<std::unique_ptr<Store>> Open(std::span<const DiskOptions> disks,
                                                     Clock& clock, FileSystem& files);

  // Finishes or fails every write first. Waits for any call that is stuck in the kernel.
  ~Store();

  // The bytes at `offset` in a block, checked, as a view into `scratch`; nothing on a miss.
  // `scratch` is aligned to kPageBytes, and holds at least ScratchBytes(size). A block that fails
  // its check counts as missing from then on, until it is written again. A range that passes the
  // block's end is a miss, and so is a block on which another Read has been stuck for two seconds.
  std::optional<std::span<const char>> Read(const BlockKey& key, std::size_t offset,
                                            std::size_t size, std::span<char> scratch);
  static constexpr std::size_t ScratchBytes(std::size_t size) {
    return (size / kPageBytes + 3) * kPageBytes;
  }

  // Whether a working disk holds the block. Reads no data.
  bool Contains(const BlockKey& key);

  // Queues a whole block and returns at once. `done` is called once, with no lock held, perhaps
  // before Write returns; it must not block. OK means that the block is durable and Read finds it.
  // It replaces any copy on the same disk.
  //   InvalidArgument: it is empty, or larger than kBlockBytes.
  //   IsOutOfSpace: there is no room that this owner may take. The message says which limit.
  //   Unavailable: the disks with room are set aside.
  void Write(const BlockKey& key, SharedBytes block, const std::string& owner,
             std::function<void(absl::Status)> done);

  // Returns when the writes, erasures and changes of limits so far are done, or have failed.
  void Flush();

  // Forgets blocks that nobody will ask for again, so that their space can be used. Asynchronous.
  void Erase(std::vector<BlockKey> keys);

  // An owner that was never set since Open is idle, and has been since it was last in use. So
  // set every owner before the first Write; keep_free_bytes alone takes from none for 12 seconds.
  void SetOwner(const Owner& owner);

  struct Room {
    std::uint64_t max_bytes = 0;   // Its budget, or all of the disks that it may use, if less.
    std::uint64_t left_bytes = 0;  // Of that. Other owners may have to give way for it.
  };
  Room RoomOf(const std::string& owner) const;

  // Evicts all that is charged to `owner`, and returns when it is gone. A disk that is set aside
  // is not waited for, and evicts when it is back.
  void Evict(const std::string& owner);

  // Takes `bytes` off the capacity of the disk at `path`, for files beside it that share its limit.
  void SetOverhead(const std::string& path, std::uint64_t bytes);

  // Has the disk at `path` give up about `bytes` for files beside it, whoever's data that takes.
  // Returns when it has.
  void Reclaim(const std::string& path, std::uint64_t bytes);

  // Grows whenever the set of blocks that Contains finds changes.
  std::uint64_t Revision() const;
  // The same, but writes alone leave it as it is.
  std::uint64_t LossRevision() const;
  // Grows whenever SetOwner changes anything.
  std::uint64_t OwnersRevision() const;

  std::vector<DiskReport> Report() const;

 private:
  explicit Store(Clock& clock);

  // The first answer that `ask` gets of a disk.
  template <typename Ask>
  auto Search(Ask ask);

  // Offers a write to each disk in turn, in several rounds, from the offer numbered `turn` on.
  // `refusal` is the answer if there are no more.
  void Offer(std::size_t turn, const BlockKey& key, SharedBytes block, const std::string& owner,
             absl::Status refusal, std::function<void(absl::Status)> done);

  std::unique_ptr<Ledger> ledger_;
  std::vector<std::unique_ptr<Disk>> disks_;
  std::unique_ptr<Mover> mover_;
};

}  // namespace warmset::store
