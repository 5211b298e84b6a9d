#include "cache/write/uploader.h"

#include <algorithm>
#include <vector>

#include "base/config/units.h"
#include "base/files.h"
#include "base/text.h"
#include "cache/index/inspection.h"

namespace warmset::writing {
namespace {

using origin::CommitOutcome;

// After this many, the file goes back to the queue, so that a contended file cannot keep a thread.
constexpr int kMaxStepsPerAttempt = 8;
constexpr std::uint64_t kBaseReadBytes = 4 * kMiB;
// After so many failures with parts or copies, one attempt sends the whole file, in case the origin
// mishandles them. Not all do, because the whole file may not fit on the staging disk.
constexpr int kFailuresPerWholeFile = 5;

// Whether the origin refused because another client has removed or replaced a directory, or has put
// one in the file's place.
bool IsPathConflict(const absl::Status& status) {
  const int error = origin::ErrnoOf(status).value_or(0);
  return error == ENOENT || error == ENOTDIR || error == EISDIR;
}

}  // namespace

Uploader::Uploader(const Dependencies& dependencies, bool has_named_sources)
    : origin_(dependencies.origin),
      index_(dependencies.index),
      staging_(dependencies.staging),
      staged_files_(dependencies.staged_files),
      streams_(dependencies.streams),
      recovered_(dependencies.recovered),
      cache_writer_(dependencies.cache_writer),
      clock_(dependencies.clock),
      has_named_sources_(has_named_sources) {}

absl::Status Uploader::Upload(StagedFile& staged, Waiting waiting, const std::stop_token& stop) {
  StagedFile::State state = staged.GetState();
  if (!state.IsUnsent()) return absl::OkStatus();
  absl::Status status =
      MayUpload(state, waiting) ? Deliver(staged, waiting, stop) : ObstacleError(state);
  state = staged.GetState();
  if (IsClosedAndDirty(state) && state.obstacle != Obstacle::kNone) {
    const absl::Status set_aside = SetAside(staged);
    if (!set_aside.ok() || waiting != Waiting::kWriter) status = set_aside;
  }
  staged.NoteUploadResult(status);
  return status;
}

absl::Status Uploader::UploadNow(Inode file, const std::stop_token& stop) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return absl::OkStatus();
  return origin_.WithRetries({.stop = stop}, [&](auto& /*mutator*/, auto& /*attempt*/) {
    return Upload(*staged, Waiting::kWriter, stop);
  });
}

absl::Status Uploader::SetAside(StagedFile& staged) {
  const StagedFile::State state = staged.GetState();
  if (state.obstacle != Obstacle::kNameTaken || state.size > 0)
    RETURN_IF_ERROR(recovered_.Add(staged.inode(), state));
  RETURN_IF_ERROR(staged_files_.RestoreBase(staged));
  staged.MarkUnlinked();
  return absl::OkStatus();
}

absl::Status Uploader::Deliver(StagedFile& staged, Waiting waiting, const std::stop_token& stop) {
  // The jitter lets one of several nodes that append to a file get ahead.
  Backoff backoff(absl::Milliseconds(2), absl::Milliseconds(200));
  const bool keeps_failing = staged.GetState().multipart_failures >= kFailuresPerWholeFile;
  if (keeps_failing) staged.SetMultipartFailures(0);
  Next next = Next::kAnotherStep;
  for (int step = 0; step < kMaxStepsPerAttempt; ++step) {
    if (step > 1 && !clock_.SleepFor(backoff.Next(), stop)) return absl::CancelledError("stopped");
    const bool was_refused = next == Next::kSendWholeFromNowOn;
    const bool whole = keeps_failing || was_refused || next == Next::kSendWhole;
    ASSIGN_OR_RETURN(next, Step(staged, waiting, whole, stop));
    if (next != Next::kNothing) continue;
    if (was_refused) origin_.NoteCopiesRefused();
    TestPreconditions(staged.GetState(), stop);
    return absl::OkStatus();
  }
  return Error(Code::kUnavailable, "other clients keep changing {}",
               Quote(staged.GetState().base.key));
}

absl::Status Uploader::SettleCommit(Inode file, const std::stop_token& stop) {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  return origin_.WithRetries({.stop = stop}, [&](auto& /*mutator*/, auto& /*attempt*/) {
    const StagedFile::State state = staged ? staged->GetState() : StagedFile::State();
    return state.IsUnsent() && state.commit ? FindCommit(*staged, Waiting::kNobody, stop).status()
                                            : absl::OkStatus();
  });
}

// Asks what became of the pending commit, and records that if it is settled.
absl::StatusOr<CommitOutcome::Kind> Uploader::FindCommit(StagedFile& staged, Waiting waiting,
                                                         const std::stop_token& stop) {
  const StagedFile::State state = staged.GetState();
  ASSIGN_OR_RETURN(origin::Mutator* const mutator, origin_.mutator());
  ASSIGN_OR_RETURN(
      CommitOutcome outcome,
      mutator->FindCommit(state.base, state.commit->token, {.caller = state.caller, .stop = stop}));
  const bool has_our_bytes = outcome.kind == CommitOutcome::kApplied &&
                             outcome.entry.object.size == state.commit->object_size;
  if (outcome.kind == CommitOutcome::kApplied || outcome.kind == CommitOutcome::kSuperseded) {
    // Our bytes then get a version that the origin does not have, as if it had been replaced.
    if (!has_our_bytes) {
      outcome.entry = {{state.base.key, "superseded-" + state.commit->token}, state.modified};
    }
    RETURN_IF_ERROR(RecordCommit(staged, std::move(outcome.entry), waiting, stop));
  } else if (outcome.kind == CommitOutcome::kNotApplied) {
    RETURN_IF_ERROR(staged.SaveCommit({}, state.changes));
  }
  return outcome.kind;
}

absl::StatusOr<Uploader::Next> Uploader::Step(StagedFile& staged, Waiting waiting, bool whole,
                                              const std::stop_token& stop) {
  const StagedFile::State before = staged.GetState();
  if (!before.IsUnsent()) return Next::kNothing;
  if (before.commit) {
    ASSIGN_OR_RETURN(const CommitOutcome::Kind outcome, FindCommit(staged, waiting, stop));
    if (outcome == CommitOutcome::kApplied || outcome == CommitOutcome::kSuperseded)
      return Next::kAnotherStep;
    // Sending it again could double an append, and not sending it could lose one.
    if (outcome == CommitOutcome::kUnknown && PreconditionFor(before, waiting))
      RETURN_IF_ERROR(HandleConflict(staged, waiting, /*may_rebase=*/false, stop));
  }

  const StagedFile::State state = staged.BeginUpload();
  absl::StatusOr<Next> sent = Send(staged, state, waiting, whole, stop);
  staged.EndUpload();
  const absl::Status& status = sent.status();
  if (!origin::IsConflict(status) && !IsPathConflict(status)) return sent;
  // The new version may be from an earlier attempt that has only now arrived. The next step asks.
  if (state.commit && state.kind == ChangeKind::kAppend && origin::IsConflict(status))
    return Next::kAnotherStep;
  RETURN_IF_ERROR(staged.SaveCommit({}, state.changes));
  RETURN_IF_ERROR(HandleConflict(staged, waiting, /*may_rebase=*/origin::IsConflict(status), stop));
  return Next::kAnotherStep;
}

absl::StatusOr<Uploader::Next> Uploader::Send(StagedFile& staged, const StagedFile::State& state,
                                              Waiting waiting, bool whole,
                                              const std::stop_token& stop) {
  const bool appends = state.kind == ChangeKind::kAppend;
  const origin::Precondition precondition = PreconditionFor(state, waiting);
  if (state.rebased && !appends && precondition) return origin::ConflictError();
  if (!appends && waiting != Waiting::kWriter)
    RETURN_IF_ERROR(CheckBaseNotRewritten(staged, state, stop));

  // A request that is still on its way may take effect at any time. Sending the same bytes with the
  // same token makes it not matter which of the two does.
  const bool repeats = state.commit && (state.commit->is_latest || appends);
  PendingCommit commit{.staged_size = repeats ? state.commit->staged_size : state.size};
  const bool merges = state.rebased && appends;
  commit.object_size =
      merges ? state.base.size + commit.staged_size - state.sent_size : commit.staged_size;

  origin::Upload upload = UploadFor(state);
  upload.size = commit.object_size;
  upload.commit_token = repeats ? state.commit->token : "";
  upload.save_commit_token = [&](const std::string& token) {
    commit.token = token;
    return staged.SaveCommit(commit, state.changes);
  };
  const origin::WriteFeatures features = origin_.FeaturesOf(upload.key);
  if (!whole) upload.unchanged = staged.RangesToCopy(upload.size, features);
  const bool copies = !upload.unchanged.empty();
  upload.precondition = copies ? state.base.version : precondition;

  // A streaming upload has one token, which must not stand for two different contents.
  const bool may_stream = !whole && !copies && (repeats || !state.commit);
  ASSIGN_OR_RETURN(const std::shared_ptr<StreamingUpload> stream,
                   TakeStream(staged.inode(), upload, may_stream, stop));
  if (!merges) {
    RETURN_IF_ERROR(staged.FillHoles(
        state.holes.Without(upload.unchanged),
        [&](ByteRange hole, const Fd& to) { return Fetch(state.base, hole, to, stop); }));
  }
  ASSIGN_OR_RETURN(Fd data, merges ? AppendToBase(staged, state, commit.staged_size,
                                                  /*fetch_base=*/!copies, stop)
                                   : staged.OpenForReading());
  upload.file = std::make_shared<Fd>(std::move(data));
  if (stream && features.fixes_attributes_at_begin)
    commit.lacks_attributes = stream->RestoreAttributes(upload, state.time_set);

  const absl::Status sent =
      stream ? stream->SendRest(upload, streams_.steps(), stop) : absl::OkStatus();
  absl::StatusOr<origin::Entry> entry =
      sent.ok() ? origin_.Put(upload, {.caller = state.caller, .stop = stop}) : sent;
  if (!entry.ok() && (stream || copies))
    return AfterMultipartFailure(staged, entry.status(), precondition, copies, stop);
  RETURN_IF_ERROR(entry.status());
  uploaded_bytes_ += upload.size - origin::TotalBytes(upload.unchanged);
  const bool has_all =
      commit.staged_size == state.size && !staged.GetState().commit->lacks_attributes;
  RETURN_IF_ERROR(RecordCommit(staged, *std::move(entry), waiting, stop));
  return has_all ? Next::kNothing : Next::kAnotherStep;
}

absl::StatusOr<Uploader::Next> Uploader::AfterMultipartFailure(
    StagedFile& staged, const absl::Status& status, const origin::Precondition& precondition,
    bool copies, const std::stop_token& stop) const {
  const StagedFile::State state = staged.GetState();
  const auto look_up = [&] { return origin_.Inspect(state.base.key, /*was_file=*/true, stop); };
  bool conflicts = origin::IsConflict(status);
  if (copies && origin::IsVersionGone(status)) {
    // Some servers refuse a condition on a copy's source although it holds.
    ASSIGN_OR_RETURN(const std::optional<origin::Entry> now, look_up());
    conflicts = !now || now->object.version != state.base.version;
  }
  if (conflicts && precondition) return origin::ConflictError();
  if (conflicts || origin::IsUploadGone(status)) return Next::kSendWhole;
  if (!IsUnfinished(status)) return copies ? Next::kSendWholeFromNowOn : Next::kSendWhole;
  if (look_up().ok()) staged.SetMultipartFailures(state.multipart_failures + 1);
  return status;
}

absl::StatusOr<std::shared_ptr<StreamingUpload>> Uploader::TakeStream(Inode file,
                                                                      const origin::Upload& upload,
                                                                      bool may_use,
                                                                      const std::stop_token& stop) {
  std::shared_ptr<StreamingUpload> stream = streams_.Find(file);
  if (stream && may_use) {
    ASSIGN_OR_RETURN(const bool usable, stream->CanComplete(upload, stop));
    if (usable) return stream;
  }
  RETURN_IF_ERROR(streams_.End(file, /*committed=*/"", stop));
  return nullptr;
}

// In a bucket, a later save of the base's very bytes has the base's version, so a precondition does
// not protect it. Only its time shows it.
absl::Status Uploader::CheckBaseNotRewritten(const StagedFile& staged,
                                             const StagedFile::State& state,
                                             const std::stop_token& stop) const {
  const absl::StatusOr<index::File> file = index_.FileOf(staged.inode());
  if (state.base.version == origin::kNoFile || !file.ok() || !file->node.changed)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto now, origin_.Inspect(state.base.key, /*was_file=*/true, stop));
  if (!now || now->object.version != state.base.version) return absl::OkStatus();
  const absl::Time modified = index::WithAttributesOf(file->node, *now).modified;
  // An upload of our own that is in doubt has the staged file's time.
  const bool rewritten = modified != file->node.modified && modified > *file->node.changed &&
                         now->modified != state.modified;
  return rewritten ? origin::ConflictError() : absl::OkStatus();
}

// Space is made piece by piece, so that no cached data is evicted for bytes that cannot be had.
absl::Status Uploader::Fetch(const origin::Object& object, ByteRange range, const Fd& to,
                             const std::stop_token& stop) const {
  std::vector<char> buffer(std::min(range.size, kBaseReadBytes));
  for (std::uint64_t at = range.offset; at < range.end(); at += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), range.end() - at));
    const absl::Status read = origin_.raw().Read(object, at, piece, stop);
    if (origin::IsVersionGone(read)) return origin::ConflictError();
    RETURN_IF_ERROR(read);
    RETURN_IF_ERROR(staging_.WaitForSpace(piece.size(), stop));
    RETURN_IF_ERROR(staging_.TranslateError(WriteAt(to.get(), at, piece)));
  }
  return absl::OkStatus();
}

// Returns the base's bytes, or else a hole of their size, followed by the staged file's bytes from
// `sent_size` to `staged_size`.
absl::StatusOr<Fd> Uploader::AppendToBase(const StagedFile& staged, const StagedFile::State& state,
                                          std::uint64_t staged_size, bool fetch_base,
                                          const std::stop_token& stop) const {
  const origin::Object& base = state.base;
  const std::uint64_t appended = staged_size - state.sent_size;
  ASSIGN_OR_RETURN(Fd merged, staging_.OpenScratch(staged.inode()));
  if (fetch_base) RETURN_IF_ERROR(Fetch(base, {0, base.size}, merged, stop));
  RETURN_IF_ERROR(staging_.WaitForSpace(appended, stop));
  ASSIGN_OR_RETURN(const Fd data, staged.OpenForReading());
  RETURN_IF_ERROR(
      staging_.TranslateError(CopyRange(data, state.sent_size, merged, base.size, appended)));
  return merged;
}

// Returns OK only if the file has been rebased, and is ready for another step.
absl::Status Uploader::HandleConflict(StagedFile& staged, Waiting waiting, bool may_rebase,
                                      const std::stop_token& stop) {
  const StagedFile::State state = staged.GetState();
  ASSIGN_OR_RETURN(const std::optional<origin::Entry> current,
                   origin_.Inspect(state.base.key, /*was_file=*/true, stop));
  if (may_rebase && CanRebase(state, waiting, current)) {
    const origin::Object found = current ? current->object : origin::Object();
    RETURN_IF_ERROR(staged.Rebase({state.base.key, found.version, found.size}));
  } else {
    RETURN_IF_ERROR(staged.SetObstacle(ObstacleAfterConflict(state, waiting, current.has_value())));
  }
  RETURN_IF_ERROR(staged_files_.Detach(staged, current));
  return ObstacleError(staged.GetState());
}

// Updates the index before the record. After a crash in between, FindCommit leads here again.
absl::Status Uploader::RecordCommit(StagedFile& staged, origin::Entry entry, Waiting waiting,
                                    const std::stop_token& stop) {
  const StagedFile::State state = staged.GetState();
  streams_.End(staged.inode(), state.commit->token, stop).IgnoreError();  // Poll tries again.
  entry.object.size = state.commit->object_size;
  const absl::StatusOr<index::File> before = index_.FileOf(staged.inode());
  if (!before.ok() || before->node.retired || state.rebased) {
    RETURN_IF_ERROR(staged_files_.Detach(staged, entry));
  } else {
    RETURN_IF_ERROR(index_.EditForKernel([&](index::Editor& editor) -> absl::Status {
      ASSIGN_OR_RETURN(const std::optional<index::Node> node, editor.Get(staged.inode()));
      if (!node) return absl::OkStatus();
      index::Node after = index::WithAttributesOf(*node, entry);
      after.version = entry.object.version;
      after.size = entry.object.size;
      return editor.Change(*node, after);
    }));
    if (before->node.version != entry.object.version) cache_writer_.EraseBlocks(*before);
  }
  return staged.ConfirmCommit(entry.object.version, /*acknowledged=*/waiting == Waiting::kWriter);
}

void Uploader::TestPreconditions(const StagedFile::State& state, const std::stop_token& stop) {
  const std::string& path = state.base.key;
  const std::string source = path.substr(0, has_named_sources_ ? path.find('/') + 1 : 0);
  if (!origin_.HasAtomicPreconditions(source, stop).value_or(true)) has_write_race_ = true;
}

}  // namespace warmset::writing
