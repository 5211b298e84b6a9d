#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/net/tls.h"
#include "base/threads.h"
#include "cache/store/block.h"

namespace warmset::peer {

// A connection between two nodes that carries frames. A frame is a protobuf message and a body of
// raw bytes. Any thread may post, but only one may receive.
//
// Frames that queue up during a write are sent together in the next write, which batches small
// files. An idle end sends empty frames as heartbeats, so silence means that the peer is dead.
class FrameChannel {
 public:
  // `timeout` limits the time without any frame from the peer, and the wait for the peer to read.
  FrameChannel(std::unique_ptr<TlsSocket> socket, absl::Duration timeout);
  ~FrameChannel() { Close(); }

  // Queues a frame without blocking. If the channel is closed, the frame is dropped.
  template <typename Message>
  void Post(const Message& message, store::SharedBytes body = {}) {
    PostBytes(message.SerializeAsString(), std::move(body));
  }

  // Blocks until the send queue is short. Returns Unavailable if the channel is closed.
  absl::Status AwaitQueueSpace();

  // Returns the size of the body, all of which must be read before the next frame.
  //   DeadlineExceeded: the peer is alive, but has sent only heartbeats for `limit`.
  template <typename Message>
  absl::StatusOr<std::size_t> Receive(Message& message,
                                      absl::Duration limit = absl::InfiniteDuration()) {
    ASSIGN_OR_RETURN(const std::size_t body_bytes, ReceiveBytes(limit));
    if (!message.ParseFromString(received_))
      return absl::UnavailableError("cannot parse a frame from the peer");
    return body_bytes;
  }
  absl::Status ReadBody(std::span<char> out) { return socket_->Read(out, timeout_); }

  void Close() { closed_.request_stop(); }
  std::stop_token closed() const { return closed_.get_token(); }

  const std::string& peer_name() const { return socket_->peer_name(); }

 private:
  struct Frame {
    std::string message;
    store::SharedBytes body;
  };

  void PostBytes(std::string message, store::SharedBytes body);
  absl::StatusOr<std::size_t> ReceiveBytes(absl::Duration limit);
  void SendLoop();
  absl::Status Send(std::vector<Frame> frames);

  const std::unique_ptr<TlsSocket> socket_;
  const absl::Duration timeout_;
  std::string received_;
  std::stop_source closed_;

  Mutex mutex_;
  CondVar changed_;
  std::vector<Frame> send_queue_ ABSL_GUARDED_BY(mutex_);

  ThreadGroup sender_;
};

// The checksum sent with a block. It covers the key, so one block cannot be mistaken for another.
std::uint64_t ChecksumOf(const store::BlockKey& key, std::span<const char> block);
std::uint64_t ChecksumOf(std::span<const char> page);

}  // namespace warmset::peer
