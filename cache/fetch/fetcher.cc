#include "cache/fetch/fetcher.h"

namespace warmset::fetch {
namespace {

constexpr absl::Duration kSecondTryWithin = absl::Seconds(2);

}  // namespace

// The flights of some neighbouring blocks.
class Fetcher::Request : public JobQueue::Job {
 public:
  Request(Fetcher& fetcher, std::shared_ptr<const Source> source, std::uint32_t first)
      : fetcher_(fetcher), source_(std::move(source)), left_{first, first + 1} {}

  // Only before it is queued.
  bool Extend(std::uint32_t block) { return left_.Extend(block); }

  // The store is asked only here. Any earlier, a flight could end between the question and ours.
  absl::Status Attempt(Urgency urgency, const std::stop_token& stop) override {
    while (left_.first < left_.end) {
      BlockRange run{left_.first, left_.first + 1};
      if (!fetcher_.ServeFromStore(*source_, run.first)) {
        while (run.end < left_.end && !fetcher_.store_.Contains(source_->Key(run.end))) ++run.end;
        RETURN_IF_ERROR(fetcher_.Download(*source_, run, urgency, stop));
      }
      left_.first = run.end;
    }
    return absl::OkStatus();
  }

  void GiveUp(const absl::Status& status) override { fetcher_.Fail(*source_, left_, status); }

 private:
  Fetcher& fetcher_;
  const std::shared_ptr<const Source> source_;
  BlockRange left_;
};

Fetcher::Fetcher(origin::Origin& origin, store::Store& store, Memory& memory, Clock& clock,
                 std::string owner)
    : origin_(origin),
      store_(store),
      memory_(memory),
      clock_(clock),
      owner_(std::move(owner)),
      queue_(std::in_place, clock) {}

Fetcher::~Fetcher() {
  queue_.reset();
  const MutexLock lock(mutex_);
  while (!flights_.empty()) none_in_flight_.Wait(mutex_);
}

void Fetcher::Get(const std::shared_ptr<const Source>& source, std::uint32_t block, OnBlock done) {
  const store::BlockKey key = source->Key(block);
  std::optional<store::SharedBytes> at_hand;
  {
    const MutexLock lock(mutex_);
    const auto found = flights_.find(key);
    at_hand = found == flights_.end() ? memory_.FindSpare(key) : found->second.landed;
    if (!at_hand) {
      Flight& flight = flights_[key];
      flight.readers.push_back(std::move(done));
      flight.first_reader_at = std::min(flight.first_reader_at, clock_.Now());
      if (flight.job) return queue_->Hasten(flight.job, Urgency::kReader);

      const auto failed = just_failed_.extract(key);
      flight.job = std::make_shared<Request>(*this, source, block);
      return queue_->Add(flight.job, Urgency::kReader, failed && clock_.Now() < failed.mapped());
    }
  }
  done(*at_hand);  // NOLINT(bugprone-use-after-move): that path has returned.
}

void Fetcher::Prefetch(const std::shared_ptr<const Source>& source, BlockRange range,
                       Urgency urgency, const OnStored& done) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Request> request;
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    if (!done && memory_.FindSpare(source->Key(block))) continue;
    Flight& flight = flights_[source->Key(block)];
    if (done) flight.watchers.push_back(done);
    if (flight.job) {
      queue_->Hasten(flight.job, urgency);
      continue;
    }
    if (!request || !request->Extend(block)) {
      if (request) queue_->Add(request, urgency);
      request = std::make_shared<Request>(*this, source, block);
    }
    flight.job = request;
  }
  if (request) queue_->Add(request, urgency);
}

absl::Status Fetcher::Download(const Source& source, BlockRange range, Urgency urgency,
                               const std::stop_token& stop) {
  const std::optional<Memory::Buffer> buffer =
      memory_.Allocate(owner_, source.BytesIn(range), urgency == Urgency::kReader, stop);
  if (!buffer) return absl::CancelledError("stopped");

  ++counters_.reads;
  absl::Status status =
      origin_.Read(source.object, range.first * store::kBlockBytes, buffer->bytes, stop);
  if (!status.ok()) {
    ++counters_.errors;
    return status;
  }
  counters_.bytes += buffer->bytes.size();
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    Land(source.Key(block),
         {buffer->keeper, buffer->bytes.subspan((block - range.first) * store::kBlockBytes,
                                                source.BytesIn({block, block + 1}))});
  }
  return absl::OkStatus();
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
  store_.Write(key, block, owner_, [this, key, bytes = block.bytes](const absl::Status& status) {
    if (!status.ok()) memory_.KeepSpare(key, bytes);  // The flight still keeps them.
    End(key, bytes.size(), status);
  });
}

void Fetcher::Deliver(const store::BlockKey& key, const store::SharedBytes& block) {
  std::vector<OnBlock> readers;
  {
    const MutexLock lock(mutex_);
    Flight& flight = flights_.at(key);
    flight.landed = block;
    readers.swap(flight.readers);
  }
  for (const OnBlock& done : readers) done(block);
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
    if (!flight.readers.empty() && now - flight.first_reader_at >= JobQueue::kReaderPatience) {
      std::erase_if(just_failed_, [&](const auto& failed) { return failed.second <= now; });
      just_failed_[key] = now + kSecondTryWithin;
    }
    if (flights_.empty()) none_in_flight_.NotifyAll();
  }
  for (const OnBlock& done : flight.readers) done(status);  // Only a failure leaves any.
  for (const OnStored& done : flight.watchers) done(bytes, status);
}

}  // namespace warmset::fetch
