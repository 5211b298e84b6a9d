#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>

#include "base/fd.h"
#include "base/status.h"

namespace warmset::fuse {

// The maximum size of one READ request, and of the kernel's read-ahead. The kernel reads up to
// twice this much past the end of what a reader asks for, such as a Parquet column. A mount that
// was taken over from release 1 keeps its limit of 1 MiB.
inline constexpr std::size_t kRequestBytes = 512 << 10;

// Returns a random name that is unique among all processes on this node.
std::string UniqueName();

// The user-space end of one FUSE mount. The mount lives as long as any process has `device` open.
// While no process reads the device, calls on the mount block. Once the last descriptor is closed,
// they fail permanently.
struct Connection {
  std::string id;  // Never used for another connection.
  std::string volume_id;
  dev_t mount_device = 0;  // The st_dev of the mount, and of every bind mount of it.
  Fd device;               // /dev/fuse
  Fd journal;              // See journal.h.

  // False once the mount is unmounted everywhere, or aborted.
  bool Alive() const;
};

struct MountOptions {
  std::string volume_id;
  std::string source;  // What the mount table shows.
  bool writable = false;
  // If not 0, a writable mount's changes go to a scratch layer of this size, and not to the volume.
  std::uint64_t scratch_bytes = 0;
  // Gives other users access to a mount that root did not make, which requires `user_allow_other`
  // in /etc/fuse.conf. A mount made by root always allows other users. File modes apply in both
  // cases.
  bool allow_other = false;
  // The SELinux label of all files, for a mount that root makes. Ignored where SELinux is disabled.
  std::string selinux_context;
};

// Mounts a volume on the directory `path`. Any access to `path` blocks until a server has the
// connection.
absl::StatusOr<std::shared_ptr<const Connection>> Mount(const MountOptions& options,
                                                        const std::string& path);

// The following functions send no request to the server, so they work when it is dead or frozen.

// Bind-mounts `from` on the directory `to`.
absl::Status BindMount(const std::string& from, const std::string& to, bool read_only);

// Detaches every warmset mount at `path`. Returns OK if there is none. Open files keep working.
absl::Status Unmount(const std::string& path);

// Fails all pending and future requests of the mount at `path`, but does not unmount it.
absl::Status Abort(const std::string& path);

}  // namespace warmset::fuse
