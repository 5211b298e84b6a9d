#include "cache/fetch/fetcher.h"

namespace warmset::fetch {
namespace {

constexpr absl::Duration kSecondTryWithin = absl::Seconds(2);

}  // namespace

// The flights of some neighbouring blocks.
class Fetcher::Request : public JobQueue::Job {
 public:
  Request(Fetcher& fetcher, std::shared_ptr<const Source> source, BlockRange range, bool away,
          Priority priority)
      : fetcher_(fetcher),
        source_(std::move(source)),
        away_(away),
        urgency_(priority),
        left_(range) {}

  bool away() const { return away_; }
  JobQueue& queue() const { return away_ ? *fetcher_.away_queue_ : *fetcher_.queue_; }

  // Under the fetcher's lock.
  void Raise(Priority priority) { urgency_ = std::min(urgency_.load(), priority); }

  // Only before it is queued. The next stripe may have another home.
  bool Extend(std::uint32_t block, bool away) {
    return away == away_ && (!away || block % kStripeBlocks != 0) && left_.Extend(block);
  }

  // The store is asked only here. Any earlier, a flight could end between the question and ours.
  absl::Status Attempt(Priority /*priority*/, const std::stop_token& stop) override {
    while (left_.first < left_.end) {
      if (fetcher_.ServeFromStore(*source_, left_.first)) {
        ++left_.first;
        continue;
      }
      BlockRange run{left_.first, left_.first + 1};
      while (run.end < left_.end && !fetcher_.store_.Contains(source_->Key(run.end))) ++run.end;
      const absl::StatusOr<std::uint32_t> landed =
          fetcher_.Download(*source_, run, away_, urgency_, stop);
      if (!landed.ok()) {
        fetcher_.DismissGuests(*source_, left_, landed.status());
        return landed.status();
      }
      if (*landed == 0) {
        fetcher_.TakeOver(source_, left_, urgency_);
        break;
      }
      left_.first += *landed;
    }
    return absl::OkStatus();
  }

  void GiveUp(const absl::Status& status) override { fetcher_.Fail(*source_, left_, status); }

 private:
  Fetcher& fetcher_;
  const std::shared_ptr<const Source> source_;
  const bool away_;
  std::atomic<Priority> urgency_;
  BlockRange left_;
};

// Sees to it that flights have a request, and gives neighbours the same one. It lives under the
// fetcher's lock.
class Fetcher::Launch {
 public:
  Launch(Fetcher& fetcher, const std::shared_ptr<const Source>& source, Priority priority)
      : fetcher_(fetcher), source_(source), urgency_(priority) {}
  Launch(const Launch&) = delete;
  ~Launch() { Send(); }

  void Add(Flight& flight, std::uint32_t block, bool may_go_away = true) {
    if (flight.request) {
      flight.request->Raise(urgency_);
      return flight.request->queue().Hasten(flight.request, urgency_);
    }
    Peers* peers = fetcher_.peers_;
    const bool away = may_go_away && peers != nullptr && peers->HasRemoteOwner(source_->Key(block));
    if (!draft_ || !draft_->Extend(block, away)) {
      Send();
      draft_ = std::make_shared<Request>(fetcher_, source_, BlockRange{block, block + 1}, away,
                                         urgency_);
      single_attempt_ = flight.second_try;
    }
    flight.request = draft_;
  }

 private:
  void Send() {
    if (draft_) draft_->queue().Add(draft_, urgency_, single_attempt_);
  }

  Fetcher& fetcher_;
  const std::shared_ptr<const Source>& source_;
  const Priority urgency_;
  std::shared_ptr<Request> draft_;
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
      queue_(std::in_place, clock),
      away_queue_(std::in_place, clock) {}

Fetcher::~Fetcher() {
  away_queue_.reset();  // First, since it hands work to the other.
  queue_.reset();
  const MutexLock lock(mutex_);
  while (!flights_.empty()) none_in_flight_.Wait(mutex_);
}

void Fetcher::Get(const std::shared_ptr<const Source>& source, std::uint32_t block, OnBlock done) {
  const store::BlockKey key = source->Key(block);
  std::optional<store::SharedBytes> at_hand;
  {
    const MutexLock lock(mutex_);
    at_hand = AtHand(key);
    if (!at_hand) {
      Flight& flight = flights_[key];
      flight.readers.push_back(std::move(done));
      flight.first_reader_at = std::min(flight.first_reader_at, clock_.Now());
      if (!flight.request) {
        const auto failed = just_failed_.extract(key);
        flight.second_try = failed && clock_.Now() < failed.mapped();
      }
      return Launch(*this, source, Priority::kReader).Add(flight, block);
    }
  }
  done(*at_hand);  // NOLINT(bugprone-use-after-move): that path has returned.
}

void Fetcher::Prefetch(const std::shared_ptr<const Source>& source, BlockRange range,
                       Priority priority, const OnStored& done) {
  const MutexLock lock(mutex_);
  Launch launch(*this, source, priority);
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    if (!done && memory_.spares.Find(source->Key(block))) continue;
    Flight& flight = flights_[source->Key(block)];
    if (done) flight.watchers.push_back(done);
    launch.Add(flight, block);
  }
}

void Fetcher::FetchForPeer(const std::shared_ptr<const Source>& source, BlockRange range,
                           Priority priority, const OnPeerBlock& done) {
  std::map<std::uint32_t, absl::StatusOr<store::SharedBytes>> at_once;
  {
    const MutexLock lock(mutex_);
    Launch launch(*this, source, priority);
    for (std::uint32_t block = range.first; block < range.end; ++block) {
      if (const std::optional<store::SharedBytes> at_hand = AtHand(source->Key(block))) {
        at_once[block] = *at_hand;
        continue;
      }
      Flight& flight = flights_[source->Key(block)];
      if (flight.request && flight.request->away()) {
        // The two nodes disagree on its home, and could wait for each other.
        at_once[block] = absl::AbortedError("another node has been asked for it");
        continue;
      }
      flight.guests.emplace_back(std::bind_front(done, block));
      launch.Add(flight, block, /*may_go_away=*/false);
    }
  }
  for (const auto& [block, outcome] : at_once) done(block, outcome);
}

std::shared_ptr<const void> Fetcher::RestrictToSlots(const Slots& slots) {
  auto confinement = std::make_shared<const Slots>(slots);
  const MutexLock lock(mutex_);
  confinement_ = confinement;
  return confinement;
}

std::optional<store::SharedBytes> Fetcher::AtHand(const store::BlockKey& key) {
  const auto found = flights_.find(key);
  return found == flights_.end() ? memory_.spares.Find(key) : found->second.landed;
}

absl::StatusOr<std::uint32_t> Fetcher::Download(const Source& source, BlockRange range, bool away,
                                                const std::atomic<Priority>& priority,
                                                const std::stop_token& stop) {
  const std::size_t size = source.BytesIn(range);
  const bool urgent = priority == Priority::kReader;
  // Were all of it to wait for other nodes, none would be left to fetch what they wait for.
  const Pool::Lease waiting =
      away ? memory_.awaiting_peers.Take(owner_, size, urgent, stop) : nullptr;
  const std::optional<Pool::Buffer> buffer =
      memory_.fetching.Allocate(away ? owner_ + "/away" : owner_, size, urgent, stop);
  if (!buffer) return absl::CancelledError("stopped");

  const Peers::PeerRead errand{source, range, priority, buffer->bytes, stop};
  std::uint32_t landed = 0;
  if (peers_ != nullptr)
    landed = away ? peers_->ReadFromOwnerNode(errand) : peers_->ReadFromHolders(errand);
  if (landed > 0) {
    counters_.peer_bytes += source.BytesIn({range.first, range.first + landed});
  } else if (!away) {
    ++counters_.reads;
    absl::Status status =
        origin_.Read(source.object, range.first * store::kBlockBytes, buffer->bytes, stop);
    if (!status.ok()) {
      ++counters_.errors;
      return status;
    }
    counters_.bytes += size;
    landed = range.end - range.first;
  }
  for (std::uint32_t i = 0; i < landed; ++i) {
    const std::uint32_t block = range.first + i;
    Land(source.Key(block),
         {buffer->backing,
          buffer->bytes.subspan(i * store::kBlockBytes, source.BytesIn({block, block + 1}))});
  }
  return landed;
}

void Fetcher::TakeOver(const std::shared_ptr<const Source>& source, BlockRange range,
                       const std::atomic<Priority>& priority) {
  bool second_try = false;
  const MutexLock lock(mutex_);
  const auto request = std::make_shared<Request>(*this, source, range, /*away=*/false, priority);
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    Flight& flight = flights_.at(source->Key(block));
    flight.request = request;
    second_try |= flight.second_try;
  }
  queue_->Add(request, priority, second_try);
}

bool Fetcher::ServeFromStore(const Source& source, std::uint32_t block) {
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

void Fetcher::Land(const store::BlockKey& key, const store::SharedBytes& block) {
  Deliver(key, block);
  auto end = [this, key, bytes = block.bytes](const absl::Status& status) {
    if (!status.ok()) memory_.spares.Keep(key, bytes);  // The flight still keeps them.
    End(key, bytes.size(), status);
  };
  if (!MayStore(key)) return end(absl::ResourceExhaustedError("it is another node's to keep"));
  store_.Write(key, block, owner_, end);
}

bool Fetcher::MayStore(const store::BlockKey& key) {
  const MutexLock lock(mutex_);
  const std::shared_ptr<const Slots> slots = confinement_.lock();
  return !slots || (*slots)[SlotOf(key)];
}

void Fetcher::Deliver(const store::BlockKey& key, const store::SharedBytes& block) {
  std::vector<OnBlock> readers;
  std::vector<OnBlock> guests;
  {
    const MutexLock lock(mutex_);
    Flight& flight = flights_.at(key);
    flight.landed = block;
    readers.swap(flight.readers);
    guests.swap(flight.guests);
  }
  for (const OnBlock& done : guests) done(block);
  for (const OnBlock& done : readers) done(block);
}

void Fetcher::DismissGuests(const Source& source, BlockRange range, const absl::Status& status) {
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    std::vector<OnBlock> guests;
    {
      const MutexLock lock(mutex_);
      guests.swap(flights_.at(source.Key(block)).guests);
    }
    for (const OnBlock& done : guests) done(status);
  }
}

void Fetcher::Fail(const Source& source, BlockRange range, const absl::Status& status) {
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    End(source.Key(block), source.BytesIn({block, block + 1}), status);
  }
}

void Fetcher::End(const store::BlockKey& key, std::uint64_t bytes, const absl::Status& status) {
  Flight flight;
  {
    const MutexLock lock(mutex_);
    flight = std::move(flights_.extract(key).mapped());
    const absl::Time now = clock_.Now();
    if (!flight.readers.empty() && now - flight.first_reader_at >= JobQueue::kReaderTimeout) {
      std::erase_if(just_failed_, [&](const auto& failed) { return failed.second <= now; });
      just_failed_[key] = now + kSecondTryWithin;
    }
    if (flights_.empty()) none_in_flight_.NotifyAll();
  }
  // Only a failure leaves any of the first two.
  for (const OnBlock& done : flight.guests) done(status);
  for (const OnBlock& done : flight.readers) done(status);
  for (const OnStored& done : flight.watchers) done(bytes, status);
}

}  // namespace warmset::fetch
