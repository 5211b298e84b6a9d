#include "fuse/mount/notify.h"

#include <linux/fuse.h>

#include <set>
#include <string>
#include <vector>

#include "base/process.h"

namespace warmset::fuse {
namespace {

// From protocol 7.40, which is newer than Debian 12's headers.
constexpr int kNotifyResend = 7;

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Notification(int code, const std::string& body) {
  const auto length = static_cast<std::uint32_t>(sizeof(fuse_out_header) + body.size());
  return BytesOf(fuse_out_header{.len = length, .error = code}) + body;
}

std::string DropAttributes(std::uint64_t inode) {
  // A negative offset keeps the cached pages, so the kernel does not wait for any of them.
  return Notification(FUSE_NOTIFY_INVAL_INODE,
                      BytesOf(fuse_notify_inval_inode_out{.ino = inode, .off = -1}));
}

// Returns 0 or an errno. ENOENT means that the kernel has nothing cached.
int Send(int device, const std::string& notification) {
  return write(device, notification.data(), notification.size()) < 0 ? errno : 0;
}

// Runs in the forked child of a multithreaded process, so it may only make system calls.
[[noreturn]] void SendFromChildAndExit(int device, const std::vector<std::string>& notifications) {
  dup2(device, 0);
  closefrom(1);
  for (const std::string& notification : notifications) {
    const int error = Send(0, notification);
    if (error != 0 && error != ENOENT) _exit(error);
  }
  _exit(0);
}

}  // namespace

absl::Status Invalidate(const Connection& connection, const handover::Invalidations& names) {
  std::vector<std::string> notifications;
  std::set<std::uint64_t> pages(names.files().begin(), names.files().end());
  std::vector<std::uint64_t> attributes;
  for (const handover::Invalidations::Name& stale : names.names()) {
    if (stale.name().empty()) {
      attributes.push_back(stale.folder());
      continue;
    }
    const fuse_notify_inval_entry_out entry{
        .parent = stale.folder(), .namelen = static_cast<std::uint32_t>(stale.name().size())};
    notifications.push_back(
        Notification(FUSE_NOTIFY_INVAL_ENTRY, BytesOf(entry) + stale.name() + '\0'));
    pages.insert(stale.folder());
  }
  for (const std::uint64_t inode : pages) {
    notifications.push_back(
        Notification(FUSE_NOTIFY_INVAL_INODE, BytesOf(fuse_notify_inval_inode_out{.ino = inode})));
  }
  for (const std::uint64_t inode : attributes) notifications.push_back(DropAttributes(inode));

  const pid_t child = fork();
  if (child < 0) return ErrnoError("start a process");
  if (child == 0) SendFromChildAndExit(connection.device.get(), notifications);
  const absl::Status status = Reap(child);
  return connection.Alive() ? Annotate(status, "cannot invalidate names") : absl::OkStatus();
}

bool KernelKnows(const Connection& connection, std::uint64_t inode) {
  return Send(connection.device.get(), DropAttributes(inode)) != ENOENT;
}

absl::Status Resend(const Connection& connection) {
  const int error = Send(connection.device.get(), Notification(kNotifyResend, ""));
  return error == 0 ? absl::OkStatus()
                    : absl::ErrnoToStatus(error, "cannot make the kernel resend requests");
}

}  // namespace warmset::fuse
