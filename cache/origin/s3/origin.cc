#include "cache/origin/s3/origin.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/backoff.h"
#include "cache/origin/open.h"
#include "cache/origin/parallel_listing.h"
#include "cache/origin/s3/client.h"
#include "cache/origin/s3/identity.h"
#include "cache/origin/s3/mutator.h"
#include "cache/origin/s3/reply.h"
#include "cache/origin/s3/scheme.h"

namespace warmset::origin {
namespace {

// Some servers take a long time to return the first page of a huge directory, so each attempt may
// stall for as long as all earlier attempts took together. The limit is capped by what remains of
// the caller's timeout, but is never below 5 seconds.
absl::Duration ListingStallLimit(absl::Duration waited, absl::Duration timeout) {
  return std::max(std::min(std::max(waited, absl::Seconds(20)), timeout - waited),
                  absl::Seconds(5));
}

class BufferDestination : public Destination {
 public:
  explicit BufferDestination(std::span<char> buffer) : room_(buffer) {}

  absl::StatusOr<std::span<char>> Reserve(std::size_t /*min_bytes*/) override { return room_; }
  void Commit(std::size_t bytes) override { room_ = room_.subspan(bytes); }

 private:
  std::span<char> room_;
};

class S3Origin : public Origin {
 public:
  S3Origin(std::unique_ptr<S3Client> client, const OriginConfig& config, Clock& clock)
      : client_(std::move(client)),
        bucket_url_(client_->service().Name() + "/" + client_->source().authority),
        clock_(clock),
        writable_(config.writable),
        mutator_(MakeS3Mutator(*client_, config.Get<S3Settings>(), clock)) {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    absl::Status sink_status;
    const absl::Status status = ListDirectoryOrFile(
        options, [&](std::vector<Entry> page) { return sink_status = sink(std::move(page)); });
    RETURN_IF_ERROR(sink_status);
    return Annotate(AsOriginError(status), "cannot list {}",
                    client_->Describe(options.directory.value_or("")));
  }

  absl::StatusOr<Entry> Stat(const std::string& key, const std::stop_token& stop) override {
    absl::StatusOr<Entry> entry = StatObject(key, stop);
    RETURN_IF_ERROR(
        Annotate(AsOriginError(entry.status()), "cannot look up {}", client_->Describe(key)));
    return entry;
  }

  absl::StatusOr<Entry> WithStoredAttributes(const Entry& listed,
                                             const std::stop_token& stop) override {
    return listed.object.key.empty() ? listed : mutator_->InspectAgain(listed.object.key, stop);
  }

  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override {
    BufferDestination destination(out);
    return Stream(object, offset, out.size(), destination, stop);
  }

  absl::Status Stream(const Object& object, std::uint64_t offset, std::size_t size,
                      Destination& destination, const std::stop_token& stop) override {
    absl::Status status = StreamRange(object, offset, size, destination, stop);
    if (status.ok()) return status;
    return Annotate(AsOriginError(status), "cannot read {} bytes at {} of {}", size, offset,
                    client_->Describe(object.key));
  }

  std::string Locate(std::string_view key) const override {
    if (key.empty()) return bucket_url_ + "/" + client_->source().path;
    const std::string& root = client_->root();
    std::string location;  // Built with one allocation, because every read calls this.
    location.reserve(bucket_url_.size() + 1 + root.size() + key.size());
    location.append(bucket_url_).append("/").append(root).append(key);
    return location;
  }

  void SetCredentials(const Credentials& credentials) override {
    client_->SetCredentials(credentials);
  }

  Mutator* mutator() override { return writable_ ? mutator_.get() : nullptr; }

 private:
  using Call = S3Client::Call;

  // Tries a HEAD first, because it is cheaper. If the reply is ambiguous, such as a 404 with no
  // body, a listing decides.
  absl::StatusOr<Entry> StatObject(const std::string& key, const std::stop_token& stop) {
    const std::string full_key = client_->FullKey(key);
    std::optional<Entry> entry;
    if (!full_key.empty() && !key.ends_with('/')) {
      ASSIGN_OR_RETURN(const HttpResponse head,
                       client_->Send({.method = "HEAD", .key = full_key, .stop = stop}));
      entry = EntryOfHead(head, key);
      if (!entry) {
        const auto listed = FindFile(key, {.timeout = absl::ZeroDuration(), .stop = stop});
        // NotFound here means that the bucket is missing. Our caller would take it to mean the
        // file.
        if (absl::IsNotFound(listed.status())) return WithCode(listed.status(), Code::kUnavailable);
        ASSIGN_OR_RETURN(entry, listed);
      }
    }
    if (!entry) return Error(Code::kNotFound, "there is no such file");
    return *std::move(entry);
  }

  absl::Status StreamRange(const Object& object, std::uint64_t offset, std::size_t size,
                           Destination& destination, const std::stop_token& stop) {
    if (!Covers(object, offset, size)) {
      return Error(Code::kOutOfRange, "it has only {} bytes", object.size);
    }
    if (size == 0) return absl::OkStatus();            // HTTP has no empty range.
    RETURN_IF_ERROR(destination.Reserve(1).status());  // Waits for memory with no request open.

    std::size_t filled = 0;
    const auto take = [&](const HttpResponse& head, std::string_view piece) -> absl::Status {
      if (filled == 0) {
        client_->DetectServer(head);
        RETURN_IF_ERROR(CheckRangeReply(head, object, offset, size));
      }
      if (piece.size() > size - filled) {
        return Error(Code::kUnavailable, "the reply is longer than the range");
      }
      filled += piece.size();
      while (!piece.empty()) {
        ASSIGN_OR_RETURN(const std::span<char> room, destination.Reserve(1));
        const std::size_t copied = piece.copy(room.data(), room.size());
        destination.Commit(copied);
        piece.remove_prefix(copied);
      }
      return absl::OkStatus();
    };
    Call call{.key = client_->FullKey(object.key),
              .headers = {{"if-match", '"' + object.version + '"'},
                          {"range", fmt::format("bytes={}-{}", offset, offset + size - 1)}},
              .on_body = take,
              .stop = stop};
    // Without this header, OSS returns the whole object for a range that extends past the end.
    if (client_->service().is_oss()) call.headers["x-oss-range-behavior"] = "standard";
    const absl::Status status = client_->Send(call).status();
    // SeaweedFS checks If-Match before it sees that there is no such object.
    if (IsStaleVersion(status) && client_->is_seaweed() &&
        absl::IsNotFound(StatObject(object.key, stop).status())) {
      return Error(Code::kNotFound, "it was deleted since it was listed");
    }
    // From the HTTP client, OutOfRange means an oversized error page. Our caller would take it to
    // mean that the object is too short.
    if (absl::IsOutOfRange(status)) return WithCode(status, Code::kUnavailable);
    RETURN_IF_ERROR(status);
    if (filled < size) return Error(Code::kUnavailable, "only {} bytes were received", filled);
    return absl::OkStatus();
  }

  // Returns one page of the keys that start with `base` + `directory`, with `base` removed.
  absl::StatusOr<Page> GetPage(const std::string& base, const ListOptions& options,
                               const PageRequest& request, const std::stop_token& stop,
                               bool only_first = false) {
    Call call{.query = PageQuery(request, base), .stop = stop};
    call.query["prefix"] = base + options.directory.value_or("");
    if (options.directory) call.query["delimiter"] = "/";
    if (only_first) call.query["max-keys"] = "1";

    const absl::Time start = clock_.Now();
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
    while (true) {
      call.stall_limit = ListingStallLimit(clock_.Now() - start, options.timeout);
      absl::StatusOr<HttpResponse> reply = client_->SendListing(call);
      absl::StatusOr<Page> page =
          reply.ok() ? ParseListPage(*std::move(reply), base, request) : reply.status();
      const absl::Duration left = options.timeout - (clock_.Now() - start);
      if (!IsTransient(page.status()) || left <= absl::ZeroDuration()) return page;
      if (!clock_.SleepFor(std::min(backoff.Next(), left), stop)) {
        return Error(Code::kCancelled, "it was cancelled");
      }
    }
  }

  absl::Status ListDirectoryOrFile(const ListOptions& options, const PageSink& sink) {
    const std::string directory = options.directory.value_or("");
    bool found = false;
    RETURN_IF_ERROR(ListInParallel(
        [&](const PageRequest& request, const std::stop_token& stop) {
          return GetPage(client_->root(), options, request, stop);
        },
        [&](std::vector<Entry> page) {
          // Skip the directory's own marker.
          if (page.front().object.key == directory) page.erase(page.begin());
          if (page.empty()) return absl::OkStatus();
          found = true;
          return sink(std::move(page));
        },
        options.stop, options.reserve_page));
    if (found || !directory.empty()) return absl::OkStatus();

    // The source may be a single file. Check with a listing, because a failed HEAD gives no cause.
    absl::StatusOr<std::optional<Entry>> file = std::optional<Entry>();
    if (!client_->source().path.empty()) file = FindFile("", options);
    // A policy may allow listing "p/" but not "p". In that case the source is meant to be a
    // directory.
    if (!absl::IsPermissionDenied(file.status())) RETURN_IF_ERROR(file.status());
    if (file.ok() && *file) return sink({**std::move(file)});
    if (writable_) return absl::OkStatus();
    return Error(Code::kNotFound, Reason::kMissingSource, "there is nothing there; check the path");
  }

  // An object's key sorts first among the keys that start with it.
  absl::StatusOr<std::optional<Entry>> FindFile(const std::string& key, ListOptions options) {
    options.directory = "";
    Page page;
    do {
      ASSIGN_OR_RETURN(page, GetPage(client_->FullKey(key), options, {.token = page.next_token},
                                     options.stop, /*only_first=*/true));
    } while (page.entries.empty() && !page.next_token.empty());
    if (page.entries.empty() || !page.entries[0].object.key.empty()) return std::nullopt;
    page.entries[0].object.key = key;
    return std::move(page.entries[0]);
  }

  const std::unique_ptr<S3Client> client_;
  const std::string bucket_url_;
  Clock& clock_;
  const bool writable_;
  const std::unique_ptr<Mutator> mutator_;  // Only inspects, unless `writable_`.
};

absl::StatusOr<std::unique_ptr<Origin>> MakeS3Origin(const SourceUrl& source,
                                                     const OriginConfig& config,
                                                     const Credentials& credentials, Clock& clock) {
  return OpenS3(source, config, credentials,
                MakeHttpClient({.ca_bundle = config.ca_bundle, .proxy = config.proxy}), clock);
}

const OriginRegistration kS3Factory(kS3Scheme, MakeS3Origin);
const OriginRegistration kOssFactory(kOssScheme, MakeS3Origin);

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenS3(const SourceUrl& source, const OriginConfig& config,
                                               const Credentials& credentials,
                                               std::unique_ptr<HttpClient> http, Clock& clock) {
  ASSIGN_OR_RETURN(S3Service service, S3Service::For(source, config));
  std::unique_ptr<TemporaryCredentials> own_credentials;
  if (config.credentials_mode == OriginConfig::CredentialsMode::kAmbient ||
      config.credentials_mode == OriginConfig::CredentialsMode::kRole) {
    ASSIGN_OR_RETURN(CredentialsIssuer issuer, OwnIdentity(config));
    own_credentials = std::make_unique<TemporaryCredentials>(std::move(issuer), clock);
  }
  return std::make_unique<S3Origin>(
      std::make_unique<S3Client>(source, std::move(service),
                                 !config.Get<S3Settings>().region.empty(), credentials,
                                 std::move(own_credentials), std::move(http)),
      config, clock);
}

}  // namespace warmset::origin
