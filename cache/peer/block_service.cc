#include "cache/peer/block_service.h"

#include "proto/peer.pb.h"

namespace warmset::peer {
namespace {

using v1::BlockReply;

// By whole segments, so that "p" does not take in "p2".
bool IsUnder(std::string_view location, std::string_view root) {
  if (!location.starts_with(root)) return false;
  return root.ends_with('/') || location.size() == root.size() || location[root.size()] == '/';
}

bool IsSound(const v1::BlockRequest& want) {
  return want.first_block() < want.end_block() &&
         want.end_block() - want.first_block() <= fetch::kStripeBlocks &&
         want.end_block() <= fetch::BlocksIn(want.size()) &&
         want.urgency() <= static_cast<int>(fetch::Priority::kPrewarm);
}

// The way back to whoever sent one BlockRequest.
struct Replies {
  void Say(std::uint32_t block, BlockReply::Outcome outcome, store::SharedBytes body = {}) const {
    BlockReply reply;
    reply.set_number(number);
    reply.set_block(block);
    reply.set_outcome(outcome);
    if (outcome == BlockReply::SENT) reply.set_checksum(ChecksumOf({id, block}, body.bytes));
    wire->Post(reply, std::move(body));
  }

  void operator()(std::uint32_t block, const absl::StatusOr<store::SharedBytes>& bytes) const {
    bytes.ok() ? Say(block, BlockReply::SENT, *bytes) : Say(block, BlockReply::MISSING);
  }

  std::shared_ptr<FrameChannel> wire;
  std::uint64_t number;
  store::ObjectId id{};
};

}  // namespace

class BlockService::Job : public fetch::JobQueue::Job {
 public:
  Job(store::Store& store, const v1::BlockRequest& want, FindFetcher find_fetcher,
      const std::shared_ptr<FrameChannel>& wire)
      : store_(store),
        want_(want),
        find_fetcher_(std::move(find_fetcher)),
        replies_{wire, want.number()} {
    source_->object = {.key = want.key(), .version = want.version(), .size = want.size()};
    replies_.id = source_->id = fetch::Identify(want.location(), source_->object);
  }

  // False if there is nothing to read from a disk.
  bool Reserve(Pool& pool) {
    if (!store_.Contains(source_->Key(left_.first))) return false;
    const FrameChannel& wire = *replies_.wire;
    lease_ = pool.Take(wire.peer_name(), store::Store::ScratchBytes(source_->BytesIn(left_)),
                       urgency() == fetch::Priority::kReader, wire.closed());
    return lease_ != nullptr;
  }

  absl::Status Attempt(fetch::Priority /*urgency*/, const std::stop_token& /*stop*/) override {
    while (left_.first < left_.end && SendFromStore(left_.first)) ++left_.first;
    lease_ = nullptr;
    if (left_.first < left_.end) FetchOrDecline();
    return absl::OkStatus();
  }

  void GiveUp(const absl::Status& /*status*/) override {}  // The wire is closed too.

  void FetchOrDecline() {
    // While the origin is failing here, the other node had better try for itself.
    const std::shared_ptr<fetch::Fetcher> fetcher = want_.fetch() ? find_fetcher_(want_) : nullptr;
    if (!fetcher || !fetcher->Fault().ok()) {
      return replies_.Say(left_.first, BlockReply::MISSING);
    }
    replies_.Say(left_.first, BlockReply::FETCHING);
    fetcher->FetchForPeer(source_, left_, urgency(), replies_);
  }

  fetch::Priority urgency() const { return static_cast<fetch::Priority>(want_.urgency()); }

 private:
  struct Buffer {
    Pool::Lease lease;
    fetch::Scratch scratch;
  };

  bool SendFromStore(std::uint32_t block) {
    const std::size_t size = source_->BytesIn({block, block + 1});
    const auto buffer =
        std::make_shared<Buffer>(lease_, fetch::Scratch(store::Store::ScratchBytes(size)));
    const auto bytes = store_.Read(source_->Key(block), 0, size, buffer->scratch.span());
    if (bytes) replies_.Say(block, BlockReply::SENT, {buffer, *bytes});
    return bytes.has_value();
  }

  store::Store& store_;
  const v1::BlockRequest want_;
  const FindFetcher find_fetcher_;
  const std::shared_ptr<fetch::Source> source_ = std::make_shared<fetch::Source>();
  Replies replies_;
  fetch::BlockRange left_{want_.first_block(), want_.end_block()};
  Pool::Lease lease_;
};

void BlockService::Answer(const v1::BlockRequest& want, std::span<const std::string> roots,
                          FindFetcher find_fetcher, const std::shared_ptr<FrameChannel>& wire) {
  if (!IsSound(want) || std::ranges::none_of(roots, std::bind_front(IsUnder, want.location()))) {
    return Replies{wire, want.number()}.Say(want.first_block(), BlockReply::MISSING);
  }
  const auto job = std::make_shared<Job>(store_, want, std::move(find_fetcher), wire);
  job->Reserve(buffers_) ? queue_.Add(job, job->urgency()) : job->FetchOrDecline();
}

}  // namespace warmset::peer
