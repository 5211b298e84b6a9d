#include "cache/write/staging.h"

#include <sys/statvfs.h>

#include <array>
#include <charconv>
#include <filesystem>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"

namespace warmset::writing {
namespace {

constexpr std::array<std::string_view, 3> kSuffixes = {".data", ".draft", ".intent"};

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
    if (!is_file && path != PathOf(Kind::kIntent, number)) continue;
    const absl::Status status = is_file ? load(DecodeStagedFile, contents.staged_files)
                                        : load(DecodeIntent, contents.intents);
    if (IsNewerFormat(status)) return Annotate(status, "cannot use {}", path);
    if (!status.ok()) LogWarning("cannot use {}: {}", path, Message(status));
    if (absl::IsDataLoss(status)) continue;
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

absl::Status Staging::Save(Kind kind, std::uint64_t number, std::string_view record,
                           bool durable) const {
  const std::string path = PathOf(kind, number);
  const auto save = [&]() -> absl::Status {
    if (durable) return ReplaceFile(path, record);
    const std::string next = path + ".next";
    ASSIGN_OR_RETURN(const Fd file, OpenFile(next, O_WRONLY | O_CREAT | O_TRUNC));
    RETURN_IF_ERROR(WriteAll(file.get(), record));
    return rename(next.c_str(), path.c_str()) == 0 ? absl::OkStatus()
                                                   : ErrnoError("replace {}", path);
  };
  if (const absl::Status status = save(); !absl::IsNotFound(status)) return TranslateError(status);
  RETURN_IF_ERROR(TranslateError(MakeDirectories(directory_)));
  return TranslateError(save());
}

void Staging::Remove(Kind kind, std::uint64_t number) const {
  unlink(PathOf(kind, number).c_str());
}

std::uint64_t Staging::DiskFreeBytes() const {
  struct statvfs disk{};
  std::filesystem::path path = directory_;
  while (statvfs(path.c_str(), &disk) != 0 && path.has_relative_path()) path = path.parent_path();
  return disk.f_bavail * disk.f_frsize;
}

std::uint64_t Staging::FreeBytes() const {
  const std::uint64_t free_bytes = DiskFreeBytes();
  return free_bytes - std::min(free_bytes, keep_free_bytes_);
}

absl::Status Staging::WaitForSpace(std::uint64_t bytes, const std::function<void()>& reclaim,
                                   const std::stop_token& stop) const {
  Clock& clock = Clock::Real();
  const absl::Time deadline = clock.Now() + kSpaceTimeout;
  while (FreeBytes() < bytes) {
    const std::uint64_t before = DiskFreeBytes();
    reclaim();
    if (DiskFreeBytes() > before) continue;
    if (clock.Now() > deadline || !clock.SleepFor(absl::Milliseconds(100), stop)) {
      return origin::FileError(ENOSPC,
                               "the disk of {} is full, apart from the {} bytes that are kept free",
                               directory_, keep_free_bytes_);
    }
  }
  return absl::OkStatus();
}

}  // namespace warmset::writing
