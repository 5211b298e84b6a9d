#pragma once

// Notifications to the kernel. They are not replies, so they need only the descriptor and no
// session.

#include <cstdint>

#include "base/status.h"
#include "fuse/mount/connection.h"
#include "proto/handover.pb.h"

namespace warmset::fuse {

// Drops the kernel's cached entries for the names, including negative entries, and the cached
// listings of their directories. An empty name invalidates only the attributes of the inode in the
// `folder` field, which may be a file. Attributes are invalidated last, and the inode's cached
// pages are kept. The pages of `files` are dropped, after the dirty ones have been written.
//
// For each name, the kernel waits for the directory's lock, which a LOOKUP holds until it gets its
// reply. On most kernels that wait is not killable. A process that was killed during the wait would
// keep its locks and sockets, and so block the successor that could send the reply. A child process
// therefore sends the notifications, with only the device open.
absl::Status Invalidate(const Connection& connection, const handover::Invalidations& names);

// Whether the kernel still caches the inode. Never blocks.
bool KernelKnows(const Connection& connection, std::uint64_t inode);

// Makes the kernel queue again the requests that were read but have no reply. It needs kResends.
absl::Status Resend(const Connection& connection);

}  // namespace warmset::fuse
