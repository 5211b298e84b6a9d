#include "fuse/mount/connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <random>

#include "base/files.h"
#include "base/log.h"
#include "base/net/channel.h"
#include "base/process.h"
#include "fuse/mount/journal.h"
#include "fuse/mount/mount_table.h"

namespace warmset::fuse {
namespace {

constexpr const char* kFusermount = "fusermount3";
constexpr unsigned long kMountFlags = MS_NOSUID | MS_NODEV | MS_NOATIME;

// A larger value does not speed up sequential reads. It would slow down random access to a mapped
// file, because each page fault reads this much.
constexpr int kReadAheadKiB = 512;

// Until a policy is loaded, every process has the label "kernel", and the option `context` fails.
bool HasSelinuxPolicy() {
  return ReadFile("/proc/self/attr/current").value_or("").find(':') != std::string::npos &&
         access("/sys/fs/selinux", F_OK) == 0;
}

absl::StatusOr<Fd> MountAsRoot(const MountOptions& how, const std::string& path) {
  ASSIGN_OR_RETURN(Fd device, OpenFile("/dev/fuse", O_RDWR));
  // The server may see no OPEN, so only default_permissions enforces file modes under allow_other.
  std::string options = fmt::format(
      "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", device.get());
  if (!how.selinux_context.empty() && HasSelinuxPolicy())
    options += fmt::format(R"(,context="{}")", how.selinux_context);
  // With a read-only superblock, opening for writing fails with EROFS, which tells LMDB to work
  // without its lock file. It also keeps reads from invalidating the cached attributes by updating
  // atime.
  const unsigned long flags = kMountFlags | (how.writable ? 0 : MS_RDONLY);
  if (mount(how.source.c_str(), path.c_str(), kMountType, flags, options.c_str()) != 0) {
    return ErrnoError("mount on {}", path);
  }
  return device;
}

// The setuid helper makes the mount as this user, and sends the descriptor back.
absl::StatusOr<Fd> MountAsUser(const MountOptions& how, const std::string& path) {
  std::string options =
      fmt::format("{},{}nosuid,nodev,noatime,default_permissions,subtype=warmset,fsname=",
                  how.writable ? "rw" : "ro", how.allow_other ? "allow_other," : "");
  for (const char c : how.source) {
    if (c == ',' || c == '\\') options += '\\';
    options += c;
  }
  ASSIGN_OR_RETURN(auto sockets, SocketPair());
  ASSIGN_OR_RETURN(const pid_t helper, Spawn(kFusermount, {kFusermount, "-o", options, "--", path},
                                             Fd(std::move(sockets.second)),
                                             {fmt::format("_FUSE_COMMFD={}", kInheritedFd)}));
  RETURN_IF_ERROR(Annotate(Reap(helper), "{} cannot mount on {}", kFusermount, path));
  std::array<char, 1> byte;
  std::vector<Fd> fds;
  RETURN_IF_ERROR(ReceiveWithFds(sockets.first, byte, fds).status());
  if (fds.empty()) return Error(Code::kInternal, "{} sent no descriptor", kFusermount);
  return std::move(fds.front());
}

absl::Status DetachTopmost(const std::string& path) {
  if (geteuid() == 0) {
    const bool detached = umount2(path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0;
    return detached ? absl::OkStatus() : ErrnoError("unmount {}", path);
  }
  ASSIGN_OR_RETURN(const pid_t helper, Spawn(kFusermount, {kFusermount, "-uz", "--", path}));
  return Annotate(Reap(helper), "{} cannot unmount {}", kFusermount, path);
}

// Sets the read-only flag before attaching the mount, because a remount does not affect the copies
// that propagate to other namespaces. Before Linux 5.12, the container runtime has to make those
// copies read-only.
bool BindReadOnly(const std::string& from, const std::string& to) {
  const Fd tree(open_tree(AT_FDCWD, from.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  mount_attr change{.attr_set = MOUNT_ATTR_RDONLY};
  if (tree.valid() && mount_setattr(tree.get(), "", AT_EMPTY_PATH, &change, sizeof change) == 0) {
    return move_mount(tree.get(), "", AT_FDCWD, to.c_str(), MOVE_MOUNT_F_EMPTY_PATH) == 0;
  }
  return errno == ENOSYS && mount(from.c_str(), to.c_str(), nullptr, MS_BIND, nullptr) == 0 &&
         mount(nullptr, to.c_str(), nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY | kMountFlags,
               nullptr) == 0;
}

// Must run before INIT, which can only lower the kernel's read-ahead from the value set here.
void RaiseReadAhead(dev_t device) {
  const absl::StatusOr<Fd> setting = OpenFile(
      fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", major(device), minor(device)), O_WRONLY);
  const absl::Status status =
      setting.ok() ? WriteAll(setting->get(), std::to_string(kReadAheadKiB)) : setting.status();
  if (!status.ok()) LogInfo("large files will be read in smaller requests: {}", Message(status));
}

}  // namespace

std::string UniqueName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

bool Connection::Alive() const {
  pollfd watch{.fd = device.get()};
  return poll(&watch, 1, 0) <= 0;  // With no events requested, only POLLERR is reported.
}

absl::StatusOr<std::shared_ptr<const Connection>> Mount(const MountOptions& options,
                                                        const std::string& path) {
  auto connection = std::make_shared<Connection>();
  connection->id = UniqueName();
  connection->volume_id = options.volume_id;
  ASSIGN_OR_RETURN(connection->journal, Journal::Create(options.writable, options.scratch_bytes));
  ASSIGN_OR_RETURN(connection->device,
                   geteuid() == 0 ? MountAsRoot(options, path) : MountAsUser(options, path));

  const absl::StatusOr<std::optional<MountEntry>> entry = FindMount(path);
  if (!entry.ok() || !entry->has_value()) {
    DetachTopmost(path).IgnoreError();
    return Error(Code::kInternal, "the new mount on {} is not in the mount table", path);
  }
  connection->mount_device = (*entry)->device;
  if (geteuid() == 0) RaiseReadAhead(connection->mount_device);
  return connection;
}

absl::Status BindMount(const std::string& from, const std::string& to, bool read_only) {
  const bool bound = read_only ? BindReadOnly(from, to)
                               : mount(from.c_str(), to.c_str(), nullptr, MS_BIND, nullptr) == 0;
  return bound ? absl::OkStatus() : ErrnoError("bind {} to {}", from, to);
}

absl::Status Unmount(const std::string& path) {
  absl::Status status;
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<MountEntry> mount, FindMount(path));
    // Even if our attempt failed: another process got there first.
    if (!mount) return absl::OkStatus();
    RETURN_IF_ERROR(status);
    status = DetachTopmost(mount->path);
  }
}

absl::Status Abort(const std::string& path) {
  // A forced unmount first aborts the connection. It then fails with EBUSY, because `pin` is open.
  ASSIGN_OR_RETURN(const Fd pin, OpenFile(path, O_PATH | O_NOFOLLOW));
  const bool aborted = umount2(path.c_str(), MNT_FORCE | UMOUNT_NOFOLLOW) == 0 || errno == EBUSY;
  return aborted ? absl::OkStatus() : ErrnoError("abort the mount on {}", path);
}

}  // namespace warmset::fuse
