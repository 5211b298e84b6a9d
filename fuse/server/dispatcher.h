#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "cache/volume/volume.h"
#include "fuse/server/requests.h"

struct fuse_session;

namespace warmset::scratch {
class Layer;
}

namespace warmset::writing {
class Writer;
}

namespace warmset::fuse {

// Turns the kernel's requests into calls on a volume, and their results into replies. libfuse does
// the decoding and encoding, but none of the I/O. Safe to call from many threads, once INIT has
// been dispatched.
//
// A pending reply keeps the dispatcher alive, but not the volume or the writer. Those complete all
// pending replies before they are destroyed.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  // Facts about a request that libfuse does not pass to its handler.
  struct Call {
    std::uint64_t number = 0;  // Never 0, and unchanged when the request is replayed.
    bool repeated = false;     // A server that died may already have executed it.
  };

  // A request that may have to wait, for a thread or for the origin.
  struct Wait {
    // Call it before the request's work begins. If it returns false, the work must not begin.
    bool Begin() { return !decided.exchange(true); }

    std::stop_source stop;
    std::atomic<bool> decided = false;
  };

  // Describes the request that this thread is dispatching. Not valid on a read-only mount.
  static Call Current();

  // A writable mount has either a `writer` or a `layer`, and any other has neither.
  static absl::StatusOr<std::shared_ptr<Dispatcher>> Create(
      std::unique_ptr<Requests> requests, volume::Volume& volume, writing::Writer* writer = nullptr,
      std::shared_ptr<scratch::Layer> layer = nullptr);
  ~Dispatcher();

  // Replies to a cache hit before returning, and to a miss asynchronously.
  void Dispatch(std::string_view request);

  // Lets Cancel reach the request that this thread is dispatching, for as long as the result is
  // held. The result also keeps the dispatcher alive.
  std::shared_ptr<Wait> BeginWait();

  // Makes the request stop waiting. Returns true if its work had not begun, and now never will.
  bool Cancel(std::uint64_t unique);

  Requests& requests() { return *requests_; }
  volume::Volume& volume() { return volume_; }
  writing::Writer* writer() { return writer_; }
  scratch::Layer* layer() { return layer_.get(); }

 private:
  Dispatcher(std::unique_ptr<Requests> requests, volume::Volume& volume, writing::Writer* writer,
             std::shared_ptr<scratch::Layer> layer)
      : requests_(std::move(requests)),
        volume_(volume),
        writer_(writer),
        layer_(std::move(layer)) {}

  ssize_t WriteReply(std::span<iovec> reply);

  const std::unique_ptr<Requests> requests_;
  volume::Volume& volume_;
  writing::Writer* const writer_;
  const std::shared_ptr<scratch::Layer> layer_;
  fuse_session* session_ = nullptr;
  std::atomic<std::uint64_t> init_unique_ = 0;
  std::atomic<std::uint32_t> capabilities_ = 0;  // Those to turn on.

  Mutex mutex_;
  std::multimap<std::uint64_t, Wait> waits_ ABSL_GUARDED_BY(mutex_);  // By Call::number.
};

}  // namespace warmset::fuse
