#include "cache/peer/block_service.h"

#include "proto/peer.pb.h"

namespace warmset::peer {
namespace {

using v1::BlockReply;

// Compares whole path segments, so that "p2" is not under "p".
bool IsUnder(std::string_view location, std::string_view root) {
  if (!location.starts_with(root)) return false;
  return root.ends_with('/') || location.size() == root.size() || location[root.size()] == '/';
}

bool IsValid(const v1::BlockRequest& request) {
  return request.first_block() < request.end_block() &&
         request.end_block() - request.first_block() <= fetch::kStripeBlocks &&
         request.end_block() <= fetch::BlocksIn(request.size()) &&
         request.urgency() <= static_cast<int>(fetch::Priority::kPrewarm);
}

// Sends the replies to one BlockRequest.
struct ReplySender {
  void Send(std::uint32_t block, BlockReply::Outcome outcome, store::SharedBytes body = {}) const {
    BlockReply reply;
    reply.set_number(number);
    reply.set_block(block);
    reply.set_outcome(outcome);
    if (outcome == BlockReply::SENT) reply.set_checksum(ChecksumOf({id, block}, body.bytes));
    channel->Post(reply, std::move(body));
  }

  void operator()(std::uint32_t block, const absl::StatusOr<store::SharedBytes>& bytes) const {
    bytes.ok() ? Send(block, BlockReply::SENT, *bytes) : Send(block, BlockReply::MISSING);
  }

  std::shared_ptr<FrameChannel> channel;
  std::uint64_t number;
  store::ObjectId id{};
};

}  // namespace

class BlockService::Job : public fetch::JobQueue::Job {
 public:
  Job(store::Store& store, const v1::BlockRequest& request, FindFetcher find_fetcher,
      const std::shared_ptr<FrameChannel>& channel)
      : store_(store),
        request_(request),
        find_fetcher_(std::move(find_fetcher)),
        replies_{channel, request.number()} {
    source_->object = {.key = request.key(), .version = request.version(), .size = request.size()};
    replies_.id = source_->id = fetch::Identify(request.location(), source_->object);
  }

  // Reserves memory for the disk reads. Returns false if the first block is not cached, or if the
  // channel closes first.
  bool Reserve(Pool& pool) {
    if (!store_.Contains(source_->Key(remaining_.first))) return false;
    const FrameChannel& channel = *replies_.channel;
    lease_ =
        pool.Take(channel.peer_name(), store::Store::ScratchBytes(source_->BytesIn(remaining_)),
                  priority() == fetch::Priority::kReader, channel.closed());
    return lease_ != nullptr;
  }

  absl::Status Attempt(fetch::Priority /*priority*/, const std::stop_token& /*stop*/) override {
    while (remaining_.first < remaining_.end && SendFromStore(remaining_.first)) ++remaining_.first;
    lease_ = nullptr;
    if (remaining_.first < remaining_.end) FetchOrDecline();
    return absl::OkStatus();
  }

  void GiveUp(const absl::Status& /*status*/) override {}  // The channel is closed too.

  void FetchOrDecline() {
    // While this node's origin requests are failing, the peer should try the origin itself.
    const std::shared_ptr<fetch::Fetcher> fetcher =
        request_.fetch() ? find_fetcher_(request_) : nullptr;
    if (!fetcher || !fetcher->Fault().ok()) {
      return replies_.Send(remaining_.first, BlockReply::MISSING);
    }
    replies_.Send(remaining_.first, BlockReply::FETCHING);
    fetcher->FetchForPeer(source_, remaining_, priority(), replies_);
  }

  fetch::Priority priority() const { return static_cast<fetch::Priority>(request_.urgency()); }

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
    if (bytes) replies_.Send(block, BlockReply::SENT, {buffer, *bytes});
    return bytes.has_value();
  }

  store::Store& store_;
  const v1::BlockRequest request_;
  const FindFetcher find_fetcher_;
  const std::shared_ptr<fetch::SourceObject> source_ = std::make_shared<fetch::SourceObject>();
  ReplySender replies_;
  fetch::BlockRange remaining_{request_.first_block(), request_.end_block()};
  Pool::Lease lease_;
};

void BlockService::Serve(const v1::BlockRequest& request, std::span<const std::string> roots,
                         FindFetcher find_fetcher, const std::shared_ptr<FrameChannel>& channel) {
  if (!IsValid(request) ||
      std::ranges::none_of(roots, std::bind_front(IsUnder, request.location()))) {
    return ReplySender{channel, request.number()}.Send(request.first_block(), BlockReply::MISSING);
  }
  const auto job = std::make_shared<Job>(store_, request, std::move(find_fetcher), channel);
  job->Reserve(buffers_) ? queue_.Add(job, job->priority()) : job->FetchOrDecline();
}

}  // namespace warmset::peer
