#include "cache/origin/s3.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "base/backoff.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "cache/origin/parallel_listing.h"
#include "cache/origin/s3_identity.h"
#include "cache/origin/s3_reply.h"
#include "cache/origin/s3_service.h"
#include "cache/origin/sigv4.h"

namespace warmset::origin {
namespace {

// Some servers think for long before the first page of a huge folder, so each attempt may be silent
// for as long as all before it took. But a caller with little patience wants a quick answer.
absl::Duration ListingStallLimit(absl::Duration waited, absl::Duration patience) {
  return std::max(std::min(std::max(waited, absl::Seconds(20)), patience - waited),
                  absl::Seconds(5));
}

class S3Origin : public Origin {
 public:
  S3Origin(SourceUrl source, S3Service service, const OriginConfig& config, Credentials credentials,
           std::unique_ptr<TemporaryKeys> own_keys, std::unique_ptr<HttpClient> http, Clock& clock)
      : source_(std::move(source)),
        service_(std::move(service)),
        configured_region_(config.region.empty() ? "" : service_.first_region()),
        root_(source_.path.empty() ? "" : source_.path + "/"),
        bucket_url_(service_.Name() + "/" + source_.authority),
        own_keys_(std::move(own_keys)),
        http_(std::move(http)),
        clock_(clock),
        google_(service_.is_google()),
        signer_{std::move(credentials), service_.first_region()} {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    absl::Status sink_status;
    const absl::Status status = ListFolderOrFile(
        options, [&](std::vector<Entry> page) { return sink_status = sink(std::move(page)); });
    RETURN_IF_ERROR(sink_status);
    return Annotate(status, "cannot list {}", Describe(options.folder.value_or("")));
  }

  absl::StatusOr<Entry> Stat(const std::string& key, const std::stop_token& stop) override {
    absl::StatusOr<Entry> entry = StatObject(key, stop);
    RETURN_IF_ERROR(Annotate(entry.status(), "cannot look up {}", Describe(key)));
    return entry;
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

  // A request to the bucket, or with a key to an object.
  struct Call {
    std::string method = "GET";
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

  absl::StatusOr<Signer> CurrentSigner(const std::stop_token& stop) const {
    Signer signer = [this] {
      const MutexLock lock(mutex_);
      return signer_;
    }();
    if (own_keys_) {
      ASSIGN_OR_RETURN(signer.credentials, own_keys_->Get(stop));
    }
    return signer;
  }

  void MoveToRegion(const std::string& region) {
    const MutexLock lock(mutex_);
    if (std::exchange(signer_.region, region) == configured_region_) {
      LogWarning("the bucket {} is in region {}, not in {} as configured; using {}",
                 source_.authority, region, configured_region_, region);
    }
  }

  absl::StatusOr<HttpResponse> SendAs(const Signer& signer, const Call& call) {
    S3Request s3{.method = call.method,
                 .server = service_.ServerIn(signer.region),
                 .path = "/" + call.key,
                 .query = call.query,
                 .headers = call.headers};
    if (service_.path_style()) {
      s3.path = "/" + source_.authority + (call.key.empty() ? "" : s3.path);
    } else {
      s3.server.host = source_.authority + "." + s3.server.host;
    }
    HttpRequest request = Sign(std::move(s3), signer.credentials, signer.region, absl::Now());
    // Google unpacks an object that is stored with gzip, and ignores the range, unless gzip is
    // welcome. The header is not signed, since Google and proxies rewrite it.
    request.headers.emplace_back("accept-encoding",
                                 google_ && !call.key.empty() ? "gzip" : "identity");
    request.on_body = call.on_body;
    request.stall_limit = call.stall_limit;
    request.stop = call.stop;
    return http_->Send(request);
  }

  void LearnHabits(const HttpResponse& reply) {
    if (IsFromCeph(reply)) ceph_ = true;
    if (IsFromGoogle(reply)) google_ = true;
    if (IsFromSeaweed(reply)) seaweed_ = true;
  }

  // Succeeds only with a 2xx reply, or with the refusal of a HEAD, which does not say why.
  absl::StatusOr<HttpResponse> Send(const Call& call) {
    ASSIGN_OR_RETURN(Signer signer, CurrentSigner(call.stop));
    ASSIGN_OR_RETURN(HttpResponse reply, SendAs(signer, call));
    if (const auto region = RegionOfReply(reply); region && *region != signer.region) {
      signer.region = *region;
      MoveToRegion(*region);
      ASSIGN_OR_RETURN(reply, SendAs(signer, call));
    }
    LearnHabits(reply);
    if (reply.status / 100 == 2) return reply;
    if (call.method == "HEAD" && reply.status < 500 && reply.status != 429) return reply;

    absl::Status status =
        StatusOfReply(reply, {.for_object = !call.key.empty(),
                              .anonymous = signer.credentials.anonymous(),
                              .endpoint = service_.ServerIn(signer.region).ToString(),
                              .bucket = source_.authority,
                              .region = signer.region});
    if (!own_keys_ || !(absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status))) {
      return status;
    }
    if (absl::IsUnauthenticated(status)) own_keys_->Refused(signer.credentials);
    return Annotate(status, "with the driver's own identity");
  }

  // A HEAD is the cheaper request. Where it leaves doubt, as a 404 with no body does, a listing has
  // the last word.
  absl::StatusOr<Entry> StatObject(const std::string& key, const std::stop_token& stop) {
    const std::string full_key = FullKey(key);
    std::optional<Entry> entry;
    if (!full_key.empty() && !key.ends_with('/')) {
      ASSIGN_OR_RETURN(const HttpResponse head,
                       Send({.method = "HEAD", .key = full_key, .stop = stop}));
      entry = EntryOfHead(head, key);
      if (!entry) {
        const auto listed = FindFile(key, {.patience = absl::ZeroDuration(), .stop = stop});
        // That is the bucket. To our caller it would mean the file.
        if (absl::IsNotFound(listed.status())) {
          return Error(Code::kUnavailable, "{}", Message(listed.status()));
        }
        ASSIGN_OR_RETURN(entry, listed);
      }
    }
    if (!entry) return Error(Code::kNotFound, "there is no such file");
    return *std::move(entry);
  }

  absl::Status ReadRange(const Object& object, std::uint64_t offset, std::span<char> out,
                         const std::stop_token& stop) {
    if (!Covers(object, offset, out.size())) {
      return Error(Code::kOutOfRange, "it has only {} bytes", object.size);
    }
    if (out.empty()) return absl::OkStatus();  // HTTP has no empty range.

    std::size_t filled = 0;
    const auto take = [&](const HttpResponse& head, std::string_view piece) {
      if (filled == 0) {
        LearnHabits(head);
        RETURN_IF_ERROR(CheckRangeReply(head, object, offset, out.size()));
      }
      if (piece.size() > out.size() - filled) {
        return Error(Code::kUnavailable, "the reply is longer than the range");
      }
      filled += piece.copy(out.data() + filled, piece.size());
      return absl::OkStatus();
    };
    Call call{.key = FullKey(object.key),
              .headers = {{"if-match", '"' + object.version + '"'},
                          {"range", fmt::format("bytes={}-{}", offset, offset + out.size() - 1)}},
              .on_body = take,
              .stop = stop};
    // Or OSS answers a range that passes the end with the whole object.
    if (service_.is_oss()) call.headers["x-oss-range-behavior"] = "standard";
    const absl::Status status = Send(call).status();
    // SeaweedFS checks If-Match before it sees that there is no such object.
    if (absl::IsFailedPrecondition(status) && seaweed_ &&
        absl::IsNotFound(StatObject(object.key, stop).status())) {
      return Error(Code::kNotFound, "it was deleted since it was listed");
    }
    // From HTTP that means an endless error page; to our caller it would mean a short object.
    if (absl::IsOutOfRange(status)) return Error(Code::kUnavailable, "{}", Message(status));
    RETURN_IF_ERROR(status);
    if (filled < out.size()) return Error(Code::kUnavailable, "only {} bytes came", filled);
    return absl::OkStatus();
  }

  // Some releases of Ceph leave folders' names as they are in a reply that says it is encoded.
  absl::StatusOr<HttpResponse> SendListing(Call call) {
    const bool by_folder = call.query.contains("delimiter");
    if (!by_folder || !ceph_) {
      call.query["encoding-type"] = "url";
      absl::StatusOr<HttpResponse> reply = Send(call);
      if (!reply.ok() || !by_folder || !IsFromCeph(*reply)) return reply;
      call.query.erase("encoding-type");
    }
    return Send(call);
  }

  // One page of the keys that start with `base` + `folder`, with `base` taken off.
  absl::StatusOr<Page> GetPage(const std::string& base, const ListOptions& options,
                               const PageRequest& request, const std::stop_token& stop,
                               bool only_first = false) {
    Call call{.query = PageQuery(request, base), .stop = stop};
    call.query["prefix"] = base + options.folder.value_or("");
    if (options.folder) call.query["delimiter"] = "/";
    if (only_first) call.query["max-keys"] = "1";

    const absl::Time start = clock_.Now();
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
    while (true) {
      call.stall_limit = ListingStallLimit(clock_.Now() - start, options.patience);
      absl::StatusOr<HttpResponse> reply = SendListing(call);
      absl::StatusOr<Page> page =
          reply.ok() ? ParseListPage(*std::move(reply), base, request) : reply.status();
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
        options.stop, options.widen));
    if (found || !folder.empty()) return absl::OkStatus();

    // Unlike a HEAD, a listing that is refused says why.
    absl::StatusOr<std::optional<Entry>> file = std::optional<Entry>();
    if (!source_.path.empty()) file = FindFile("", options);
    // A policy may allow listing "p/" but not "p", and then it is a folder that was meant.
    if (!absl::IsPermissionDenied(file.status())) RETURN_IF_ERROR(file.status());
    if (!file.ok() || !*file)
      return Error(Code::kNotFound, "there is nothing there; check the path");
    return sink({**std::move(file)});
  }

  // An object comes first among the keys that start with its name.
  absl::StatusOr<std::optional<Entry>> FindFile(const std::string& key, ListOptions options) {
    options.folder = "";
    Page page;
    do {
      ASSIGN_OR_RETURN(page, GetPage(FullKey(key), options, {.token = page.next_token},
                                     options.stop, /*only_first=*/true));
    } while (page.entries.empty() && !page.next_token.empty());
    if (page.entries.empty() || !page.entries[0].object.key.empty()) return std::nullopt;
    page.entries[0].object.key = key;
    return std::move(page.entries[0]);
  }

  const SourceUrl source_;
  const S3Service service_;
  const std::string configured_region_;
  const std::string root_;  // What the keys of a folder's objects start with.
  const std::string bucket_url_;
  const std::unique_ptr<TemporaryKeys> own_keys_;  // If set, they replace those in `signer_`.
  const std::unique_ptr<HttpClient> http_;
  Clock& clock_;

  // Whether the server has proved to be one of these.
  std::atomic<bool> ceph_ = false;
  std::atomic<bool> google_;
  std::atomic<bool> seaweed_ = false;

  mutable Mutex mutex_;
  Signer signer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenS3(const SourceUrl& source, const OriginConfig& config,
                                               const Credentials& credentials,
                                               std::unique_ptr<HttpClient> http, Clock& clock) {
  ASSIGN_OR_RETURN(S3Service service, S3Service::For(source, config));
  std::unique_ptr<TemporaryKeys> own_keys;
  if (config.keys == OriginConfig::Keys::kAmbient || config.keys == OriginConfig::Keys::kRole) {
    ASSIGN_OR_RETURN(KeyIssuer issuer, OwnIdentity(config));
    own_keys = std::make_unique<TemporaryKeys>(std::move(issuer), clock);
  }
  return std::make_unique<S3Origin>(source, std::move(service), config, credentials,
                                    std::move(own_keys), std::move(http), clock);
}

}  // namespace warmset::origin
