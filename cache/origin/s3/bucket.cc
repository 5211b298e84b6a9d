#include "cache/origin/s3/bucket.h"

#include <algorithm>

#include "base/net/url.h"
#include "cache/origin/http_reads.h"
#include "cache/origin/s3/reply.h"

namespace warmset::origin {
namespace {

constexpr char kKmsKeyId[] = "x-amz-server-side-encryption-aws-kms-key-id";

// An earlier release saved this note until it had the multipart upload's id.
constexpr char kUnknownUpload[] = "?";

// A larger copy is quicker in parts, but not every server can copy parts.
constexpr std::uint64_t kMaxPlainCopyBytes = 128 * kMiB;

// OSS returns only 100 keys unless it is asked for more, and its manual allows fewer than 1,000.
constexpr std::size_t kMaxKeysAtOss = 999;

std::string ListOfParts(const std::vector<std::string>& etags) {
  std::string xml = "<CompleteMultipartUpload>";
  for (std::size_t i = 0; i < etags.size(); ++i) {
    xml += fmt::format(R"(<Part><PartNumber>{}</PartNumber><ETag>"{}"</ETag></Part>)", i + 1,
                       etags[i]);
  }
  return xml + "</CompleteMultipartUpload>";
}

Call CallForPart(const MultipartApi::Target& target, std::size_t index,
                 const std::stop_token& stop) {
  return {.method = "PUT",
          .name = target.name,
          .query = {{"partNumber", std::to_string(index + 1)}, {"uploadId", target.id}},
          .stop = stop};
}

}  // namespace

std::uint64_t PartBytesFor(std::uint64_t size, std::uint64_t min_part_bytes) {
  // A copied range and the bytes appended to it each end with a short part.
  return std::clamp(size / 998 + 1, min_part_bytes, 5 * kGiB);
}

absl::StatusOr<Page> S3Bucket::ListPage(const ListQuery& query) {
  Call call{.query = (query.as_of ? VersionsQuery : PageQuery)(query.page, query.base),
            .stall_limit = query.stall_limit,
            .stop = query.stop};
  call.query["prefix"] = query.base + query.directory;
  call.query["max-keys"] = std::to_string(
      client_->service().is_oss() ? std::min(query.max_keys, kMaxKeysAtOss) : query.max_keys);
  if (query.by_directory) call.query["delimiter"] = "/";
  ASSIGN_OR_RETURN(HttpResponse reply, client_->SendListing(std::move(call)));
  if (query.as_of) return ParseVersionsPage(std::move(reply), query, *query.as_of);
  return ParseListPage(std::move(reply), query.base, query.page);
}

absl::StatusOr<bool> S3Bucket::IsVersioned(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const HttpResponse reply,
                   client_->Send({.query = {{"versioning", ""}}, .stop = stop}));
  return ParseVersioning(reply);
}

absl::StatusOr<std::optional<ObjectHead>> S3Bucket::Head(const std::string& name,
                                                         const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const HttpResponse head,
                   client_->Send({.method = "HEAD", .name = name, .stop = stop}));
  if (head.status == 200) return ParseHead(head);
  if (head.status == 404) return std::nullopt;
  // The reply has no body, so a listing gives the cause. Ceph can answer 403 for a missing key.
  ASSIGN_OR_RETURN(const std::vector<Entry> listed, List(name, 1, /*by_directory=*/true, stop));
  if (listed.empty() || !listed[0].object.key.empty()) return std::nullopt;
  const std::string message = fmt::format("a HEAD request returned HTTP {}", head.status);
  if (head.status == 403) return absl::PermissionDeniedError(message);
  return OtherServiceError(head.status, Url(), message);
}

absl::Status S3Bucket::GetRange(const Object& object, std::uint64_t offset, std::size_t size,
                                Destination& destination, const std::stop_token& stop) {
  const VersionParts parts = VersionParts::Of(object.version);
  const Object expected{.version = std::string(parts.content), .size = object.size};
  // Even a version's bytes can be replaced, if its id is "null".
  Call call{
      .name = object.key,
      .headers = {{"if-match", '"' + expected.version + '"'}, {"range", RangeHeader(offset, size)}},
      .stop = stop};
  if (!parts.id.empty()) call.query["versionId"] = parts.id;
  // Without this header, OSS returns the whole object for a range that extends past the end.
  if (client_->service().is_oss()) call.headers["x-oss-range-behavior"] = "standard";
  bool decompressed = false;
  const auto check = [&](const HttpResponse& head) {
    client_->DetectServer(head);
    absl::Status status = CheckRangeOfEtag(head, expected, offset, size);
    decompressed = absl::IsUnavailable(status) && head.Header("server") == "cloudflare";
    return status;
  };
  return ReceiveRange(size, destination, check, [&](const OnBody& on_body) {
    call.on_body = on_body;
    absl::Status status = client_->Send(call).status();
    if (!decompressed) return status;
    // R2 decompresses an object that is stored with gzip, unless the request accepts gzip. Always
    // accepting it would let Cloudflare compress the other objects.
    call.headers["accept-encoding"] = "gzip";
    return client_->Send(call).status();
  });
}

// SeaweedFS checks If-Match before it sees that there is no such object.
bool S3Bucket::HidesCause(const absl::Status& read_error) const {
  return (client_->is_seaweed() && IsStaleVersion(read_error)) ||
         (client_->is_ceph() && absl::IsPermissionDenied(read_error));
}

Metadata S3Bucket::MetadataOfNewFile() const {
  if (settings_.storage_class.empty()) return {};
  return {.properties = {{"x-amz-storage-class", settings_.storage_class}}};
}

absl::StatusOr<Metadata> S3Bucket::MetadataToKeep(const std::string& name, const ObjectHead& head,
                                                  const std::stop_token& stop) {
  Metadata metadata = head.metadata;
  if (head.has_tags) {
    const Call call{.name = name, .query = {{"tagging", ""}}, .stop = stop};
    RETURN_IF_ERROR(KeepTags(name, client_->Send(call), "x-amz-tagging", metadata));
  }
  return metadata;
}

Headers S3Bucket::HeadersOf(const Metadata& metadata) const {
  Headers headers = metadata.properties;
  for (const auto& [name, value] : metadata.user) headers["x-amz-meta-" + name] = value;
  if (!settings_.kms_key_id.empty() && headers.emplace(kKmsKeyId, settings_.kms_key_id).second)
    headers["x-amz-server-side-encryption"] = "aws:kms";
  return headers;
}

absl::StatusOr<bool> S3Bucket::HasAtomicPreconditions(
    const std::string& scratch_name, const std::function<absl::Status()>& before_write,
    const std::stop_token& stop) {
  return conditions_.AreHonoured(
      {.method = "PUT", .name = scratch_name, .headers = HeadersOf({}), .stop = stop},
      before_write);
}

absl::StatusOr<std::string> S3Bucket::Put(const std::string& name, const Upload& upload,
                                          const std::string& token, const Metadata& metadata,
                                          const Attempt& attempt) {
  const Call call{
      .method = "PUT", .name = name, .headers = HeadersOf(metadata), .stop = attempt.stop};
  return CommitOnce(upload, token, [&] {
    return EtagOf(conditions_.Send(WithBody(call, upload, 0, upload.size), upload.precondition));
  });
}

absl::StatusOr<std::string> S3Bucket::PutSmall(const std::string& name, std::string bytes,
                                               const Metadata& metadata,
                                               const Precondition& precondition,
                                               const std::stop_token& stop) {
  Call call{.method = "PUT",
            .name = name,
            .headers = HeadersOf(metadata),
            .body = std::move(bytes),
            .stop = stop};
  call.headers.emplace("content-type", "application/octet-stream");
  const absl::StatusOr<HttpResponse> reply = conditions_.Send(std::move(call), precondition);
  if (reply.ok() && IsDirectoryKey(name)) return "";  // A real directory may have no ETag.
  return EtagOf(reply);
}

Call S3Bucket::WithCopySource(Call call, const Object& original) const {
  call.headers["x-amz-copy-source"] = UrlEncode("/" + client_->bucket() + "/" + original.key, "/");
  call.headers["x-amz-copy-source-if-match"] = '"' + original.version + '"';
  call.stall_limit = kServerSideTimeout;
  return call;
}

absl::StatusOr<std::string> S3Bucket::Copy(const Object& original, const std::string& to,
                                           const CopyOptions& options, const Attempt& attempt) {
  ASSIGN_OR_RETURN(Metadata metadata, MetadataOfCopy(original, options, attempt.stop));
  // Some servers ignore a condition on a copy's target, and honour it on a multipart upload. Google
  // has no multipart copies, and no limit on the size of a plain one.
  const bool needs_free_name = options.precondition == kNoFile;
  if (!client_->is_google() && original.size > (needs_free_name ? 0 : kMaxPlainCopyBytes))
    return CopyInParts(original, to, metadata, options.precondition, attempt);
  if (needs_free_name) RETURN_IF_ERROR(Check(to, options.precondition, attempt.stop));
  if (needs_free_name && original.size == 0)
    return PutSmall(to, "", metadata, options.precondition, attempt.stop);

  // A copy keeps the original's tags, and unless it is told otherwise all but how it is stored.
  Call call{.method = "PUT", .name = to, .headers = HeadersOf(metadata), .stop = attempt.stop};
  std::erase_if(call.headers, [&](const auto& header) {
    return options.metadata ? header.first == "x-amz-tagging" : !IsStorageHeader(header.first);
  });
  if (options.metadata) call.headers["x-amz-metadata-directive"] = "REPLACE";
  return ResultOf(conditions_.Send(WithCopySource(std::move(call), original), options.precondition),
                  "ETag");
}

// If the reply is lost, an upload with no parts is left at the origin. It takes no space, and it
// cannot be told from another writer's upload of the same key.
absl::StatusOr<std::string> S3Bucket::Begin(const std::string& name, const Metadata& metadata,
                                            const std::stop_token& stop) {
  const Call create{.method = "POST",
                    .name = name,
                    .query = {{"uploads", ""}},
                    .headers = HeadersOf(metadata),
                    .stop = stop};
  return ResultOf(client_->Send(create), "UploadId");
}

absl::StatusOr<std::string> S3Bucket::PutPart(const Target& target, std::size_t index,
                                              const Upload& upload, ByteRange range,
                                              const std::stop_token& stop) {
  return EtagOf(
      client_->Send(WithBody(CallForPart(target, index, stop), upload, range.offset, range.size)));
}

absl::StatusOr<std::string> S3Bucket::CopyPart(const Target& target, std::size_t index,
                                               const Object& original, ByteRange range,
                                               const std::stop_token& stop) {
  Call call = WithCopySource(CallForPart(target, index, stop), original);
  // AWS refuses a range of a small object.
  if (range.size < original.size)
    call.headers["x-amz-copy-source-range"] = RangeHeader(range.offset, range.size);
  return ResultOf(client_->Send(call), "ETag");
}

absl::StatusOr<std::string> S3Bucket::Complete(const Target& target,
                                               const std::vector<std::string>& receipts,
                                               const Metadata& /*metadata*/,
                                               const Precondition& precondition,
                                               const std::stop_token& stop) {
  Call complete{.method = "POST",
                .name = target.name,
                .query = {{"uploadId", target.id}},
                .headers = {{"content-type", "application/xml"}},
                .body = ListOfParts(receipts),
                .stall_limit = kServerSideTimeout,
                .stop = stop};
  return ResultOf(conditions_.Send(std::move(complete), precondition), "ETag");
}

std::uint64_t S3Bucket::PartBytes(std::uint64_t size, std::uint64_t min_part_bytes) const {
  return PartBytesFor(size, min_part_bytes);
}

absl::Status S3Bucket::Abort(const std::string& name, const std::string& note,
                             const std::stop_token& stop) {
  if (note.empty() || note == kUnknownUpload) return absl::OkStatus();
  const Call call{.method = "DELETE", .name = name, .query = {{"uploadId", note}}, .stop = stop};
  const absl::Status status = client_->Send(call).status();
  return IsUploadGone(status) ? absl::OkStatus() : status;
}

absl::Status S3Bucket::Delete(const std::string& name, const Precondition& precondition,
                              const std::stop_token& stop) {
  const Call call{.method = "DELETE", .name = name, .stop = stop};
  absl::Status status = conditions_.Send(call, precondition).status();
  if (IsConflict(status)) {
    // Some servers refuse a precondition that holds.
    status = Check(name, precondition, stop);
    if (IsConflict(status)) return absl::OkStatus();
    if (status.ok()) status = client_->Send(call).status();
  }
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace warmset::origin
