#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <stop_token>

#include "cache/write/cache_writer.h"
#include "cache/write/origin_client.h"
#include "cache/write/recovered_files.h"
#include "cache/write/staged_files.h"
#include "cache/write/streaming_uploads.h"
#include "cache/write/upload_policy.h"

namespace warmset::writing {

// Delivers one staged file to the origin, by the rules in upload_policy.h. Every call requires the
// lock on the file's path. Safe to call from many threads.
//
// An upload's token is saved in the file's record just before the upload can take effect. If the
// reply is lost, or the server dies, the next attempt first asks the origin what became of it. So
// an append is applied once, and a file never conflicts with its own earlier upload.
//
// It sends only the bytes that the origin lacks: it completes the file's StreamingUpload, or has
// the origin copy the ranges that are unchanged. If the origin refuses either, it sends the whole
// file.
class Uploader {
 public:
  struct Dependencies {
    const OriginClient& origin;
    const VolumeIndex& index;
    const Staging& staging;
    StagedFiles& staged_files;
    StreamingUploads& streams;
    RecoveredFiles& recovered;
    CacheWriter& cache_writer;
    Clock& clock;
  };

  Uploader(const Dependencies& dependencies, bool has_named_sources);

  // Returns OK once the origin has all that was written before the call. A closed file that cannot
  // be uploaded under its name is set aside, which is OK too unless a writer waits. Does not retry
  // transient errors.
  absl::Status Upload(StagedFile& staged, Waiting waiting, const std::stop_token& stop);

  // Uploads for a waiting writer on the calling thread, and retries transient errors. OK if the
  // file is not staged.
  absl::Status UploadNow(Inode file, const std::stop_token& stop);

  // If an upload of the file is in doubt, finds out whether it took effect. Sends nothing, and
  // retries transient errors.
  absl::Status SettleCommit(Inode file, const std::stop_token& stop);

  // For a closed file that has an obstacle.
  absl::Status SetAside(StagedFile& staged);

  std::uint64_t uploaded_bytes() const { return uploaded_bytes_; }
  // Whether the origin is known to lack atomic preconditions.
  bool has_write_race() const { return has_write_race_; }

 private:
  // What a step leaves to do.
  enum class Next {
    kNothing,
    kAnotherStep,
    kSendWhole,
    kSendWholeFromNowOn,  // If that succeeds, it was the copying that the origin refused.
  };

  // With `whole`, they use no bytes that the origin has already.
  absl::StatusOr<Next> Step(StagedFile& staged, Waiting waiting, bool whole,
                            const std::stop_token& stop);
  absl::StatusOr<Next> Send(StagedFile& staged, const StagedFile::State& state, Waiting waiting,
                            bool whole, const std::stop_token& stop);

  absl::StatusOr<origin::CommitOutcome::Kind> FindCommit(StagedFile& staged, Waiting waiting,
                                                         const std::stop_token& stop);
  absl::Status Deliver(StagedFile& staged, Waiting waiting, const std::stop_token& stop);
  absl::Status CheckBaseNotRewritten(const StagedFile& staged, const StagedFile::State& state,
                                     const std::stop_token& stop) const;
  // Returns the file's streaming upload if it can deliver `upload`, and otherwise aborts it.
  absl::StatusOr<std::shared_ptr<StreamingUpload>> TakeStream(Inode file,
                                                              const origin::Upload& upload,
                                                              bool may_use,
                                                              const std::stop_token& stop);
  // For an upload that relied on parts at the origin, or on `copies` of ranges.
  absl::StatusOr<Next> AfterMultipartFailure(StagedFile& staged, const absl::Status& status,
                                             const origin::Precondition& precondition, bool copies,
                                             const std::stop_token& stop) const;
  absl::Status Fetch(const origin::Object& object, ByteRange range, const Fd& to,
                     const std::stop_token& stop) const;
  absl::StatusOr<Fd> AppendToBase(const StagedFile& staged, const StagedFile::State& state,
                                  std::uint64_t staged_size, bool fetch_base,
                                  const std::stop_token& stop) const;
  absl::Status HandleConflict(StagedFile& staged, Waiting waiting, bool may_rebase,
                              const std::stop_token& stop);
  absl::Status RecordCommit(StagedFile& staged, origin::Entry entry, Waiting waiting,
                            const std::stop_token& stop);
  void TestPreconditions(const StagedFile::State& state, const std::stop_token& stop);

  const OriginClient& origin_;
  const VolumeIndex& index_;
  const Staging& staging_;
  StagedFiles& staged_files_;
  StreamingUploads& streams_;
  RecoveredFiles& recovered_;
  CacheWriter& cache_writer_;
  Clock& clock_;
  const bool has_named_sources_;

  std::atomic<std::uint64_t> uploaded_bytes_ = 0;
  std::atomic<bool> has_write_race_ = false;
};

}  // namespace warmset::writing
