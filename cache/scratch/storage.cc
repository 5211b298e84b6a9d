#include "cache/scratch/storage.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "base/config/units.h"
#include "base/files.h"
#include "cache/origin/mutator.h"

namespace warmset::scratch {
namespace {

constexpr absl::Duration kOrphanInterval = absl::Seconds(1);

// Holes count too, so that filling one can never exceed the limit.
std::uint64_t ChargeFor(std::uint64_t size) {
  return (size + Storage::kChargeBytes - 1) / Storage::kChargeBytes * Storage::kChargeBytes;
}

}  // namespace

Storage::Storage(Options options)
    : disk_(std::move(options.disk), Clock::Real()),
      data_directory_(disk_.directory() + "/data"),
      limit_bytes_(options.limit_bytes),
      kernel_knows_(std::move(options.kernel_knows)),
      changed_before_(options.changed_before),
      note_changed_(std::move(options.note_changed)) {}

absl::Status Storage::OpenDatabase() {
  if (database_ != nullptr) return absl::OkStatus();
  const MutexLock lock(open_mutex_);
  if (database_ != nullptr) return absl::OkStatus();
  const std::string directory = disk_.directory() + "/tables";
  ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Tables::OpenDatabase(directory));
  if (changed_before_ && database->created()) {
    RemoveTree(directory).IgnoreError();  // So that the next attempt notices too.
    return absl::DataLossError("the scratch layer is lost or damaged");
  }
  RETURN_IF_ERROR(MakeDirectories(data_directory_));
  RETURN_IF_ERROR(CountData(*database));
  note_changed_();
  owned_database_ = std::move(database);
  database_ = owned_database_.get();
  threads_.Spawn([this](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kOrphanInterval, stop)) DeleteOrphans().IgnoreError();
  });
  return absl::OkStatus();
}

// Also deletes the data files that a crash left without a node.
absl::Status Storage::CountData(Database& database) {
  ASSIGN_OR_RETURN(Database::Transaction transaction, database.Read());
  const Tables tables(std::move(transaction));
  data_bytes_ = 0;
  ASSIGN_OR_RETURN(names_, tables.CountNames());
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(data_directory_));
  for (const std::string& name : names) {
    const Inode file = std::strtoull(name.c_str(), nullptr, 16);
    ASSIGN_OR_RETURN(const std::optional<Node> node, tables.GetNode(file));
    if (!node) {
      unlink(PathOf(file).c_str());
      continue;
    }
    ASSIGN_OR_RETURN(const struct stat data, StatData(file));
    data_bytes_ += ChargeFor(data.st_size);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tables> Storage::Read() {
  if (database_ == nullptr && !changed_before_) return Tables();
  RETURN_IF_ERROR(Translate(OpenDatabase()));
  ASSIGN_OR_RETURN(Database::Transaction transaction, database_.load()->Read());
  return Tables(std::move(transaction));
}

absl::Status Storage::Edit(const std::function<absl::Status(Tables&)>& edit) {
  RETURN_IF_ERROR(Translate(OpenDatabase()));
  ASSIGN_OR_RETURN(Database::Transaction transaction, database_.load()->Write());
  Tables tables(std::move(transaction));
  ASSIGN_OR_RETURN(const std::uint64_t before, tables.CountNames());
  RETURN_IF_ERROR(edit(tables));
  ASSIGN_OR_RETURN(const std::uint64_t after, tables.CountNames());
  RETURN_IF_ERROR(Translate(tables.Commit()));
  names_ += after - before;
  return absl::OkStatus();
}

std::uint64_t Storage::FreeBytes() const {
  return limit_bytes_ - std::min(limit_bytes_, data_bytes_ + names_ * kChargeBytes);
}

absl::Status Storage::CheckLimit(std::uint64_t bytes) {
  if (bytes > FreeBytes()) RETURN_IF_ERROR(DeleteOrphans());
  if (bytes <= FreeBytes()) return absl::OkStatus();
  return origin::FileError(ENOSPC, "the mount's scratch layer of {} is full",
                           FormatBytes(limit_bytes_));
}

absl::Status Storage::MakeRoom(std::uint64_t bytes, const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckLimit(bytes));
  return WaitForDisk(bytes, stop);
}

absl::Status Storage::DeleteOrphans() {
  std::vector<Inode> orphans;
  {
    ASSIGN_OR_RETURN(const Tables tables, Read());
    ASSIGN_OR_RETURN(orphans, tables.Orphans());
  }
  std::erase_if(orphans, kernel_knows_);
  if (orphans.empty()) return absl::OkStatus();
  // Within the edit, so that a caller who needs the space finds it counted as free.
  return Edit([&](Tables& tables) -> absl::Status {
    for (const Inode orphan : orphans) {
      RemoveData(orphan);
      RETURN_IF_ERROR(tables.DeleteNode(orphan));
    }
    return absl::OkStatus();
  });
}

std::string Storage::PathOf(Inode file) const {
  return fmt::format("{}/{:x}", data_directory_, file);
}

absl::Status Storage::Translate(const absl::Status& status) const {
  return disk_.TranslateError(status);
}

absl::Status Storage::CreateData(Inode file) {
  RETURN_IF_ERROR(Translate(OpenDatabase()));
  RemoveData(file);
  return Translate(OpenFile(PathOf(file), O_WRONLY | O_CREAT).status());
}

void Storage::RemoveData(Inode file) {
  const absl::StatusOr<struct stat> data = StatData(file);
  if (data.ok() && unlink(PathOf(file).c_str()) == 0) data_bytes_ -= ChargeFor(data->st_size);
}

absl::StatusOr<struct stat> Storage::StatData(Inode file) const {
  struct stat data{};
  if (stat(PathOf(file).c_str(), &data) != 0) return Translate(ErrnoError("stat {:x}", file));
  return data;
}

absl::StatusOr<std::string> Storage::ReadData(Inode file, std::uint64_t offset,
                                              std::size_t size) const {
  const absl::StatusOr<Fd> data = OpenFile(PathOf(file), O_RDONLY);
  RETURN_IF_ERROR(Translate(data.status()));
  // A short reply tells the kernel that the file ends there, so only a read of 0 bytes ends this.
  std::string bytes(size, '\0');
  std::size_t filled = 0;
  for (ssize_t count = 1; count > 0 && filled < size; filled += count) {
    count = pread(data->get(), &bytes[filled], size - filled, static_cast<off_t>(offset + filled));
    if (count < 0) return Translate(ErrnoError("read {:x}", file));
  }
  bytes.resize(filled);
  return bytes;
}

absl::Status Storage::Resize(Inode file, std::uint64_t size,
                             const std::function<absl::Status(const Fd&)>& change) {
  const absl::StatusOr<Fd> data = OpenFile(PathOf(file), O_WRONLY);
  RETURN_IF_ERROR(Translate(data.status()));
  const auto charge = [&] { return ChargeFor(lseek(data->get(), 0, SEEK_END)); };
  const MutexLock lock(resize_mutex_);
  const std::uint64_t before = charge();
  if (ChargeFor(size) > before) RETURN_IF_ERROR(CheckLimit(ChargeFor(size) - before));
  const absl::Status status = change(*data);
  data_bytes_ += charge() - before;
  return Translate(status);
}

absl::Status Storage::WriteData(Inode file, std::uint64_t offset, std::span<const char> bytes,
                                const std::stop_token& stop) {
  RETURN_IF_ERROR(WaitForDisk(bytes.size(), stop));
  return Resize(file, offset + bytes.size(),
                [&](const Fd& data) { return WriteAt(data.get(), offset, bytes); });
}

absl::Status Storage::TruncateData(Inode file, std::uint64_t size) {
  return Resize(file, size, [&](const Fd& data) {
    const bool done = ftruncate(data.get(), static_cast<off_t>(size)) == 0;
    return done ? absl::OkStatus() : ErrnoError("truncate {:x}", file);
  });
}

absl::Status Storage::SetDataTime(Inode file, absl::Time modified) {
  const std::array times = {absl::ToTimespec(modified), absl::ToTimespec(modified)};
  const bool set = utimensat(AT_FDCWD, PathOf(file).c_str(), times.data(), 0) == 0;
  return set ? absl::OkStatus() : Translate(ErrnoError("set the time of {:x}", file));
}

}  // namespace warmset::scratch
