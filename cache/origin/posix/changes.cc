#include "cache/origin/posix/changes.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/config/units.h"
#include "base/files.h"
#include "base/text.h"
#include "cache/origin/posix/account.h"
#include "cache/origin/posix/calls.h"

namespace warmset::origin {
namespace {

// So that no one call takes long enough to look like a hang.
constexpr std::uint64_t kBytesPerSync = 256 * kMiB;

// The share may be mounted elsewhere without nosuid.
constexpr std::uint32_t kFileBits = ALLPERMS & ~(S_ISUID | S_ISGID);

constexpr auto kUnchanged = static_cast<uid_t>(-1);

bool IsOutage(int error) {
  return error == EIO || error == ESTALE || error == ENOTCONN || error == ETIMEDOUT ||
         error == EINTR || error == EAGAIN || error == ESHUTDOWN || error == EMFILE;
}

std::array<timespec, 2> TimesOf(absl::Time modified) {
  return {timespec{.tv_nsec = UTIME_OMIT}, absl::ToTimespec(modified)};
}

// What a rename, a chmod and a chown leave as it is.
std::string Essence(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) return fmt::format("{:x}", status.st_ino);
  return fmt::format("{:x}-{:x}.{:x}-{:x}", status.st_ino, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_size);
}

}  // namespace

absl::Status PosixChanges::Failure(std::string_view action, const std::string& key) const {
  const int error = errno;
  const std::string message =
      fmt::format("cannot {} {}: {}", action, Quote(tree_.PathOf(key)), std::strerror(error));
  return IsOutage(error) ? absl::UnavailableError(message) : RefuseWith(error, message);
}

absl::StatusOr<PosixChanges::Place> PosixChanges::Find(const std::string& key) {
  RETURN_IF_ERROR(Become(reader_));
  ASSIGN_OR_RETURN(const Fd source, tree_.OpenForChanges());
  RETURN_IF_ERROR(Become(writer_));
  Place place{.key = key.substr(0, key.size() - (key.ends_with('/') ? 1 : 0))};
  const std::size_t start = place.key.rfind('/') + 1;
  place.name = key.empty() ? "." : place.key.substr(start);
  place.directory = OpenBeneath(source, place.key.substr(0, start) + ".", O_PATH | O_DIRECTORY);
  if (!place.directory.valid()) return Failure("reach", place.key);
  return place;
}

absl::StatusOr<struct stat> PosixChanges::Examine(const Place& place) const {
  struct stat status{};
  if (fstatat(place.directory.get(), place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return Failure("examine", place.key);
  }
  return status;
}

// By way of /proc, since fchmodat would follow a link that has taken the name.
absl::Status PosixChanges::SetMode(const Place& place, std::uint32_t mode) const {
  const Fd file = OpenBeneath(place.directory, place.name, O_PATH);
  if (file.valid() && chmod(fmt::format("/proc/self/fd/{}", file.get()).c_str(), mode) == 0) {
    return absl::OkStatus();
  }
  return Failure("set the mode of", place.key);
}

// Makes a change to a directory's names durable. One may write to a directory that one may not
// open.
absl::Status PosixChanges::Settle(const Place& place) const {
  const Fd directory = OpenBeneath(place.directory, ".", O_RDONLY | O_DIRECTORY);
  if (!directory.valid() || fsync(directory.get()) == 0 || errno == EINVAL) return absl::OkStatus();
  return Failure("sync the directory of", place.key);
}

absl::StatusOr<Entry> PosixChanges::Inspect(const std::string& name) {
  RETURN_IF_ERROR(Become(reader_));
  return tree_.Inspect(name);
}

absl::Status PosixChanges::CheckWritable(const std::string& key) {
  ASSIGN_OR_RETURN(const Place place, Find(key));
  const auto may = [&](const std::string& name, int rights) {
    return faccessat(place.directory.get(), name.c_str(), rights, AT_EACCESS) == 0;
  };
  if (may(".", W_OK | X_OK) && (may(place.name, W_OK) || errno == ENOENT)) return absl::OkStatus();
  return Failure("write", key);
}

absl::Status PosixChanges::Fill(const Fd& file, const Upload& upload) {
  std::vector<char> buffer(std::min(upload.size, kMiB));
  for (std::uint64_t at = 0; at < upload.size; at += buffer.size(), ++progress_) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), upload.size - at));
    RETURN_IF_ERROR(ReadStaged(upload, at, piece));
    if (!WriteAt(file.get(), at, piece).ok()) return Failure("write", upload.key);
    if (at > 0 && at % kBytesPerSync == 0 && fdatasync(file.get()) != 0)
      return Failure("sync", upload.key);
  }
  return absl::OkStatus();
}

absl::StatusOr<Entry> PosixChanges::Put(const Upload& upload, const std::string& scratch) {
  ASSIGN_OR_RETURN(const Place place, Find(upload.key));
  const int directory = place.directory.get();
  const Fd file(openat(directory, scratch.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid()) return Failure("write", upload.key);
  RETURN_IF_ERROR(Fill(file, upload));
  // A file that is replaced keeps its group if the writer is in it, and its owner if we are root.
  // It must be one that the writer may write, or anybody could make a file in anybody's name.
  struct stat old{};
  const Fd replaced = OpenBeneath(place.directory, place.name, O_WRONLY | O_NONBLOCK | O_NOCTTY);
  const bool inherits =
      replaced.valid() && fstat(replaced.get(), &old) == 0 && S_ISREG(old.st_mode);
  const bool for_another = inherits && old.st_uid != writer_.uid;
  if (inherits) std::ignore = fchown(file.get(), kUnchanged, old.st_gid);
  const bool keeps_mode = inherits && (upload.keep_access || (for_another && writer_.uid != 0));
  const std::uint32_t mode =
      keeps_mode ? old.st_mode : upload.access.value_or(Access{.mode = 0600}).mode;
  if ((upload.modified && futimens(file.get(), TimesOf(*upload.modified).data()) != 0) ||
      fchmod(file.get(), mode & kFileBits) != 0) {
    return Failure("finish", upload.key);
  }
  if (fsync(file.get()) != 0) return Failure("sync", upload.key);
  if (renameat(directory, scratch.c_str(), directory, place.name.c_str()) != 0)
    return Failure("replace", upload.key);
  RETURN_IF_ERROR(Settle(place));
  if (for_another && Become(reader_).ok()) std::ignore = fchown(file.get(), old.st_uid, old.st_gid);

  struct stat status{};
  if (fstat(file.get(), &status) != 0) return Failure("examine", upload.key);
  return EntryOf(upload.key, status);
}

absl::StatusOr<Entry> PosixChanges::MakeDirectory(const std::string& key, std::uint32_t mode,
                                                  bool again) {
  ASSIGN_OR_RETURN(const Place place, Find(key));
  if (mkdirat(place.directory.get(), place.name.c_str(), mode) != 0 &&
      (errno != EEXIST || !again)) {
    return Failure("make", place.key);
  }
  ASSIGN_OR_RETURN(const struct stat made, Examine(place));
  if (!S_ISDIR(made.st_mode)) return Refuse(EEXIST, "{} is a file", Quote(tree_.PathOf(place.key)));
  if ((made.st_mode & mode) != mode) {  // Our own umask has had a say.
    RETURN_IF_ERROR(SetMode(place, mode | (made.st_mode & S_ISGID)));
  }
  RETURN_IF_ERROR(Settle(place));
  return Inspect(place.key);
}

absl::StatusOr<Entry> PosixChanges::MakeLink(const std::string& key, const std::string& target,
                                             bool again) {
  ASSIGN_OR_RETURN(const Place place, Find(key));
  if (symlinkat(target.c_str(), place.directory.get(), place.name.c_str()) != 0 &&
      (errno != EEXIST || !again)) {
    return Failure("make", key);
  }
  RETURN_IF_ERROR(Settle(place));
  ASSIGN_OR_RETURN(Entry entry, Inspect(key));
  if (entry.link_target != target) return Refuse(EEXIST, "{} is taken", Quote(tree_.PathOf(key)));
  return entry;
}

absl::Status PosixChanges::Remove(const std::string& key) {
  const absl::StatusOr<Place> place = Find(key);
  if (!place.ok()) return ErrnoOf(place.status()) == ENOENT ? absl::OkStatus() : place.status();
  if (unlinkat(place->directory.get(), place->name.c_str(),
               IsDirectoryKey(key) ? AT_REMOVEDIR : 0) != 0 &&
      errno != ENOENT) {
    return Failure("remove", place->key);
  }
  return Settle(*place);
}

absl::StatusOr<std::string> PosixChanges::Identify(const std::string& key) {
  ASSIGN_OR_RETURN(const Place place, Find(key));
  ASSIGN_OR_RETURN(const struct stat status, Examine(place));
  return Essence(status) + " " + VersionOf(status);
}

absl::StatusOr<std::vector<Changed>> PosixChanges::Rename(const std::string& from,
                                                          const std::string& to,
                                                          const std::string& identity, bool late) {
  ASSIGN_OR_RETURN(const Place source, Find(from));
  ASSIGN_OR_RETURN(const Place target, Find(to));
  const std::string essence = identity.substr(0, identity.find(' '));
  const auto holds_it = [&](const absl::StatusOr<struct stat>& status) {
    return status.ok() && Essence(*status) == essence;
  };

  const absl::StatusOr<struct stat> before = Examine(source);
  if (IsTransient(before.status())) return before.status();
  if (holds_it(before) && late) return Refuse(ECANCELED, "it had not begun");
  if (holds_it(before) && renameat(source.directory.get(), source.name.c_str(),
                                   target.directory.get(), target.name.c_str()) != 0) {
    return Failure("rename", source.key);
  }
  const absl::StatusOr<struct stat> after = Examine(target);
  if (IsTransient(after.status())) return after.status();
  if (!holds_it(before) && !holds_it(after)) {
    return Refuse(ENOENT, "cannot rename {}: it is gone", Quote(tree_.PathOf(source.key)));
  }
  RETURN_IF_ERROR(Settle(target));
  RETURN_IF_ERROR(Settle(source));
  if (IsDirectoryKey(from) || !holds_it(after)) return std::vector<Changed>();
  return std::vector<Changed>{{EntryOf(to, *after), identity.substr(essence.size() + 1)}};
}

absl::StatusOr<Changed> PosixChanges::SetAttributes(const std::string& key,
                                                    const AttributeChange& revision, bool again) {
  ASSIGN_OR_RETURN(const Place place, Find(key));
  ASSIGN_OR_RETURN(const struct stat before, Examine(place));
  const int directory = place.directory.get();
  const char* name = place.name.c_str();
  if ((revision.uid || revision.gid) &&
      fchownat(directory, name, revision.uid.value_or(kUnchanged),
               revision.gid.value_or(kUnchanged), AT_SYMLINK_NOFOLLOW) != 0) {
    return Failure("set the owner of", place.key);
  }
  if (revision.mode)
    RETURN_IF_ERROR(
        SetMode(place, *revision.mode & (S_ISDIR(before.st_mode) ? ALLPERMS : kFileBits)));
  if (revision.modified) {
    // To set the time to now takes only the right to write; any other time takes the owner.
    const auto times = TimesOf(*revision.modified);
    if (utimensat(directory, name, revision.touch ? nullptr : times.data(), AT_SYMLINK_NOFOLLOW) !=
        0) {
      return Failure("set the time of", place.key);
    }
  }
  ASSIGN_OR_RETURN(const struct stat after, Examine(place));
  const bool same = after.st_ino == before.st_ino && after.st_size == before.st_size &&
                    (revision.modified || Essence(after) == Essence(before));
  if (!same) return Changed{EntryOf(place.key, after)};
  // The attempt before has moved the change time, which ends a version, and perhaps the time before
  // it.
  const std::string found = VersionOf(before);
  const std::size_t stem = (revision.modified ? found.find('-') : found.rfind('-')) + 1;
  const bool ours = again && revision.known.version.starts_with(found.substr(0, stem)) &&
                    std::cmp_equal(before.st_size, revision.known.size);
  return Changed{EntryOf(place.key, after), ours ? revision.known.version : found};
}

}  // namespace warmset::origin
