#include "cache/origin/s3/objects.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/backoff.h"
#include "base/config/units.h"
#include "cache/origin/s3/reply.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxParallelSteps = 16;
constexpr int kMaxTriesPerStep = 6;

constexpr std::uint64_t kMaxParts = 10'000;
constexpr std::uint64_t kUploadPartBytes = 16 * kMiB;
constexpr std::uint64_t kCopyPartBytes = 128 * kMiB;
constexpr std::uint64_t kMaxBytesInOneCopy = 5'000'000'000;

// The server sends nothing while it copies an object or completes a multipart upload.
constexpr absl::Duration kServerSideTimeout = absl::Minutes(3);

// The note for a multipart upload whose id has not been received yet.
constexpr char kUnknownUpload[] = "?";

absl::Status SaveNote(const Attempt& attempt, const std::string& note) {
  return attempt.save_note ? attempt.save_note(note) : absl::OkStatus();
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

absl::StatusOr<std::string> S3Objects::Put(const Upload& upload, Headers headers,
                                           const Attempt& attempt) {
  headers.emplace("content-type", "application/octet-stream");
  if (upload.size <= kUploadPartBytes) {
    return SendBytes({.method = "PUT",
                      .key = FullKey(upload.key),
                      .headers = std::move(headers),
                      .stop = attempt.stop},
                     upload, 0, upload.size);
  }
  return MultipartUpload({.key = upload.key, .size = upload.size}, kUploadPartBytes,
                         std::move(headers), attempt,
                         [&](S3Client::Call call, std::uint64_t offset, std::uint64_t size) {
                           return SendBytes(std::move(call), upload, offset, size);
                         });
}

absl::StatusOr<std::string> S3Objects::SendBytes(S3Client::Call call, const Upload& upload,
                                                 std::uint64_t offset, std::uint64_t size) {
  call.body_bytes = size;
  call.read_body = [&](std::uint64_t at, std::span<char> piece) {
    return ReadStaged(upload, offset + at, piece);
  };
  call.stall_limit = absl::Minutes(1);  // The reply comes only once the bytes are durable.
  ASSIGN_OR_RETURN(const HttpResponse reply, client_.Send(call));
  return EtagOf(reply);
}

bool S3Objects::IsCopiedInParts(std::uint64_t size) const {
  // Google does not support multipart copies.
  return size > (client_.is_google() ? kMaxBytesInOneCopy : kCopyPartBytes);
}

absl::StatusOr<std::string> S3Objects::Copy(const Object& original, const std::string& to,
                                            std::optional<Headers> headers,
                                            const Attempt& attempt) {
  const auto send = [&](S3Client::Call call) -> absl::StatusOr<std::string> {
    call.headers["x-amz-copy-source"] =
        UrlEncode("/" + client_.source().authority + "/" + FullKey(original.key), "/");
    call.headers["x-amz-copy-source-if-match"] = '"' + original.version + '"';
    call.stall_limit = kServerSideTimeout;
    ASSIGN_OR_RETURN(const HttpResponse reply, client_.Send(call));
    return ResultOf(reply, "ETag");
  };
  if (!IsCopiedInParts(original.size)) {
    if (headers) (*headers)["x-amz-metadata-directive"] = "REPLACE";
    return send({.method = "PUT",
                 .key = FullKey(to),
                 .headers = headers.value_or(Headers()),
                 .stop = attempt.stop});
  }
  if (!headers) {
    ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, Head(original.key, attempt.stop));
    if (!head) return Error(Code::kNotFound, "it was deleted");
    headers = HeadersToKeep(*head);
  }
  return MultipartUpload({.key = to, .size = original.size}, kCopyPartBytes, *std::move(headers),
                         attempt,
                         [&](S3Client::Call call, std::uint64_t offset, std::uint64_t size) {
                           call.headers["x-amz-copy-source-range"] =
                               fmt::format("bytes={}-{}", offset, offset + size - 1);
                           return send(std::move(call));
                         });
}

absl::StatusOr<std::string> S3Objects::MultipartUpload(const Object& object,
                                                       std::uint64_t min_part_bytes,
                                                       Headers headers, const Attempt& attempt,
                                                       const SendPart& send) {
  const std::string key = FullKey(object.key);
  RETURN_IF_ERROR(SaveNote(attempt, kUnknownUpload));
  ASSIGN_OR_RETURN(const HttpResponse created, client_.Send({.method = "POST",
                                                             .key = key,
                                                             .query = {{"uploads", ""}},
                                                             .headers = std::move(headers),
                                                             .stop = attempt.stop}));
  ASSIGN_OR_RETURN(const std::string id, ResultOf(created, "UploadId"));

  const auto finish = [&]() -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(SaveNote(attempt, id));
    const std::uint64_t part_bytes = std::max(min_part_bytes, object.size / kMaxParts + 1);
    std::vector<std::string> etags((object.size + part_bytes - 1) / part_bytes);
    RETURN_IF_ERROR(
        InParallel(etags.size(), attempt.stop, [&](std::size_t i, const std::stop_token& stop) {
          ASSIGN_OR_RETURN(
              etags[i], send({.method = "PUT",
                              .key = key,
                              .query = {{"partNumber", std::to_string(i + 1)}, {"uploadId", id}},
                              .stop = stop},
                             i * part_bytes, std::min(part_bytes, object.size - i * part_bytes)));
          return absl::OkStatus();
        }));
    ASSIGN_OR_RETURN(const HttpResponse completed,
                     client_.Send({.method = "POST",
                                   .key = key,
                                   .query = {{"uploadId", id}},
                                   .headers = {{"content-type", "application/xml"}},
                                   .body = ListOfParts(etags),
                                   .stall_limit = kServerSideTimeout,
                                   .stop = attempt.stop}));
    return ResultOf(completed, "ETag");
  };
  absl::StatusOr<std::string> version = finish();
  // The note stays saved, so a later attempt can repeat the abort.
  if (!version.ok()) Abort(object.key, id, attempt.stop).IgnoreError();
  return version;
}

absl::Status S3Objects::Abort(const std::string& key, const std::string& note,
                              const std::stop_token& stop) {
  std::vector<std::string> ids = {note};
  if (note.empty() || note == kUnknownUpload) {
    ASSIGN_OR_RETURN(
        const HttpResponse reply,
        client_.Send({.query = {{"uploads", ""}, {"prefix", FullKey(key)}}, .stop = stop}));
    ASSIGN_OR_RETURN(ids, ParseUploads(reply, FullKey(key)));
  }
  for (const std::string& id : ids) {
    const absl::Status status = client_
                                    .Send({.method = "DELETE",
                                           .key = FullKey(key),
                                           .query = {{"uploadId", id}},
                                           .stop = stop})
                                    .status();
    if (!IsUploadGone(status)) RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

absl::Status S3Objects::PutMarker(const std::string& directory, Headers headers,
                                  const std::stop_token& stop) {
  headers["content-type"] = "application/x-directory";
  return client_
      .Send(
          {.method = "PUT", .key = FullKey(directory), .headers = std::move(headers), .stop = stop})
      .status();
}

absl::Status S3Objects::Delete(const std::string& key, const std::stop_token& stop) {
  const absl::Status status =
      client_.Send({.method = "DELETE", .key = FullKey(key), .stop = stop}).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status S3Objects::InParallel(std::size_t count, const std::stop_token& stop,
                                   const Step& step) {
  std::stop_source stop_steps;
  const std::stop_callback cancel(stop, [&] { stop_steps.request_stop(); });
  std::atomic<std::size_t> next = 0;
  absl::Status failure;  // Written only by the thread that requests the stop.
  const auto work = [&] {
    for (std::size_t index; !stop_steps.stop_requested() && (index = next++) < count;) {
      Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
      absl::Status status;
      for (int tries = 1;
           IsTransient(status = step(index, stop_steps.get_token())) && tries < kMaxTriesPerStep &&
           !IsUploadGone(status) && clock_.SleepFor(backoff.Next(), stop_steps.get_token());
           ++tries) {
      }
      if (!status.ok() && stop_steps.request_stop()) failure = status;
    }
  };
  {
    std::vector<std::jthread> workers;
    while (workers.size() + 1 < std::min(count, kMaxParallelSteps)) workers.emplace_back(work);
    work();
  }
  return stop.stop_requested() ? absl::CancelledError("it was cancelled") : failure;
}

}  // namespace warmset::origin
