#pragma once

// What the handlers of writable mounts and of mounts with a scratch layer share.

#include <fuse_lowlevel.h>

#include <cstdint>
#include <optional>

#include "absl/time/clock.h"
#include "cache/origin/mutator.h"
#include "fuse/server/replies.h"

namespace warmset::fuse {

// Lower than on a read-only mount: each request takes a journal slot, and writable slots are large.
inline constexpr unsigned kWritableBackgroundRequests = 512;

// The access time is not kept.
inline origin::AttributeChange AttributeChangeOf(const struct stat& wanted, int fields) {
  const auto has = [&](int field) { return (fields & field) != 0; };
  origin::AttributeChange change{.touch = has(FUSE_SET_ATTR_MTIME_NOW)};
  if (has(FUSE_SET_ATTR_MODE)) change.mode = wanted.st_mode & ALLPERMS;
  if (has(FUSE_SET_ATTR_UID)) change.uid = wanted.st_uid;
  if (has(FUSE_SET_ATTR_GID)) change.gid = wanted.st_gid;
  if (has(FUSE_SET_ATTR_MTIME) && !has(FUSE_SET_ATTR_SIZE)) {
    change.modified = change.touch ? absl::Now() : absl::TimeFromTimespec(wanted.st_mtim);
  }
  return change;
}

inline std::optional<std::uint64_t> SizeChangeOf(const struct stat& wanted, int fields) {
  if ((fields & FUSE_SET_ATTR_SIZE) == 0) return std::nullopt;
  return wanted.st_size;
}

// If the flags are not supported, replies with an error and returns false.
inline bool CheckRenameFlags(fuse_req_t request, unsigned flags) {
  if ((flags & ~RENAME_NOREPLACE) == 0) return true;
  ReplyStatus(
      request,
      origin::FileError(EINVAL, "rename flags other than RENAME_NOREPLACE are not supported"),
      Requester::kWriter);
  return false;
}

}  // namespace warmset::fuse
