#include "cache/write/streaming_upload.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "cache/write/upload_policy.h"

namespace warmset::writing {
namespace {

using origin::kUploadPartBytes;

constexpr std::uint64_t kChecksumReadBytes = 256 * kKiB;

static_assert(kUploadPartBytes % ChangeMap::kChunkBytes == 0,
              "a write to one part must not count as a change of the next");

ByteRange RangeOfPart(std::size_t index, std::uint64_t file_size) {
  const std::uint64_t offset = index * kUploadPartBytes;
  return {offset, std::min(kUploadPartBytes, file_size - offset)};
}

absl::StatusOr<std::uint64_t> ChecksumOf(const origin::Upload& upload, ByteRange range) {
  std::vector<char> buffer(std::min(range.size, kChecksumReadBytes));
  std::uint64_t checksum = 0;
  for (std::uint64_t at = range.offset; at < range.end(); at += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), range.end() - at));
    RETURN_IF_ERROR(origin::PeekStaged(upload, at, piece));
    checksum = XXH3_64bits_withSeed(piece.data(), piece.size(), checksum);
  }
  return checksum;
}

}  // namespace

StreamingUpload::StreamingUpload(const Dependencies& dependencies,
                                 std::shared_ptr<StagedFile> staged)
    : dependencies_(dependencies), staged_(std::move(staged)), key_(staged_->GetState().base.key) {}

StreamingUpload::StreamingUpload(const Dependencies& dependencies,
                                 std::shared_ptr<StagedFile> staged, PartsRecord record,
                                 Intent intent)
    : dependencies_(dependencies),
      staged_(std::move(staged)),
      key_(record.key),
      intent_(std::move(intent)),
      record_(std::move(record)) {
  // The parts before the last one that arrived were probably on their way.
  const std::size_t written = record_->parts.empty() ? 0 : record_->parts.rbegin()->first + 1;
  for (std::size_t index = 0; index < written; ++index) early_sends_[index] = 0;
}

bool StreamingUpload::Suits(const StagedFile& staged, const OriginClient& origin) {
  const StagedFile::State state = staged.GetState();
  const origin::WriteFeatures features = origin.FeaturesOf(state.base.key);
  return features.multipart && state.IsUnsent() && !state.rebased && state.holes.empty() &&
         state.size >= kUploadPartBytes &&
         state.size <= kUploadPartBytes * origin::kMaxUploadParts &&
         staged.RangesToCopy(state.size, features).empty();
}

void StreamingUpload::NoteWritten(std::size_t index) {
  const MutexLock lock(mutex_);
  early_sends_.try_emplace(index);
}

bool StreamingUpload::IsObsolete() const {
  const MutexLock lock(mutex_);
  return ended_ || staged_->GetState().base.key != key_ || !Suits(*staged_, dependencies_.origin);
}

// A part that was sent now could replace one that a request to complete the upload refers to.
bool StreamingUpload::MaySendEarly(const StagedFile::State& state) const {
  return !ended_ && !refused_ && !busy_ && state.uploading_bytes == 0 && !state.commit &&
         state.IsUnsent() && state.base.key == key_;
}

bool StreamingUpload::HasCurrent(std::size_t index, ByteRange range) const {
  const auto verified = verified_at_.find(index);
  return verified != verified_at_.end() && record_->parts.at(index).size == range.size &&
         verified->second == staged_->LastChange(range);
}

std::optional<std::size_t> StreamingUpload::FindDuePart(std::uint64_t size) const {
  for (const auto& [index, sends] : early_sends_) {
    if (index >= std::min(size / kUploadPartBytes, origin::kMaxUploadParts)) break;
    if (sends < kMaxEarlySends && !in_flight_.contains(index) &&
        !HasCurrent(index, RangeOfPart(index, size))) {
      return index;
    }
  }
  return std::nullopt;
}

bool StreamingUpload::Advance(const std::stop_token& stop) {
  StagedFile::State state;
  std::optional<std::size_t> index;
  {
    const MutexLock lock(mutex_);
    state = staged_->GetState();
    if (stop.stop_requested() || !MaySendEarly(state)) return false;
    if (record_) {
      index = FindDuePart(state.size);
      if (!index) return false;
      in_flight_.insert(*index);
      ++early_sends_[*index];
    } else {
      busy_ = true;
    }
  }
  // End does not cancel Begin, because only the reply says which upload to abort.
  const std::stop_callback forward(stop, [&] { stop_early_parts_.request_stop(); });
  const absl::Status status = index ? SendPart(*index, RangeOfPart(*index, state.size),
                                               /*is_frozen=*/false, stop_early_parts_.get_token())
                                    : Begin(state, stop);
  if (status.ok()) return true;
  // The writer learns of an error that lasts from the upload at its close.
  const MutexLock lock(mutex_);
  if (index) --early_sends_[*index];
  refused_ = refused_ || !origin::IsTransient(status) || origin::IsUploadGone(status);
  return false;
}

absl::Status StreamingUpload::Begin(const StagedFile::State& state, const std::stop_token& stop) {
  const origin::Upload upload = UploadFor(state);
  intent_ = {{.key = key_, .caller = state.caller}};
  const absl::StatusOr<origin::Mutator*> mutator = dependencies_.origin.mutator();
  const absl::StatusOr<origin::MultipartUpload> begun =
      mutator.ok()
          ? (*mutator)->BeginMultipart(upload, dependencies_.intents.AttemptFor(
                                                   intent_, {.caller = state.caller, .stop = stop}))
          : mutator.status();
  if (!begun.ok()) dependencies_.origin.CleanUp(std::exchange(intent_, {}), stop);
  {
    const MutexLock lock(mutex_);
    if (begun.ok()) {
      record_ = {.key = key_,
                 .boot_id = BootId(),
                 .intent = intent_.number,
                 .upload = *begun,
                 .access = upload.access,
                 .keep_access = upload.keep_access,
                 .modified = state.modified};
    }
    busy_ = false;
    changed_.NotifyAll();
  }
  Save();
  return begun.status();
}

absl::Status StreamingUpload::SendPart(std::size_t index, ByteRange range, bool is_frozen,
                                       const std::stop_token& stop) {
  const std::uint64_t last_change = staged_->LastChange(range);
  const absl::StatusOr<PartsRecord::Part> part = Transfer(index, range, stop);
  // A write during the transfer may also be why it failed.
  const bool is_torn = !is_frozen && staged_->LastChange(range) != last_change;
  {
    const MutexLock lock(mutex_);
    if (part.ok() && !is_torn) {
      record_->parts[index] = *part;
      verified_at_[index] = last_change;
    }
    in_flight_.erase(index);
    changed_.NotifyAll();
  }
  if (is_torn) return absl::OkStatus();
  if (part.ok()) Save();
  return part.status();
}

// Sends nothing if the origin has these very bytes already.
absl::StatusOr<PartsRecord::Part> StreamingUpload::Transfer(std::size_t index, ByteRange range,
                                                            const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Fd data, staged_->OpenForReading());
  origin::Upload upload{.key = key_, .file = std::make_shared<Fd>(std::move(data))};
  ASSIGN_OR_RETURN(const std::uint64_t checksum, ChecksumOf(upload, range));
  {
    const MutexLock lock(mutex_);
    const auto sent = record_->parts.find(index);
    if (sent != record_->parts.end() && sent->second.size == range.size &&
        sent->second.checksum == checksum) {
      return sent->second;
    }
    record_->parts.erase(index);
    verified_at_.erase(index);
    upload.multipart = record_->upload;
  }
  ASSIGN_OR_RETURN(std::string receipt, dependencies_.origin.PutPart(upload, index, range, stop));
  return PartsRecord::Part{range.size, checksum, std::move(receipt)};
}

// A record that is missing or outdated costs only the sending of some parts again.
void StreamingUpload::Save() {
  const MutexLock saving(save_mutex_);
  std::string bytes;
  {
    const MutexLock lock(mutex_);
    if (ended_ || !record_) return;
    bytes = Encode(*record_);
  }
  dependencies_.staging.Save(Staging::Kind::kParts, staged_->inode(), bytes, /*durable=*/false)
      .IgnoreError();
}

absl::Status StreamingUpload::Await(const std::stop_token& stop,
                                    const std::function<bool()>& try_now) {
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  });
  const MutexLock lock(mutex_);
  while (!try_now()) {
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    changed_.Wait(mutex_);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> StreamingUpload::CanComplete(const origin::Upload& upload,
                                                  const std::stop_token& stop) {
  RETURN_IF_ERROR(Await(stop, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !busy_; }));
  if (IsObsolete() || upload.size == 0) return false;
  const MutexLock lock(mutex_);
  return record_ &&
         (upload.commit_token.empty() || upload.commit_token == record_->upload.commit_token);
}

absl::Status StreamingUpload::SendRest(origin::Upload& upload, origin::Steps& steps,
                                       const std::stop_token& stop) {
  const std::size_t count = (upload.size + kUploadPartBytes - 1) / kUploadPartBytes;
  const auto send = [&](std::size_t step, const std::stop_token& step_stop) -> absl::Status {
    // Start from the end, so that the tail does not queue behind the parts that are in flight.
    const std::size_t index = count - 1 - step;
    const ByteRange range = RangeOfPart(index, upload.size);
    bool ended = false;
    bool claimed = false;
    RETURN_IF_ERROR(Await(step_stop, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      if (in_flight_.contains(index)) return false;
      ended = ended_;
      claimed = !ended && !HasCurrent(index, range) && in_flight_.insert(index).second;
      return true;
    }));
    if (ended) return Error(Code::kUnavailable, Reason::kUploadGone, "the upload was aborted");
    return claimed ? SendPart(index, range, /*is_frozen=*/true, step_stop) : absl::OkStatus();
  };
  RETURN_IF_ERROR(steps.InParallel(count, stop, send));
  const MutexLock lock(mutex_);
  upload.multipart = record_->upload;
  for (std::size_t index = 0; index < count; ++index)
    upload.parts.push_back(record_->parts.at(index).receipt);
  return absl::OkStatus();
}

bool StreamingUpload::RestoreAttributes(origin::Upload& upload, bool time_set) const {
  const MutexLock lock(mutex_);
  const bool differ = upload.access != record_->access ||
                      upload.keep_access != record_->keep_access ||
                      (time_set && upload.modified != record_->modified);
  upload.access = record_->access;
  upload.keep_access = record_->keep_access;
  upload.modified = record_->modified;
  return differ;
}

absl::Status StreamingUpload::End(const std::string& committed, const std::stop_token& stop) {
  {
    const MutexLock saving(save_mutex_);
    const MutexLock lock(mutex_);
    if (!std::exchange(ended_, true))
      dependencies_.staging.Remove(Staging::Kind::kParts, staged_->inode());
  }
  // The origin may still store a cancelled part. Only a multipart upload's abort rules that out.
  const bool joins_files = dependencies_.origin.FeaturesOf(key_).joins_files;
  if (!joins_files) stop_early_parts_.request_stop();
  // A part that is still on its way could outlive the abort.
  bool is_complete = false;
  RETURN_IF_ERROR(Await(stop, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (busy_ || !in_flight_.empty()) return false;
    is_complete = record_ && record_->upload.commit_token == committed;
    return busy_ = true;
  }));
  Intent intent = std::exchange(intent_, {});
  is_complete && !joins_files ? dependencies_.intents.Finish(intent)
                              : dependencies_.origin.CleanUp(std::move(intent), stop);
  const MutexLock lock(mutex_);
  busy_ = false;
  changed_.NotifyAll();
  return absl::OkStatus();
}

}  // namespace warmset::writing
