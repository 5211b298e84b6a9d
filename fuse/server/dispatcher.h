#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "cache/volume/volume.h"
#include "fuse/server/requests.h"

struct fuse_session;

namespace warmset::writing {
class Writer;
}

namespace warmset::fuse {

// Turns the kernel's requests into calls on a volume, and their results into answers. libfuse does
// the decoding and encoding, but none of the I/O. Safe to call from many threads, once INIT has
// been dispatched.
//
// An answer that is still to come keeps the dispatcher alive. It does not keep the volume or
// the writer, which give all such answers before they go.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  // What libfuse does not tell a handler of its request.
  struct Call {
    std::uint64_t number = 0;  // The same each time that it comes, and never 0.
    bool repeated = false;     // A server that died may have carried it out.
  };

  // Of the request that this thread is dispatching, if its mount is writable.
  static Call Current();

  // `writer` is null unless the mount is writable.
  static absl::StatusOr<std::shared_ptr<Dispatcher>> Create(std::unique_ptr<Requests> requests,
                                                            volume::Volume& volume,
                                                            writing::Writer* writer = nullptr);
  ~Dispatcher();

  // Answers a hit before it returns, and a miss later.
  void Dispatch(std::string& request);

  Requests& requests() { return *requests_; }
  volume::Volume& volume() { return volume_; }
  writing::Writer* writer() { return writer_; }

 private:
  Dispatcher(std::unique_ptr<Requests> requests, volume::Volume& volume, writing::Writer* writer)
      : requests_(std::move(requests)), volume_(volume), writer_(writer) {}

  ssize_t Write(std::span<iovec> reply);

  const std::unique_ptr<Requests> requests_;
  volume::Volume& volume_;
  writing::Writer* const writer_;
  fuse_session* session_ = nullptr;
  std::atomic<std::uint64_t> init_unique_ = 0;
};

}  // namespace warmset::fuse
