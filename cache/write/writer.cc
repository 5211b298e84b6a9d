#include "cache/write/writer.h"

#include "base/config/units.h"
#include "base/log.h"
#include "base/text.h"

namespace warmset::writing {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(250);
constexpr double kOpenFileBytesPerSecond = 10 * kMiB;

// By now the kernel has had our answer to any OPEN.
constexpr absl::Duration kOpenSettles = absl::Seconds(10);

}  // namespace

absl::Time UploadDue(const StagedFile::State& state, absl::Duration interval) {
  if (!state.dirty || state.unlinked) return absl::InfiniteFuture();
  if (state.handles.empty() && state.fault.ok()) return absl::InfinitePast();
  return state.dirty_since + std::max(interval, absl::Seconds(static_cast<double>(state.size) /
                                                              kOpenFileBytesPerSecond));
}

absl::StatusOr<std::unique_ptr<Writer>> Writer::Open(const Dependencies& dependencies,
                                                     const DatasetOptions& dataset,
                                                     Options options) {
  std::unique_ptr<Writer> writer(new Writer(dependencies, dataset, std::move(options)));
  RETURN_IF_ERROR(writer->Recover());
  Writer* const self = writer.get();
  self->Later([self](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kTick, stop)) self->Tend();
  });
  self->Later([self](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kTick, stop)) self->warmer_.Work(stop);
  });
  self->Later([self](const std::stop_token& stop) { self->FinishIntents(stop); });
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
  for (const auto& [inode, record] : left.drafts) {
    const absl::StatusOr<index::File> file = context_.FileOf(inode);
    const std::shared_ptr<StagedFile> draft =
        context_.AddDraft(file.ok() ? file->node : index::Node{.inode = inode}, record);
    if (!file.ok() || (record.boot != BootId() && !IsStranded(record))) {
      Discard(*draft);
      continue;
    }
    draft->authors().Add(0);
    draft->SetHold(context_.index.holds().Take(file->path));
    TendAbandoned(*draft, draft->Look());
  }
  return absl::OkStatus();
}

// Its writer has had an error, or has gone down with the machine, so the file stays wholly old.
void Writer::Discard(StagedFile& draft) {
  const StagedFile::State state = draft.Look();
  const absl::StatusOr<index::File> file = context_.FileOf(draft.inode());
  if (state.dirty && !state.unlinked) {
    LogWarning("discarding what was written to {}, which was never closed",
               file.ok() ? Quote(file->path) : "a file of a lost index");
  }
  if (file.ok() && file->node.version == kUnborn && !file->node.retired) {
    context_.Edit([&](index::Editor& editor) { return editor.Retire(file->node); }).IgnoreError();
  }
  context_.DropDraft(draft);
}

// A RELEASE is lost when its mount ends; by then the volume may have another.
void Writer::TendAbandoned(StagedFile& draft, const StagedFile::State& state) {
  if (state.handles.empty()) return;
  if (!context_.kernel.HasMounts()) return state.dirty ? Discard(draft) : draft.Close(std::nullopt);
  if (Clock::Real().Now() > state.used_at + kOpenSettles &&
      !context_.kernel.HasInode(draft.inode())) {
    draft.Close(std::nullopt);
  }
}

bool Writer::IsDue(const StagedFile& draft) const {
  return Clock::Real().Now() >=
         UploadDue(draft.Look(), absl::Milliseconds(upload_interval_ms_.load()));
}

void Writer::Tend() {
  for (const std::shared_ptr<StagedFile>& draft : context_.Drafts()) {
    TendAbandoned(*draft, draft->Look());
    if (IsDue(*draft)) Upload(draft);
  }
}

void Writer::Upload(const std::shared_ptr<StagedFile>& draft) {
  const MutexLock lock(mutex_);
  if (!uploading_.insert(draft->inode()).second) return;
  Later([this, draft](const std::stop_token& stop) {
    // By now it may have been sent, and be in the midst of being written again.
    if (const auto claim = context_.Lock({{draft->inode()}}, stop); claim.ok() && IsDue(*draft)) {
      const absl::Status status = files_.SyncLocked(draft->inode(), stop);
      if (!status.ok() && !stop.stop_requested()) LogWarning("{}; will try again", Message(status));
    }
    const MutexLock again(mutex_);
    uploading_.erase(draft->inode());
  });
}

absl::Status Writer::Finish(const IntentRecord& record, const std::stop_token& stop) {
  const PathLocks::Guard guard = context_.locks.Lock(PathsOf(record), stop);
  if (!guard) return absl::CancelledError("stopped");
  std::optional<Intent> intent = context_.intents.Claim(record.key, record.to);
  if (intent && record.IsRename()) return names_.Resume(*std::move(intent), stop);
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
                  // The origin may be ahead of the index by a change of our own, which this waits
                  // for.
                  threads->Spawn([=, this](const std::stop_token& stop) {
                    context_.Lock({{file}}, stop, /*hold=*/false).IgnoreError();
                    if (files_.Read(file, offset, size, done)) return;
                    // If it was another node's, the next to open the file is to get that.
                    if (const auto now = context_.FileOf(file); now.ok())
                      context_.Check({now->node.parent, now->node.name}, stop);
                    volume_->Read(file, offset, size, done);
                  });
                });
}

bool Writer::HasWork() const {
  return !context_.Drafts().empty() || warmer_.HasWork() || !context_.intents.Postponed().empty();
}

Writer::Report Writer::GetReport() const {
  Report report{.uploaded_bytes = files_.uploaded_bytes()};
  for (const std::shared_ptr<StagedFile>& draft : context_.Drafts()) {
    const StagedFile::State state = draft->Look();
    if (!state.dirty || state.unlinked) continue;
    ++report.unsent_files;
    report.unsent_bytes += state.size;
    report.fault.Update(state.fault);
  }
  return report;
}

}  // namespace warmset::writing
