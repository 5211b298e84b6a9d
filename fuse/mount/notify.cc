#include "fuse/mount/notify.h"

#include <linux/fuse.h>

#include <cstring>
#include <string>

namespace warmset::fuse {
namespace {

// From protocol 7.40, which is newer than Debian 12's headers.
constexpr int kNotifyResend = 7;
constexpr std::uint32_t kHasResend = 1U << (39 - 32);  // In flags2.

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// NotFound if the kernel has nothing cached, or is no longer there to cache anything.
absl::Status Notify(const Connection& connection, int code, const std::string& body) {
  const auto length = static_cast<std::uint32_t>(sizeof(fuse_out_header) + body.size());
  const std::string message = BytesOf(fuse_out_header{.len = length, .error = code}) + body;
  if (write(connection.device.get(), message.data(), message.size()) >= 0) return absl::OkStatus();
  const absl::Status error = ErrnoError("send notification {} to the kernel", code);
  return connection.Alive() ? error : absl::NotFoundError("it is unmounted");
}

absl::Status Invalidate(const Connection& connection, int code, const std::string& body) {
  const absl::Status status = Notify(connection, code, body);
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace

absl::Status InvalidateName(const Connection& connection, std::uint64_t folder,
                            std::string_view name) {
  const fuse_notify_inval_entry_out entry{.parent = folder,
                                          .namelen = static_cast<std::uint32_t>(name.size())};
  return Invalidate(connection, FUSE_NOTIFY_INVAL_ENTRY, BytesOf(entry).append(name) + '\0');
}

absl::Status InvalidateFolder(const Connection& connection, std::uint64_t folder) {
  return Invalidate(connection, FUSE_NOTIFY_INVAL_INODE,
                    BytesOf(fuse_notify_inval_inode_out{.ino = folder}));
}

bool KernelKnows(const Connection& connection, std::uint64_t inode) {
  // A negative offset spares the pages, and so waits for none.
  const fuse_notify_inval_inode_out attributes{.ino = inode, .off = -1};
  return !absl::IsNotFound(Notify(connection, FUSE_NOTIFY_INVAL_INODE, BytesOf(attributes)));
}

bool CanResend(std::string_view init) {
  if (init.size() < sizeof(fuse_in_header)) return false;
  fuse_init_in offer{};
  init.copy(reinterpret_cast<char*>(&offer), sizeof offer, sizeof(fuse_in_header));
  return (offer.flags & FUSE_INIT_EXT) != 0 && (offer.flags2 & kHasResend) != 0;
}

absl::Status Resend(const Connection& connection) { return Notify(connection, kNotifyResend, ""); }

}  // namespace warmset::fuse
