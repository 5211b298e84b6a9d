#include "cache/write/writer.h"

#include "base/config/units.h"
#include "base/log.h"
#include "base/text.h"

namespace warmset::writing {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(250);
constexpr double kOpenFileBytesPerSecond = 10 * kMiB;

// After this long, the kernel has certainly received our reply to an OPEN.
constexpr absl::Duration kOpenReplyGrace = absl::Seconds(10);

}  // namespace

absl::Time UploadDue(const StagedFile::State& state, absl::Duration interval) {
  if (!state.dirty || state.unlinked) return absl::InfiniteFuture();
  if (state.handles.empty() && state.upload_error.ok()) return absl::InfinitePast();
  return state.dirty_since + std::max(interval, absl::Seconds(static_cast<double>(state.size) /
                                                              kOpenFileBytesPerSecond));
}

absl::StatusOr<std::unique_ptr<Writer>> Writer::Open(const Dependencies& dependencies,
                                                     const DatasetOptions& dataset,
                                                     Options options) {
  std::unique_ptr<Writer> writer(new Writer(dependencies, dataset, std::move(options)));
  RETURN_IF_ERROR(writer->Recover());
  Writer* const self = writer.get();
  self->RunAsync([self](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kTick, stop)) self->PollStagedFiles();
  });
  self->RunAsync([self](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kTick, stop)) self->cache_writer_.RunOnce(stop);
  });
  self->RunAsync([self](const std::stop_token& stop) { self->FinishIntents(stop); });
  return writer;
}

Writer::Writer(const Dependencies& dependencies, const DatasetOptions& dataset, Options options)
    : volume_(dependencies.volume),
      context_(dependencies, std::move(options), std::bind_front(&Writer::Finish, this)) {
  Reconfigure(dataset);
}

void Writer::Reconfigure(const DatasetOptions& dataset) {
  files_.SetQuota(dataset.write_quota_bytes);
  upload_interval_ms_ = absl::ToInt64Milliseconds(dataset.upload_interval);
}

absl::Status Writer::Recover() {
  ASSIGN_OR_RETURN(Staging::Contents left, context_.staging.Load());
  for (auto& [number, record] : left.intents)
    context_.intents.Postpone({std::move(record), number});
  for (const auto& [inode, record] : left.staged_files) {
    const absl::StatusOr<index::File> file = context_.FileOf(inode);
    const std::shared_ptr<StagedFile> staged =
        context_.AddStaged(file.ok() ? file->node : index::Node{.inode = inode}, record);
    if (!file.ok() || (record.boot_id != BootId() && !IsClosedAndDirty(record))) {
      Discard(*staged);
      continue;
    }
    staged->writer_processes().Add(0);
    staged->SetHold(context_.index.holds().Take(file->path));
    CloseAbandonedHandles(*staged, staged->GetState());
  }
  return absl::OkStatus();
}

// The process that was writing the file got an error or died with the machine, so the origin keeps
// the old version intact.
void Writer::Discard(StagedFile& staged) {
  const StagedFile::State state = staged.GetState();
  const absl::StatusOr<index::File> file = context_.FileOf(staged.inode());
  if (state.dirty && !state.unlinked) {
    LogWarning("discarding the staged writes to {}, which was never closed",
               file.ok() ? Quote(file->path) : "a file that is no longer in the index");
  }
  if (file.ok() && file->node.version == kLocalOnlyVersion && !file->node.retired) {
    context_.Edit([&](index::Editor& editor) { return editor.Retire(file->node); }).IgnoreError();
  }
  context_.DropStaged(staged);
}

// Closes handles whose RELEASE will never arrive because their mount ended. The volume may have a
// new mount by now.
void Writer::CloseAbandonedHandles(StagedFile& staged, const StagedFile::State& state) {
  if (state.handles.empty()) return;
  if (!context_.kernel.HasMounts())
    return state.dirty ? Discard(staged) : staged.Close(std::nullopt);
  if (Clock::Real().Now() > state.used_at + kOpenReplyGrace &&
      !context_.kernel.HasInode(staged.inode())) {
    staged.Close(std::nullopt);
  }
}

bool Writer::IsDue(const StagedFile& staged) const {
  return Clock::Real().Now() >=
         UploadDue(staged.GetState(), absl::Milliseconds(upload_interval_ms_.load()));
}

void Writer::PollStagedFiles() {
  for (const std::shared_ptr<StagedFile>& staged : context_.StagedFiles()) {
    CloseAbandonedHandles(*staged, staged->GetState());
    if (IsDue(*staged)) StartUpload(staged);
  }
}

void Writer::StartUpload(const std::shared_ptr<StagedFile>& staged) {
  const MutexLock lock(mutex_);
  if (!uploading_.insert(staged->inode()).second) return;
  RunAsync([this, staged](const std::stop_token& stop) {
    // While we waited for the lock, the file may have been uploaded and then partly written again.
    if (const auto locked = context_.Lock({{staged->inode()}}, stop);
        locked.ok() && IsDue(*staged)) {
      const absl::Status status = files_.SyncLocked(staged->inode(), stop);
      if (!status.ok() && !stop.stop_requested()) LogWarning("{}; will try again", Message(status));
    }
    const MutexLock repeated(mutex_);
    uploading_.erase(staged->inode());
  });
}

absl::Status Writer::Finish(const IntentRecord& record, const std::stop_token& stop) {
  const PathLocks::Guard guard = context_.locks.Lock(PathsOf(record), stop);
  if (!guard) return absl::CancelledError("stopped");
  std::optional<Intent> intent = context_.intents.Take(record.key, record.to);
  if (intent && record.IsRename()) return metadata_.Resume(*std::move(intent), stop);
  if (intent) files_.CleanUp(*std::move(intent), stop);
  return absl::OkStatus();
}

void Writer::FinishIntents(const std::stop_token& stop) {
  Backoff backoff(absl::Seconds(1), absl::Seconds(10));
  do {
    for (const IntentRecord& record : context_.intents.Postponed())
      Finish(record, stop).IgnoreError();
  } while (Clock::Real().SleepFor(backoff.Next(), stop));
}

void Writer::Read(Inode file, std::uint64_t offset, std::size_t size, volume::Volume::OnRead done) {
  if (files_.Read(file, offset, size, done)) return;
  volume_->Read(file, offset, size,
                [=, this, threads = threads_, done = std::move(done)](const auto& read) {
                  if (!origin::IsVersionGone(read.status())) return done(read);
                  // One of our own changes may have reached the origin but not yet the index.
                  // Taking the path lock waits for that change.
                  threads->Spawn([=, this](const std::stop_token& stop) {
                    context_.Lock({{file}}, stop, /*hold=*/false).IgnoreError();
                    if (files_.Read(file, offset, size, done)) return;
                    // If another node changed the file, the next open must get the new version.
                    if (const auto now = context_.FileOf(file); now.ok())
                      context_.Revalidate({now->node.parent, now->node.name}, stop);
                    volume_->Read(file, offset, size, done);
                  });
                });
}

bool Writer::HasWork() const {
  return !context_.StagedFiles().empty() || cache_writer_.HasWork() ||
         !context_.intents.Postponed().empty();
}

Writer::Report Writer::GetReport() const {
  Report report{.uploaded_bytes = files_.uploaded_bytes()};
  for (const std::shared_ptr<StagedFile>& staged : context_.StagedFiles()) {
    const StagedFile::State state = staged->GetState();
    if (!state.dirty || state.unlinked) continue;
    ++report.unsent_files;
    report.unsent_bytes += state.size;
    report.upload_error.Update(state.upload_error);
  }
  return report;
}

}  // namespace warmset::writing
