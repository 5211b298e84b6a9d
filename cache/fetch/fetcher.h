#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "cache/fetch/blocks.h"
#include "cache/fetch/job_queue.h"
#include "cache/fetch/memory.h"
#include "cache/fetch/peers.h"
#include "cache/origin/origin.h"
#include "cache/store/store.h"

namespace warmset::fetch {

// Brings one volume's blocks to the store, and to the readers who wait for them. Safe to call from
// many threads. No call waits for the origin, a peer or a disk.
//
// A block whose home is another node is asked of that. Any other, and any that its home does not
// give, is asked of the nodes that may hold it and then of the origin. The two ways have a queue
// each, so that waiting for another node never takes the place of the work that it waits for.
//
// A block is in flight from the first request for it until the store has it, or has refused it.
// Further requests join that flight, so no block is fetched twice at once.
//
// Callbacks run once, with no lock held, on any thread, perhaps the caller's. They must not block.
// An error in one is the origin's (see Origin::Read), or Unavailable when retries ran out.
//
// Lock order: this class's mutex, then a queue's, the memory's or the peers'.
class Fetcher {
 public:
  using OnBlock = std::function<void(const absl::StatusOr<store::SharedBytes>&)>;
  // Told how many bytes are now on a disk, or why they are not. IsOutOfSpace: no room.
  using OnStored = std::function<void(std::uint64_t bytes, const absl::Status&)>;
  using OnPeerBlock = std::function<void(std::uint32_t, const absl::StatusOr<store::SharedBytes>&)>;

  struct Counters {
    std::atomic<std::uint64_t> reads, bytes, errors;  // At the origin.
    std::atomic<std::uint64_t> peer_bytes;
  };

  // What it writes is charged to `owner`.
  Fetcher(origin::Origin& origin, store::Store& store, Memory& memory, Clock& clock,
          std::string owner, Peers* peers = nullptr);

  // Fails what is still to be fetched, and waits for the store to finish with the rest.
  ~Fetcher();

  // For a reader, who is answered as soon as the block is in memory.
  void Get(const std::shared_ptr<const Source>& source, std::uint32_t block, OnBlock done);

  // For nobody who is waiting yet. `done`, if set, is called once for each block.
  void Prefetch(const std::shared_ptr<const Source>& source, BlockRange range, Priority priority,
                const OnStored& done = nullptr);

  // For another node, which takes this one for the blocks' home. `done` is called once for each
  // block. It gets an error as soon as one attempt fails, so that the other can try for itself.
  void FetchForPeer(const std::shared_ptr<const Source>& source, BlockRange range,
                    Priority priority, const OnPeerBlock& done);

  // While the result lives, blocks outside `slots` are served but not stored.
  [[nodiscard]] std::shared_ptr<const void> RestrictToSlots(const Slots& slots);

  const Counters& counters() const { return counters_; }
  absl::Status Fault() const { return queue_->Fault(); }

 private:
  class Launch;
  class Request;

  struct Flight {
    std::shared_ptr<Request> request;
    bool second_try = false;
    std::optional<store::SharedBytes> landed;
    std::vector<OnBlock> readers;
    std::vector<OnBlock> guests;  // Other nodes.
    absl::Time first_reader_at = absl::InfiniteFuture();
    std::vector<OnStored> watchers;
  };

  std::optional<store::SharedBytes> AtHand(const store::BlockKey& key)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns how many blocks, from the first on, have landed. Only if `away` can that be none.
  absl::StatusOr<std::uint32_t> Download(const Source& source, BlockRange range, bool away,
                                         const std::atomic<Priority>& priority,
                                         const std::stop_token& stop);
  void TakeOver(const std::shared_ptr<const Source>& source, BlockRange range,
                const std::atomic<Priority>& priority);
  bool ServeFromStore(const Source& source, std::uint32_t block);
  void Land(const store::BlockKey& key, const store::SharedBytes& block);
  bool MayStore(const store::BlockKey& key);
  void Deliver(const store::BlockKey& key, const store::SharedBytes& block);
  void DismissGuests(const Source& source, BlockRange range, const absl::Status& status);
  void Fail(const Source& source, BlockRange range, const absl::Status& status);
  void End(const store::BlockKey& key, std::uint64_t bytes, const absl::Status& status);

  origin::Origin& origin_;
  store::Store& store_;
  Memory& memory_;
  Clock& clock_;
  const std::string owner_;
  Peers* const peers_;
  Counters counters_;

  Mutex mutex_;
  CondVar none_in_flight_;
  std::map<store::BlockKey, Flight> flights_ ABSL_GUARDED_BY(mutex_);
  // The kernel follows a failed read with a second try, which should not wait all over again.
  std::map<store::BlockKey, absl::Time> just_failed_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<const Slots> confinement_ ABSL_GUARDED_BY(mutex_);

  std::optional<JobQueue> queue_;
  std::optional<JobQueue> away_queue_;
};

}  // namespace warmset::fetch
