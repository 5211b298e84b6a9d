#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "base/fd.h"
#include "base/status.h"

namespace warmset::fuse {

// The most that one READ asks for, and how far the kernel reads ahead.
inline constexpr std::size_t kRequestBytes = 1 << 20;

// A name that no process on this node has had from here, or will have.
std::string UniqueName();

// The user-space end of one FUSE mount. The mount lives for as long as any process has `device`
// open: while nobody reads it, its users wait, and when the last copy is closed they fail for good.
struct Connection {
  std::string id;  // Never used for another connection.
  std::string volume_id;
  dev_t mount_device = 0;  // The st_dev of the mount, and of every bind mount of it.
  Fd device;               // /dev/fuse
  Fd journal;              // See journal.h.

  // False once it is unmounted everywhere, or aborted.
  bool Alive() const;
};

struct MountOptions {
  std::string volume_id;
  std::string source;  // What the mount table shows.
  bool writable = false;
  // Lets other users into a mount that is not root's, which takes `user_allow_other` in
  // /etc/fuse.conf. They are always let into root's. Either way the files' modes apply.
  bool allow_other = false;
};

// Mounts a volume on the directory `path`. Nothing answers yet, so do not touch `path` until a
// server has the connection.
absl::StatusOr<std::shared_ptr<const Connection>> Mount(const MountOptions& options,
                                                        const std::string& path);

// None of these asks the server anything, so they work when it is dead or frozen.

// Shows the mount at `from` on the directory `to` as well.
absl::Status BindMount(const std::string& from, const std::string& to, bool read_only);

// Detaches every mount of ours at `path`, and is OK if there is none. Open files live on.
absl::Status Unmount(const std::string& path);

// Fails every request of the mount at `path`, waiting or still to come. It stays mounted.
absl::Status Abort(const std::string& path);

}  // namespace warmset::fuse
