#include "cache/origin/s3.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "base/backoff.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "cache/origin/parallel_listing.h"
#include "cache/origin/s3_reply.h"
#include "cache/origin/sigv4.h"

namespace warmset::origin {
namespace {

// Where to ask first when no region is set. AWS answers there for any bucket, if only to redirect.
constexpr std::string_view kDefaultRegion = "us-east-1";

HttpServer AwsServer(std::string_view region) {
  return {"https",
          fmt::format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "")};
}

// One name for all regions that share their buckets' names.
HttpServer AwsPartition(std::string_view region) {
  return AwsServer(region.starts_with("cn-")       ? "cn-north-1"
                   : region.starts_with("us-gov-") ? "us-gov-west-1"
                                                   : kDefaultRegion);
}

// With a dot, the name would not match AWS's certificate.
bool FitsInHostName(std::string_view bucket) {
  return bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
}

// Some servers think for long before the first page of a huge folder, so each attempt may be silent
// for as long as all before it took. But a caller with little patience wants a quick answer.
absl::Duration ListingStallLimit(absl::Duration waited, absl::Duration patience) {
  return std::max(std::min(std::max(waited, absl::Seconds(20)), patience - waited),
                  absl::Seconds(5));
}

class S3Origin : public Origin {
 public:
  S3Origin(SourceUrl source, std::optional<HttpServer> endpoint, const OriginConfig& config,
           Credentials credentials, std::unique_ptr<HttpClient> http, Clock& clock)
      : source_(std::move(source)),
        endpoint_(std::move(endpoint)),
        path_style_(config.path_style.value_or(endpoint_ || !FitsInHostName(source_.authority))),
        configured_region_(config.region),
        root_(source_.path.empty() ? "" : source_.path + "/"),
        bucket_url_(endpoint_.value_or(AwsPartition(config.region)).ToString() + "/" +
                    source_.authority),
        http_(std::move(http)),
        clock_(clock),
        signer_{std::move(credentials),
                config.region.empty() ? std::string(kDefaultRegion) : config.region} {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    absl::Status sink_status;
    const absl::Status status = ListFolderOrFile(
        options, [&](std::vector<Entry> page) { return sink_status = sink(std::move(page)); });
    RETURN_IF_ERROR(sink_status);
    return Annotate(status, "cannot list {}", Describe(options.folder.value_or("")));
  }

  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override {
    absl::Status status = ReadRange(object, offset, out, stop);
    if (status.ok()) return status;
    return Annotate(status, "cannot read {} bytes at {} of {}", out.size(), offset,
                    Describe(object.key));
  }

  std::string Locate(std::string_view key) const override {
    if (key.empty()) return bucket_url_ + "/" + source_.path;
    std::string location;  // In one allocation, since every read comes here.
    location.reserve(bucket_url_.size() + 1 + root_.size() + key.size());
    location.append(bucket_url_).append("/").append(root_).append(key);
    return location;
  }

  void SetCredentials(const Credentials& credentials) override {
    const MutexLock lock(mutex_);
    signer_.credentials = credentials;
  }

 private:
  struct Signer {
    Credentials credentials;
    std::string region;
  };

  // A GET of the bucket, or with a key of an object.
  struct Call {
    std::string key;
    std::map<std::string, std::string> query;
    std::map<std::string, std::string> headers;
    decltype(HttpRequest::on_body) on_body;
    absl::Duration stall_limit = HttpRequest().stall_limit;
    std::stop_token stop;
  };

  std::string FullKey(std::string_view key) const {
    return key.empty() ? source_.path : root_ + std::string(key);
  }

  std::string Describe(std::string_view key) const {
    return Printable(SourceUrl{source_.scheme, source_.authority, FullKey(key)}.ToString());
  }

  Signer CurrentSigner() const {
    const MutexLock lock(mutex_);
    return signer_;
  }

  void MoveToRegion(const std::string& region) {
    const MutexLock lock(mutex_);
    if (std::exchange(signer_.region, region) == configured_region_) {
      LogWarning("the bucket {} is in region {}, not in {} as configured; using {}",
                 source_.authority, region, configured_region_, region);
    }
  }

  HttpServer ServerIn(std::string_view region) const {
    return endpoint_ ? *endpoint_ : AwsServer(region);
  }

  absl::StatusOr<HttpResponse> SendAs(const Signer& signer, const Call& call) {
    S3Request s3{.server = ServerIn(signer.region),
                 .path = "/" + call.key,
                 .query = call.query,
                 .headers = call.headers};
    if (path_style_) {
      s3.path = "/" + source_.authority + (call.key.empty() ? "" : s3.path);
    } else {
      s3.server.host = source_.authority + "." + s3.server.host;
    }
    HttpRequest request = Sign(std::move(s3), signer.credentials, signer.region, absl::Now());
    request.headers.emplace_back("accept-encoding", "identity");  // Unsigned: proxies rewrite it.
    request.on_body = call.on_body;
    request.stall_limit = call.stall_limit;
    request.stop = call.stop;
    return http_->Send(request);
  }

  // Succeeds only with a 2xx reply.
  absl::StatusOr<HttpResponse> Get(const Call& call) {
    Signer signer = CurrentSigner();
    ASSIGN_OR_RETURN(HttpResponse reply, SendAs(signer, call));
    if (const auto region = RegionOfReply(reply); region && *region != signer.region) {
      signer.region = *region;
      MoveToRegion(*region);
      ASSIGN_OR_RETURN(reply, SendAs(signer, call));
    }
    if (reply.status / 100 == 2) return reply;
    return StatusOfReply(reply, {.for_object = !call.key.empty(),
                                 .anonymous = signer.credentials.anonymous(),
                                 .endpoint = ServerIn(signer.region).ToString(),
                                 .bucket = source_.authority,
                                 .region = signer.region});
  }

  absl::Status ReadRange(const Object& object, std::uint64_t offset, std::span<char> out,
                         const std::stop_token& stop) {
    if (!Covers(object, offset, out.size())) {
      return Error(Code::kOutOfRange, "it has only {} bytes", object.size);
    }
    if (out.empty()) return absl::OkStatus();  // HTTP has no empty range.

    std::size_t filled = 0;
    const auto take = [&](const HttpResponse& head, std::string_view piece) {
      if (filled == 0) RETURN_IF_ERROR(CheckRangeReply(head, object, offset, out.size()));
      if (piece.size() > out.size() - filled) {
        return Error(Code::kUnavailable, "the reply is longer than the range");
      }
      filled += piece.copy(out.data() + filled, piece.size());
      return absl::OkStatus();
    };
    const absl::Status status =
        Get({.key = FullKey(object.key),
             .headers = {{"if-match", '"' + object.version + '"'},
                         {"range", fmt::format("bytes={}-{}", offset, offset + out.size() - 1)}},
             .on_body = take,
             .stop = stop})
            .status();
    // From HTTP that means an endless error page; to our caller it would mean a short object.
    if (absl::IsOutOfRange(status)) return Error(Code::kUnavailable, "{}", Message(status));
    RETURN_IF_ERROR(status);
    if (filled < out.size()) return Error(Code::kUnavailable, "only {} bytes came", filled);
    return absl::OkStatus();
  }

  // One page of the keys that start with `base` + `folder`, with `base` taken off.
  absl::StatusOr<Page> GetPage(const std::string& base, const ListOptions& options,
                               const PageRequest& request, const std::stop_token& stop) {
    Call call{.query = {{"list-type", "2"},
                        {"encoding-type", "url"},
                        {"prefix", base + options.folder.value_or("")}},
              .stop = stop};
    if (options.folder) call.query["delimiter"] = "/";
    if (!request.token.empty()) {
      call.query["continuation-token"] = request.token;
    } else if (!request.after.empty()) {
      call.query["start-after"] = base + request.after;
    }

    const absl::Time start = clock_.Now();
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
    while (true) {
      call.stall_limit = ListingStallLimit(clock_.Now() - start, options.patience);
      absl::StatusOr<HttpResponse> reply = Get(call);
      absl::StatusOr<Page> page =
          reply.ok() ? ParseListPage(std::move(reply->body), base, request) : reply.status();
      const absl::Duration left = options.patience - (clock_.Now() - start);
      if (!IsTransient(page.status()) || left <= absl::ZeroDuration()) return page;
      if (!clock_.SleepFor(std::min(backoff.Next(), left), stop)) {
        return Error(Code::kCancelled, "it was cancelled");
      }
    }
  }

  absl::Status ListFolderOrFile(const ListOptions& options, const PageSink& sink) {
    const std::string folder = options.folder.value_or("");
    bool found = false;
    RETURN_IF_ERROR(ListInParallel(
        [&](const PageRequest& request, const std::stop_token& stop) {
          return GetPage(root_, options, request, stop);
        },
        [&](std::vector<Entry> page) {
          if (page.front().object.key == folder) page.erase(page.begin());  // Its own marker.
          if (page.empty()) return absl::OkStatus();
          found = true;
          return sink(std::move(page));
        },
        options.stop));
    if (found || !folder.empty()) return absl::OkStatus();

    ASSIGN_OR_RETURN(std::optional<Entry> file, FindFile(options));
    if (!file) return Error(Code::kNotFound, "there is nothing there; check the path");
    return sink({*std::move(file)});
  }

  // If the source is an object, that comes first among the keys that start with its name. Unlike a
  // HEAD, a listing that is refused says why.
  absl::StatusOr<std::optional<Entry>> FindFile(ListOptions options) {
    if (source_.path.empty()) return std::nullopt;
    options.folder = "";
    Page page;
    do {
      absl::StatusOr<Page> next =
          GetPage(source_.path, options, {.token = page.next_token}, options.stop);
      // A policy may allow listing "p/" but not "p", and then it is a folder that was meant.
      if (absl::IsPermissionDenied(next.status())) return std::nullopt;
      ASSIGN_OR_RETURN(page, std::move(next));
    } while (page.entries.empty() && !page.next_token.empty());
    if (page.entries.empty() || !page.entries[0].object.key.empty()) return std::nullopt;
    return std::move(page.entries[0]);
  }

  const SourceUrl source_;
  const std::optional<HttpServer> endpoint_;  // None for AWS.
  const bool path_style_;
  const std::string configured_region_;
  const std::string root_;  // What the keys of a folder's objects start with.
  const std::string bucket_url_;
  const std::unique_ptr<HttpClient> http_;
  Clock& clock_;

  mutable Mutex mutex_;
  Signer signer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenS3(const SourceUrl& source, const OriginConfig& config,
                                               const Credentials& credentials,
                                               std::unique_ptr<HttpClient> http, Clock& clock) {
  std::optional<HttpServer> endpoint;
  if (!config.endpoint.empty()) {
    absl::StatusOr<HttpServer> server = HttpServer::Parse(config.endpoint);
    RETURN_IF_ERROR(Annotate(server.status(), "bad endpoint {}", QuoteUrl(config.endpoint)));
    endpoint = *std::move(server);
  }
  return std::make_unique<S3Origin>(source, std::move(endpoint), config, credentials,
                                    std::move(http), clock);
}

}  // namespace warmset::origin
