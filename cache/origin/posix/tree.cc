#include "cache/origin/posix/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "absl/time/clock.h"
#include "base/config/units.h"
#include "base/text.h"
#include "cache/origin/mutator.h"
#include "cache/origin/posix/calls.h"

namespace warmset::origin {
namespace {

// Without O_NONBLOCK, a pipe that has taken a file's place would hold the thread.
constexpr int kForBytes = O_RDONLY | O_NOATIME | O_NONBLOCK | O_NOCTTY;
constexpr int kForNames = O_RDONLY | O_NOATIME | O_DIRECTORY;

bool IsAbsent(int error) { return error == ENOENT || error == ENOTDIR || error == ELOOP; }

// From errno. What is not known to last is taken for an outage.
absl::Status Failure(std::string_view action, const std::string& path) {
  const int error = errno;
  Code code = Code::kUnavailable;
  if (IsAbsent(error)) code = Code::kNotFound;
  if (error == EACCES || error == EPERM || error == EXDEV) code = Code::kPermissionDenied;
  if (error == ENAMETOOLONG || error == ENOSYS) code = Code::kInvalidArgument;
  return Error(code, "cannot {} {}: {}", action, Quote(path),
               error == ENOSYS ? "file:// needs Linux 5.6" : std::strerror(error));
}

absl::Status ThroughLink(const std::string& path) {
  return Error(Code::kPermissionDenied,
               "{} leads through a symbolic link, which is never followed; name its target",
               Quote(path));
}

absl::StatusOr<struct stat> StatusOf(const Fd& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) return Failure("examine", path);
  return status;
}

// Stops at `most` names.
absl::StatusOr<std::vector<std::string>> ReadNames(const Fd& directory, const std::string& path,
                                                   std::size_t most,
                                                   PosixTree::Progress& progress) {
  std::vector<std::string> names;
  std::vector<char> buffer(64 << 10);
  while (names.size() < most) {
    // Not readdir, which takes a directory that has gone for one that has ended.
    const ssize_t size =
        TEMP_FAILURE_RETRY(getdents64(directory.get(), buffer.data(), buffer.size()));
    if (size < 0) return Failure("list", path);
    if (size == 0) break;
    for (const char* record = buffer.data(); record < buffer.data() + size;) {
      const std::string_view name = record + offsetof(dirent64, d_name);
      if (name != "." && name != "..") names.emplace_back(name);
      decltype(dirent64::d_reclen) length = 0;
      std::memcpy(&length, record + offsetof(dirent64, d_reclen), sizeof length);
      record += length;
    }
    ++progress;
  }
  return names;
}

absl::StatusOr<bool> IsEmpty(const Fd& directory, const std::string& path) {
  PosixTree::Progress unwatched;
  ASSIGN_OR_RETURN(const auto names, ReadNames(directory, path, 1, unwatched));
  return names.empty();
}

// Two writes in one tick of the file system's clock leave the same times. So a version's bytes are
// settled only once its tick is over.
void AwaitEndOfTick(const struct stat& status) {
  const absl::Duration tick =
      status.st_ctim.tv_nsec == 0 ? absl::Milliseconds(1010) : absl::Milliseconds(10);
  const absl::Duration age = absl::Now() - absl::TimeFromTimespec(status.st_ctim);
  if (absl::AbsDuration(age) < tick) absl::SleepFor(tick - age);
}

// Nothing if it is no file, directory or link. `name` is one segment.
absl::StatusOr<std::optional<Entry>> DescribeOne(const Fd& directory, const std::string& name,
                                                 std::string key, const std::string& path) {
  struct stat status{};
  if (fstatat(directory.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return Failure("examine", path);
  }
  Entry entry = EntryOf(std::move(key), status);
  if (S_ISDIR(status.st_mode)) {
    // The dot asks for the right to search it, as well as to read it.
    if (!OpenBeneath(directory, name + "/.", kForNames).valid()) {
      if (errno != EACCES) return Failure("open", path);
      entry.access->mode = Access::kUnreadable;
    }
  } else if (S_ISLNK(status.st_mode)) {
    std::array<char, PATH_MAX> target;
    const ssize_t size = readlinkat(directory.get(), name.c_str(), target.data(), target.size());
    if (size < 0) return Failure("read the link", path);
    entry.link_target.assign(target.data(), size);
  } else if (!S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return entry;
}

}  // namespace

PosixTree::PosixTree(const SourceUrl& prefix, const SourceUrl& source, bool writable)
    : prefix_("/" + prefix.path),
      below_(prefix.path.empty()
                 ? source.path
                 : source.path.substr(std::min(prefix.path.size() + 1, source.path.size()))),
      source_("/" + source.path),
      writable_(writable) {}

std::string PosixTree::PathOf(std::string_view key) const {
  return fmt::format("{}{}{}", source_, key.empty() || source_ == "/" ? "" : "/", key);
}

absl::StatusOr<Entry> PosixTree::Top() {
  ASSIGN_OR_RETURN(const Fd source, OpenSource(O_PATH));
  ASSIGN_OR_RETURN(const struct stat status, StatusOf(source, source_));
  if (S_ISDIR(status.st_mode)) {
    const Fd directory = OpenBeneath(source, ".", kForNames);
    if (!directory.valid()) return Failure("list", source_);
    ASSIGN_OR_RETURN(const bool empty, IsEmpty(directory, source_));
    if (empty && !MayBeEmpty(status)) return Absence("");
  } else if (!S_ISREG(status.st_mode)) {
    return Error(Code::kNotFound, Reason::kMissingSource, "{} is neither a file nor a directory",
                 Quote(source_));
  }
  device_ = status.st_dev;
  return EntryOf("", status);
}

absl::StatusOr<std::vector<std::string>> PosixTree::Names(const std::string& directory,
                                                          Progress& progress) {
  ASSIGN_OR_RETURN(const Fd source, OpenSource(O_PATH));
  const Fd opened = OpenBeneath(source, directory + ".", kForNames);
  const bool closed = !opened.valid() && errno == EACCES;
  absl::StatusOr<std::vector<std::string>> names =
      opened.valid() ? ReadNames(opened, PathOf(directory), SIZE_MAX, progress)
                     : Failure("list", PathOf(directory));
  if (closed || absl::IsNotFound(names.status())) names.emplace();
  if (!names.ok()) return names;
  if (names->empty()) RETURN_IF_ERROR(Top().status());  // Or is that so of the whole share?
  // A name that is replaced while the directory is read may come twice.
  std::ranges::sort(*names);
  names->erase(std::unique(names->begin(), names->end()), names->end());
  return names;
}

absl::StatusOr<std::vector<Entry>> PosixTree::Describe(const std::string& directory,
                                                       std::span<const std::string> names,
                                                       Progress& progress) {
  std::vector<Entry> entries;
  const absl::StatusOr<Fd> opened = Open(directory + ".", O_PATH | O_DIRECTORY);
  if (!opened.ok() && !absl::IsNotFound(opened.status())) return opened.status();
  for (const std::string& name : opened.ok() ? names : names.first(0)) {
    auto entry = DescribeOne(*opened, name, directory + name, PathOf(directory + name));
    if (!entry.ok() && !absl::IsNotFound(entry.status())) return entry.status();
    if (entry.ok() && entry->has_value()) entries.push_back(**std::move(entry));
    ++progress;
  }
  if (entries.size() < names.size()) RETURN_IF_ERROR(Top().status());
  return entries;
}

absl::StatusOr<Entry> PosixTree::Inspect(const std::string& name) {
  const std::size_t start = name.rfind('/') + 1;
  const absl::StatusOr<Fd> directory = Open(name.substr(0, start) + ".", O_PATH | O_DIRECTORY);
  auto found = directory.ok() ? DescribeOne(*directory, name.substr(start), name, PathOf(name))
                              : directory.status();
  if (absl::IsNotFound(found.status())) return Absence(name);
  ASSIGN_OR_RETURN(std::optional<Entry> entry, std::move(found));
  if (entry) return *std::move(entry);
  return Error(Code::kNotFound, "{} is not a file", Quote(PathOf(name)));
}

absl::StatusOr<Entry> PosixTree::Stat(const std::string& key) {
  ASSIGN_OR_RETURN(Entry entry, key.empty() ? Top() : Inspect(key));
  if (entry.object.key == key) return entry;
  return Error(Code::kNotFound, "{} is not a file", Quote(PathOf(key)));
}

absl::StatusOr<Fd> PosixTree::OpenForChanges() {
  ASSIGN_OR_RETURN(const Entry top, Top());
  if (top.object.key.empty())
    return Refuse(EROFS, "{} is one file, not a directory", Quote(source_));
  return OpenSource(O_PATH);
}

absl::Status PosixTree::Read(const Object& object, std::uint64_t offset, std::span<char> out,
                             Progress& progress) {
  const std::string path = PathOf(object.key);
  ASSIGN_OR_RETURN(const Fd file, Open(object.key, kForBytes));
  const auto examine = [&]() -> absl::StatusOr<struct stat> {
    ASSIGN_OR_RETURN(const struct stat status, StatusOf(file, path));
    if (S_ISREG(status.st_mode) && VersionOf(status) == object.version &&
        static_cast<std::uint64_t>(status.st_size) == object.size) {
      return status;
    }
    return Error(Code::kFailedPrecondition, Reason::kStaleVersion,
                 "{} has changed since it was listed", Quote(path));
  };
  ASSIGN_OR_RETURN(const struct stat before, examine());
  AwaitEndOfTick(before);
  while (!out.empty()) {
    const ssize_t size =
        TEMP_FAILURE_RETRY(pread(file.get(), out.data(), std::min<std::size_t>(out.size(), kMiB),
                                 static_cast<off_t>(offset)));
    if (size < 0) return Failure("read", path);
    if (size == 0) break;
    out = out.subspan(size);
    offset += size;
    ++progress;
  }
  RETURN_IF_ERROR(examine().status());
  if (!out.empty()) return Error(Code::kUnavailable, "{} ends before its size", Quote(path));
  return absl::OkStatus();
}

absl::StatusOr<Fd> PosixTree::OpenPrefix(int flags) const {
  Fd prefix = OpenAt(AT_FDCWD, prefix_, flags, RESOLVE_NO_SYMLINKS);
  if (prefix.valid()) return prefix;
  if (errno == ELOOP) return ThroughLink(prefix_);
  if (!IsAbsent(errno)) return Failure("open", prefix_);
  return Error(Code::kUnavailable, Reason::kShareNotMounted,
               "there is nothing at {}; is the share mounted on this node?", Quote(prefix_));
}

// Nothing is kept open between calls, so a share can be unmounted, and is found again.
absl::StatusOr<Fd> PosixTree::OpenSource(int flags) {
  if (below_.empty()) return OpenPrefix(flags);
  ASSIGN_OR_RETURN(const Fd prefix, OpenPrefix(O_PATH));
  Fd source = OpenBeneath(prefix, below_, flags);
  if (source.valid()) return source;
  if (errno == ELOOP) return ThroughLink(source_);
  return IsAbsent(errno) ? Absence("") : Failure("open", source_);
}

absl::StatusOr<Fd> PosixTree::Open(const std::string& key, int flags) {
  if (key.empty()) return OpenSource(flags);
  ASSIGN_OR_RETURN(const Fd source, OpenSource(O_PATH));
  Fd file = OpenBeneath(source, key, flags);
  if (file.valid()) return file;
  return IsAbsent(errno) ? Absence(key) : Failure("open", PathOf(key));
}

// A source that is written to starts empty. But the prefix is where a share is likely to be
// mounted.
bool PosixTree::MayBeEmpty(const struct stat& source) const {
  return writable_ && (device_ == 0 ? !below_.empty() : device_ == source.st_dev);
}

// An unmounted share leaves an empty directory at the source or above it, on another device.
absl::Status PosixTree::Absence(const std::string& key) {
  ASSIGN_OR_RETURN(Fd nearest, OpenPrefix(O_PATH));
  std::string path = prefix_;
  for (const std::string_view name : Split(below_, "/")) {
    Fd next = OpenBeneath(nearest, std::string(name), O_PATH);
    if (!next.valid()) break;
    nearest = std::move(next);
    path += fmt::format("{}{}", path == "/" ? "" : "/", name);
  }
  ASSIGN_OR_RETURN(const struct stat status, StatusOf(nearest, path));
  const Fd directory = OpenBeneath(nearest, ".", kForNames);
  if (status.st_dev != device_ && directory.valid() && !(path == source_ && MayBeEmpty(status))) {
    ASSIGN_OR_RETURN(const bool empty, IsEmpty(directory, path));
    if (empty) {
      return Error(Code::kUnavailable, Reason::kShareNotMounted,
                   "there is nothing in {}; is the share mounted on this node?", Quote(path));
    }
  }
  return Error(Code::kNotFound, key.empty() ? Reason::kMissingSource : Reason::kNone,
               "there is nothing at {}", Quote(PathOf(key)));
}

}  // namespace warmset::origin
