#include "cache/origin/hdfs/origin.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/backoff.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/hdfs/client.h"
#include "cache/origin/hdfs/mutator.h"
#include "cache/origin/hdfs/reply.h"
#include "cache/origin/hdfs/scheme.h"
#include "cache/origin/open.h"
#include "cache/origin/walk.h"

namespace warmset::origin {
namespace {

// Rejects names such as "..", which the server would resolve to a path outside the source.
bool CanExist(std::string_view key) {
  return key.empty() || std::ranges::all_of(Split(key, "/"), IsHdfsName);
}

class HdfsOrigin : public Origin {
 public:
  HdfsOrigin(SourceUrl source, std::vector<HttpEndpoint> namenodes, const OriginConfig& config,
             const Credentials& credentials, std::unique_ptr<HttpClient> http, Clock& clock)
      : source_(std::move(source)),
        clock_(clock),
        client_(std::move(namenodes), config.user, credentials, std::move(http), clock),
        writable_(config.writable),
        mutator_(MakeHdfsMutator(client_, source_, config.Get<HdfsSettings>().join_parts)) {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    absl::Status sink_status;
    bool seen = !writable_ && !options.directory.value_or("").empty();
    const absl::Status status = WalkDirectories(
        options,
        [&](const BatchRequest& request, const std::stop_token& stop) {
          return GetBatch(request, options.timeout, stop);
        },
        [&](std::vector<Entry> page) {
          seen |= !page.empty();
          return sink_status = sink(std::move(page));
        });
    RETURN_IF_ERROR(sink_status);
    if (absl::IsNotFound(status) || (status.ok() && !seen)) {
      if (writable_ && !seen) return absl::OkStatus();  // The first write creates the directory.
      return Error(Code::kNotFound, Reason::kMissingSource,
                   "cannot list {}: there is nothing there; check the path", Printable(Locate("")));
    }
    return Annotate(AsOriginError(status), "cannot list {}",
                    Printable(Locate(options.directory.value_or(""))));
  }

  absl::StatusOr<Entry> Stat(const std::string& key, const std::stop_token& stop) override {
    absl::StatusOr<Entry> entry = GetFile(key, stop);
    RETURN_IF_ERROR(
        Annotate(AsOriginError(entry.status()), "cannot look up {}", Printable(Locate(key))));
    return entry;
  }

  absl::StatusOr<Entry> WithStoredAttributes(const Entry& listed,
                                             const std::stop_token& stop) override {
    return listed.object.key.empty() ? listed : mutator_->InspectAgain(listed.object.key, stop);
  }

  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override {
    absl::Status status = ReadRange(object, offset, out, stop);
    if (status.ok()) return status;
    return Annotate(AsOriginError(status), "cannot read {} bytes at {} of {}", out.size(), offset,
                    Printable(Locate(object.key)));
  }

  // Uses the name of the HDFS cluster, so that cached data stays valid when the NameNodes change.
  std::string Locate(std::string_view key) const override {
    return "hdfs://" + source_.authority + PathOf(key);
  }

  void SetCredentials(const Credentials& credentials) override {
    client_.SetCredentials(credentials);
  }

  Mutator* mutator() override { return writable_ ? mutator_.get() : nullptr; }

 private:
  std::string PathOf(std::string_view key) const { return HdfsPath(source_, key); }

  absl::StatusOr<Entry> GetFile(const std::string& key, const std::stop_token& stop) {
    if (!CanExist(key)) return Error(Code::kNotFound, "the name is not valid in HDFS");
    ASSIGN_OR_RETURN(const std::string body, client_.Get(PathOf(key), "op=GETFILESTATUS", stop));
    return ParseFileStatus(body, key);
  }

  // WebHDFS has no conditional read, and a DataNode opens whichever file is at the path, so the
  // version is checked after the read. The check also shows whether a short or failed read was
  // caused by a changed file.
  absl::Status ReadRange(const Object& object, std::uint64_t offset, std::span<char> out,
                         const std::stop_token& stop) {
    if (!Covers(object, offset, out.size())) {
      return Error(Code::kOutOfRange, "it has only {} bytes", object.size);
    }
    if (!CanExist(object.key)) return Error(Code::kNotFound, "the name is not valid in HDFS");
    if (out.empty()) return absl::OkStatus();

    absl::Status read = client_.Read(PathOf(object.key), offset, out, stop);
    if (!read.ok() && !absl::IsUnavailable(read) && !absl::IsNotFound(read)) return read;
    ASSIGN_OR_RETURN(const Entry now, GetFile(object.key, stop));
    if (now.object.version != object.version) {
      return Error(Code::kFailedPrecondition, Reason::kStaleVersion,
                   "it was replaced since it was listed");
    }
    if (absl::IsNotFound(read)) return WithCode(read, Code::kUnavailable);
    return read;
  }

  absl::StatusOr<Batch> TryBatch(const BatchRequest& request, const std::stop_token& stop) {
    std::string_view directory = request.directory;
    if (directory.ends_with('/')) directory.remove_suffix(1);
    if (!CanExist(directory)) return Batch();
    const std::string path = PathOf(directory);

    if (has_batches_ || !request.after.empty()) {
      std::string query = "op=LISTSTATUS_BATCH";
      // A NameNode of 3.5.0 takes only the first spelling, and HttpFS only the second.
      if (!request.after.empty())
        query += fmt::format("&startafter={0}&startAfter={0}", UrlEncode(request.after));
      const absl::StatusOr<std::string> body = client_.Get(path, query, stop);
      if (body.ok()) return ParseBatch(*body, request);
      if (!absl::IsInvalidArgument(body.status()) || !request.after.empty()) return body.status();
    }
    // Hadoop before 2.8, and some gateways, list only whole directories.
    ASSIGN_OR_RETURN(const std::string body, client_.Get(path, "op=LISTSTATUS", stop));
    has_batches_ = false;
    return ParseBatch(body, request);
  }

  absl::StatusOr<Batch> GetBatch(const BatchRequest& request, absl::Duration timeout,
                                 const std::stop_token& stop) {
    const absl::Time deadline = clock_.Now() + timeout;
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
    while (true) {
      absl::StatusOr<Batch> batch = TryBatch(request, stop);
      // A directory may be deleted while the listing runs. Only the source itself has to exist.
      if (absl::IsNotFound(batch.status()) && !request.directory.empty()) {
        absl::Status source = client_.Get(PathOf(""), "op=GETFILESTATUS", stop).status();
        if (source.ok()) return Batch();
        batch = std::move(source);
      }
      const absl::Duration left = deadline - clock_.Now();
      if (!IsTransient(batch.status()) || left <= absl::ZeroDuration()) return batch;
      if (!clock_.SleepFor(std::min(backoff.Next(), left), stop)) {
        return Error(Code::kCancelled, "it was cancelled");
      }
    }
  }

  const SourceUrl source_;
  Clock& clock_;
  WebHdfsClient client_;
  const bool writable_;
  const std::unique_ptr<Mutator> mutator_;  // Only inspects, unless `writable_`.
  std::atomic<bool> has_batches_ = true;
};

// Returns the WebHDFS address for an unconfigured hdfs://HOST[:PORT]. URLs often contain the RPC
// port, which does not serve HTTP.
std::string WebAddressOf(std::string authority) {
  if (authority.ends_with(":8020") || authority.ends_with(":9000")) {
    authority.erase(authority.rfind(':'));
  }
  return fmt::format("http://{}{}", authority,
                     authority.find(':') == std::string::npos ? ":9870" : "");
}

const OriginRegistration kHdfsFactory(kHdfsScheme, OverHttp<OpenHdfs>);

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenHdfs(const SourceUrl& source,
                                                 const OriginConfig& config,
                                                 const Credentials& credentials,
                                                 std::unique_ptr<HttpClient> http, Clock& clock) {
  const auto& settings = config.Get<HdfsSettings>();
  const std::vector<std::string> urls =
      settings.namenode_from_url ? std::vector{WebAddressOf(source.authority)} : settings.namenodes;
  if (urls.empty()) {
    return Error(Code::kInvalidArgument, "{} needs an origin with namenodes in the configuration",
                 QuoteUrl(source.ToString()));
  }
  std::vector<HttpEndpoint> namenodes;
  for (const std::string& url : urls) {
    absl::StatusOr<HttpEndpoint> server = HttpEndpoint::ParseWithPath(url);
    RETURN_IF_ERROR(Annotate(server.status(), "bad NameNode {}", QuoteUrl(url)));
    namenodes.push_back(*std::move(server));
  }
  return std::make_unique<HdfsOrigin>(source, std::move(namenodes), config, credentials,
                                      std::move(http), clock);
}

}  // namespace warmset::origin
