#pragma once

// What the operations of read-only and of writable mounts have in common.

#include <fuse_lowlevel.h>

#include <functional>

#include "fuse/server/dispatcher.h"

namespace warmset::fuse {

inline Dispatcher& DispatcherOf(fuse_req_t request) {
  return *static_cast<Dispatcher*>(fuse_req_userdata(request));
}

// The one place where a status becomes an errno. It is ENOENT only if it says so itself: otherwise
// only a lookup in a listed directory may say that a name is missing. OK is answered with 0.
// A writer is told when the origin denies it. For a reader that is a fault like any other.
enum class Party { kReader, kWriter };
void ReplyStatus(fuse_req_t request, const absl::Status& status, Party party = Party::kReader);

fuse_entry_param EntryOf(const volume::Attributes& attributes);
void ReplyAttributes(fuse_req_t request, const absl::StatusOr<volume::Attributes>& attributes);
void ReplyPieces(fuse_req_t request, const absl::StatusOr<volume::Volume::Pieces>& read);

// Answers with as many of the names that `list` gives as fit into `size` bytes.
void ReplyNames(fuse_req_t request, std::size_t size,
                const std::function<absl::Status(const volume::Volume::OnName&)>& list);

void ReplyFileSystem(fuse_req_t request, std::uint64_t free_bytes);

}  // namespace warmset::fuse
