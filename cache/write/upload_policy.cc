#include "cache/write/upload_policy.h"

#include <algorithm>

#include "base/config/units.h"
#include "base/text.h"

namespace warmset::writing {
namespace {

constexpr double kOpenFileBytesPerSecond = 10 * kMiB;
constexpr absl::Duration kFirstRetryDelay = absl::Seconds(1);
constexpr int kMaxRetryDoublings = 10;

}  // namespace

absl::Time UploadDue(const StagedFile::State& state, absl::Duration interval) {
  if (!state.IsUnsent()) return absl::InfiniteFuture();
  if (!state.handles.empty()) {
    if (state.obstacle != Obstacle::kNone) return absl::InfiniteFuture();
    const double seconds = static_cast<double>(state.size) / kOpenFileBytesPerSecond;
    return state.attempted_at + std::max(interval, absl::Seconds(seconds));
  }
  if (state.failures == 0 || origin::IsConflict(state.upload_error)) return absl::InfinitePast();
  const int doublings = std::min(state.failures - 1, kMaxRetryDoublings);
  return state.attempted_at + std::min(interval, kFirstRetryDelay * (1 << doublings));
}

bool MayUpload(const StagedFileRecord& record, Waiting waiting) {
  // The other client's file may be gone by now, or the writer may be entitled to replace it.
  const bool retries =
      record.obstacle == Obstacle::kConflict || record.obstacle == Obstacle::kNameTaken;
  return record.obstacle == Obstacle::kNone ||
         (retries && waiting == Waiting::kWriter && !record.handles.empty());
}

origin::Upload UploadFor(const StagedFile::State& state) {
  const bool is_new = state.base.version == origin::kNoFile;
  return {.key = state.base.key,
          .access = state.access,
          .modified = state.modified,
          .keep_access = !state.mode_set && !is_new,
          .is_new = is_new,
          .is_append = state.kind == ChangeKind::kAppend && !state.exclusive && state.size > 0};
}

origin::Precondition PreconditionFor(const StagedFileRecord& record, Waiting waiting) {
  if (record.kind == ChangeKind::kReplace && waiting == Waiting::kWriter && !record.exclusive)
    return std::nullopt;
  return record.base.version;
}

bool CanRebase(const StagedFile::State& state, Waiting waiting,
               const std::optional<origin::Entry>& current) {
  if (state.kind != ChangeKind::kAppend || state.exclusive) return false;
  if (state.size == state.sent_size) return true;  // There is nothing to append.
  if (current) return !origin::IsDirectoryKey(current->object.key) && current->link_target.empty();
  // Only a waiting writer may make a removed file again.
  return waiting == Waiting::kWriter || state.base.version == origin::kNoFile;
}

Obstacle ObstacleAfterConflict(const StagedFileRecord& record, Waiting waiting, bool name_exists) {
  const bool writer_is_told = waiting == Waiting::kWriter && !record.handles.empty();
  return record.exclusive && writer_is_told && name_exists ? Obstacle::kNameTaken
                                                           : Obstacle::kConflict;
}

absl::Status ObstacleError(const StagedFileRecord& record) {
  const auto error = [&](int number, std::string_view cause) {
    return WithReason(
        origin::FileError(number, "{} is not uploaded: {}", Quote(record.base.key), cause),
        Reason::kWriteConflict);
  };
  switch (record.obstacle) {
    case Obstacle::kNone:
      break;
    case Obstacle::kConflict:
      return error(ESTALE, "another client has changed or removed it");
    case Obstacle::kNameTaken:
      return error(EEXIST, "another client has taken the name");
    case Obstacle::kWriterKilled:
      return error(ESTALE, "its writer was killed or lost its mount, so the old file stays");
    case Obstacle::kUnverified:
      return error(ESTALE, "the node lost some of its state, so it may be incomplete");
  }
  return absl::OkStatus();
}

}  // namespace warmset::writing
