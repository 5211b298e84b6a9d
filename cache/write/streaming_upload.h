#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>

#include "base/mutex.h"
#include "cache/origin/bucket/steps.h"
#include "cache/write/origin_client.h"
#include "cache/write/staged_file.h"

namespace warmset::writing {

// A multipart upload of one staged file, whose parts are sent while the file is still being
// written. Nobody sees it until the Uploader completes it. It only saves time: if it is ended at
// any moment, the staged file is uploaded whole instead. Safe to call from many threads.
//
// Writers never wait for it. A part counts only if StagedFile::LastChange shows that it has not
// been written since it was read. A restarted server compares the part's checksum instead.
//
// Lock order: `save_mutex_`, `mutex_`, the staged file.
class StreamingUpload {
 public:
  struct Dependencies {
    const OriginClient& origin;
    const Staging& staging;
    Intents& intents;
  };

  // An upload that has yet to begin, under the file's current path.
  StreamingUpload(const Dependencies& dependencies, std::shared_ptr<StagedFile> staged);
  // One that an earlier server began. `intent` aborts it.
  StreamingUpload(const Dependencies& dependencies, std::shared_ptr<StagedFile> staged,
                  PartsRecord record, Intent intent);

  // Whether the file's next upload would send all of its bytes, in parts of kUploadPartBytes.
  static bool Suits(const StagedFile& staged, const OriginClient& origin);

  // The last byte of this part has been written.
  void NoteWritten(std::size_t index);

  // Begins the upload, or sends one part that is due. Returns false if there was nothing to do, or
  // if it failed.
  bool Advance(const std::stop_token& stop);

  // Whether it has ended, or can never be completed.
  bool IsObsolete() const;

  // These two require the path lock, and StagedFile::BeginUpload. SendRest sends the parts of
  // `upload` that the origin lacks, and sets `multipart` and `parts`.
  absl::StatusOr<bool> CanComplete(const origin::Upload& upload, const std::stop_token& stop);
  absl::Status SendRest(origin::Upload& upload, origin::Steps& steps, const std::stop_token& stop);

  // Gives `upload` the attributes that this one began with. Returns true if the writer has asked
  // for others since. `time_set` is StagedFileRecord::time_set.
  bool RestoreAttributes(origin::Upload& upload, bool time_set) const;

  // Removes what the upload has left. It has taken effect if `committed` is its commit token. No
  // later server resumes it, even if the call is cancelled, but then it must be repeated.
  absl::Status End(const std::string& committed, const std::stop_token& stop);

 private:
  // A part that is written again after this many sends waits for the file to be complete.
  static constexpr int kMaxEarlySends = 2;

  bool MaySendEarly(const StagedFile::State& state) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasCurrent(std::size_t index, ByteRange range) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<std::size_t> FindDuePart(std::uint64_t size) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Begin(const StagedFile::State& state, const std::stop_token& stop);
  // The caller has put `index` in `in_flight_`, and this removes it. Returns OK, but keeps no
  // receipt, if the range is written meanwhile. That cannot happen if it `is_frozen`.
  absl::Status SendPart(std::size_t index, ByteRange range, bool is_frozen,
                        const std::stop_token& stop);
  absl::StatusOr<PartsRecord::Part> Transfer(std::size_t index, ByteRange range,
                                             const std::stop_token& stop);
  void Save();
  // Waits until `try_now`, which runs with `mutex_` held, returns true.
  absl::Status Await(const std::stop_token& stop, const std::function<bool()>& try_now);

  const Dependencies dependencies_;
  const std::shared_ptr<StagedFile> staged_;
  const std::string key_;
  const std::stop_source stop_early_parts_;
  Intent intent_;  // Only the thread that has set `busy_` uses it.

  Mutex save_mutex_;  // Keeps the disk's latency away from NoteWritten.
  mutable Mutex mutex_;
  CondVar changed_;
  std::optional<PartsRecord> record_ ABSL_GUARDED_BY(mutex_);  // Set once the upload has begun.
  // By part: its LastChange when it was last known to match its entry in `record_`.
  std::map<std::size_t, std::uint64_t> verified_at_ ABSL_GUARDED_BY(mutex_);
  // The parts that have been written to their end, and how often each was sent early.
  std::map<std::size_t, int> early_sends_ ABSL_GUARDED_BY(mutex_);
  std::set<std::size_t> in_flight_ ABSL_GUARDED_BY(mutex_);
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;     // It is being begun or aborted.
  bool refused_ ABSL_GUARDED_BY(mutex_) = false;  // An early request has failed for good.
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace warmset::writing
