#include "cache/write/recovered_files.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "cache/write/upload_policy.h"

namespace warmset::writing {
namespace {

constexpr char kRecoveredDirectory[] = ".warmset-recovered/";
constexpr absl::Duration kRecoveredRetryDelay = absl::Seconds(5);
constexpr std::size_t kMaxExamples = 5;

// The length of "[SOURCE/].warmset-recovered/TIME-NODE/" in a new path.
std::size_t PrefixLength(const std::string& path) {
  const std::size_t start = path.find(kRecoveredDirectory) + sizeof kRecoveredDirectory - 1;
  return path.find('/', start) + 1;
}

}  // namespace

RecoveredFiles::RecoveredFiles(const Staging& staging, const OriginClient& origin, Clock& clock,
                               Options options)
    : source_(staging),
      staging_({.directory = staging.directory() + kRecoveredStaging}, clock),
      origin_(origin),
      clock_(clock),
      options_(std::move(options)) {}

absl::Status RecoveredFiles::Load() {
  ASSIGN_OR_RETURN(Staging::Contents left, staging_.Load());
  const MutexLock lock(mutex_);
  for (auto& [inode, record] : left.staged_files) {
    if (record.base.key.empty()) record.base.key = NewPath(fmt::format("inode-{:x}", inode));
    if (const absl::Status status = Remember(inode, record); !status.ok())
      LogWarning("{}", Message(status));
  }
  return absl::OkStatus();
}

// Each file gets a directory of its own, so that nothing is ever replaced there.
std::string RecoveredFiles::NewPath(const std::string& path) {
  last_time_ = std::max(last_time_ + absl::Milliseconds(1), clock_.Now());
  const std::size_t source = options_.has_named_sources ? path.find('/') + 1 : 0;
  return fmt::format("{}{}{}-{}/{}", path.substr(0, source), kRecoveredDirectory,
                     absl::FormatTime("%Y%m%dT%H%M%E3SZ", last_time_, absl::UTCTimeZone()),
                     options_.node_name, path.substr(source));
}

absl::Status RecoveredFiles::Remember(Inode file, const StagedFileRecord& record) {
  ASSIGN_OR_RETURN(const Fd data, staging_.OpenData(file, O_RDONLY));
  struct stat status{};
  if (fstat(data.get(), &status) != 0) return ErrnoError("examine a staged file");
  files_[file] = {{.inode = file,
                   .path = record.base.key,
                   .size = static_cast<std::uint64_t>(status.st_size),
                   .since = absl::TimeFromTimespec(status.st_ctim)},
                  record};
  return absl::OkStatus();
}

absl::Status RecoveredFiles::Add(Inode file, const StagedFile::State& state) {
  const std::uint64_t offset = state.kind == ChangeKind::kAppend ? state.sent_size : 0;
  if (state.size <= offset) return absl::OkStatus();
  StagedFileRecord record{.caller = state.caller,
                          .filled = true,
                          .dirty = true,
                          .access = state.access,
                          .obstacle = state.obstacle};
  {
    const MutexLock lock(mutex_);
    if (files_.contains(file)) return absl::OkStatus();  // A crash has made the caller repeat this.
    record.base.key = NewPath(state.base.key);
    ++adding_;
  }
  absl::Status status = staging_.TakeData(source_, file, offset);
  if (status.ok())
    status = staging_.Save(Staging::Kind::kFileRecord, file, Encode(record), /*durable=*/true);
  const MutexLock lock(mutex_);
  --adding_;
  return status.ok() ? Remember(file, record) : status;
}

// Anybody may add to the top directory. The rest is private to the file's writer, because the
// original may have been in a private directory.
absl::Status RecoveredFiles::MakeDirectoriesFor(const std::string& path,
                                                const Attempt& attempt) const {
  ASSIGN_OR_RETURN(origin::Mutator* const mutator, origin_.mutator());
  const origin::Caller& caller = attempt.caller;
  std::size_t end = path.find(kRecoveredDirectory) + sizeof kRecoveredDirectory - 1;
  const auto make = [&](std::uint32_t mode, const origin::Caller& as) {
    return mutator
        ->MakeDirectory(path.substr(0, end), {as.uid, as.gid, mode},
                        {.caller = as, .repeated = true, .stop = attempt.stop})
        .status();
  };
  // warmset's own account and the writer may each lack permission where the other has it.
  for (const origin::Caller& as : {origin::Caller(), caller}) {
    absl::Status status = make(ACCESSPERMS | S_ISVTX, as);
    if (IsUnfinished(status)) return status;
    if (status.ok()) break;
  }
  while ((end = path.find('/', end) + 1) != 0) RETURN_IF_ERROR(make(S_IRWXU, caller));
  return absl::OkStatus();
}

absl::Status RecoveredFiles::Send(const File& file, const std::string& path,
                                  const std::stop_token& stop) const {
  const Attempt attempt{.caller = file.record.caller, .stop = stop};
  RETURN_IF_ERROR(MakeDirectoriesFor(path, attempt));
  ASSIGN_OR_RETURN(origin::Mutator* const mutator, origin_.mutator());
  RETURN_IF_ERROR(mutator->CheckWritable(path, attempt));
  ASSIGN_OR_RETURN(Fd data, staging_.OpenData(file.inode, O_RDONLY));
  const origin::Upload upload{.key = path,
                              .file = std::make_shared<Fd>(std::move(data)),
                              .size = file.size,
                              .access = file.record.access,
                              .is_new = true};
  return origin_.Put(upload, attempt).status();
}

absl::Status RecoveredFiles::Upload(Inode inode, const std::stop_token& stop) {
  File file;
  {
    const MutexLock lock(mutex_);
    const auto found = files_.find(inode);
    if (found == files_.end()) return absl::OkStatus();
    file = found->second;
  }
  std::string path = file.path;
  absl::Status status = Send(file, path, stop);
  if (origin::ErrnoOf(status) == ENAMETOOLONG) {
    path = path.substr(0, PrefixLength(path)) + path.substr(path.rfind('/') + 1);
    status = Send(file, path, stop);
  }
  const MutexLock lock(mutex_);
  if (!status.ok()) {
    files_.at(inode).error = status;
    files_.at(inode).retry_at = clock_.Now() + kRecoveredRetryDelay;
    return status;
  }
  file.record.base.key = file.path.substr(PrefixLength(file.path));
  const std::string message =
      fmt::format("{}; it is set aside as {}", Message(ObstacleError(file.record)), Quote(path));
  LogWarning("{}", message);
  ++history_.files;
  history_.latest.push_back(message);
  if (history_.latest.size() > kMaxExamples) history_.latest.pop_front();

  staging_.Remove(Staging::Kind::kFileRecord, inode);
  staging_.Remove(Staging::Kind::kData, inode);
  files_.erase(inode);
  if (files_.empty() && adding_ == 0) rmdir(staging_.directory().c_str());
  return status;
}

std::vector<RecoveredFiles::Pending> RecoveredFiles::AllPending() const {
  const MutexLock lock(mutex_);
  std::vector<Pending> pending;
  pending.reserve(files_.size());
  for (const auto& [inode, file] : files_) pending.push_back(static_cast<const Pending&>(file));
  return pending;
}

RecoveredFiles::History RecoveredFiles::GetHistory() const {
  const MutexLock lock(mutex_);
  return history_;
}

}  // namespace warmset::writing
