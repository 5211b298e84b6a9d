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
#include "cache/fetch/lag_monitor.h"
#include "cache/fetch/memory.h"
#include "cache/fetch/peers.h"
#include "cache/origin/origin.h"
#include "cache/store/store.h"

namespace warmset::fetch {

// Fetches one volume's blocks, writes them to the store, and delivers them to waiting readers. Safe
// to call from many threads. No call waits for the origin, a peer or a disk.
//
// Each block has one owner node (see Peers). There are two queues:
//   Remote: if another node owns the block, it is requested from that node.
//   Local: if this node owns the block, or its owner node did not return it, it is requested from
//     the nodes that may have it cached, and then from the origin.
// The queues are separate so that requests that wait for other nodes cannot use up the workers that
// those nodes are waiting for.
//
// A block is pending from the first request for it until the store has written or refused it. Later
// requests join the pending one, so a block is never fetched twice concurrently.
//
// Callbacks run once, with no lock held, on any thread, possibly the caller's. They must not block,
// because that thread may be an event loop.
// They get the origin's error (see Origin::Read), or Unavailable if retries timed out.
//
// Lock order: `mutex_` first, then a mutex in JobQueue, Memory or Peers.
class Fetcher {
 public:
  using OnBlock = std::function<void(const absl::StatusOr<store::SharedBytes>&)>;
  // Gets the block's size, and OK if the block is now on a disk. IsOutOfSpace: there was no room.
  using OnStored = std::function<void(std::uint64_t bytes, const absl::Status&)>;
  using OnPeerBlock = std::function<void(std::uint32_t, const absl::StatusOr<store::SharedBytes>&)>;

  struct Counters {
    std::atomic<std::uint64_t> reads, bytes, errors;  // At the origin.
    std::atomic<std::uint64_t> peer_bytes;
  };

  // Blocks are charged to the store::Owner named `owner`, which is an account and not a node.
  Fetcher(origin::Origin& origin, store::Store& store, Memory& memory, Clock& clock,
          std::string owner, Peers* peers = nullptr);

  // Fails the blocks that have not been fetched, and waits for the store to write the others.
  ~Fetcher();

  // Fetches a block for a reader. `done` is called as soon as the block is in memory.
  void Get(const std::shared_ptr<const SourceObject>& source, std::uint32_t block, OnBlock done);

  // Fetches only the bytes that a reader asked for, and does not store them. Returns false, and
  // does nothing, if their block is on its way already or may be had from a peer.
  bool TryGetBytes(const std::shared_ptr<const SourceObject>& source, std::uint64_t offset,
                   std::size_t size, const OnBlock& done);

  // Fetches blocks that no reader is waiting for yet. `done`, if set, is called once for each
  // block. Without it, the blocks are a stream's read-ahead, and may stay in memory until they are
  // read.
  void Prefetch(const std::shared_ptr<const SourceObject>& source, BlockRange range,
                Priority priority, const OnStored& done = nullptr);

  // Whether the block is being fetched, or has been and is still in memory.
  bool IsOnItsWay(const store::BlockKey& key);

  // Lets the prefetches of these blocks overtake those that were requested earlier.
  void Expedite(const SourceObject& source, BlockRange range);

  // Fetches blocks for a peer that considers this node their owner node. `done` is called once for
  // each block. It gets an error as soon as one attempt fails, so the peer can try the origin
  // itself.
  void FetchForPeer(const std::shared_ptr<const SourceObject>& source, BlockRange range,
                    Priority priority, const OnPeerBlock& done);

  // While the returned handle exists, blocks outside `slots` are served but not stored.
  [[nodiscard]] std::shared_ptr<const void> RestrictToSlots(const Slots& slots);

  // What a prefetch needs to know. It may be a tenth of a second old.
  struct Conditions {
    absl::Duration latency;             // From a request to its first block, with no queueing.
    std::uint64_t max_ahead_bytes = 0;  // How much may be prefetched and still unread.
    std::uint64_t room_bytes = 0;       // How much more the store is likely to take.
    std::uint64_t pending_bytes = 0;    // An upper bound, and always current.
  };
  Conditions GetConditions();

  const Counters& counters() const { return counters_; }
  // Why the origin is failing, or OK. See JobQueue::Fault.
  absl::Status Fault() const { return local_queue_->Fault(); }

 private:
  class RequestBuilder;
  class Request;
  class BytesRequest;

  struct PendingBlock {
    std::shared_ptr<Request> request;
    bool kernel_retry = false;  // The kernel is repeating a read that timed out. See `timed_out_`.
    bool read_ahead = false;    // It was prefetched for a reader of its file.
    bool reached = false;       // A reader has asked for it since.
    std::optional<store::SharedBytes> received;  // Set once the data has arrived.
    std::vector<OnBlock> readers;
    std::vector<OnBlock> peer_readers;  // From FetchForPeer.
    absl::Time first_reader_at = absl::InfiniteFuture();
    std::vector<OnStored> on_stored;
  };

  std::optional<store::SharedBytes> FindInMemory(const store::BlockKey& key)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsOnItsWayLocked(const store::BlockKey& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // These remove from the start of `range` the blocks that they have received.
  absl::Status ReadFromPeers(const SourceObject& source, BlockRange& range, bool remote,
                             const std::atomic<Priority>& priority, const std::stop_token& stop);
  absl::Status ReadFromOrigin(const SourceObject& source, BlockRange& range,
                              const std::atomic<Priority>& priority, bool repeated,
                              const std::stop_token& stop);
  void NoteLatency(absl::Duration latency);
  bool TakeKernelRetry(const store::BlockKey& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteReadersFailed(const store::BlockKey& key, absl::Time waiting_since)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MoveToLocalQueue(const std::shared_ptr<const SourceObject>& source, BlockRange range,
                        const std::atomic<Priority>& priority);
  bool ServeFromStore(const SourceObject& source, std::uint32_t block);
  void DeliverAndStore(const store::BlockKey& key, const Pool::Buffer& buffer,
                       std::span<const char> bytes);
  bool IsAwaitingReader(const store::BlockKey& key);
  bool IsForReader(const store::BlockKey& key);  // And not only for a prewarm.
  bool MayStore(const store::BlockKey& key);
  void Deliver(const store::BlockKey& key, const store::SharedBytes& block);
  void FailPeerReaders(const SourceObject& source, BlockRange range, const absl::Status& status);
  void Fail(const SourceObject& source, BlockRange range, const absl::Status& status);
  // Removes the block from `pending_`, and passes `status` to every callback that still waits.
  void End(const store::BlockKey& key, std::uint64_t bytes, const absl::Status& status);

  origin::Origin& origin_;
  store::Store& store_;
  Memory& memory_;
  Clock& clock_;
  const std::string owner_;
  Peers* const peers_;
  Counters counters_;

  Mutex mutex_;
  CondVar none_pending_;
  std::map<store::BlockKey, PendingBlock> pending_ ABSL_GUARDED_BY(mutex_);
  // Blocks whose readers have just timed out, each with an expiry time. The kernel retries a failed
  // read once; that retry gets a single attempt, so that it does not wait for the timeout again.
  std::map<store::BlockKey, absl::Time> timed_out_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<const Slots> allowed_slots_ ABSL_GUARDED_BY(mutex_);
  Conditions conditions_ ABSL_GUARDED_BY(mutex_);
  absl::Time room_measured_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time last_refused_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();

  LagMonitor lag_monitor_{Clock::Real()};
  std::optional<JobQueue> local_queue_;
  std::optional<JobQueue> remote_queue_;
};

}  // namespace warmset::fetch
