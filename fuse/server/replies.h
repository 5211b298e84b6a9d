#pragma once

// Reply helpers that the handlers of read-only and writable mounts share.

#include <fuse_lowlevel.h>

#include <functional>

#include "fuse/server/dispatcher.h"

namespace warmset::fuse {

inline Dispatcher& DispatcherOf(fuse_req_t request) {
  return *static_cast<Dispatcher*>(fuse_req_userdata(request));
}

// ReplyStatus is the only place where a status becomes an errno. OK becomes 0. The errno is ENOENT
// only if the status explicitly carries it, because otherwise only a lookup in a listed directory
// may report a missing name. If the origin denies access, a writer gets EACCES and a reader gets
// EIO.
enum class Requester { kReader, kWriter };
void ReplyStatus(fuse_req_t request, const absl::Status& status,
                 Requester requester = Requester::kReader);

fuse_entry_param EntryOf(const volume::Attributes& attributes);
void ReplyAttributes(fuse_req_t request, const absl::StatusOr<volume::Attributes>& attributes);
void ReplyPieces(fuse_req_t request, const absl::StatusOr<volume::Volume::Pieces>& read);

// Replies with as many of the entries from `list` as fit in `size` bytes.
void ReplyNames(fuse_req_t request, std::size_t size,
                const std::function<absl::Status(const volume::Volume::OnName&)>& list);

// `other_bytes` are in use besides the volume's files.
void ReplyFileSystem(fuse_req_t request, std::uint64_t free_bytes, std::uint64_t other_bytes = 0);

}  // namespace warmset::fuse
