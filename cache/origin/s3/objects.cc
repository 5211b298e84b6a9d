#include "cache/origin/s3/objects.h"

#include <algorithm>
#include <atomic>

#include "base/backoff.h"
#include "base/config/units.h"
#include "base/log.h"
#include "base/threads.h"
#include "cache/origin/s3/reply.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxParallelSteps = 16;
constexpr int kMaxExtraThreads = 32;
constexpr int kMaxTriesPerStep = 6;
// About half a minute, because giving up on the completion means sending every part again.
constexpr int kMaxTriesToComplete = 12;

constexpr std::uint64_t kMaxParts = 10'000;
constexpr std::uint64_t kUploadPartBytes = 16 * kMiB;
constexpr std::uint64_t kCopyPartBytes = 128 * kMiB;
constexpr std::uint64_t kMaxBytesInOneCopy = 5'000'000'000;

// The server sends nothing while it copies an object or completes a multipart upload.
constexpr absl::Duration kServerSideTimeout = absl::Minutes(3);

// An earlier release saved this note until it had the multipart upload's id.
constexpr char kUnknownUpload[] = "?";

S3Client::Call WithBody(S3Client::Call call, const Upload& upload, std::uint64_t offset,
                        std::uint64_t size) {
  call.body_bytes = size;
  call.read_body = [&upload, offset](std::uint64_t at, std::span<char> piece) {
    return ReadStaged(upload, offset + at, piece);
  };
  call.stall_limit = absl::Minutes(1);  // The reply comes only once the bytes are durable.
  return call;
}

std::string ListOfParts(const std::vector<std::string>& etags) {
  std::string xml = "<CompleteMultipartUpload>";
  for (std::size_t i = 0; i < etags.size(); ++i) {
    xml += fmt::format(R"(<Part><PartNumber>{}</PartNumber><ETag>"{}"</ETag></Part>)", i + 1,
                       etags[i]);
  }
  return xml + "</CompleteMultipartUpload>";
}

}  // namespace

absl::StatusOr<std::optional<HttpResponse>> S3Objects::Head(const std::string& key,
                                                            const std::stop_token& stop) {
  ASSIGN_OR_RETURN(HttpResponse head,
                   client_.Send({.method = "HEAD", .key = FullKey(key), .stop = stop}));
  if (head.status == 200) return head;
  if (head.status == 404) return std::nullopt;
  return Error(head.status == 403 ? Code::kPermissionDenied : Code::kUnavailable,
               "a HEAD request returned HTTP {}", head.status);
}

absl::StatusOr<std::string> VersionOfHead(const std::optional<HttpResponse>& head) {
  if (!head) return kNoFile;
  return EtagOf(*head);
}

absl::Status S3Objects::Check(const std::string& key, const Precondition& precondition,
                              const std::stop_token& stop) {
  if (!precondition) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, Head(key, stop));
  ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
  return Holds(precondition, version) ? absl::OkStatus() : ConflictError();
}

absl::StatusOr<Headers> S3Objects::MetadataOf(const std::string& key, const HttpResponse& head,
                                              const std::stop_token& stop) {
  Headers headers = HeadersToKeep(head);
  if (ParseCount(head.Header("x-amz-tagging-count"), 10, UINT32_MAX).value_or(0) == 0)
    return headers;
  const absl::StatusOr<HttpResponse> tags =
      client_.Send({.key = FullKey(key), .query = {{"tagging", ""}}, .stop = stop});
  if (absl::IsPermissionDenied(tags.status()))
    LogWarning("cannot keep the tags of {}: {}", client_.Describe(key), Message(tags.status()));
  // If the object has been deleted since the HEAD, it has no tags to lose.
  if (absl::IsNotFound(tags.status()) || absl::IsPermissionDenied(tags.status())) return headers;
  RETURN_IF_ERROR(tags.status());
  ASSIGN_OR_RETURN(headers["x-amz-tagging"], ParseTags(*tags));
  return headers;
}

absl::StatusOr<std::vector<Entry>> S3Objects::List(const std::string& prefix, std::size_t max_keys,
                                                   bool by_directory, const std::stop_token& stop) {
  std::vector<Entry> entries;
  PageRequest request;
  do {
    S3Client::Call call{.query = PageQuery(request, FullKey(prefix)), .stop = stop};
    call.query["prefix"] = FullKey(prefix);
    call.query["max-keys"] = std::to_string(std::min<std::size_t>(max_keys - entries.size(), 1000));
    if (by_directory) call.query["delimiter"] = "/";
    absl::StatusOr<HttpResponse> reply = client_.SendListing(std::move(call));
    // NotFound here means that the bucket is missing. Our caller would take it to mean the key.
    if (absl::IsNotFound(reply.status())) return WithCode(reply.status(), Code::kUnavailable);
    RETURN_IF_ERROR(reply.status());
    ASSIGN_OR_RETURN(Page page, ParseListPage(*std::move(reply), FullKey(prefix), request));
    std::ranges::move(page.entries, std::back_inserter(entries));
    request.token = std::move(page.next_token);
  } while (!request.token.empty() && entries.size() < max_keys);
  return entries;
}

absl::StatusOr<std::string> S3Objects::Put(const Upload& upload, const std::string& token,
                                           Headers headers, const Attempt& attempt) {
  SetEncryptionIn(headers, settings_);
  if (upload.size > kUploadPartBytes) {
    const auto send = [&](S3Client::Call call, std::uint64_t offset,
                          std::uint64_t size) -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(const HttpResponse reply,
                       client_.Send(WithBody(std::move(call), upload, offset, size)));
      return EtagOf(reply);
    };
    return MultipartUpload({.object = {.key = upload.key, .size = upload.size},
                            .min_part_bytes = kUploadPartBytes,
                            .headers = std::move(headers),
                            .precondition = upload.precondition,
                            .send_part = send,
                            .before_completion = [&] { return upload.save_commit_token(token); }},
                           attempt);
  }
  RETURN_IF_ERROR(upload.save_commit_token(token));
  S3Client::Call call{.method = "PUT",
                      .key = FullKey(upload.key),
                      .headers = std::move(headers),
                      .stop = attempt.stop};
  const absl::StatusOr<HttpResponse> reply =
      conditions_.Send(WithBody(std::move(call), upload, 0, upload.size), upload.precondition);
  if (reply.ok()) return EtagOf(*reply);
  const bool refused = IsThrottled(reply.status()) || absl::IsPermissionDenied(reply.status()) ||
                       absl::IsUnauthenticated(reply.status());
  if (refused && upload.commit_token.empty()) RETURN_IF_ERROR(upload.save_commit_token(""));
  return reply.status();
}

absl::StatusOr<std::string> S3Objects::Copy(const Object& original, const std::string& to,
                                            const CopyOptions& options, const Attempt& attempt) {
  const auto from_original = [&](S3Client::Call call) {
    call.headers["x-amz-copy-source"] =
        UrlEncode("/" + client_.source().authority + "/" + FullKey(original.key), "/");
    call.headers["x-amz-copy-source-if-match"] = '"' + original.version + '"';
    call.stall_limit = kServerSideTimeout;
    return call;
  };
  // Some servers ignore a condition on a copy's target, and honour it on a multipart upload. Google
  // does not support multipart copies.
  const bool needs_free_name = options.precondition == kNoFile;
  const bool in_parts = client_.is_google()
                            ? original.size > kMaxBytesInOneCopy
                            : original.size > (needs_free_name ? 0 : kCopyPartBytes);
  Headers headers = options.headers.value_or(Headers());
  if (!options.headers) {
    ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, Head(original.key, attempt.stop));
    if (!head) return Error(Code::kNotFound, "it was deleted");
    ASSIGN_OR_RETURN(headers, in_parts ? MetadataOf(original.key, *head, attempt.stop)
                                       : StorageHeadersOf(*head));
  }
  SetEncryptionIn(headers, settings_);
  if (in_parts) {
    const auto send = [&](S3Client::Call call, std::uint64_t offset,
                          std::uint64_t size) -> absl::StatusOr<std::string> {
      // AWS refuses a range of a small object.
      if (size < original.size) {
        call.headers["x-amz-copy-source-range"] =
            fmt::format("bytes={}-{}", offset, offset + size - 1);
      }
      ASSIGN_OR_RETURN(const HttpResponse reply, client_.Send(from_original(std::move(call))));
      return ResultOf(reply, "ETag");
    };
    return MultipartUpload({.object = {.key = to, .size = original.size},
                            .min_part_bytes = kCopyPartBytes,
                            .headers = std::move(headers),
                            .precondition = options.precondition,
                            .send_part = send},
                           attempt);
  }
  if (needs_free_name) RETURN_IF_ERROR(Check(to, options.precondition, attempt.stop));
  if (needs_free_name && original.size == 0) {
    ASSIGN_OR_RETURN(const HttpResponse reply,
                     PutSmall(to, "", std::move(headers), options.precondition, attempt.stop));
    return EtagOf(reply);
  }
  if (options.headers) headers["x-amz-metadata-directive"] = "REPLACE";
  headers.erase("x-amz-tagging");  // A copy keeps the original's tags.
  ASSIGN_OR_RETURN(const HttpResponse reply,
                   conditions_.Send(from_original({.method = "PUT",
                                                   .key = FullKey(to),
                                                   .headers = std::move(headers),
                                                   .stop = attempt.stop}),
                                    options.precondition));
  return ResultOf(reply, "ETag");
}

// If the reply to the first request is lost, an upload with no parts is left at the origin. It
// takes no space, and it cannot be told from another writer's upload of the same key.
absl::StatusOr<std::string> S3Objects::MultipartUpload(const Multipart& upload,
                                                       const Attempt& attempt) {
  ASSIGN_OR_RETURN(const HttpResponse created, client_.Send({.method = "POST",
                                                             .key = FullKey(upload.object.key),
                                                             .query = {{"uploads", ""}},
                                                             .headers = upload.headers,
                                                             .stop = attempt.stop}));
  ASSIGN_OR_RETURN(const std::string id, ResultOf(created, "UploadId"));
  const auto finish = [&]() -> absl::StatusOr<std::string> {
    if (attempt.save_note) RETURN_IF_ERROR(attempt.save_note(id));
    ASSIGN_OR_RETURN(const std::string parts, SendParts(upload, id, attempt.stop));
    RETURN_IF_ERROR(upload.before_completion());
    return Complete(upload, id, parts, attempt.stop);
  };
  absl::StatusOr<std::string> version = finish();
  // The note stays saved, so a later attempt can repeat the abort.
  if (!version.ok()) Abort(upload.object.key, id, attempt.stop).IgnoreError();
  return version;
}

// Returns the body of the request that completes the upload.
absl::StatusOr<std::string> S3Objects::SendParts(const Multipart& upload, const std::string& id,
                                                 const std::stop_token& stop) {
  const std::uint64_t size = upload.object.size;
  const std::uint64_t part_bytes = std::max(upload.min_part_bytes, size / kMaxParts + 1);
  std::vector<std::string> etags((size + part_bytes - 1) / part_bytes);
  RETURN_IF_ERROR(InParallel(etags.size(), stop, [&](std::size_t i, const std::stop_token& step) {
    S3Client::Call call{.method = "PUT",
                        .key = FullKey(upload.object.key),
                        .query = {{"partNumber", std::to_string(i + 1)}, {"uploadId", id}},
                        .stop = step};
    const std::uint64_t offset = i * part_bytes;
    ASSIGN_OR_RETURN(
        etags[i], upload.send_part(std::move(call), offset, std::min(part_bytes, size - offset)));
    return absl::OkStatus();
  }));
  return ListOfParts(etags);
}

absl::StatusOr<std::string> S3Objects::Complete(const Multipart& upload, const std::string& id,
                                                const std::string& parts,
                                                const std::stop_token& stop) {
  const S3Client::Call call{.method = "POST",
                            .key = FullKey(upload.object.key),
                            .query = {{"uploadId", id}},
                            .headers = {{"content-type", "application/xml"}},
                            .body = parts,
                            .stall_limit = kServerSideTimeout,
                            .stop = stop};
  std::string version;
  bool in_doubt = false;  // An earlier request may have completed the upload.
  const absl::Status status = Retry(kMaxTriesToComplete, stop, [&] {
    RETURN_IF_ERROR(Check(upload.object.key, upload.precondition, stop));
    const absl::StatusOr<HttpResponse> reply = conditions_.Send(call, upload.precondition);
    in_doubt = in_doubt || !IsConflict(reply.status());
    RETURN_IF_ERROR(reply.status());
    ASSIGN_OR_RETURN(version, ResultOf(*reply, "ETag"));
    return absl::OkStatus();
  });
  if (IsConflict(status) && in_doubt)
    return absl::UnavailableError("the reply that completes the upload was lost");
  RETURN_IF_ERROR(status);
  return version;
}

absl::Status S3Objects::Abort(const std::string& key, const std::string& note,
                              const std::stop_token& stop) {
  if (note.empty() || note == kUnknownUpload) return absl::OkStatus();
  const absl::Status status = client_
                                  .Send({.method = "DELETE",
                                         .key = FullKey(key),
                                         .query = {{"uploadId", note}},
                                         .stop = stop})
                                  .status();
  return IsUploadGone(status) ? absl::OkStatus() : status;
}

absl::StatusOr<HttpResponse> S3Objects::PutSmall(const std::string& key, std::string bytes,
                                                 Headers headers, const Precondition& precondition,
                                                 const std::stop_token& stop) {
  SetEncryptionIn(headers, settings_);
  headers.emplace("content-type", "application/octet-stream");
  return conditions_.Send({.method = "PUT",
                           .key = FullKey(key),
                           .headers = std::move(headers),
                           .body = std::move(bytes),
                           .stop = stop},
                          precondition);
}

absl::StatusOr<std::string> S3Objects::GetSmall(const std::string& key,
                                                const std::stop_token& stop) {
  ASSIGN_OR_RETURN(HttpResponse reply, client_.Send({.key = FullKey(key), .stop = stop}));
  return std::move(reply.body);
}

absl::Status S3Objects::PutMarker(const std::string& directory, Headers headers,
                                  const std::stop_token& stop, const Precondition& precondition) {
  headers["content-type"] = "application/x-directory";
  return PutSmall(directory, "", std::move(headers), precondition, stop).status();
}

absl::Status S3Objects::Delete(const std::string& key, const std::stop_token& stop,
                               const Precondition& precondition) {
  const S3Client::Call call{.method = "DELETE", .key = FullKey(key), .stop = stop};
  absl::Status status = conditions_.Send(call, precondition).status();
  if (IsConflict(status)) {
    // Some servers refuse a precondition that holds.
    status = Check(key, precondition, stop);
    if (IsConflict(status)) return absl::OkStatus();
    if (status.ok()) status = client_.Send(call).status();
  }
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status S3Objects::Retry(int max_tries, const std::stop_token& stop,
                              const std::function<absl::Status()>& call) {
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
  for (int tries = 1;; ++tries) {
    absl::Status status = call();
    if (!IsTransient(status) || IsUploadGone(status) || tries == max_tries ||
        !clock_.SleepFor(backoff.Next(), stop)) {
      return status;
    }
  }
}

absl::Status S3Objects::InParallel(std::size_t count, const std::stop_token& stop,
                                   const Step& step) {
  std::stop_source stop_steps;
  const std::stop_callback cancel(stop, [&] { stop_steps.request_stop(); });
  std::atomic<std::size_t> next = 0;
  absl::Status failure;  // Written only by the thread that requests the stop.
  const auto run_next = [&] {
    const std::stop_token token = stop_steps.get_token();
    const std::size_t index = next++;
    if (token.stop_requested() || index >= count) return false;
    const absl::Status status = Retry(kMaxTriesPerStep, token, [&] { return step(index, token); });
    if (!status.ok() && stop_steps.request_stop()) failure = status;
    return true;
  };
  {
    ThreadGroup workers;
    std::size_t threads = 1;
    // Before each of its own steps, the caller takes the threads that other calls have left free.
    do {
      while (threads < std::min(count, kMaxParallelSteps) && extra_threads_ < kMaxExtraThreads) {
        ++extra_threads_;
        ++threads;
        workers.Spawn([&](const std::stop_token&) {
          while (run_next()) {
          }
          --extra_threads_;
        });
      }
    } while (run_next());
  }
  return stop.stop_requested() ? absl::CancelledError("it was cancelled") : failure;
}

}  // namespace warmset::origin
