#include "cache/write/staging.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"

namespace warmset::writing {
namespace {

// By Staging::Kind.
constexpr std::array<std::string_view, 5> kSuffixes = {".data", ".draft", ".intent", ".scratch",
                                                       ".parts"};

// Longer than an uploaded file stays staged; see Options::linger.
constexpr absl::Duration kSpaceTimeout = absl::Seconds(3);

}  // namespace

const std::string& BootId() {
  static const std::string kId(Trim(ReadFile("/proc/sys/kernel/random/boot_id").value_or("")));
  return kId;
}

std::string Staging::PathOf(Kind kind, std::uint64_t number) const {
  return fmt::format("{}/{:016x}{}", directory_, number,
                     kSuffixes.at(static_cast<std::size_t>(kind)));
}

absl::Status Staging::TranslateError(const absl::Status& status) const {
  if (status.ok()) return status;
  return origin::FileError(IsOutOfSpace(status) ? ENOSPC : EIO, "staging in {}: {}", directory_,
                           Message(status));
}

absl::StatusOr<Staging::Contents> Staging::Load() const {
  Contents contents;
  const absl::StatusOr<std::vector<std::string>> names = ListDirectory(directory_);
  if (!names.ok() && !absl::IsNotFound(names.status())) LogWarning("{}", Message(names.status()));
  if (!names.ok()) return contents;

  std::set<std::string> wanted;
  for (const std::string& name : *names) {
    const std::string path = directory_ + "/" + name;
    std::uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number, 16);
    const auto load = [&](auto decode, auto& records) {
      ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
      ASSIGN_OR_RETURN(auto record, decode(bytes));
      records[number] = std::move(record);
      return absl::OkStatus();
    };
    const bool is_file = path == PathOf(Kind::kFileRecord, number);
    const bool is_parts = path == PathOf(Kind::kParts, number);
    if (!is_file && !is_parts && path != PathOf(Kind::kIntent, number)) continue;
    const absl::Status status = is_file    ? load(DecodeStagedFile, contents.staged_files)
                                : is_parts ? load(DecodeParts, contents.parts)
                                           : load(DecodeIntent, contents.intents);
    if (IsNewerFormat(status)) return Annotate(status, "cannot use {}", path);
    if (!status.ok()) LogWarning("cannot use {}: {}", path, Message(status));
    if (absl::IsDataLoss(status)) {
      if (!is_file || !OpenData(number, O_RDONLY).ok()) continue;
      contents.staged_files[number] = {
          .filled = true, .dirty = true, .obstacle = Obstacle::kUnverified};
    }
    wanted.insert(path);
    if (is_file) wanted.insert(PathOf(Kind::kData, number));
  }
  for (const std::string& name : *names) {
    if (const std::string path = directory_ + "/" + name; !wanted.contains(path))
      unlink(path.c_str());
  }
  return contents;
}

absl::StatusOr<Fd> Staging::OpenData(Inode file, int flags) const {
  absl::StatusOr<Fd> opened = OpenFile(PathOf(Kind::kData, file), flags);
  RETURN_IF_ERROR(TranslateError(opened.status()));
  return opened;
}

absl::Status Staging::TakeData(const Staging& from, Inode file, std::uint64_t offset) const {
  const auto take = [&]() -> absl::Status {
    const std::string source = from.PathOf(Kind::kData, file);
    const std::string target = PathOf(Kind::kData, file);
    RETURN_IF_ERROR(MakeDirectories(directory_));
    unlink(target.c_str());
    ASSIGN_OR_RETURN(Fd data, OpenFile(source, O_RDONLY));
    if (offset > 0 || link(source.c_str(), target.c_str()) != 0) {
      const auto size = static_cast<std::uint64_t>(lseek(data.get(), 0, SEEK_END));
      ASSIGN_OR_RETURN(Fd copy, OpenFile(target, O_WRONLY | O_CREAT | O_EXCL));
      RETURN_IF_ERROR(CopyRange(data, offset, copy, 0, size - std::min(offset, size)));
      data = std::move(copy);
    }
    return fsync(data.get()) == 0 ? absl::OkStatus() : ErrnoError("sync {}", target);
  };
  return TranslateError(take());
}

absl::StatusOr<Fd> Staging::OpenScratch(Inode file) const {
  absl::StatusOr<Fd> opened = OpenFile(PathOf(Kind::kScratch, file), O_RDWR | O_CREAT | O_TRUNC);
  RETURN_IF_ERROR(TranslateError(opened.status()));
  Remove(Kind::kScratch, file);
  return opened;
}

absl::Status Staging::Save(Kind kind, std::uint64_t number, std::string_view record,
                           bool durable) const {
  const std::string path = PathOf(kind, number);
  const auto save = [&]() -> absl::Status {
    if (durable) return ReplaceFile(path, record);
    const std::string next = path + ".next";
    ASSIGN_OR_RETURN(const Fd file, OpenFile(next, O_WRONLY | O_CREAT | O_TRUNC));
    RETURN_IF_ERROR(WriteAll(file.get(), record));
    // ext4 starts to write a file that is renamed over another, so that it outlives a power cut.
    // Freeing its block at the next save can then wait behind gigabytes of staged data. A list of
    // parts is saved often and is useless after a reboot, so an exchange leaves it in memory.
    const bool exchanged = kind == Kind::kParts && renameat2(AT_FDCWD, next.c_str(), AT_FDCWD,
                                                             path.c_str(), RENAME_EXCHANGE) == 0;
    const bool saved = (exchanged ? unlink(next.c_str()) : rename(next.c_str(), path.c_str())) == 0;
    return saved ? absl::OkStatus() : ErrnoError("replace {}", path);
  };
  if (const absl::Status status = save(); !absl::IsNotFound(status)) return TranslateError(status);
  RETURN_IF_ERROR(TranslateError(MakeDirectories(directory_)));
  return TranslateError(save());
}

void Staging::Remove(Kind kind, std::uint64_t number) const {
  unlink(PathOf(kind, number).c_str());
}

// The directory may not exist yet.
DiskSpace Staging::Space() const {
  for (std::filesystem::path path = directory_;; path = path.parent_path()) {
    const absl::StatusOr<DiskSpace> space = DiskSpace::Of(path);
    if (space.ok() || !path.has_relative_path()) return space.value_or(DiskSpace());
  }
}

std::uint64_t Staging::FreeBytes() const {
  const DiskSpace space = Space();
  if (space.free_inodes < keep_free_inodes_) return 0;
  return space.free_bytes - std::min(space.free_bytes, keep_free_bytes_);
}

absl::Status Staging::WaitForSpace(std::uint64_t bytes, const std::stop_token& stop) const {
  const absl::Time deadline = clock_.Now() + kSpaceTimeout;
  while (FreeBytes() < bytes) {
    const std::uint64_t before = Space().free_bytes;
    reclaim_();
    if (Space().free_bytes > before) continue;
    if (clock_.Now() > deadline || !clock_.SleepFor(absl::Milliseconds(100), stop)) {
      return origin::FileError(
          ENOSPC,
          "the disk of {} is full, apart from the {} bytes and {} inodes that are kept free",
          directory_, keep_free_bytes_, keep_free_inodes_);
    }
  }
  return absl::OkStatus();
}

void UnsentFiles::Add(std::uint64_t size, absl::Time changed_at, bool is_stalled) {
  ++files;
  bytes += size;
  stalled += is_stalled ? 1 : 0;
  since = std::min(since, changed_at);
}

UnsentFiles CountUnsent(const std::string& directory) {
  UnsentFiles unsent;
  for (const std::string& part : {directory, directory + kRecoveredStaging}) {
    for (const std::string& name : ListDirectory(part).value_or(std::vector<std::string>())) {
      std::filesystem::path path = std::filesystem::path(part) / name;
      if (path.extension() != kSuffixes[1]) continue;
      // A record that cannot be read may stand for the only copy of a file.
      const auto record = DecodeStagedFile(ReadFile(path).value_or(""));
      struct stat data{};
      if ((!record.ok() || record->IsUnsent()) &&
          stat(path.replace_extension(kSuffixes[0]).c_str(), &data) == 0) {
        // A server that has just restarted is about to open the volume of a running writer.
        const bool open = record.ok() && !record->handles.empty() && record->boot_id == BootId();
        unsent.Add(data.st_size, absl::TimeFromTimespec(data.st_ctim), /*is_stalled=*/!open);
      }
    }
  }
  return unsent;
}

absl::Status CopyRange(const Fd& from, std::uint64_t from_offset, const Fd& to,
                       std::uint64_t to_offset, std::uint64_t size) {
  auto in = static_cast<off_t>(from_offset);
  auto out = static_cast<off_t>(to_offset);
  while (size > 0) {
    const ssize_t count = copy_file_range(from.get(), &in, to.get(), &out, size, 0);
    if (count < 0) return ErrnoError("copy a staged file");
    if (count == 0) return absl::OutOfRangeError("a staged file is shorter than its record says");
    size -= count;
  }
  return absl::OkStatus();
}

}  // namespace warmset::writing
