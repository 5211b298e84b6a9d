#include "csi/kube/api.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/config/units.h"
#include "base/files.h"
#include "base/net/url.h"
#include "base/text.h"

namespace warmset::kube {
namespace {

constexpr std::string_view kAccountDirectory = "/var/run/secrets/kubernetes.io/serviceaccount";
constexpr int kPageSize = 250;
constexpr std::size_t kMaxReplyBytes = 64 << 20;
constexpr absl::Duration kStallTimeout = absl::Seconds(10);
// An idle watch cannot be told from a dead connection, so this is also about how long a dead
// connection goes unnoticed.
constexpr absl::Duration kWatchTimeout = absl::Seconds(90);

constexpr absl::Duration kMaxThrottledFor = absl::Seconds(30);

// The API server gives whole seconds, and never a date.
std::optional<absl::Duration> RetryDelayOf(const HttpResponse& response) {
  if (response.status != 429 && response.status < 500) return std::nullopt;
  const auto seconds = ParseCount(response.Header("retry-after"), 10, UINT32_MAX);
  return seconds ? std::optional(absl::Seconds(std::max(*seconds, 1U))) : std::nullopt;
}

Code CodeOf(int http_status) {
  switch (http_status) {
    case 400:
    case 422:
      return Code::kInvalidArgument;
    case 403:
      return Code::kPermissionDenied;
    case 404:
      return Code::kNotFound;
    case 409:
      return Code::kAborted;
    case 410:
      return Code::kOutOfRange;
    default:
      return Code::kUnavailable;
  }
}

absl::Status ApiError(int http_status, const Json& status) {
  return Error(CodeOf(http_status), "the Kubernetes API answered {}: {}", http_status,
               TextAt(status, "/message"));
}

Json Parse(std::string_view text) { return Json::parse(text, nullptr, /*allow_exceptions=*/false); }

absl::Status InvalidJsonError() {
  return Error(Code::kUnavailable, "the Kubernetes API sent broken JSON");
}

HttpRequest WriteRequest(std::string method, std::string path, std::string type, const Json& body) {
  return {.method = std::move(method),
          .url = std::move(path),
          .headers = {{"Content-Type", std::move(type)}},
          .body = body.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Api>> Api::InCluster() {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr) {
    return Error(Code::kFailedPrecondition,
                 "this command must run in a pod, but KUBERNETES_SERVICE_HOST or _PORT is not set");
  }
  ASSIGN_OR_RETURN(std::string roots, ReadFile(fmt::format("{}/ca.crt", kAccountDirectory)));
  const bool ipv6 = std::string_view(host).find(':') != std::string_view::npos;
  return std::make_unique<Api>(
      MakeHttpClient({.ca_bundle = std::move(roots)}),
      ipv6 ? fmt::format("https://[{}]:{}", host, port) : fmt::format("https://{}:{}", host, port),
      fmt::format("{}/token", kAccountDirectory));
}

Api::Api(std::shared_ptr<HttpClient> http, std::string server_url, std::string token_path,
         Clock& clock)
    : http_(std::move(http)),
      server_url_(std::move(server_url)),
      token_path_(std::move(token_path)),
      clock_(clock) {}

absl::StatusOr<HttpResponse> Api::Send(HttpRequest request) {
  ASSIGN_OR_RETURN(const std::string token, ReadFile(token_path_));
  request.url.insert(0, server_url_);
  request.headers.emplace_back("Authorization", fmt::format("Bearer {}", Trim(token)));
  request.headers.emplace_back("Accept", "application/json");
  request.max_body_bytes = kMaxReplyBytes;
  for (absl::Duration patience = kMaxThrottledFor;;) {
    ASSIGN_OR_RETURN(HttpResponse response, http_->Send(request));
    if (response.status / 100 == 2) return response;
    if (const std::optional<absl::Duration> delay = RetryDelayOf(response)) {
      ++throttled_requests_;
      // Wait even before giving up, since the caller may well ask again at once.
      if (!clock_.SleepFor(std::min(*delay, patience), request.stop))
        return absl::CancelledError("stopped");
      patience -= *delay;
      if (patience > absl::ZeroDuration()) continue;
    }
    return ApiError(response.status, Parse(response.body));
  }
}

absl::StatusOr<Json> Api::Call(HttpRequest request) {
  request.stall_limit = kStallTimeout;
  ASSIGN_OR_RETURN(const HttpResponse response, Send(std::move(request)));
  Json object = Parse(response.body);
  if (!object.is_object()) return InvalidJsonError();
  return absl::StatusOr<Json>(absl::in_place, std::move(object));
}

absl::StatusOr<Json> Api::Get(const std::string& path) { return Call({.url = path}); }

absl::StatusOr<Json> Api::Create(const std::string& collection, const Json& object) {
  return Call(WriteRequest("POST", collection, "application/json", object));
}

absl::StatusOr<Json> Api::Patch(const std::string& path, const Json& patch) {
  return Call(WriteRequest("PATCH", path, "application/merge-patch+json", patch));
}

absl::Status Api::Apply(const std::string& path, const Json& object,
                        std::string_view field_manager) {
  const std::string url = fmt::format("{}?fieldManager={}", path, UrlEncode(field_manager));
  return Call(WriteRequest("PATCH", url, "application/apply-patch+yaml", object)).status();
}

absl::Status Api::Delete(const std::string& path) {
  return Call({.method = "DELETE", .url = path}).status();
}

absl::StatusOr<std::string> Api::List(const std::string& collection,
                                      const std::string& field_selector,
                                      const std::function<void(const Json&)>& visit,
                                      const std::stop_token& stop) {
  for (std::string next, version;;) {
    const std::string path = fmt::format("{}?limit={}&fieldSelector={}&continue={}", collection,
                                         kPageSize, UrlEncode(field_selector), UrlEncode(next));
    ASSIGN_OR_RETURN(const Json page, Call({.url = path, .stop = stop}));
    for (const Json& object : At(page, "/items")) visit(object);
    next = TextAt(page, "/metadata/continue");
    if (version.empty()) version = TextAt(page, "/metadata/resourceVersion");
    if (next.empty()) return version;
  }
}

absl::Status Api::Watch(const std::string& collection, const std::string& field_selector,
                        std::string& version, const std::function<void(const Json&, bool)>& changed,
                        std::stop_token stop) {
  const auto on_line = [&](std::string_view line) {
    const Json event = Parse(line);
    const Json& object = At(event, "/object");
    if (!object.is_object()) return InvalidJsonError();
    const std::string type = TextAt(event, "/type");
    if (type == "ERROR") {
      const Json& code = At(object, "/code");
      return ApiError(code.is_number_integer() ? code.get<int>() : 0, object);
    }
    if (type != "BOOKMARK") changed(object, type == "DELETED");
    version = TextAt(object, "/metadata/resourceVersion");
    return absl::OkStatus();
  };
  std::string pending;
  const auto on_chunk = [&](const HttpResponse&, std::string_view chunk) {
    pending += chunk;
    for (std::size_t end = 0; (end = pending.find('\n')) != std::string::npos;) {
      RETURN_IF_ERROR(on_line(std::string_view(pending).substr(0, end)));
      pending.erase(0, end + 1);
    }
    return pending.size() > kMaxReplyBytes ? InvalidJsonError() : absl::OkStatus();
  };
  const std::string path = fmt::format(
      "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}"
      "&fieldSelector={}",
      collection, absl::ToInt64Seconds(kWatchTimeout), UrlEncode(version),
      UrlEncode(field_selector));
  return Send({.url = path,
               .on_body = on_chunk,
               .stall_limit = kWatchTimeout + kStallTimeout,
               .stop = std::move(stop)})
      .status();
}

std::string PathOf(std::string_view group, std::string_view name_space, std::string_view resource,
                   std::string_view name) {
  return fmt::format("{}/namespaces/{}/{}{}{}", group, UrlEncode(name_space), resource,
                     name.empty() ? "" : "/", UrlEncode(name));
}

}  // namespace warmset::kube
