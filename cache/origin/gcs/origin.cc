#include "cache/origin/gcs/origin.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "base/json_fields.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/bucket/origin.h"
#include "cache/origin/bucket/source_names.h"
#include "cache/origin/gcs/client.h"
#include "cache/origin/gcs/composer.h"
#include "cache/origin/gcs/reply.h"
#include "cache/origin/gcs/scheme.h"
#include "cache/origin/http_reads.h"
#include "cache/origin/open.h"

namespace warmset::origin {
namespace {

using nlohmann::json;

constexpr int kMaxTriesToResume = 12;

class GcsBucket : public Bucket {
 public:
  GcsBucket(const SourceUrl& source, const OriginConfig& config, const Credentials& credentials,
            std::unique_ptr<HttpClient> http, Clock& clock)
      : Bucket(clock),
        client_(source, config, credentials, std::move(http), clock),
        composer_(*this, client_, SourceNames(source).root(),
                  config.Get<GcsSettings>().join_parts) {}

  // Differs from the bucket's S3 address, because the two APIs have different versions.
  std::string Url() const override {
    return client_.endpoint() + "/storage/v1/b/" + client_.bucket();
  }
  void SetCredentials(const Credentials& credentials) override {
    client_.SetCredentials(credentials);
  }

  absl::StatusOr<Page> ListPage(const ListQuery& query) override {
    const PageRequest& page = query.page;
    const bool starts_range = page.token.empty() && !page.after.empty();
    const absl::StatusOr<HttpResponse> reply = client_.Send(
        {.name = fmt::format("/storage/v1/b/{}/o", client_.bucket()),
         .query = {{"prefix", query.base + query.directory},
                   {"delimiter", query.by_directory ? "/" : ""},
                   {"maxResults", std::to_string(query.max_keys)},
                   {"pageToken", page.token},
                   {"startOffset", starts_range ? query.base + page.after : ""},
                   {"versions", query.as_of ? "true" : ""},
                   {"fields",
                    fmt::format("kind,nextPageToken,prefixes,items(name,size,generation,{})",
                                query.as_of ? "timeCreated,timeDeleted" : "updated")},
                   {"prettyPrint", "false"}},
         .stall_limit = query.stall_limit,
         .stop = query.stop});
    if (absl::IsNotFound(reply.status())) return client_.NoBucketError(Code::kNotFound);
    RETURN_IF_ERROR(reply.status());
    return ParseGcsPage(reply->body, query);
  }

  absl::StatusOr<bool> IsVersioned(const std::stop_token& stop) override {
    const absl::StatusOr<HttpResponse> reply =
        client_.Send({.name = "/storage/v1/b/" + client_.bucket(), .stop = stop});
    if (absl::IsNotFound(reply.status())) return client_.NoBucketError(Code::kNotFound);
    RETURN_IF_ERROR(reply.status());
    const json bucket = ParseJson(reply->body);
    if (!bucket.is_object()) return absl::UnavailableError("the reply is cut short");
    return JsonMember(JsonMember(bucket, "versioning"), "enabled") == true;
  }

  absl::StatusOr<std::optional<ObjectHead>> Head(const std::string& name,
                                                 const std::stop_token& stop) override {
    const absl::StatusOr<HttpResponse> reply =
        client_.Send({.name = client_.PathOf(name), .stop = stop});
    if (absl::IsNotFound(reply.status())) return std::nullopt;
    RETURN_IF_ERROR(reply.status());
    return ParseGcsObject(ParseJson(reply->body));
  }

  absl::Status GetRange(const Object& object, std::uint64_t offset, std::size_t size,
                        Destination& destination, const std::stop_token& stop) override {
    const std::string generation(VersionParts::Of(object.version).content);
    const auto check = [&](const HttpResponse& head) {
      if (head.Header("x-goog-generation") == generation)
        return CheckRange(head, object, offset, size);
      return absl::UnavailableError("the reply is not of the generation that was asked for");
    };
    return ReceiveRange(size, destination, check, [&](const OnBody& on_body) {
      // Unless the request accepts gzip, an object that is stored with gzip arrives decompressed
      // and whole.
      return client_
          .Send({.name = client_.PathOf(object.key),
                 .query = {{"alt", "media"}, {"generation", generation}},
                 .headers = {{"range", RangeHeader(offset, size)}, {"accept-encoding", "gzip"}},
                 .on_body = on_body,
                 .stop = stop})
          .status();
    });
  }

  // A generation that is gone is not found, whether or not another has replaced it.
  bool HidesCause(const absl::Status& read_error) const override {
    return absl::IsNotFound(read_error);
  }

  WriteFeatures features() const override {
    const bool composes = composer_.is_enabled();
    return {.multipart = composes,
            .joins_files = true,
            .copies_ranges = composes,
            .copies_only_whole = true};
  }
  MultipartApi* multipart() override { return &composer_; }

  absl::Status Abort(const std::string& /*name*/, const std::string& note,
                     const std::stop_token& stop) override {
    return composer_.RemoveParts(note, stop);
  }

  absl::StatusOr<std::string> Put(const std::string& name, const Upload& upload,
                                  const std::string& token, const Metadata& metadata,
                                  const Attempt& attempt) override {
    const Call content = WithBody({.stop = attempt.stop}, upload, 0, upload.size);
    if (upload.size <= kUploadPartBytes) {
      return CommitOnce(upload, token, [&] {
        return client_.UploadAtOnce(name, content, metadata, upload.precondition);
      });
    }
    ASSIGN_OR_RETURN(const Call session, OpenSession(name, content, metadata, upload.precondition));
    RETURN_IF_ERROR(upload.save_commit_token(token));
    return UploadTo(session, upload);
  }

  absl::StatusOr<std::string> PutSmall(const std::string& name, std::string bytes,
                                       const Metadata& metadata, const Precondition& precondition,
                                       const std::stop_token& stop) override {
    const auto read = [&](std::uint64_t offset, std::span<char> piece) {
      bytes.copy(piece.data(), piece.size(), offset);
      return absl::OkStatus();
    };
    return client_.UploadAtOnce(name, {.read_body = read, .body_bytes = bytes.size(), .stop = stop},
                                metadata, precondition);
  }

  absl::StatusOr<std::string> Copy(const Object& original, const std::string& to,
                                   const CopyOptions& options, const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Metadata metadata, MetadataOfCopy(original, options, attempt.stop));
    if (to == original.key) return Patch(original, metadata, attempt.stop);
    // An emulator ignores the precondition of a rewrite.
    RETURN_IF_ERROR(Check(to, options.precondition, attempt.stop));
    Call call =
        WithResource({.method = "POST",
                      .name = fmt::format("{}/rewriteTo/b/{}/o/{}", client_.PathOf(original.key),
                                          client_.bucket(), UrlEncode(to)),
                      .query = {{"sourceGeneration", original.version},
                                {"ifSourceGenerationMatch", original.version},
                                {"destinationKmsKeyName", PropertyOf(metadata, kGcsKmsKey)}},
                      .stall_limit = kServerSideTimeout,
                      .stop = attempt.stop},
                     ToGcsObject(metadata));
    AddPrecondition(options.precondition, call);
    do {
      const absl::StatusOr<HttpResponse> reply = client_.Send(call);
      RETURN_IF_ERROR(ExplainCopyError(reply.status(), original, attempt.stop));
      const json progress = ParseJson(reply->body);
      if (JsonMember(progress, "done") == true)
        return GenerationOf(JsonMember(progress, "resource"));
      call.query["rewriteToken"] = JsonText(progress, "rewriteToken");
    } while (!call.query["rewriteToken"].empty());
    return absl::UnavailableError("the copy is not done, but the reply has no rewriteToken");
  }

  absl::Status Delete(const std::string& name, const Precondition& precondition,
                      const std::stop_token& stop) override {
    Call call{.method = "DELETE", .name = client_.PathOf(name), .stop = stop};
    AddPrecondition(precondition, call);
    const absl::Status status = client_.Send(call).status();
    return absl::IsNotFound(status) || IsConflict(status) ? absl::OkStatus() : status;
  }

 private:
  // Starts a resumable upload, and returns the call that sends bytes to it. Its id lets anybody
  // write the object, so it is never saved. One that is abandoned costs nothing, and expires.
  absl::StatusOr<Call> OpenSession(const std::string& name, const Call& content,
                                   const Metadata& metadata, const Precondition& precondition) {
    json resource = ToGcsObject(metadata);
    resource["name"] = name;
    // The object is made only if all that was sent, over however many requests, adds up to this.
    ASSIGN_OR_RETURN(const std::string md5, content.DigestOfBody(EVP_md5()));
    resource["md5Hash"] = absl::Base64Escape(md5);
    Call call = WithResource(
        client_.UploadCall("resumable", name, metadata, precondition, content.stop), resource);
    ASSIGN_OR_RETURN(const HttpResponse reply, client_.StartUpload(call));
    // Only the id is taken from the address, so that the token goes to no other server.
    for (const std::string_view parameter : Split(reply.Header("location"), "?&")) {
      if (!parameter.starts_with("upload_id=")) continue;
      call.query["upload_id"] = UrlDecode(parameter.substr(parameter.find('=') + 1)).value_or("");
      return Call{.method = "PUT",
                  .name = call.name,
                  .query = call.query,
                  .headers = {{"content-type", TypeOf(metadata)}},
                  .may_resend = false,
                  .stop = call.stop};
    }
    return absl::UnavailableError("the reply does not say where to upload");
  }

  // Sends the file in one request. After a failure, asks how much has arrived, and sends the rest.
  absl::StatusOr<std::string> UploadTo(const Call& session, const Upload& upload) {
    std::optional<std::uint64_t> received = 0;
    absl::StatusOr<HttpResponse> reply;
    const auto send_next = [&] {
      Call call = session;
      std::string range = "*";
      if (received && *received < upload.size) {
        call = WithBody(session, upload, *received, upload.size - *received);
        range = fmt::format("{}-{}", *received, upload.size - 1);
      }
      call.headers["content-range"] = fmt::format("bytes {}/{}", range, upload.size);
      reply = client_.Send(call);
      received.reset();
      if (reply.ok() && reply->status == 308) {
        const auto last = ParseNumber<std::uint64_t>(Split(reply->Header("range"), "-").back());
        received = last ? *last + 1 : 0;
        return absl::UnavailableError("the upload is incomplete");
      }
      // The session is gone, or the bytes do not match their checksum.
      const bool damaged = ErrnoOf(reply.status()) == EINVAL &&
                           Message(reply.status()).find("match") != std::string_view::npos;
      if (absl::IsNotFound(reply.status()) || damaged)
        return Error(Code::kUnavailable, Reason::kUploadGone, "{}", Message(reply.status()));
      return reply.status();
    };
    RETURN_IF_ERROR(steps().Retry(kMaxTriesToResume, session.stop, send_next));
    return GenerationOf(ParseJson(reply->body));
  }

  // Changes only the metadata, which keeps the generation.
  absl::StatusOr<std::string> Patch(const Object& object, const Metadata& metadata,
                                    const std::stop_token& stop) {
    Call call = WithResource(
        {.method = "PATCH",
         .name = client_.PathOf(object.key),
         .query = {{"ifMetagenerationMatch", PropertyOf(metadata, kGcsMetageneration)}},
         .stop = stop},
        {{"metadata", metadata.user}});
    AddPrecondition(object.version, call);
    RETURN_IF_ERROR(client_.Send(call).status());
    return object.version;
  }

  GcsClient client_;
  GcsComposer composer_;
};

const OriginRegistration kGcsFactory(kGcsScheme, OverHttp<OpenGcs>);

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenGcs(const SourceUrl& source, const OriginConfig& config,
                                                const Credentials& credentials,
                                                std::unique_ptr<HttpClient> http, Clock& clock) {
  return MakeBucketOrigin(
      std::make_unique<GcsBucket>(source, config, credentials, std::move(http), clock), source,
      config.writable, clock);
}

}  // namespace warmset::origin
