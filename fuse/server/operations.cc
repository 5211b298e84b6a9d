// The goal is as few FUSE messages as possible: none for a file in the page cache, and one READ for
// a small file on the cache disk. So the kernel caches every reply until we invalidate it.
// Operations without a handler (FLUSH, the xattr calls, LSEEK) get ENOSYS, which the kernel
// remembers.

#include "fuse/server/operations.h"

#include <fuse_lowlevel.h>

#include <climits>
#include <string>

#include "fuse/server/replies.h"

namespace warmset::fuse {
namespace {
namespace read_only {

using volume::Attributes;
using volume::Volume;

// The limit on background requests in flight. A miss counts against it until the origin responds,
// and hits share the same limit. The kernel's default is 12.
constexpr unsigned kBackgroundRequests = 8192;

// Calls `handler` with the volume once the directory has been listed, which may be immediately.
template <typename Handler>
void InDirectory(fuse_req_t request, fuse_ino_t directory, const Handler& handler) {
  Dispatcher& dispatcher = DispatcherOf(request);
  dispatcher.volume().WhenListed(
      directory,
      [request, handler, alive = dispatcher.shared_from_this()](const absl::Status& status) {
        if (status.ok()) return handler(alive->volume());
        ReplyStatus(request, absl::UnavailableError(status.message()));
      });
}

void Init(void* dispatcher, fuse_conn_info* connection) {
  // Deliberately omitted: AUTO_INVAL_DATA, which checks attributes at each read, and
  // READDIRPLUS_AUTO, because the files of a listed dataset are about to be opened anyway.
  connection->want =
      connection->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_READDIRPLUS |
                             FUSE_CAP_EXPLICIT_INVAL_DATA | FUSE_CAP_CACHE_SYMLINKS);
  connection->max_write = static_cast<Dispatcher*>(dispatcher)->requests().max_write_bytes();
  connection->max_readahead = kRequestBytes;
  connection->max_background = connection->congestion_threshold = kBackgroundRequests;
}

// After one ENOSYS, the kernel opens and closes files without asking the server, and keeps their
// cached pages between opens.
void Open(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* /*file*/) {
  fuse_reply_err(request, ENOSYS);
}

void Lookup(fuse_req_t request, fuse_ino_t directory, const char* name) {
  if (std::string_view(name).size() > NAME_MAX) {
    fuse_reply_err(request, ENAMETOOLONG);
    return;
  }
  InDirectory(request, directory, [request, directory, name = std::string(name)](Volume& volume) {
    volume.LookupAndRevalidate(directory, name,
                               [request, alive = DispatcherOf(request).shared_from_this()](
                                   const absl::StatusOr<Attributes>& found) {
                                 if (!found.ok()) return ReplyStatus(request, found.status());
                                 // Inode 0 is a negative entry. Unlike ENOENT, it is cached.
                                 const fuse_entry_param entry = EntryOf(*found);
                                 fuse_reply_entry(request, &entry);
                               });
  });
}

void GetAttributes(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*file*/) {
  const absl::StatusOr<Attributes> attributes = DispatcherOf(request).volume().Stat(inode);
  if (!attributes.ok() || !attributes->provisional) return ReplyAttributes(request, attributes);
  // The kernel is about to check permissions. Wait for the real attributes, so that an authorised
  // reader is not denied.
  InDirectory(request, inode,
              [=](Volume& volume) { ReplyAttributes(request, volume.Stat(inode)); });
}

void ReadLink(fuse_req_t request, fuse_ino_t link) {
  const absl::StatusOr<std::string> target = DispatcherOf(request).volume().ReadLink(link);
  if (!target.ok()) return ReplyStatus(request, target.status());
  fuse_reply_readlink(request, target->c_str());
}

void List(fuse_req_t request, fuse_ino_t directory, std::size_t size, off_t cookie,
          fuse_file_info* /*file*/) {
  InDirectory(request, directory, [=](Volume& volume) {
    ReplyNames(request, size,
               [&](const Volume::OnName& visit) { return volume.List(directory, cookie, visit); });
  });
}

void Read(fuse_req_t request, fuse_ino_t file, std::size_t size, off_t offset,
          fuse_file_info* /*file*/) {
  Dispatcher& dispatcher = DispatcherOf(request);
  dispatcher.volume().Read(
      file, offset, size,
      [request, alive = dispatcher.shared_from_this()](const absl::StatusOr<Volume::Pieces>& read) {
        ReplyPieces(request, read);
      });
}

void StatFileSystem(fuse_req_t request, fuse_ino_t /*inode*/) {
  ReplyFileSystem(request, /*free_bytes=*/0);
}

}  // namespace read_only
}  // namespace

const fuse_lowlevel_ops& Operations() {
  static_assert(kRequestBytes <= store::kBlockBytes && index::kRoot == FUSE_ROOT_ID);
  static constexpr fuse_lowlevel_ops kOperations{.init = read_only::Init,
                                                 .lookup = read_only::Lookup,
                                                 .getattr = read_only::GetAttributes,
                                                 .readlink = read_only::ReadLink,
                                                 .open = read_only::Open,
                                                 .read = read_only::Read,
                                                 .opendir = read_only::Open,
                                                 .statfs = read_only::StatFileSystem,
                                                 .readdirplus = read_only::List};
  return kOperations;
}

}  // namespace warmset::fuse
