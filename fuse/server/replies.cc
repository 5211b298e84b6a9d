#include "fuse/server/replies.h"

#include <atomic>
#include <climits>
#include <vector>

#include "base/log.h"
#include "cache/origin/mutator.h"

namespace warmset::fuse {
namespace {

using volume::Attributes;

constexpr double kCacheSeconds = 365 * 24 * 3600;

int ToErrno(const absl::Status& status, Requester requester) {
  if (const std::optional<int> error = origin::ErrnoOf(status)) return *error;
  if (origin::IsVersionGone(status)) return ESTALE;
  // Its caller was killed. EINTR makes the kernel look up the names again, which may have changed.
  if (absl::IsCancelled(status) && requester == Requester::kWriter) return EINTR;
  const bool denied = absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status);
  return denied && requester == Requester::kWriter ? EACCES : EIO;
}

struct stat StatOf(const Attributes& attributes) {
  struct stat result{};
  result.st_ino = attributes.inode;
  result.st_mode = attributes.mode;
  result.st_nlink = attributes.links;
  result.st_uid = attributes.uid;
  result.st_gid = attributes.gid;
  result.st_size = static_cast<off_t>(attributes.size);
  result.st_blocks = (result.st_size + 511) / 512;
  result.st_atim = result.st_mtim = absl::ToTimespec(attributes.modified);
  result.st_ctim = absl::ToTimespec(attributes.changed.value_or(attributes.modified));
  return result;
}

double SecondsToKeep(const Attributes& attributes) {
  return attributes.provisional ? 0 : kCacheSeconds;
}

}  // namespace

void ReplyStatus(fuse_req_t request, const absl::Status& status, Requester requester) {
  const int error = status.ok() ? 0 : ToErrno(status, requester);
  // These errors are routine, so they are not logged.
  const bool common = error == 0 || error == ENOENT || error == EEXIST || error == ENOTEMPTY;
  static std::atomic<std::time_t> last_logged;
  if (const std::time_t now = std::time(nullptr); !common && last_logged.exchange(now) != now) {
    LogWarning("a {} gets an error: {}", requester == Requester::kReader ? "reader" : "writer",
               Message(status));
  }
  fuse_reply_err(request, error);
}

// The server may see no OPEN. But an entry timeout of 0 makes the kernel send a LOOKUP each time it
// resolves a path through that name.
fuse_entry_param EntryOf(const Attributes& attributes) {
  if (attributes.type_unknown) return {.attr = {.st_ino = attributes.inode}};
  const double name_seconds = attributes.name_lifetime == absl::InfiniteDuration()
                                  ? kCacheSeconds
                                  : absl::ToDoubleSeconds(attributes.name_lifetime);
  return {.ino = attributes.inode,
          .attr = StatOf(attributes),
          .attr_timeout = SecondsToKeep(attributes),
          .entry_timeout = attributes.always_fresh ? 0 : name_seconds};
}

void ReplyAttributes(fuse_req_t request, const absl::StatusOr<Attributes>& attributes) {
  if (!attributes.ok()) return ReplyStatus(request, attributes.status());
  const struct stat result = StatOf(*attributes);
  fuse_reply_attr(request, &result, SecondsToKeep(*attributes));
}

void ReplyPieces(fuse_req_t request, const absl::StatusOr<volume::Volume::Pieces>& read) {
  if (!read.ok()) return ReplyStatus(request, read.status());
  if (read->size() == 1) {  // Unlike fuse_reply_iov, fuse_reply_buf does not allocate.
    fuse_reply_buf(request, read->front().data(), read->front().size());
    return;
  }
  std::vector<iovec> pieces(read->size());
  std::ranges::transform(*read, pieces.begin(), [](std::span<const char> piece) {
    return iovec{const_cast<char*>(piece.data()), piece.size()};
  });
  fuse_reply_iov(request, pieces.data(), static_cast<int>(read->size()));
}

void ReplyNames(fuse_req_t request, std::size_t size,
                const std::function<absl::Status(const volume::Volume::OnName&)>& list) {
  std::string buffer(size, '\0');
  std::size_t used = 0;
  const absl::Status status =
      list([&](const std::string& name, const Attributes& child, std::uint64_t next) {
        const fuse_entry_param entry = EntryOf(child);
        const std::size_t needed = fuse_add_direntry_plus(
            request, &buffer[used], size - used, name.c_str(), &entry, static_cast<off_t>(next));
        if (needed > size - used) return false;
        used += needed;
        return true;
      });
  if (!status.ok()) return ReplyStatus(request, status);
  fuse_reply_buf(request, buffer.data(), used);
}

void ReplyFileSystem(fuse_req_t request, std::uint64_t free_bytes, std::uint64_t other_bytes) {
  const absl::StatusOr<volume::Volume::Totals> totals = DispatcherOf(request).volume().GetTotals();
  if (!totals.ok()) return ReplyStatus(request, totals.status());
  struct statvfs result{};
  result.f_bsize = result.f_frsize = store::kPageBytes;
  result.f_bfree = result.f_bavail = result.f_ffree = result.f_favail =
      free_bytes / store::kPageBytes;
  result.f_blocks =
      (totals->bytes + other_bytes + store::kPageBytes - 1) / store::kPageBytes + result.f_bfree;
  result.f_files = totals->files + result.f_ffree;
  result.f_namemax = NAME_MAX;
  fuse_reply_statfs(request, &result);
}

}  // namespace warmset::fuse
