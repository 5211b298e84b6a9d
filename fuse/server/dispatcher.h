#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "cache/volume/volume.h"
#include "fuse/server/requests.h"

struct fuse_session;

namespace warmset::fuse {

// Turns the kernel's requests into calls on a volume, and their results into answers. libfuse does
// the decoding and encoding, but none of the I/O. Safe to call from many threads, once INIT has
// been dispatched.
//
// An answer that is still to come keeps the dispatcher alive. It does not keep the volume, which
// gives all such answers before it goes.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  static absl::StatusOr<std::shared_ptr<Dispatcher>> Create(std::unique_ptr<Requests> requests,
                                                            volume::Volume& volume);
  ~Dispatcher();

  // Answers a hit before it returns, and a miss later.
  void Dispatch(std::string& request);

  Requests& requests() { return *requests_; }
  volume::Volume& volume() { return volume_; }

 private:
  Dispatcher(std::unique_ptr<Requests> requests, volume::Volume& volume)
      : requests_(std::move(requests)), volume_(volume) {}

  ssize_t Write(std::span<iovec> reply);

  const std::unique_ptr<Requests> requests_;
  volume::Volume& volume_;
  fuse_session* session_ = nullptr;
  std::atomic<std::uint64_t> init_unique_ = 0;
};

}  // namespace warmset::fuse
