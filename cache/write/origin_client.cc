#include "cache/write/origin_client.h"

#include "base/log.h"

namespace warmset::writing {
namespace {

origin::Upload WithBandwidthLimit(origin::Upload upload, const origin::Mutator& mutator,
                                  const std::stop_token& stop) {
  if (origin::BandwidthLimit limit = mutator.BandwidthLimitOf(upload.key)) {
    upload.await_bandwidth = [limit = std::move(limit), stop](std::size_t bytes) {
      return limit(bytes, stop) ? absl::OkStatus() : absl::CancelledError("stopped");
    };
  }
  return upload;
}

}  // namespace

absl::StatusOr<origin::Mutator*> OriginClient::mutator() const {
  if (origin::Mutator* writable = origin_.mutator()) return writable;
  return origin::FileError(EROFS, "the origin is not writable");
}

origin::WriteFeatures OriginClient::FeaturesOf(const std::string& key) const {
  const origin::Mutator* const writable = origin_.mutator();
  if (writable == nullptr) return {};
  origin::WriteFeatures features = writable->FeaturesOf(key);
  features.copies_ranges = features.copies_ranges && !copies_refused_;
  return features;
}

absl::StatusOr<std::optional<origin::Entry>> OriginClient::Inspect(
    const std::string& path, bool was_file, const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(origin::Mutator* const writable, mutator());
  absl::StatusOr<origin::Entry> entry =
      was_file ? writable->InspectAgain(path, stop) : writable->Inspect(path, stop);
  if (absl::IsNotFound(entry.status())) return std::nullopt;
  RETURN_IF_ERROR(entry.status());
  return *std::move(entry);
}

absl::StatusOr<origin::Entry> OriginClient::Put(const origin::Upload& upload,
                                                const Attempt& attempt) const {
  ASSIGN_OR_RETURN(origin::Mutator* const writable, mutator());
  Intent intent =
      intents_.Take(upload.key, "").value_or(Intent{{.key = upload.key, .caller = attempt.caller}});
  absl::StatusOr<origin::Entry> entry = writable->Put(
      WithBandwidthLimit(upload, *writable, attempt.stop), intents_.AttemptFor(intent, attempt));
  if (entry.ok()) {
    intents_.Finish(intent);
  } else if (IsUnfinished(entry.status())) {
    // Cleaning up would fail too. And what is left may show FindCommit that nothing was applied.
    intents_.Postpone(std::move(intent));
  } else {
    CleanUp(std::move(intent), attempt.stop);
  }
  return entry;
}

absl::StatusOr<std::string> OriginClient::PutPart(const origin::Upload& upload, std::size_t index,
                                                  origin::ByteRange range,
                                                  const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(origin::Mutator* const writable, mutator());
  return writable->PutPart(WithBandwidthLimit(upload, *writable, stop), index, range, stop);
}

absl::StatusOr<bool> OriginClient::HasAtomicPreconditions(const std::string& directory,
                                                          const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(origin::Mutator* const writable, mutator());
  Intent intent{{.key = directory + origin::NewScratchName()}};
  absl::StatusOr<bool> atomic =
      writable->HasAtomicPreconditions(intent.key, intents_.AttemptFor(intent, {.stop = stop}));
  CleanUp(std::move(intent), stop);
  return atomic;
}

void OriginClient::CleanUp(Intent intent, const std::stop_token& stop) const {
  const absl::StatusOr<origin::Mutator*> writable = mutator();
  if (intent.note.empty() || !writable.ok()) return intents_.Finish(intent);
  const absl::Status status = (*writable)->AbortUpload(
      intent.key, {.caller = intent.caller, .stop = stop, .note = intent.note});
  if (IsUnfinished(status)) return intents_.Postpone(std::move(intent));
  if (!status.ok()) LogWarning("an unfinished upload is left at the origin: {}", Message(status));
  intents_.Finish(intent);
}

}  // namespace warmset::writing
