#include "fuse/server/dispatcher.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#include <tuple>
#include <utility>

#include "cache/write/writer.h"
#include "fuse/mount/capabilities.h"
#include "fuse/server/operations.h"

namespace warmset::fuse {
namespace {

thread_local Dispatcher::Call current_call;

}  // namespace

Dispatcher::Call Dispatcher::Current() { return current_call; }

absl::StatusOr<std::shared_ptr<Dispatcher>> Dispatcher::Create(
    std::unique_ptr<Requests> requests, volume::Volume& volume, writing::Writer* writer,
    std::shared_ptr<scratch::Layer> layer) {
  const fuse_lowlevel_ops& operations = layer               ? ScratchOperations()
                                        : writer != nullptr ? WritableOperations()
                                                            : Operations();
  std::shared_ptr<Dispatcher> dispatcher(
      new Dispatcher(std::move(requests), volume, writer, std::move(layer)));

  char name[] = "warmset";
  char* words[] = {name, nullptr};
  fuse_args arguments{.argc = 1, .argv = words};
  dispatcher->session_ =
      fuse_session_new(&arguments, &operations, sizeof(fuse_lowlevel_ops), dispatcher.get());
  fuse_opt_free_args(&arguments);
  if (dispatcher->session_ == nullptr)
    return absl::InternalError("cannot create a libfuse session");

  const fuse_custom_io io{.writev =
                              [](int, iovec* pieces, int count, void* self) {
                                return static_cast<Dispatcher*>(self)->WriteReply(
                                    {pieces, static_cast<std::size_t>(count)});
                              },
                          // libfuse requires a read function, but only its own loop would call it.
                          .read = [](int, void*, std::size_t, void*) -> ssize_t { std::abort(); }};
  // libfuse also requires a descriptor, which it closes.
  Fd device(fcntl(dispatcher->requests().connection().device.get(), F_DUPFD_CLOEXEC, 0));
  if (fuse_session_custom_io(dispatcher->session_, &io, device.get()) != 0) {
    return ErrnoError("give libfuse a connection");
  }
  std::ignore = device.Release();
  return dispatcher;
}

Dispatcher::~Dispatcher() {
  if (session_ != nullptr) fuse_session_destroy(session_);
}

void Dispatcher::Dispatch(std::string_view request) {
  if (IsInit(request)) {
    init_unique_ = UniqueOf(request);
    // A mount that allows ID mapping tells the server who is calling only when a name is created.
    if (Offers(request, kMapsIds) && (writer_ == nullptr || !writer_->acts_as_callers()))
      capabilities_ |= kMapsIds;
    // Until Linux 6.9, which also brought kResends, msync failed on such a mapping.
    if (Offers(request, kMapsDirectFiles) && Offers(request, kResends) && writer_ != nullptr)
      capabilities_ |= kMapsDirectFiles;
  }
  if (requests_->writable())
    current_call = {UniqueOf(request) & ~kResentBit, requests_->IsRepeated(request)};
  const fuse_buf buffer{.size = request.size(), .mem = const_cast<char*>(request.data())};
  fuse_session_process_buf(session_, &buffer);
}

std::shared_ptr<Dispatcher::Wait> Dispatcher::BeginWait() {
  const MutexLock lock(mutex_);
  const auto wait =
      waits_.emplace(std::piecewise_construct, std::tuple(current_call.number), std::tuple());
  return {&wait->second, [self = shared_from_this(), wait](Wait*) {
            const MutexLock again(self->mutex_);
            self->waits_.erase(wait);
          }};
}

bool Dispatcher::Cancel(std::uint64_t unique) {
  std::stop_source stop(std::nostopstate);
  bool never_began = false;
  {
    const MutexLock lock(mutex_);
    const auto found = waits_.find(unique & ~kResentBit);
    if (found == waits_.end()) return false;
    never_began = found->second.Begin();
    stop = found->second.stop;
  }
  stop.request_stop();
  return never_began;
}

ssize_t Dispatcher::WriteReply(std::span<iovec> reply) {
  const auto* header = static_cast<const fuse_out_header*>(reply[0].iov_base);
  if (header->unique != init_unique_ || reply.size() != 2 ||
      reply[1].iov_len != sizeof(fuse_init_out)) {
    return requests_->SendReply(reply);
  }
  // Patch settings into the INIT reply that libfuse 3.14 cannot express. Without
  // FUSE_PARALLEL_DIROPS, one slow lookup stalls its whole directory. And libfuse would derive
  // max_pages, which limits reads, from the maximum write size, which we keep smaller.
  auto* init = static_cast<fuse_init_out*>(reply[1].iov_base);
  init->flags |= FUSE_PARALLEL_DIROPS | (capabilities_ != 0 ? FUSE_INIT_EXT : 0);
  init->flags2 |= capabilities_;
  init->max_pages = kRequestBytes / getpagesize();
  const ssize_t sent = requests_->SendReply(reply);
  // The kernel takes only the first server's reply, which may be that of an earlier release.
  if (sent > 0 && (capabilities_ & kMapsDirectFiles) != 0)
    requests_->journal().NoteMapsDirectFiles();
  return sent;
}

}  // namespace warmset::fuse
