#include "cache/origin/bucket/bucket.h"

#include <algorithm>
#include <iterator>

#include "cache/origin/http_reads.h"

namespace warmset::origin {
namespace {

// About half a minute, because giving up means sending every part again.
constexpr int kMaxTriesToCommit = 12;

}  // namespace

std::optional<Entry> ObjectHead::ToEntry(const std::string& key) const {
  if (!size || !modified || version.empty()) return std::nullopt;
  return Entry{.object = {key, version, *size}, .modified = *modified};
}

absl::StatusOr<std::string> VersionOfHead(const std::optional<ObjectHead>& head) {
  if (!head) return kNoFile;
  if (head->version.empty()) return Error(Code::kUnavailable, "the reply has no ETag");
  return head->version;
}

void SortByKey(std::vector<Entry>& entries) {
  const auto key = [](const Entry& entry) -> const std::string& { return entry.object.key; };
  std::ranges::sort(entries, {}, key);
  entries.erase(std::ranges::unique(entries, {}, key).begin(), entries.end());
}

absl::StatusOr<std::vector<Entry>> Bucket::List(const std::string& prefix, std::size_t max_keys,
                                                bool by_directory, const std::stop_token& stop) {
  std::vector<Entry> entries;
  ListQuery query{.base = prefix, .by_directory = by_directory, .stop = stop};
  do {
    query.max_keys = std::min(max_keys - entries.size(), ListQuery().max_keys);
    absl::StatusOr<Page> page = ListPage(query);
    // NotFound here means that the bucket is missing. Our caller would take it to mean the key.
    if (absl::IsNotFound(page.status())) return WithCode(page.status(), Code::kUnavailable);
    RETURN_IF_ERROR(page.status());
    std::ranges::move(page->entries, std::back_inserter(entries));
    std::ranges::move(page->unordered, std::back_inserter(entries));
    query.page.token = std::move(page->next_token);
  } while (!query.page.token.empty() && entries.size() < max_keys);
  SortByKey(entries);
  return entries;
}

absl::Status Bucket::Check(const std::string& name, const Precondition& precondition,
                           const std::stop_token& stop) {
  if (!precondition) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<ObjectHead> head, Head(name, stop));
  ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
  return Holds(precondition, version) ? absl::OkStatus() : ConflictError();
}

absl::Status Bucket::PutMarker(const std::string& name, Metadata metadata,
                               const std::stop_token& stop, const Precondition& precondition) {
  metadata.properties["content-type"] = "application/x-directory";
  return PutSmall(name, "", metadata, precondition, stop).status();
}

absl::StatusOr<std::string> Bucket::CommitOnce(const Upload& upload, const std::string& token,
                                               const Write& write) {
  RETURN_IF_ERROR(upload.save_commit_token(token));
  absl::StatusOr<std::string> version = write();
  const absl::Status& status = version.status();
  const bool refused =
      IsThrottled(status) || absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status);
  if (refused && upload.commit_token.empty()) RETURN_IF_ERROR(upload.save_commit_token(""));
  return version;
}

absl::StatusOr<std::string> Bucket::PutInParts(const std::string& name, const Upload& upload,
                                               const std::string& token, const Metadata& metadata,
                                               const Attempt& attempt) {
  if (upload.multipart) {
    RETURN_IF_ERROR(upload.save_commit_token(token));
    return CommitParts({name, upload.multipart->id}, upload.parts, metadata, upload.precondition,
                       attempt.stop);
  }
  // The old version's size is not known here, so it is taken to be larger than any range.
  const Object old{name, upload.precondition.value_or(kNoFile), UINT64_MAX};
  return Assemble(name, upload, old, token, metadata, attempt);
}

absl::StatusOr<std::string> Bucket::CopyInParts(const Object& original, const std::string& to,
                                                const Metadata& metadata,
                                                const Precondition& precondition,
                                                const Attempt& attempt) {
  const Upload copy{
      .size = original.size, .precondition = precondition, .unchanged = {{0, original.size}}};
  return Assemble(to, copy, original, /*token=*/"", metadata, attempt);
}

absl::StatusOr<std::string> Bucket::Assemble(const std::string& name, const Upload& upload,
                                             const Object& original, const std::string& token,
                                             const Metadata& metadata, const Attempt& attempt) {
  MultipartApi& api = *multipart();
  const std::vector<PlannedPart> parts = PlanParts(
      upload.size, upload.unchanged, api.PartBytes(upload.size, kUploadPartBytes),
      features().copies_only_whole ? UINT64_MAX
                                   : api.PartBytes(upload.size, CopyPartBytesFor(upload.size)));
  MultipartApi::Target target{name};
  ASSIGN_OR_RETURN(target.id, api.Begin(name, metadata, attempt.stop));
  std::vector<std::string> receipts(parts.size());
  const auto send = [&](std::size_t i, const std::stop_token& stop) {
    const ByteRange range = parts[i].range;
    ASSIGN_OR_RETURN(receipts[i], parts[i].is_copied
                                      ? api.CopyPart(target, i, original, range, stop)
                                      : api.PutPart(target, i, upload, range, stop));
    return absl::OkStatus();
  };
  const auto finish = [&]() -> absl::StatusOr<std::string> {
    if (attempt.save_note && !target.id.empty()) RETURN_IF_ERROR(attempt.save_note(target.id));
    RETURN_IF_ERROR(steps_.InParallel(parts.size(), attempt.stop, send));
    RETURN_IF_ERROR(upload.save_commit_token(token));
    return CommitParts(target, receipts, metadata, upload.precondition, attempt.stop);
  };
  absl::StatusOr<std::string> version = finish();
  // The note stays saved, so a later attempt can repeat the abort.
  if (version.ok() && !features().joins_files) return version;
  absl::Status aborted = Abort(name, target.id, attempt.stop);
  if (version.ok() && (IsTransient(aborted) || absl::IsCancelled(aborted))) return aborted;
  return version;
}

absl::StatusOr<std::string> Bucket::CommitParts(const MultipartApi::Target& target,
                                                const std::vector<std::string>& receipts,
                                                const Metadata& metadata,
                                                const Precondition& precondition,
                                                const std::stop_token& stop) {
  absl::StatusOr<std::string> version;
  bool in_doubt = false;  // An earlier request may have completed the upload.
  const absl::Status status = steps_.Retry(kMaxTriesToCommit, stop, [&] {
    RETURN_IF_ERROR(Check(target.name, precondition, stop));
    version = multipart()->Complete(target, receipts, metadata, precondition, stop);
    in_doubt = in_doubt || !IsConflict(version.status());
    return version.status();
  });
  if (IsConflict(status) && in_doubt)
    return absl::UnavailableError("the reply that completes the upload was lost");
  RETURN_IF_ERROR(status);
  return version;
}

absl::StatusOr<Metadata> Bucket::MetadataOfCopy(const Object& original, const CopyOptions& options,
                                                const std::stop_token& stop) {
  if (options.metadata) return *options.metadata;
  ASSIGN_OR_RETURN(const auto head, options.head ? options.head : Head(original.key, stop));
  if (!head) return Error(Code::kNotFound, "it was deleted");
  ASSIGN_OR_RETURN(Metadata metadata, MetadataToKeep(original.key, *head, stop));
  metadata.user[kCopyOf] = original.version;
  return metadata;
}

absl::Status Bucket::ExplainCopyError(const absl::Status& status, const Object& original,
                                      const std::stop_token& stop) {
  if (status.ok() || IsTransient(status) || absl::IsCancelled(status)) return status;
  const absl::Status now = Check(original.key, original.version, stop);
  if (IsConflict(now)) return ReplacedError();
  RETURN_IF_ERROR(now);
  return IsVersionGone(status) ? absl::UnavailableError("the original was not found") : status;
}

}  // namespace warmset::origin
