#include "cache/peer/frame_channel.h"

#include <xxhash.h>

#include <array>

#include "base/bytes.h"
#include "base/clock.h"

namespace warmset::peer {
namespace {

constexpr absl::Duration kHeartbeatInterval = absl::Milliseconds(500);
constexpr std::size_t kMaxMessageBytes = 256 << 10;
constexpr std::size_t kMaxBodyBytes = store::kBlockBytes;

// A smaller body is copied into a batch with the adjacent frames.
constexpr std::size_t kBatchBytes = 64 << 10;

constexpr std::size_t kMaxQueuedFrames = 4;

}  // namespace

FrameChannel::FrameChannel(std::unique_ptr<TlsSocket> socket, absl::Duration timeout)
    : socket_(std::move(socket)), timeout_(timeout) {
  sender_.Spawn([this](const std::stop_token&) { SendLoop(); });
}

void FrameChannel::PostBytes(std::string message, store::SharedBytes body) {
  const MutexLock lock(mutex_);
  if (closed_.stop_requested()) return;
  send_queue_.push_back({std::move(message), std::move(body)});
  if (send_queue_.size() == 1) changed_.NotifyAll();
}

absl::Status FrameChannel::AwaitQueueSpace() {
  const MutexLock lock(mutex_);
  while (send_queue_.size() >= kMaxQueuedFrames && !closed_.stop_requested()) changed_.Wait(mutex_);
  return closed_.stop_requested() ? absl::UnavailableError("the peer connection is closed")
                                  : absl::OkStatus();
}

absl::StatusOr<std::size_t> FrameChannel::ReceiveBytes(absl::Duration limit) {
  const absl::Time deadline = Clock::Real().Now() + limit;
  do {
    std::array<char, 8> sizes;
    RETURN_IF_ERROR(socket_->Read(sizes, timeout_));
    ByteReader reader({sizes.data(), sizes.size()});
    const std::size_t message_bytes = reader.Fixed32();
    const std::size_t body_bytes = reader.Fixed32();
    if (message_bytes > kMaxMessageBytes || body_bytes > kMaxBodyBytes) {
      return absl::UnavailableError("a frame is too large");
    }
    if (message_bytes + body_bytes == 0) continue;
    received_.resize(message_bytes);
    RETURN_IF_ERROR(socket_->Read(received_, timeout_));
    return body_bytes;
  } while (Clock::Real().Now() < deadline);
  return Error(Code::kDeadlineExceeded, "no reply for {}", absl::FormatDuration(limit));
}

void FrameChannel::SendLoop() {
  const std::stop_callback close_on_stop(closed(), [this] {
    socket_->Shutdown();
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  });
  for (bool open = true; open;) {
    std::vector<Frame> frames;
    {
      const MutexLock lock(mutex_);
      if (send_queue_.empty() && !closed_.stop_requested())
        changed_.WaitFor(mutex_, kHeartbeatInterval);
      open = !closed_.stop_requested();
      frames.swap(send_queue_);
      changed_.NotifyAll();
    }
    if (frames.empty()) frames.emplace_back();
    if (open && !Send(std::move(frames)).ok()) Close();
  }
}

absl::Status FrameChannel::Send(std::vector<Frame> frames) {
  std::string batch;
  for (Frame& frame : frames) {
    const store::SharedBytes body = std::move(frame.body);  // Freed as soon as it is sent.
    AppendFixed32(batch, frame.message.size());
    AppendFixed32(batch, body.bytes.size());
    batch += frame.message;
    const bool small = body.bytes.size() < kBatchBytes;
    if (small) batch.append(body.bytes.data(), body.bytes.size());
    if (small && batch.size() < kBatchBytes) continue;
    RETURN_IF_ERROR(socket_->Write(batch, timeout_));
    batch.clear();
    if (!small) RETURN_IF_ERROR(socket_->Write(body.bytes, timeout_));
  }
  return socket_->Write(batch, timeout_);
}

std::uint64_t ChecksumOf(const store::BlockKey& key, std::span<const char> block) {
  const std::uint64_t seed = XXH3_64bits_withSeed(key.object.data(), key.object.size(), key.index);
  return XXH3_64bits_withSeed(block.data(), block.size(), seed);
}

std::uint64_t ChecksumOf(std::span<const char> page) {
  return XXH3_64bits(page.data(), page.size());
}

}  // namespace warmset::peer
