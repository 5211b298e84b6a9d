#include "cache/peer/link.h"

#include <array>
#include <cstring>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "base/fiber.h"
#include "base/log.h"
#include "proto/peer.pb.h"

namespace warmset::peer {
namespace {

using store::kBlockBytes;

constexpr absl::Duration kIdleTimeout = absl::Seconds(30);
constexpr absl::Duration kFetchSuspension = absl::Seconds(30);
constexpr int kBackgroundFactor = 4;

// How often a call checks whether a reader has started to wait for it, which shortens its timeout.
constexpr absl::Duration kPriorityPollInterval = absl::Milliseconds(500);

// The longest suspension after a lost connection. It is short because, unlike a retry of a slow
// peer, a reconnect delays no reader.
constexpr absl::Duration kMaxReconnectDelay = absl::Seconds(2);

}  // namespace

// One BlockRequest in flight. The link's mutex guards all members but `read` and `request`.
struct Link::Call {
  // The number of consecutive blocks, from the first, that have arrived.
  std::uint32_t Arrived() const {
    return std::find(checksums.begin(), checksums.end(), std::nullopt) - checksums.begin();
  }

  std::span<char> Block(std::uint32_t i) const {
    const std::uint32_t block = read.range.first + i;
    return read.out.subspan(i * kBlockBytes, read.source.BytesIn({block, block + 1}));
  }

  const fetch::Peers::PeerRead& read;
  v1::Request request;
  std::uint32_t expected = 0;  // The number of blocks before the first that the peer lacks.
  std::array<std::optional<std::uint64_t>, fetch::kStripeBlocks> checksums;
  bool fetching = false;
  FiberCondVar changed;
};

bool Link::IsUsable(bool as_owner) {
  const MutexLock lock(mutex_);
  return IsUsableLocked(as_owner);
}

bool Link::IsUsableLocked(bool as_owner) {
  const absl::Time now = Clock::Real().Now();
  if (now < suspended_until_) return false;
  if (connection_lost_) Connect();
  return !connection_lost_ && (!as_owner || now >= no_fetch_until_);
}

void Link::Connect() {
  if (!std::exchange(running_, true)) threads_.Spawn(std::bind_front(&Link::Run, this));
}

std::uint32_t Link::ReadBlocks(const fetch::Peers::PeerRead& read, const std::string& location,
                               const std::string& token, bool as_owner) {
  const auto& [source, range, priority, out, stop] = read;
  Call call{.read = read, .expected = range.end - range.first};
  call.request.set_pass(token);
  v1::BlockRequest& block_request = *call.request.mutable_want();
  block_request.set_location(location);
  block_request.set_version(source.object.version);
  block_request.set_size(source.object.size);
  block_request.set_first_block(range.first);
  block_request.set_end_block(range.end);
  block_request.set_urgency(static_cast<int>(priority.load()));
  block_request.set_fetch(as_owner);
  if (as_owner) block_request.set_key(source.object.key);
  {
    const std::stop_callback wake(stop, [&] {
      const MutexLock lock(mutex_);
      call.changed.NotifyOne();
    });
    const MutexLock lock(mutex_);
    if (!IsUsableLocked(as_owner)) return 0;
    block_request.set_number(++last_number_);
    calls_[block_request.number()] = &call;
    channel_ == nullptr ? Connect() : channel_->Post(call.request);
    Await(call);
    calls_.erase(block_request.number());
  }

  std::uint32_t verified = 0;
  while (verified < call.Arrived() &&
         ChecksumOf(source.Key(range.first + verified), call.Block(verified)) ==
             call.checksums[verified]) {
    ++verified;
  }
  const MutexLock lock(mutex_);
  if (verified < call.Arrived()) {
    Suspend("a block failed its checksum");
  } else if (verified > 0 && std::exchange(failing_, false)) {
    backoff_.Reset();
  }
  return verified;
}

void Link::Await(Call& call) {
  const absl::Time began = Clock::Real().Now();
  while (call.Arrived() < call.expected && !call.read.stop.stop_requested()) {
    const int factor = call.read.priority == fetch::Priority::kReader ? 1 : kBackgroundFactor;
    const absl::Duration limit = factor * (call.fetching ? timeouts_.fetch : timeouts_.reply);
    const absl::Time now = Clock::Real().Now();
    if (now < began + limit) {
      call.changed.WaitFor(mutex_, std::min(began + limit - now, kPriorityPollInterval));
    } else if (call.fetching) {
      no_fetch_until_ = now + kFetchSuspension;
      return;
    } else {
      return Suspend(fmt::format("no reply for {}", absl::FormatDuration(limit)));
    }
  }
}

void Link::Suspend(std::string_view cause) {
  if (!std::exchange(failing_, true)) LogWarning("temporarily not using peer {}: {}", node_, cause);
  const absl::Time now = Clock::Real().Now();
  if (now >= suspended_until_) suspended_until_ = now + backoff_.Next();
}

void Link::Run(const std::stop_token& stop) {
  const absl::Status status = RunConnection(stop);
  const MutexLock lock(mutex_);
  running_ = false;
  if (status.ok()) {  // The link was idle, but a call may have arrived since.
    if (!calls_.empty()) Connect();
    return;
  }
  if (stop.stop_requested()) return;
  Suspend(Message(status));
  suspended_until_ = std::min(suspended_until_, Clock::Real().Now() + kMaxReconnectDelay);
  connection_lost_ = true;
  for (const auto& [number, call] : calls_) {
    call->expected = 0;
    call->changed.NotifyOne();
  }
}

absl::Status Link::RunConnection(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FrameChannel> channel, dial_(stop));
  const std::stop_callback close_on_stop(stop, [&] { channel->Close(); });
  {
    const MutexLock lock(mutex_);
    connection_lost_ = false;
    channel_ = channel.get();
    for (const auto& [number, call] : calls_) channel->Post(call->request);
  }
  const absl::Cleanup clear_channel = [this] {
    const MutexLock lock(mutex_);
    channel_ = nullptr;
  };
  for (v1::BlockReply reply;;) {
    const absl::StatusOr<std::size_t> body_bytes = channel->Receive(reply, kIdleTimeout);
    if (absl::IsDeadlineExceeded(body_bytes.status())) {
      const MutexLock lock(mutex_);
      if (calls_.empty()) return absl::OkStatus();
      continue;
    }
    RETURN_IF_ERROR(body_bytes.status());
    RETURN_IF_ERROR(HandleReply(*channel, reply, *body_bytes));
  }
}

// Copies the body in pieces, under the lock, because the caller may give up and free its buffer at
// any time.
absl::Status Link::HandleReply(FrameChannel& channel, const v1::BlockReply& reply,
                               std::size_t body_bytes) {
  std::array<char, 64 << 10> buffer;
  std::size_t offset = 0;
  do {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), body_bytes - offset));
    RETURN_IF_ERROR(channel.ReadBody(piece));
    offset += piece.size();

    const MutexLock lock(mutex_);
    const auto found = calls_.find(reply.number());
    if (found == calls_.end()) continue;
    Call& call = *found->second;
    const std::uint32_t i = reply.block() - call.read.range.first;
    if (i >= call.expected) continue;
    if (reply.outcome() == v1::BlockReply::FETCHING) {
      call.fetching = true;
    } else if (reply.outcome() != v1::BlockReply::SENT || body_bytes != call.Block(i).size()) {
      call.expected = i;
    } else {
      std::memcpy(call.Block(i).data() + offset - piece.size(), piece.data(), piece.size());
      if (offset == body_bytes) call.checksums[i] = reply.checksum();
    }
    if (body_bytes == 0 || call.Arrived() >= call.expected) call.changed.NotifyOne();
  } while (offset < body_bytes);
  return absl::OkStatus();
}

}  // namespace warmset::peer
