#include "cache/fetch/fetcher.h"

namespace warmset::fetch {
namespace {

constexpr absl::Duration kKernelRetryWindow = absl::Seconds(2);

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
      if (fetcher_.ServeFromStore(*source_, remaining_.first)) {
        ++remaining_.first;
        continue;
      }
      BlockRange run{remaining_.first, remaining_.first + 1};
      while (run.end < remaining_.end && !fetcher_.store_.Contains(source_->Key(run.end)))
        ++run.end;
      const absl::StatusOr<std::uint32_t> received =
          fetcher_.Download(*source_, run, remote_, priority_, stop);
      if (!received.ok()) {
        fetcher_.FailPeerReaders(*source_, remaining_, received.status());
        return received.status();
      }
      if (*received == 0) {
        fetcher_.MoveToLocalQueue(source_, remaining_, priority_);
        break;
      }
      remaining_.first += *received;
    }
    return absl::OkStatus();
  }

  void GiveUp(const absl::Status& status) override { fetcher_.Fail(*source_, remaining_, status); }

 private:
  Fetcher& fetcher_;
  const std::shared_ptr<const SourceObject> source_;
  const bool remote_;
  std::atomic<Priority> priority_;
  BlockRange remaining_;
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
      local_queue_(std::in_place, clock),
      remote_queue_(std::in_place, clock) {}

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
    in_memory = FindInMemory(key);
    if (!in_memory) {
      PendingBlock& pending = pending_[key];
      pending.readers.push_back(std::move(done));
      pending.first_reader_at = std::min(pending.first_reader_at, clock_.Now());
      if (!pending.request) {
        const auto failed = timed_out_.extract(key);
        pending.kernel_retry = failed && clock_.Now() < failed.mapped();
      }
      return RequestBuilder(*this, source, Priority::kReader).Add(pending, block);
    }
  }
  done(*in_memory);  // NOLINT(bugprone-use-after-move): that path has returned.
}

void Fetcher::Prefetch(const std::shared_ptr<const SourceObject>& source, BlockRange range,
                       Priority priority, const OnStored& done) {
  const MutexLock lock(mutex_);
  RequestBuilder builder(*this, source, priority);
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    if (!done && memory_.overflow.Find(source->Key(block))) continue;
    PendingBlock& pending = pending_[source->Key(block)];
    if (done) pending.on_stored.push_back(done);
    builder.Add(pending, block);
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
  return found == pending_.end() ? memory_.overflow.Find(key) : found->second.received;
}

absl::StatusOr<std::uint32_t> Fetcher::Download(const SourceObject& source, BlockRange range,
                                                bool remote, const std::atomic<Priority>& priority,
                                                const std::stop_token& stop) {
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
  std::uint32_t received = 0;
  if (peers_ != nullptr)
    received = remote ? peers_->ReadFromOwnerNode(read) : peers_->ReadFromCachingPeers(read);
  if (received > 0) {
    counters_.peer_bytes += source.BytesIn({range.first, range.first + received});
  } else if (!remote) {
    ++counters_.reads;
    absl::Status status =
        origin_.Read(source.object, range.first * store::kBlockBytes, buffer->bytes, stop);
    if (!status.ok()) {
      ++counters_.errors;
      return status;
    }
    counters_.bytes += size;
    received = range.end - range.first;
  }
  for (std::uint32_t i = 0; i < received; ++i) {
    const std::uint32_t block = range.first + i;
    DeliverAndStore(source.Key(block),
                    {buffer->backing, buffer->bytes.subspan(i * store::kBlockBytes,
                                                            source.BytesIn({block, block + 1}))});
  }
  return received;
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

void Fetcher::DeliverAndStore(const store::BlockKey& key, const store::SharedBytes& block) {
  Deliver(key, block);
  auto end = [this, key, bytes = block.bytes](const absl::Status& status) {
    if (!status.ok()) memory_.overflow.Keep(key, bytes);  // The PendingBlock keeps `bytes` alive.
    End(key, bytes.size(), status);
  };
  if (!MayStore(key)) {
    return end(absl::ResourceExhaustedError("the block is assigned to another node's cache"));
  }
  store_.Write(key, block, owner_, end);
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
    const absl::Time now = clock_.Now();
    if (!pending.readers.empty() && now - pending.first_reader_at >= JobQueue::kReaderTimeout) {
      std::erase_if(timed_out_, [&](const auto& failed) { return failed.second <= now; });
      timed_out_[key] = now + kKernelRetryWindow;
    }
    if (pending_.empty()) none_pending_.NotifyAll();
  }
  // Readers and peer readers remain only after a failure. Otherwise Deliver has called them.
  for (const OnBlock& done : pending.peer_readers) done(status);
  for (const OnBlock& done : pending.readers) done(status);
  for (const OnStored& done : pending.on_stored) done(bytes, status);
}

}  // namespace warmset::fetch
