#pragma once

// Messages to the kernel that answer no request. They need only the descriptor, not a session.

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "fuse/mount/connection.h"
#include "proto/handover.pb.h"

namespace warmset::fuse {

// Drops what the kernel knows of the names, their absence included, and their directories'
// listings. An empty name stands for the attributes of the inode in `directory`, which may be a
// file. Those go last, and its pages stay.
//
// For each name the kernel waits for the directory's lock, which a LOOKUP holds until it is
// answered, and on most kernels that wait cannot be killed. A process that died in it would keep
// its locks and sockets, and so keep out the very successor that could answer. So a child does the
// waiting, with nothing open but the device.
absl::Status Invalidate(const Connection& connection, const handover::Invalidations& names);

// Whether the kernel still has the inode. This never waits.
bool KernelKnows(const Connection& connection, std::uint64_t inode);

// Whether the kernel that sent this INIT request can Resend. It can from Linux 6.9 on.
bool CanResend(std::string_view init);

// Puts the requests that were read but not answered back in the kernel's queue.
absl::Status Resend(const Connection& connection);

}  // namespace warmset::fuse
