#include "cache/fetch/fetcher.h"

#include "cache/fetch/block_receiver.h"

namespace warmset::fetch {
namespace {

constexpr absl::Duration kKernelRetryWindow = absl::Seconds(2);

// Enough to keep all of a volume's background requests in flight, at their largest.
constexpr std::uint64_t kMaxAheadBytes =
    std::uint64_t{ConcurrencyLimiter::kMax} / 4 * 3 * kMaxBlocksPerRun * store::kBlockBytes;
constexpr absl::Duration kRoomLifetime = absl::Milliseconds(100);
// For this long after the store has refused a block, prefetches count on memory alone.
constexpr absl::Duration kRefusalLifetime = absl::Seconds(10);

}  // namespace

// The job that fetches a range of adjacent pending blocks.
class Fetcher::Request : public JobQueue::Job {
 public:
  Request(Fetcher& fetcher, std::shared_ptr<const SourceObject> source, BlockRange range,
          bool remote, Priority priority)
      : fetcher_(fetcher),
        source_(std::move(source)),
        remote_(remote),
        priority_(priority),
        remaining_(range) {}

  bool remote() const { return remote_; }
  JobQueue& queue() const { return remote_ ? *fetcher_.remote_queue_ : *fetcher_.local_queue_; }

  // The caller must hold the fetcher's mutex.
  void RaisePriority(Priority priority) { priority_ = std::min(priority_.load(), priority); }

  // Adds `block` to the range if possible. Call it only before the request is queued. A remote
  // request stays within one stripe, since the next stripe may have a different owner node.
  bool Extend(std::uint32_t block, bool remote) {
    return remote == remote_ && (!remote || block % kStripeBlocks != 0) && remaining_.Extend(block);
  }

  // The store is checked only here, when the blocks are already pending. After an earlier check,
  // another fetch of a block could finish before ours began, and the block would be fetched twice.
  absl::Status Attempt(Priority /*priority*/, const std::stop_token& stop) override {
    while (remaining_.first < remaining_.end) {
      BlockRange run;
      RunBlocking([&] { run = NextMissingRun(); });  // Even the store's map is on a disk.
      if (run.first == run.end) break;
      absl::Status status = fetcher_.ReadFromPeers(*source_, run, remote_, priority_, stop);
      if (status.ok() && run.first == remaining_.first) {
        if (remote_) {
          fetcher_.MoveToLocalQueue(source_, remaining_, priority_);
          break;
        }
        status = fetcher_.ReadFromOrigin(*source_, run, priority_, /*repeated=*/false, stop);
      }
      remaining_.first = run.first;
      if (!status.ok()) {
        fetcher_.FailPeerReaders(*source_, remaining_, status);
        return status;
      }
    }
    return absl::OkStatus();
  }

  void GiveUp(const absl::Status& status) override { fetcher_.Fail(*source_, remaining_, status); }

 private:
  // Serves the stored blocks at the start of `remaining_`, and returns the missing ones after them.
  BlockRange NextMissingRun() {
    auto& [first, end] = remaining_;
    while (first < end && fetcher_.ServeFromStore(*source_, first)) ++first;
    BlockRange run{first, std::min(first + 1, end)};
    while (run.end < end && !fetcher_.store_.Contains(source_->Key(run.end))) ++run.end;
    return run;
  }

  Fetcher& fetcher_;
  const std::shared_ptr<const SourceObject> source_;
  const bool remote_;
  std::atomic<Priority> priority_;
  BlockRange remaining_;
};

// The job that fetches a part of a block for one reader.
class Fetcher::BytesRequest : public JobQueue::Job {
 public:
  BytesRequest(Fetcher& fetcher, std::shared_ptr<const SourceObject> source, std::uint64_t offset,
               std::size_t size, OnBlock done)
      : fetcher_(fetcher),
        source_(std::move(source)),
        offset_(offset),
        size_(size),
        done_(std::move(done)),
        requested_at_(fetcher.clock_.Now()) {}

  absl::Status Attempt(Priority /*priority*/, const std::stop_token& stop) override {
    const auto buffer =
        fetcher_.memory_.fetching.Allocate(fetcher_.owner_, size_, /*urgent=*/true, stop);
    if (!buffer) return absl::CancelledError("stopped");
    ++fetcher_.counters_.reads;
    absl::Status status = fetcher_.origin_.Read(source_->object, offset_, buffer->bytes, stop);
    if (!status.ok()) {
      ++fetcher_.counters_.errors;
      return status;
    }
    fetcher_.counters_.bytes += size_;
    done_(store::SharedBytes{buffer->backing, buffer->bytes});
    return status;
  }

  void GiveUp(const absl::Status& status) override {
    {
      const MutexLock lock(fetcher_.mutex_);
      fetcher_.NoteReadersFailed(source_->Key(offset_ / store::kBlockBytes), requested_at_);
    }
    done_(status);
  }

 private:
  Fetcher& fetcher_;
  const std::shared_ptr<const SourceObject> source_;
  const std::uint64_t offset_;
  const std::size_t size_;
  const OnBlock done_;
  const absl::Time requested_at_;
};

// Gives each pending block a Request, merging adjacent blocks into one, and queues the requests.
// The fetcher's mutex must be held for the builder's whole lifetime.
class Fetcher::RequestBuilder {
 public:
  RequestBuilder(Fetcher& fetcher, const std::shared_ptr<const SourceObject>& source,
                 Priority priority)
      : fetcher_(fetcher), source_(source), priority_(priority) {}
  RequestBuilder(const RequestBuilder&) = delete;
  ~RequestBuilder() { Submit(); }

  void Add(PendingBlock& pending, std::uint32_t block, bool allow_remote = true) {
    if (pending.request) {
      pending.request->RaisePriority(priority_);
      return pending.request->queue().RaisePriority(pending.request, priority_);
    }
    Peers* peers = fetcher_.peers_;
    const bool remote =
        allow_remote && peers != nullptr && peers->HasRemoteOwner(source_->Key(block));
    if (!request_ || !request_->Extend(block, remote)) {
      Submit();
      request_ = std::make_shared<Request>(fetcher_, source_, BlockRange{block, block + 1}, remote,
                                           priority_);
      single_attempt_ = pending.kernel_retry;
    }
    pending.request = request_;
  }

 private:
  void Submit() {
    if (request_) request_->queue().Add(request_, priority_, single_attempt_);
  }

  Fetcher& fetcher_;
  const std::shared_ptr<const SourceObject>& source_;
  const Priority priority_;
  std::shared_ptr<Request> request_;
  bool single_attempt_ = false;
};

Fetcher::Fetcher(origin::Origin& origin, store::Store& store, Memory& memory, Clock& clock,
                 std::string owner, Peers* peers)
    : origin_(origin),
      store_(store),
      memory_(memory),
      clock_(clock),
      owner_(std::move(owner)),
      peers_(peers),
      local_queue_(std::in_place, clock, JobQueue::Workers::kFibers),
      remote_queue_(std::in_place, clock, JobQueue::Workers::kFibers) {}

Fetcher::~Fetcher() {
  remote_queue_.reset();  // First, since it moves work to the local queue.
  local_queue_.reset();
  const MutexLock lock(mutex_);
  while (!pending_.empty()) none_pending_.Wait(mutex_);
}

void Fetcher::Get(const std::shared_ptr<const SourceObject>& source, std::uint32_t block,
                  OnBlock done) {
  const store::BlockKey key = source->Key(block);
  std::optional<store::SharedBytes> in_memory;
  {
    const MutexLock lock(mutex_);
    if (const auto found = pending_.find(key); found != pending_.end())
      found->second.reached = true;
    in_memory = FindInMemory(key);
    if (!in_memory) {
      PendingBlock& pending = pending_[key];
      pending.readers.push_back(std::move(done));
      pending.first_reader_at = std::min(pending.first_reader_at, clock_.Now());
      if (!pending.request) pending.kernel_retry = TakeKernelRetry(key);
      return RequestBuilder(*this, source, Priority::kReader).Add(pending, block);
    }
  }
  done(*in_memory);  // NOLINT(bugprone-use-after-move): that path has returned.
}

bool Fetcher::TryGetBytes(const std::shared_ptr<const SourceObject>& source, std::uint64_t offset,
                          std::size_t size, const OnBlock& done) {
  const store::BlockKey key = source->Key(offset / store::kBlockBytes);
  const MutexLock lock(mutex_);
  if (IsOnItsWayLocked(key) ||
      (peers_ != nullptr && (peers_->HasRemoteOwner(key) || peers_->HasCachingPeers(key)))) {
    return false;
  }
  local_queue_->Add(std::make_shared<BytesRequest>(*this, source, offset, size, done),
                    Priority::kReader, /*single_attempt=*/TakeKernelRetry(key));
  return true;
}

bool Fetcher::IsOnItsWay(const store::BlockKey& key) {
  const MutexLock lock(mutex_);
  return IsOnItsWayLocked(key);
}

bool Fetcher::IsOnItsWayLocked(const store::BlockKey& key) {
  return pending_.contains(key) || memory_.recent_blocks.Find(key);
}

bool Fetcher::TakeKernelRetry(const store::BlockKey& key) {
  const auto failed = timed_out_.extract(key);
  return failed && clock_.Now() < failed.mapped();
}

void Fetcher::NoteReadersFailed(const store::BlockKey& key, absl::Time waiting_since) {
  const absl::Time now = clock_.Now();
  if (now - waiting_since < JobQueue::kReaderTimeout) return;
  std::erase_if(timed_out_, [&](const auto& failed) { return failed.second <= now; });
  timed_out_[key] = now + kKernelRetryWindow;
}

Fetcher::Conditions Fetcher::GetConditions() {
  const absl::Time now = Clock::Real().Now();
  const MutexLock lock(mutex_);
  if (now - room_measured_at_ > kRoomLifetime) {
    room_measured_at_ = now;
    const bool refusing = now - last_refused_at_ < kRefusalLifetime || !allowed_slots_.expired();
    conditions_.room_bytes = refusing ? 0 : store_.RoomOf(owner_).left_bytes;
    conditions_.max_ahead_bytes = std::max<std::uint64_t>(
        std::min(conditions_.room_bytes / 2, kMaxAheadBytes), memory_.read_ahead_bytes);
  }
  conditions_.pending_bytes = pending_.size() * store::kBlockBytes;
  return conditions_;
}

// It falls quickly and rises slowly. Otherwise a busy network would lengthen the windows, which
// would make it busier.
void Fetcher::NoteLatency(absl::Duration latency) {
  const MutexLock lock(mutex_);
  absl::Duration& known = conditions_.latency;
  known += (latency - known) / (known == absl::ZeroDuration() ? 1 : latency < known ? 4 : 256);
}

void Fetcher::Prefetch(const std::shared_ptr<const SourceObject>& source, BlockRange range,
                       Priority priority, const OnStored& done) {
  const MutexLock lock(mutex_);
  RequestBuilder builder(*this, source, priority);
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    if (!done && memory_.recent_blocks.Find(source->Key(block))) continue;
    PendingBlock& pending = pending_[source->Key(block)];
    if (done) pending.on_stored.push_back(done);
    pending.read_ahead |= !done;
    builder.Add(pending, block);
  }
}

void Fetcher::Expedite(const SourceObject& source, BlockRange range) {
  const MutexLock lock(mutex_);
  const auto first = std::make_reverse_iterator(pending_.lower_bound(source.Key(range.first)));
  const Request* moved = nullptr;
  for (auto at = std::make_reverse_iterator(pending_.lower_bound(source.Key(range.end)));
       at != first; ++at) {
    const std::shared_ptr<Request>& request = at->second.request;
    if (std::exchange(moved, request.get()) != request.get()) request->queue().MoveToFront(request);
  }
}

void Fetcher::FetchForPeer(const std::shared_ptr<const SourceObject>& source, BlockRange range,
                           Priority priority, const OnPeerBlock& done) {
  std::map<std::uint32_t, absl::StatusOr<store::SharedBytes>> immediate;
  {
    const MutexLock lock(mutex_);
    RequestBuilder builder(*this, source, priority);
    for (std::uint32_t block = range.first; block < range.end; ++block) {
      if (const std::optional<store::SharedBytes> in_memory = FindInMemory(source->Key(block))) {
        immediate[block] = *in_memory;
        continue;
      }
      PendingBlock& pending = pending_[source->Key(block)];
      if (pending.request && pending.request->remote()) {
        // The two nodes disagree about the block's owner node. Waiting could deadlock them.
        immediate[block] =
            absl::AbortedError("the block has already been requested from another node");
        continue;
      }
      pending.peer_readers.emplace_back(std::bind_front(done, block));
      builder.Add(pending, block, /*allow_remote=*/false);
    }
  }
  for (const auto& [block, outcome] : immediate) done(block, outcome);
}

std::shared_ptr<const void> Fetcher::RestrictToSlots(const Slots& slots) {
  auto allowed = std::make_shared<const Slots>(slots);
  const MutexLock lock(mutex_);
  allowed_slots_ = allowed;
  return allowed;
}

std::optional<store::SharedBytes> Fetcher::FindInMemory(const store::BlockKey& key) {
  const auto found = pending_.find(key);
  return found == pending_.end() ? memory_.recent_blocks.Find(key) : found->second.received;
}

absl::Status Fetcher::ReadFromPeers(const SourceObject& source, BlockRange& range, bool remote,
                                    const std::atomic<Priority>& priority,
                                    const std::stop_token& stop) {
  if (!remote && (peers_ == nullptr || !peers_->HasCachingPeers(source.Key(range.first))))
    return absl::OkStatus();
  const std::size_t size = source.BytesIn(range);
  const bool urgent = priority == Priority::kReader;
  // Remote requests may use only part of the fetch memory. If they held all of it, this node could
  // not fetch the blocks that other nodes are waiting for, and the nodes could deadlock.
  const Pool::Lease waiting =
      remote ? memory_.awaiting_peers.Take(owner_, size, urgent, stop) : nullptr;
  const std::optional<Pool::Buffer> buffer =
      memory_.fetching.Allocate(remote ? owner_ + "/remote" : owner_, size, urgent, stop);
  if (!buffer) return absl::CancelledError("stopped");

  const Peers::PeerRead read{source, range, priority, buffer->bytes, stop};
  const std::uint32_t received =
      remote ? peers_->ReadFromOwnerNode(read) : peers_->ReadFromCachingPeers(read);
  for (std::uint32_t i = 0; i < received; ++i, ++range.first) {
    const std::size_t bytes = source.BytesIn({range.first, range.first + 1});
    counters_.peer_bytes += bytes;
    DeliverAndStore(source.Key(range.first), *buffer,
                    buffer->bytes.subspan(i * store::kBlockBytes, bytes));
  }
  return absl::OkStatus();
}

absl::Status Fetcher::ReadFromOrigin(const SourceObject& source, BlockRange& range,
                                     const std::atomic<Priority>& priority, bool repeated,
                                     const std::stop_token& stop) {
  const std::size_t size = source.BytesIn(range);
  const std::uint32_t first = range.first;
  absl::Status status;
  {
    LagMonitor::Transfer transfer(lag_monitor_, priority, /*cancellable=*/!repeated, stop);
    const bool urgent = repeated || priority == Priority::kReader;
    const absl::Time began = Clock::Real().Now();
    BlockReceiver receiver(size, memory_.fetching, owner_, urgent, transfer,
                           [&](const Pool::Buffer& buffer, std::span<const char> block) {
                             if (range.first == first) NoteLatency(Clock::Real().Now() - began);
                             counters_.bytes += block.size();
                             DeliverAndStore(source.Key(range.first++), buffer, block);
                           });
    ++counters_.reads;
    status =
        origin_.Stream(source.object, first * store::kBlockBytes, size, receiver, transfer.stop());
    if (status.ok()) receiver.Finish();
  }
  const bool lagged = !repeated && absl::IsCancelled(status) && !stop.stop_requested();
  if (lagged) return ReadFromOrigin(source, range, priority, /*repeated=*/true, stop);
  if (!status.ok()) ++counters_.errors;
  return status;
}

void Fetcher::MoveToLocalQueue(const std::shared_ptr<const SourceObject>& source, BlockRange range,
                               const std::atomic<Priority>& priority) {
  bool kernel_retry = false;
  const MutexLock lock(mutex_);
  const auto request = std::make_shared<Request>(*this, source, range, /*remote=*/false, priority);
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    PendingBlock& pending = pending_.at(source->Key(block));
    pending.request = request;
    kernel_retry |= pending.kernel_retry;
  }
  local_queue_->Add(request, priority, kernel_retry);
}

bool Fetcher::ServeFromStore(const SourceObject& source, std::uint32_t block) {
  const store::BlockKey key = source.Key(block);
  if (!store_.Contains(key)) return false;
  const std::size_t size = source.BytesIn({block, block + 1});
  const auto scratch = std::make_shared<Scratch>(store::Store::ScratchBytes(size));
  const auto bytes = store_.Read(key, 0, size, scratch->span());
  if (!bytes) return false;
  Deliver(key, {scratch, *bytes});
  End(key, size, absl::OkStatus());
  return true;
}

// Only the PendingBlock holds the buffer's lease, so a writer that hangs takes nothing from the
// pool.
void Fetcher::DeliverAndStore(const store::BlockKey& key, const Pool::Buffer& buffer,
                              std::span<const char> bytes) {
  Deliver(key, {buffer.backing, bytes});
  // RecentBlocks counts only a block's own bytes, so it must not keep a large buffer alive.
  auto keepable = buffer.bytes.size() <= kHugePageBytes ? buffer.memory : nullptr;
  auto end = [this, key, bytes, memory = std::move(keepable)](const absl::Status& status) mutable {
    if (auto own = std::move(memory); status.ok() && own && IsAwaitingReader(key))
      memory_.recent_blocks.KeepUnread(key, {std::move(own), bytes}, Clock::Real().Now());
    if (!status.ok())
      memory_.recent_blocks.KeepUnstored(key, bytes);  // The PendingBlock keeps `bytes` alive.
    End(key, bytes.size(), status);
  };
  if (!MayStore(key)) {
    return end(absl::ResourceExhaustedError("the block is assigned to another node's cache"));
  }
  if (IsForReader(key)) store_.NoteMiss(key, bytes.size(), owner_);
  store_.Write(key, {buffer.memory, bytes}, owner_, std::move(end));
}

bool Fetcher::IsAwaitingReader(const store::BlockKey& key) {
  const MutexLock lock(mutex_);
  const PendingBlock& pending = pending_.at(key);
  return pending.read_ahead && !pending.reached;
}

bool Fetcher::IsForReader(const store::BlockKey& key) {
  const MutexLock lock(mutex_);
  const PendingBlock& pending = pending_.at(key);
  return pending.on_stored.empty() || pending.reached;
}

bool Fetcher::MayStore(const store::BlockKey& key) {
  const MutexLock lock(mutex_);
  const std::shared_ptr<const Slots> slots = allowed_slots_.lock();
  return !slots || (*slots)[SlotOf(key)];
}

void Fetcher::Deliver(const store::BlockKey& key, const store::SharedBytes& block) {
  std::vector<OnBlock> readers;
  std::vector<OnBlock> peer_readers;
  {
    const MutexLock lock(mutex_);
    PendingBlock& pending = pending_.at(key);
    pending.received = block;
    readers.swap(pending.readers);
    peer_readers.swap(pending.peer_readers);
  }
  for (const OnBlock& done : peer_readers) done(block);
  for (const OnBlock& done : readers) done(block);
}

void Fetcher::FailPeerReaders(const SourceObject& source, BlockRange range,
                              const absl::Status& status) {
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    std::vector<OnBlock> peer_readers;
    {
      const MutexLock lock(mutex_);
      peer_readers.swap(pending_.at(source.Key(block)).peer_readers);
    }
    for (const OnBlock& done : peer_readers) done(status);
  }
}

void Fetcher::Fail(const SourceObject& source, BlockRange range, const absl::Status& status) {
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    End(source.Key(block), source.BytesIn({block, block + 1}), status);
  }
}

void Fetcher::End(const store::BlockKey& key, std::uint64_t bytes, const absl::Status& status) {
  PendingBlock pending;
  {
    const MutexLock lock(mutex_);
    pending = std::move(pending_.extract(key).mapped());
    if (!pending.readers.empty()) NoteReadersFailed(key, pending.first_reader_at);
    if (pending.received && !status.ok()) last_refused_at_ = Clock::Real().Now();
    if (pending_.empty()) none_pending_.NotifyAll();
  }
  // Readers and peer readers remain only after a failure. Otherwise Deliver has called them.
  for (const OnBlock& done : pending.peer_readers) done(status);
  for (const OnBlock& done : pending.readers) done(status);
  for (const OnStored& done : pending.on_stored) done(bytes, status);
}

}  // namespace warmset::fetch
