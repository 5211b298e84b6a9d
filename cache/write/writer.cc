#include "cache/write/writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/config/scheme.h"
#include "base/config/units.h"
#include "base/log.h"
#include "base/text.h"
#include "cache/write/await.h"
#include "cache/write/recovery.h"

namespace warmset::writing {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(250);
constexpr std::size_t kMaxFilesInMessage = 10;

// After this long, the kernel has certainly received our reply to an OPEN.
constexpr absl::Duration kOpenReplyGrace = absl::Seconds(10);

bool HasNamedSources(const DatasetOptions& dataset) { return !dataset.sources[0].name.empty(); }

absl::Status UnsentError(std::vector<std::string> failures) {
  const std::size_t count = failures.size();
  failures.resize(std::min(count, kMaxFilesInMessage));
  return Error(Code::kUnavailable, Reason::kUnsentFiles, "{} not reached the origin: {}{}",
               count == 1 ? "1 file has" : fmt::format("{} files have", count),
               fmt::join(failures, "; "), count > failures.size() ? "; and more" : "");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Writer>> Writer::Open(const Dependencies& dependencies,
                                                     const DatasetOptions& dataset,
                                                     Options options) {
  const bool run_timers = options.run_timers;
  std::unique_ptr<Writer> writer(new Writer(dependencies, dataset, std::move(options)));
  RETURN_IF_ERROR(writer->Recover(dataset));
  if (run_timers) writer->StartTimers();
  return writer;
}

Writer::Writer(const Dependencies& dependencies, const DatasetOptions& dataset, Options options)
    : volume_(dependencies.volume),
      kernel_(dependencies.kernel),
      clock_(*options.clock),
      acts_as_callers_(std::ranges::any_of(
          dataset.sources,
          [](const NamedSource& source) { return SchemeOf(source.url).mounted_on_node; })),
      index_(dependencies.index, dependencies.lister, dependencies.revalidator),
      staging_({.directory = options.staging_directory,
                .keep_free_bytes = options.keep_free_bytes,
                .keep_free_inodes = options.keep_free_inodes,
                .reclaim = [&store = dependencies.store,
                            path = options.store_path] { store.Reclaim(path, kReclaimStepBytes); }},
               clock_),
      intents_(staging_, index_.holds()),
      origin_(dependencies.origin, intents_, clock_, options.timeout),
      staged_files_(staging_, index_, *volume_, clock_),
      locks_(index_, intents_, std::bind_front(&Writer::FinishIntent, this)),
      quota_(dependencies.index, staged_files_),
      cache_writer_(dependencies, index_, staged_files_, locks_, clock_,
                    {options.linger, std::move(options.shares_files)}),
      streams_({origin_, staging_, intents_}, clock_),
      recovered_(staging_, origin_, clock_, {options.node_name, HasNamedSources(dataset)}),
      uploader_(
          {origin_, index_, staging_, staged_files_, streams_, recovered_, cache_writer_, clock_},
          HasNamedSources(dataset)),
      files_({*volume_, origin_, index_, staging_, staged_files_, locks_, quota_, streams_,
              uploader_}),
      metadata_({origin_, index_, staged_files_, intents_, locks_, uploader_, cache_writer_}),
      directories_(*volume_, origin_, index_, staged_files_, locks_, clock_),
      uploads_(clock_) {
  Reconfigure(dataset);
}

// An operation may be waiting for a path that an upload has locked, and the other way round. Either
// wait ends when its own stop is requested.
Writer::~Writer() {
  operations_->StopAndJoin();
  uploads_.Stop();
  streams_.Stop();
  releases_.StopAndJoin();
  timers_.StopAndJoin();
}

void Writer::Reconfigure(const DatasetOptions& dataset) {
  quota_.SetLimit(dataset.write_quota_bytes);
  directories_.SetConsistency(dataset.consistency);
  upload_interval_ms_ = absl::ToInt64Milliseconds(dataset.upload_interval);
}

absl::Status Writer::Recover(const DatasetOptions& dataset) {
  ASSIGN_OR_RETURN(Staging::Contents left, staging_.Load());
  RETURN_IF_ERROR(recovered_.Load());

  std::string top;  // A source that takes the files whose path is unknown.
  const origin::Mutator* const mutator = origin_.raw().mutator();
  for (const NamedSource& source : dataset.sources) {
    if (!source.name.empty() && mutator != nullptr &&
        mutator->IsInWritableSource(source.name + '/'))
      top = source.name + '/';
  }
  for (const auto& [inode, saved] : left.staged_files) {
    const absl::StatusOr<index::File> file = index_.FileOf(inode);
    const std::optional<StagedFileRecord> record =
        RecoverRecord(saved, file.ok() ? std::optional(*file) : std::nullopt,
                      fmt::format("{}inode-{:x}", top, inode), BootId());
    const std::shared_ptr<StagedFile> staged = staged_files_.Add(inode, record.value_or(saved));
    if (!record) {
      staged_files_.Drop(*staged);
      continue;
    }
    staged->writer_processes().Add(0);
    if (file.ok() && !file->node.retired) staged->SetHold(index_.holds().Take(file->path));
  }
  streams_.Recover(left, staged_files_);
  for (auto& [number, record] : left.intents) intents_.Postpone({std::move(record), number});
  CloseAbandonedHandles();
  // No reader may see a part of a file that is about to be set aside.
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const StagedFile::State state = staged->GetState();
    if (state.obstacle != Obstacle::kNone) staged_files_.RestoreBase(*staged).IgnoreError();
  }
  return absl::OkStatus();
}

void Writer::StartTimers() {
  timers_.Spawn([this](const std::stop_token& stop) {
    while (clock_.SleepFor(kTick, stop)) Poll();
  });
  timers_.Spawn([this](const std::stop_token& stop) {
    while (clock_.SleepFor(kTick, stop)) cache_writer_.RunOnce(stop);
  });
  timers_.Spawn([this](const std::stop_token& stop) {
    Backoff backoff(absl::Seconds(1), absl::Seconds(10));
    do {
      for (const IntentRecord& record : intents_.Postponed())
        locks_.Finish(record, stop).IgnoreError();
    } while (clock_.SleepFor(backoff.Next(), stop));
  });
}

absl::Status Writer::FinishIntent(Intent intent, const std::stop_token& stop) {
  if (intent.IsRename()) return metadata_.Resume(std::move(intent), stop);
  origin_.CleanUp(std::move(intent), stop);
  return absl::OkStatus();
}

// Closes handles whose RELEASE will never arrive because their mount ended. The volume may have a
// new mount by now.
void Writer::CloseAbandonedHandles() {
  const std::vector<std::shared_ptr<StagedFile>> all = staged_files_.All();
  const bool mounted = !all.empty() && kernel_.HasMounts();
  for (const std::shared_ptr<StagedFile>& staged : all) {
    const StagedFile::State state = staged->GetState();
    if (state.handles.empty()) continue;
    // The kernel learns of a link's copy only when the upload has finished.
    const bool may_be_link = state.exclusive && state.obstacle == Obstacle::kNone;
    if (mounted && (clock_.Now() <= state.used_at + kOpenReplyGrace || may_be_link ||
                    kernel_.HasInode(staged->inode()))) {
      continue;
    }
    staged->NoteWriterKilled();
    staged->Close(std::nullopt);
  }
}

bool Writer::IsDue(const StagedFile& staged) const {
  const absl::Duration interval = absl::Milliseconds(upload_interval_ms_.load());
  return clock_.Now() >= UploadDue(staged.GetState(), interval);
}

UploadQueue::Upload Writer::UploadOf(const std::shared_ptr<StagedFile>& staged) {
  return [this, staged](Waiting waiting, const std::stop_token& stop) -> absl::Status {
    ASSIGN_OR_RETURN(const ChangeLocks::Locked locked, locks_.Lock(*staged, stop));
    if (waiting != Waiting::kNobody) return uploader_.Upload(*staged, waiting, stop);
    // While it was queued, the file may have been uploaded and then partly written again.
    if (!IsDue(*staged)) return absl::OkStatus();
    absl::Status status = uploader_.Upload(*staged, waiting, stop);
    // Each file is logged at its second failure, and then less and less often.
    const auto failures = static_cast<unsigned>(staged->GetState().failures);
    if (!status.ok() && !stop.stop_requested() && (failures & (failures - 1)) == 0)
      LogWarning("{}{}", Message(status), origin::IsConflict(status) ? "" : "; will try again");
    return status;
  };
}

UploadQueue::Upload Writer::UploadOfSetAside(Inode file) {
  return [this, file](Waiting /*waiting*/, const std::stop_token& stop) {
    return recovered_.Upload(file, stop);
  };
}

void Writer::Poll() {
  CloseAbandonedHandles();
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    if (IsDue(*staged)) uploads_.Submit({staged->inode()}, UploadOf(staged));
  }
  for (const RecoveredFiles::Pending& file : recovered_.AllPending()) {
    if (clock_.Now() >= file.retry_at)
      uploads_.Submit({file.inode, /*is_set_aside=*/true}, UploadOfSetAside(file.inode));
  }
  uploads_.Tick();
  streams_.Poll();
}

void Writer::RunAsync(ThreadPool::Task work, std::function<void()> expired) {
  const absl::Time deadline = clock_.Now() + origin_.timeout();
  operations_->Submit([this, deadline, work = std::move(work),
                       expired = std::move(expired)](const std::stop_token& stop) {
    clock_.Now() < deadline ? work(stop) : expired();
  });
}

void Writer::Fsync(Inode file, bool opened, const std::stop_token& stop, OnDone done) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged && !opened) return done(absl::OkStatus());
  if (staged && opened) staged->Resume();
  Flush(file, opened ? Waiting::kWriter : Waiting::kSync, stop, std::move(done));
}

absl::Status Writer::AwaitFsync(Inode file, const std::stop_token& stop) {
  return AwaitStatus(stop,
                     [&](OnDone done) { Fsync(file, /*opened=*/true, stop, std::move(done)); });
}

void Writer::Flush(Inode file, Waiting waiting, const std::stop_token& stop, OnDone done) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return done(LostStagedFileError(file));
  if (!staged->GetState().IsUnsent())
    return done(waiting == Waiting::kWriter ? staged->Acknowledge() : absl::OkStatus());
  uploads_.Submit({file}, UploadOf(staged),
                  UploadQueue::Waiter{waiting, origin_.timeout(), stop, std::move(done)});
}

void Writer::Release(Inode file, Handle handle, std::function<void()> done) {
  releases_.Submit([this, file, handle, done = std::move(done)](const std::stop_token&) {
    if (const std::shared_ptr<StagedFile> staged = staged_files_.Find(file)) {
      staged->Close(handle);
      if (IsDue(*staged)) uploads_.Submit({file}, UploadOf(staged));
    }
    done();
  });
}

absl::StatusOr<std::vector<std::string>> Writer::AwaitUploads(const std::vector<SyncedFile>& files,
                                                              absl::Duration timeout,
                                                              const std::stop_token& stop) {
  using Failures = std::vector<std::string>;
  if (files.empty()) return Failures();
  struct Results {
    Mutex mutex;
    std::size_t count ABSL_GUARDED_BY(mutex) = 0;
    Failures failures ABSL_GUARDED_BY(mutex);
  };
  const auto results = std::make_shared<Results>();
  return Await<Failures>(stop, [&](const auto& deliver) {
    for (const SyncedFile& file : files) {
      const auto done = [=, path = file.path, total = files.size()](const absl::Status& status) {
        const MutexLock lock(results->mutex);
        if (!status.ok())
          results->failures.push_back(fmt::format("{} ({})", Quote(path), Message(status)));
        if (++results->count == total) deliver(results->failures);
      };
      uploads_.Submit(file.key, file.upload,
                      UploadQueue::Waiter{Waiting::kSync, timeout, stop, done});
    }
  });
}

absl::StatusOr<std::string> Writer::SyncAll(const SyncOptions& options,
                                            const std::stop_token& stop) {
  const std::uint64_t set_aside_before = recovered_.GetHistory().files;
  CloseAbandonedHandles();
  std::vector<Inode> open;
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    if (!staged->GetState().handles.empty()) open.push_back(staged->inode());
  }
  if (!open.empty()) RETURN_IF_ERROR(kernel_.DropPages(open));

  std::vector<SyncedFile> files;
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const StagedFile::State state = staged->GetState();
    const UploadQueue::Key key{staged->inode()};
    const bool skipped = options.skip_open_files && !state.handles.empty();
    // An upload may go on after its file is sent, to test the origin's preconditions. If the server
    // stopped then, it would leave the test's object behind.
    if (uploads_.Has(key) || (state.IsUnsent() && !skipped))
      files.push_back({state.base.key, key, UploadOf(staged)});
  }
  ASSIGN_OR_RETURN(std::vector<std::string> failures, AwaitUploads(files, options.timeout, stop));

  // Those uploads may have set files aside.
  RETURN_IF_ERROR(streams_.AbortObsolete(stop));
  files.clear();
  for (const RecoveredFiles::Pending& file : recovered_.AllPending())
    files.push_back({file.path, {file.inode, /*is_set_aside=*/true}, UploadOfSetAside(file.inode)});
  ASSIGN_OR_RETURN(const std::vector<std::string> more, AwaitUploads(files, options.timeout, stop));
  failures.insert(failures.end(), more.begin(), more.end());
  if (!failures.empty()) return UnsentError(std::move(failures));

  RecoveredFiles::History history = recovered_.GetHistory();
  while (history.latest.size() > history.files - set_aside_before) history.latest.pop_front();
  return fmt::to_string(fmt::join(history.latest, "; "));
}

void Writer::Read(Inode file, std::uint64_t offset, std::size_t size, volume::Volume::OnRead done) {
  files_.contents().Read(
      file, offset, size,
      [=, this, operations = operations_, done = std::move(done)](const auto& read) {
        if (!origin::IsVersionGone(read.status())) return done(read);
        // One of our own changes may have reached the origin but not yet the index.
        // Taking the path lock waits for that change, unless its reply was lost.
        operations->Submit([=, this](const std::stop_token& stop) {
          if (const auto locked = locks_.Lock({{file}}, stop, /*hold=*/false); locked.ok())
            uploader_.SettleCommit(file, stop).IgnoreError();
          // If another node changed the file, the next open must get the new version.
          if (const auto now = index_.FileOf(file); now.ok())
            index_.TryRevalidate({now->node.parent, now->node.name}, stop);
          files_.contents().Read(file, offset, size, done);
        });
      });
}

bool Writer::HasWork() const {
  return !staged_files_.All().empty() || !recovered_.AllPending().empty() ||
         cache_writer_.HasWork() || streams_.HasWork() || !intents_.Postponed().empty();
}

// A file that is being set aside becomes pending before its staged file stops being unsent. Reading
// them in the opposite order may count it twice, but never misses it.
Writer::Report Writer::GetReport() const {
  Report report{.uploaded_bytes = uploader_.uploaded_bytes(),
                .has_write_race = uploader_.has_write_race()};
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const StagedFile::State state = staged->GetState();
    if (!state.IsUnsent()) continue;
    report.unsent.Add(state.size, state.unsent_since,
                      !state.upload_error.ok() || state.obstacle != Obstacle::kNone);
    report.upload_error.Update(state.upload_error);
  }
  for (const RecoveredFiles::Pending& file : recovered_.AllPending()) {
    report.unsent.Add(file.size, file.since, !file.error.ok());
    report.upload_error.Update(file.error);
  }
  report.set_aside = recovered_.GetHistory();
  return report;
}

}  // namespace warmset::writing
