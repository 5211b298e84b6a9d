#include "cache/origin/gcs/client.h"

#include <utility>

#include "base/json_fields.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/bucket/write_history.h"
#include "cache/origin/gcs/identity.h"
#include "cache/origin/gcs/reply.h"
#include "cache/origin/gcs/scheme.h"

namespace warmset::origin {

using nlohmann::json;

absl::StatusOr<std::string> GenerationOf(const json& resource) {
  ASSIGN_OR_RETURN(ObjectHead head, ParseGcsObject(resource));
  return std::move(head.version);
}

void AddPrecondition(const Precondition& precondition, Call& call) {
  if (!precondition) return;
  call.query["ifGenerationMatch"] = *precondition == kNoFile ? "0" : *precondition;
  call.may_resend = false;  // A second copy of the request would conflict with the first.
}

std::string PropertyOf(const Metadata& metadata, const char* name) {
  const auto found = metadata.properties.find(name);
  return found == metadata.properties.end() ? "" : found->second;
}

GcsClient::GcsClient(const SourceUrl& source, const OriginConfig& config,
                     const Credentials& credentials, std::unique_ptr<HttpClient> http, Clock& clock)
    : endpoint_(config.endpoint.empty() ? "https://storage.googleapis.com" : config.endpoint),
      bucket_(source.authority),
      billing_project_(config.Get<GcsSettings>().billing_project),
      http_(std::move(http)),
      credentials_(std::bind_front(ChooseGoogleIssuer, config), credentials, clock) {}

std::string GcsClient::PathOf(const std::string& name) const {
  return fmt::format("/storage/v1/b/{}/o/{}", bucket_, UrlEncode(name));
}

absl::Status GcsClient::NoBucketError(Code code) const {
  return Error(code, Reason::kMissingSource, "there is no bucket {} at {}", Quote(bucket_),
               endpoint_);
}

absl::StatusOr<HttpResponse> GcsClient::Send(const Call& call) {
  ASSIGN_OR_RETURN(const Credentials credentials, credentials_.Get(call.stop));
  Query query = call.query;
  query["userProject"] = billing_project_;
  std::erase_if(query, [](const auto& parameter) { return parameter.second.empty(); });
  HttpRequest request{
      .method = call.method,
      .url = endpoint_ + call.name + (query.empty() ? "" : "?") + EncodeQuery(query),
      .headers = {call.headers.begin(), call.headers.end()},
      .body = call.body};
  if (!credentials.anonymous())
    request.headers.emplace_back("authorization", "Bearer " + credentials.access_token);
  ASSIGN_OR_RETURN(HttpResponse reply, http_->Send(call.Complete(std::move(request))));
  if (reply.status / 100 == 2 || (reply.status == 308 && call.method == "PUT")) return reply;
  return credentials_.OnError(StatusOfGcsReply(reply, call, endpoint_, credentials.anonymous()),
                              credentials);
}

Call WithResource(Call call, const json& resource) {
  call.headers["content-type"] = "application/json";
  call.body = resource.dump();
  return call;
}

Call GcsClient::UploadCall(std::string_view type, const std::string& name, const Metadata& metadata,
                           const Precondition& precondition, const std::stop_token& stop) const {
  Call call{.method = "POST",
            .name = fmt::format("/upload/storage/v1/b/{}/o", bucket_),
            .query = {{"uploadType", std::string(type)},
                      {"name", name},
                      {kGcsKmsKey, PropertyOf(metadata, kGcsKmsKey)}},
            .stop = stop};
  AddPrecondition(precondition, call);
  return call;
}

absl::StatusOr<HttpResponse> GcsClient::StartUpload(const Call& call) {
  absl::StatusOr<HttpResponse> reply = Send(call);
  return absl::IsNotFound(reply.status()) ? NoBucketError(Code::kUnavailable) : reply;
}

std::string TypeOf(const Metadata& metadata) {
  const std::string type = Printable(PropertyOf(metadata, "content-type"));
  return type.empty() ? "application/octet-stream" : type;
}

absl::StatusOr<std::string> GcsClient::UploadAtOnce(const std::string& name, const Call& content,
                                                    const Metadata& metadata,
                                                    const Precondition& precondition) {
  const std::string boundary = NewCommitToken() + NewCommitToken();
  json resource = ToGcsObject(metadata);
  resource["name"] = name;
  const std::string head = fmt::format(
      "--{0}\r\nContent-Type: application/json\r\n\r\n{1}\r\n--{0}\r\nContent-Type: {2}\r\n\r\n",
      boundary, resource.dump(), TypeOf(metadata));
  const std::string tail = fmt::format("\r\n--{}--\r\n", boundary);
  const std::uint64_t tail_at = head.size() + content.body_bytes;

  Call call = UploadCall("multipart", name, metadata, precondition, content.stop);
  call.headers["content-type"] = "multipart/related; boundary=" + boundary;
  call.stall_limit = content.stall_limit;
  call.body_bytes = tail_at + tail.size();
  call.read_body = [&](std::uint64_t at, std::span<char> piece) {
    for (std::size_t size = 0; !piece.empty(); at += size, piece = piece.subspan(size)) {
      if (at < head.size()) {
        size = head.copy(piece.data(), piece.size(), at);
      } else if (at < tail_at) {
        size = std::min<std::uint64_t>(piece.size(), tail_at - at);
        RETURN_IF_ERROR(content.read_body(at - head.size(), piece.first(size)));
      } else {
        size = tail.copy(piece.data(), piece.size(), at - tail_at);
      }
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const HttpResponse reply, StartUpload(call));
  return GenerationOf(ParseJson(reply.body));
}

}  // namespace warmset::origin
