// The rule here is as few messages as possible: none for a file in the page cache, and one READ for
// a small file on the disk. So the kernel keeps every answer until we tell it otherwise, and what
// has no handler (FLUSH, the xattr calls, LSEEK) gets an ENOSYS that the kernel remembers.

#include "fuse/server/operations.h"

#include <fuse_lowlevel.h>

#include <array>
#include <atomic>
#include <climits>
#include <string>

#include "base/log.h"
#include "fuse/server/dispatcher.h"

namespace warmset::fuse {
namespace {

using volume::Attributes;
using volume::Volume;

constexpr double kCacheSeconds = 365 * 24 * 3600;

// Misses hold these places until the origin answers, and hits need them too. The default is 12.
constexpr unsigned kBackgroundRequests = 8192;

Dispatcher& DispatcherOf(fuse_req_t request) {
  return *static_cast<Dispatcher*>(fuse_req_userdata(request));
}

// The one place where a status becomes an errno. It is never ENOENT: only a lookup in a listed
// folder may say that a name is missing.
void ReplyError(fuse_req_t request, const absl::Status& status) {
  static std::atomic<std::time_t> last_logged;
  if (const std::time_t now = std::time(nullptr); last_logged.exchange(now) != now) {
    LogWarning("a reader gets an error: {}", Message(status));
  }
  const bool gone = absl::IsNotFound(status) || absl::IsFailedPrecondition(status);
  fuse_reply_err(request, gone ? ESTALE : EIO);
}

struct stat StatOf(const Attributes& attributes) {
  struct stat result{};
  result.st_ino = attributes.inode;
  result.st_mode = attributes.mode;
  result.st_nlink = 1;  // For a folder, this tells `find` that subfolders are not counted.
  result.st_uid = attributes.uid;
  result.st_gid = attributes.gid;
  result.st_size = static_cast<off_t>(attributes.size);
  result.st_blocks = (result.st_size + 511) / 512;
  result.st_atim = result.st_mtim = result.st_ctim = absl::ToTimespec(attributes.modified);
  return result;
}

double SecondsToKeep(const Attributes& attributes) {
  return attributes.provisional ? 0 : kCacheSeconds;
}

// We see no OPEN, but every path that leads through a name with no time to live brings a LOOKUP.
fuse_entry_param EntryOf(const Attributes& attributes) {
  return {.ino = attributes.inode,
          .attr = StatOf(attributes),
          .attr_timeout = SecondsToKeep(attributes),
          .entry_timeout = attributes.always_fresh ? 0 : kCacheSeconds};
}

// Calls `answer` with the volume, now or once the folder has been listed.
template <typename Answer>
void InFolder(fuse_req_t request, fuse_ino_t folder, const Answer& answer) {
  Dispatcher& dispatcher = DispatcherOf(request);
  dispatcher.volume().WhenListed(
      folder, [request, answer, alive = dispatcher.shared_from_this()](const absl::Status& status) {
        if (status.ok()) return answer(alive->volume());
        ReplyError(request, absl::UnavailableError(status.message()));
      });
}

void Init(void* /*dispatcher*/, fuse_conn_info* connection) {
  // Left out on purpose: AUTO_INVAL_DATA, which checks attributes at each read, and
  // READDIRPLUS_AUTO, since a dataset that is listed is about to be opened.
  connection->want =
      connection->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_READDIRPLUS |
                             FUSE_CAP_EXPLICIT_INVAL_DATA | FUSE_CAP_CACHE_SYMLINKS);
  connection->max_write = 4096;
  connection->max_readahead = kRequestBytes;
  connection->max_background = connection->congestion_threshold = kBackgroundRequests;
}

// After one ENOSYS the kernel opens and closes without us, and keeps its pages in between.
void Open(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* /*file*/) {
  fuse_reply_err(request, ENOSYS);
}

void Lookup(fuse_req_t request, fuse_ino_t folder, const char* name) {
  if (std::string_view(name).size() > NAME_MAX) {
    fuse_reply_err(request, ENAMETOOLONG);
    return;
  }
  InFolder(request, folder, [request, folder, name = std::string(name)](Volume& volume) {
    volume.LookupAfresh(folder, name,
                        [request, alive = DispatcherOf(request).shared_from_this()](
                            const absl::StatusOr<Attributes>& found) {
                          if (!found.ok()) return ReplyError(request, found.status());
                          // Inode 0 says that there is no such name and, unlike ENOENT, is cached.
                          const fuse_entry_param entry = EntryOf(*found);
                          fuse_reply_entry(request, &entry);
                        });
  });
}

void ReplyAttributes(fuse_req_t request, const absl::StatusOr<Attributes>& attributes) {
  if (!attributes.ok()) return ReplyError(request, attributes.status());
  const struct stat result = StatOf(*attributes);
  fuse_reply_attr(request, &result, SecondsToKeep(*attributes));
}

void GetAttributes(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*file*/) {
  const absl::StatusOr<Attributes> attributes = DispatcherOf(request).volume().Stat(inode);
  if (!attributes.ok() || !attributes->provisional) return ReplyAttributes(request, attributes);
  // The kernel is about to check permissions. Waiting is better than refusing a rightful reader.
  InFolder(request, inode, [=](Volume& volume) { ReplyAttributes(request, volume.Stat(inode)); });
}

void ReadLink(fuse_req_t request, fuse_ino_t link) {
  const absl::StatusOr<std::string> target = DispatcherOf(request).volume().ReadLink(link);
  if (!target.ok()) return ReplyError(request, target.status());
  fuse_reply_readlink(request, target->c_str());
}

void List(fuse_req_t request, fuse_ino_t folder, std::size_t size, off_t cookie,
          fuse_file_info* /*file*/) {
  InFolder(request, folder, [=](Volume& volume) {
    std::string buffer(size, '\0');
    std::size_t used = 0;
    const absl::Status status = volume.List(
        folder, cookie, [&](const std::string& name, const Attributes& child, std::uint64_t next) {
          const fuse_entry_param entry = EntryOf(child);
          const std::size_t needed = fuse_add_direntry_plus(
              request, &buffer[used], size - used, name.c_str(), &entry, static_cast<off_t>(next));
          if (needed > size - used) return false;
          used += needed;
          return true;
        });
    if (!status.ok()) return ReplyError(request, status);
    fuse_reply_buf(request, buffer.data(), used);
  });
}

void Read(fuse_req_t request, fuse_ino_t file, std::size_t size, off_t offset,
          fuse_file_info* /*file*/) {
  Dispatcher& dispatcher = DispatcherOf(request);
  dispatcher.volume().Read(
      file, offset, size,
      [request, alive = dispatcher.shared_from_this()](const absl::StatusOr<Volume::Pieces>& read) {
        if (!read.ok()) return ReplyError(request, read.status());
        if (read->size() == 1) {  // Unlike the call below, this one allocates nothing.
          fuse_reply_buf(request, read->front().data(), read->front().size());
          return;
        }
        std::array<iovec, 2> pieces;
        std::ranges::transform(*read, pieces.begin(), [](std::span<const char> piece) {
          return iovec{const_cast<char*>(piece.data()), piece.size()};
        });
        fuse_reply_iov(request, pieces.data(), static_cast<int>(read->size()));
      });
}

void StatFileSystem(fuse_req_t request, fuse_ino_t /*inode*/) {
  const absl::StatusOr<index::State> state = DispatcherOf(request).volume().index().GetState();
  if (!state.ok()) return ReplyError(request, state.status());
  struct statvfs result{};
  result.f_bsize = result.f_frsize = store::kPageBytes;
  result.f_blocks = (state->bytes + store::kPageBytes - 1) / store::kPageBytes;
  result.f_files = state->files;
  result.f_namemax = NAME_MAX;
  fuse_reply_statfs(request, &result);
}

}  // namespace

const fuse_lowlevel_ops& Operations() {
  static_assert(kRequestBytes <= store::kBlockBytes && index::kRoot == FUSE_ROOT_ID);
  static constexpr fuse_lowlevel_ops kOperations{.init = Init,
                                                 .lookup = Lookup,
                                                 .getattr = GetAttributes,
                                                 .readlink = ReadLink,
                                                 .open = Open,
                                                 .read = Read,
                                                 .opendir = Open,
                                                 .statfs = StatFileSystem,
                                                 .readdirplus = List};
  return kOperations;
}

}  // namespace warmset::fuse
