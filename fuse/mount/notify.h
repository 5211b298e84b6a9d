#pragma once

// Messages to the kernel that answer no request. They need only the descriptor, not a session.

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "fuse/mount/connection.h"

namespace warmset::fuse {

// Drops what the kernel knows of `name` in `folder`, its absence included.
//
// This waits for the folder's lock, which a LOOKUP holds until it is answered, and the wait cannot
// be killed. So the server must never call it: if it died meanwhile, it could never finish dying.
absl::Status InvalidateName(const Connection& connection, std::uint64_t folder,
                            std::string_view name);

// Drops the folder's cached attributes and listing.
absl::Status InvalidateFolder(const Connection& connection, std::uint64_t folder);

// Whether the kernel still has the inode. Unlike the two above, this never waits.
bool KernelKnows(const Connection& connection, std::uint64_t inode);

// Whether the kernel that sent this INIT request can Resend. It can from Linux 6.9 on.
bool CanResend(std::string_view init);

// Puts the requests that were read but not answered back in the kernel's queue.
absl::Status Resend(const Connection& connection);

}  // namespace warmset::fuse
