// The goal is as few FUSE messages as possible: none for a file in the page cache, and one READ for
// a small file on the cache disk. So the kernel caches every reply until we invalidate it.
// Operations without a handler (FLUSH, the xattr calls, LSEEK) get ENOSYS, which the kernel
// remembers.

#include "fuse/server/operations.h"

#include <fuse_lowlevel.h>

#include "fuse/server/read_handlers.h"

namespace warmset::fuse {
namespace {
namespace read_only {

// The limit on background requests in flight. A miss counts against it until the origin responds,
// and hits share the same limit. The kernel's default is 12.
constexpr unsigned kBackgroundRequests = 8192;

volume::Volume& VolumeOf(Dispatcher& dispatcher) { return dispatcher.volume(); }
using Handlers = ReadHandlers<VolumeOf>;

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

void StatFileSystem(fuse_req_t request, fuse_ino_t /*inode*/) {
  ReplyFileSystem(request, /*free_bytes=*/0);
}

}  // namespace read_only
}  // namespace

const fuse_lowlevel_ops& Operations() {
  static_assert(kRequestBytes <= store::kBlockBytes && index::kRoot == FUSE_ROOT_ID);
  static constexpr fuse_lowlevel_ops kOperations{.init = read_only::Init,
                                                 .lookup = read_only::Handlers::Lookup,
                                                 .getattr = read_only::Handlers::GetAttributes,
                                                 .readlink = read_only::Handlers::ReadLink,
                                                 .open = read_only::Open,
                                                 .read = read_only::Handlers::Read,
                                                 .opendir = read_only::Open,
                                                 .statfs = read_only::StatFileSystem,
                                                 .readdirplus = read_only::Handlers::List};
  return kOperations;
}

}  // namespace warmset::fuse
