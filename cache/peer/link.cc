#include "cache/peer/link.h"

#include <array>
#include <cstring>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "base/log.h"
#include "proto/peer.pb.h"

namespace warmset::peer {
namespace {

using store::kBlockBytes;

constexpr absl::Duration kIdleLife = absl::Seconds(30);
constexpr absl::Duration kNoFetchFor = absl::Seconds(30);
constexpr int kBackgroundFactor = 4;
constexpr absl::Duration kUrgencyPollInterval =
    absl::Milliseconds(500);  // For a reader who has come since.

// Unlike a try at a slow node, a try at a lost one costs no reader anything.
constexpr absl::Duration kRedialWithin = absl::Seconds(2);

}  // namespace

// One BlockRequest. All but `errand` and `request` is guarded by the link's mutex.
struct Link::Call {
  // How many blocks, from the first on, have come.
  std::uint32_t Arrived() const {
    return std::find(checksums.begin(), checksums.end(), std::nullopt) - checksums.begin();
  }

  std::span<char> Block(std::uint32_t i) const {
    const std::uint32_t block = errand.range.first + i;
    return errand.out.subspan(i * kBlockBytes, errand.source.BytesIn({block, block + 1}));
  }

  const fetch::Peers::PeerRead& errand;
  v1::Request request;
  std::uint32_t hoped_for = 0;  // Those before the first that is missing.
  std::array<std::optional<std::uint64_t>, fetch::kStripeBlocks> checksums;
  bool fetching = false;
  CondVar changed;
};

bool Link::IsUsable(bool to_fetch) {
  const MutexLock lock(mutex_);
  return IsUsableLocked(to_fetch);
}

bool Link::IsUsableLocked(bool to_fetch) {
  const absl::Time now = Clock::Real().Now();
  if (now < shunned_until_) return false;
  if (lost_) Connect();
  return !lost_ && (!to_fetch || now >= no_fetch_until_);
}

void Link::Connect() {
  if (!std::exchange(running_, true)) threads_.Spawn(std::bind_front(&Link::Run, this));
}

std::uint32_t Link::Ask(const fetch::Peers::PeerRead& errand, const std::string& location,
                        const std::string& pass, bool to_fetch) {
  const auto& [source, range, priority, out, stop] = errand;
  Call call{.errand = errand, .hoped_for = range.end - range.first};
  call.request.set_pass(pass);
  v1::BlockRequest& want = *call.request.mutable_want();
  want.set_location(location);
  want.set_version(source.object.version);
  want.set_size(source.object.size);
  want.set_first_block(range.first);
  want.set_end_block(range.end);
  want.set_urgency(static_cast<int>(priority.load()));
  want.set_fetch(to_fetch);
  if (to_fetch) want.set_key(source.object.key);
  {
    const std::stop_callback wake(stop, [&] {
      const MutexLock lock(mutex_);
      call.changed.NotifyOne();
    });
    const MutexLock lock(mutex_);
    if (!IsUsableLocked(to_fetch)) return 0;
    want.set_number(++last_number_);
    calls_[want.number()] = &call;
    wire_ == nullptr ? Connect() : wire_->Post(call.request);
    Await(call);
    calls_.erase(want.number());
  }

  std::uint32_t good = 0;
  while (good < call.Arrived() &&
         ChecksumOf(source.Key(range.first + good), call.Block(good)) == call.checksums[good]) {
    ++good;
  }
  const MutexLock lock(mutex_);
  if (good < call.Arrived()) {
    Shun("a block failed its checksum");
  } else if (good > 0 && std::exchange(ailing_, false)) {
    backoff_.Reset();
  }
  return good;
}

void Link::Await(Call& call) {
  const absl::Time began = Clock::Real().Now();
  while (call.Arrived() < call.hoped_for && !call.errand.stop.stop_requested()) {
    const int factor = call.errand.priority == fetch::Priority::kReader ? 1 : kBackgroundFactor;
    const absl::Duration limit = factor * (call.fetching ? timeout_.fetch : timeout_.answer);
    const absl::Time now = Clock::Real().Now();
    if (now < began + limit) {
      call.changed.WaitFor(mutex_, std::min(began + limit - now, kUrgencyPollInterval));
    } else if (call.fetching) {
      no_fetch_until_ = now + kNoFetchFor;
      return;
    } else {
      return Shun(fmt::format("it has not answered for {}", absl::FormatDuration(limit)));
    }
  }
}

void Link::Shun(std::string_view cause) {
  if (!std::exchange(ailing_, true)) LogWarning("doing without {} for now: {}", node_, cause);
  const absl::Time now = Clock::Real().Now();
  if (now >= shunned_until_) shunned_until_ = now + backoff_.Next();
}

void Link::Run(const std::stop_token& stop) {
  const absl::Status status = Converse(stop);
  const MutexLock lock(mutex_);
  running_ = false;
  if (status.ok()) {  // It was idle, but a call may have come since.
    if (!calls_.empty()) Connect();
    return;
  }
  if (stop.stop_requested()) return;
  Shun(Message(status));
  shunned_until_ = std::min(shunned_until_, Clock::Real().Now() + kRedialWithin);
  lost_ = true;
  for (const auto& [number, call] : calls_) {
    call->hoped_for = 0;
    call->changed.NotifyOne();
  }
}

absl::Status Link::Converse(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::unique_ptr<FrameChannel> wire, dial_(stop));
  const std::stop_callback hang_up(stop, [&] { wire->Close(); });
  {
    const MutexLock lock(mutex_);
    lost_ = false;
    wire_ = wire.get();
    for (const auto& [number, call] : calls_) wire->Post(call->request);
  }
  const absl::Cleanup forget = [this] {
    const MutexLock lock(mutex_);
    wire_ = nullptr;
  };
  for (v1::BlockReply reply;;) {
    const absl::StatusOr<std::size_t> body_bytes = wire->Receive(reply, kIdleLife);
    if (absl::IsDeadlineExceeded(body_bytes.status())) {
      const MutexLock lock(mutex_);
      if (calls_.empty()) return absl::OkStatus();
      continue;
    }
    RETURN_IF_ERROR(body_bytes.status());
    RETURN_IF_ERROR(Take(*wire, reply, *body_bytes));
  }
}

// The body comes in pieces, since the caller may give up, and take its buffer away, at any time.
absl::Status Link::Take(FrameChannel& wire, const v1::BlockReply& reply, std::size_t body_bytes) {
  std::array<char, 64 << 10> buffer;
  std::size_t offset = 0;
  do {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), body_bytes - offset));
    RETURN_IF_ERROR(wire.ReadBody(piece));
    offset += piece.size();

    const MutexLock lock(mutex_);
    const auto found = calls_.find(reply.number());
    if (found == calls_.end()) continue;
    Call& call = *found->second;
    const std::uint32_t i = reply.block() - call.errand.range.first;
    if (i >= call.hoped_for) continue;
    if (reply.outcome() == v1::BlockReply::FETCHING) {
      call.fetching = true;
    } else if (reply.outcome() != v1::BlockReply::SENT || body_bytes != call.Block(i).size()) {
      call.hoped_for = i;
    } else {
      std::memcpy(call.Block(i).data() + offset - piece.size(), piece.data(), piece.size());
      if (offset == body_bytes) call.checksums[i] = reply.checksum();
    }
    if (body_bytes == 0 || call.Arrived() >= call.hoped_for) call.changed.NotifyOne();
  } while (offset < body_bytes);
  return absl::OkStatus();
}

}  // namespace warmset::peer
