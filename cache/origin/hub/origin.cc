#include "cache/origin/hub/origin.h"

#include <atomic>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/net/url.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/origin/history.h"
#include "cache/origin/http_reads.h"
#include "cache/origin/hub/repository.h"
#include "cache/origin/hub/single_flight.h"
#include "cache/origin/open.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxLinks = 1024;

// Identifies one version of one file.
std::string FileId(const Object& object) {
  return Sha256(object.version + "/" + object.key).substr(0, 15);  // Fits in a string's own bytes.
}

class HubOrigin : public Origin {
 public:
  HubOrigin(SourceUrl url, const HubSource& source, HttpEndpoint endpoint,
            const Credentials& credentials, std::unique_ptr<HttpClient> http, Clock& clock)
      : url_(std::move(url)),
        path_(source.path),
        root_(path_.empty() ? "" : path_ + "/"),
        client_(std::move(endpoint), credentials, std::move(http), clock),
        repository_(client_, source, clock) {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    absl::Status sink_status;
    const absl::Status status = ListCommit(
        options, [&](std::vector<Entry> page) { return sink_status = sink(std::move(page)); });
    RETURN_IF_ERROR(sink_status);
    return Annotate(AsOriginError(status), "cannot list {}",
                    Describe(options.directory.value_or("")));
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
                    Describe(object.key));
  }

  std::string Locate(std::string_view key) const override {
    return repository_.Url() + "/" + PathOf(key);
  }

  void SetCredentials(const Credentials& credentials) override {
    client_.SetCredentials(credentials);
  }

 private:
  std::string PathOf(std::string_view key) const {
    return key.empty() ? path_ : root_ + std::string(key);
  }

  std::string Describe(std::string_view key) const {
    return Printable(fmt::format("{}{}{}", url_.ToString(), key.empty() ? "" : "/", key));
  }

  absl::Status ListCommit(const ListOptions& options, const PageSink& sink) {
    ASSIGN_OR_RETURN(const HubCommit commit, repository_.Resolve(options));
    const std::string directory = options.directory.value_or("");
    bool found = false;
    const auto pass_on = [&](std::vector<Entry> page, std::size_t prefix_size) {
      for (Entry& entry : page) {
        entry.object.key.erase(0, prefix_size);
        if (options.as_of)
          entry.object.version = VersionParts{entry.object.version, commit.id}.Join();
      }
      if (!options.as_of) Remember(page, commit.id);
      found = found || !page.empty();
      return page.empty() ? absl::OkStatus() : sink(std::move(page));
    };
    // Only a directory that has shown nothing may turn out not to exist.
    const auto unless_missing = [&](const absl::Status& status) {
      const bool missing = absl::IsNotFound(status) && ReasonOf(status) == Reason::kNone && !found;
      return missing ? absl::OkStatus() : status;
    };
    RETURN_IF_ERROR(unless_missing(repository_.ListTree(
        commit, root_ + directory, /*recursive=*/!options.directory, options,
        [&](std::vector<Entry> page) { return pass_on(std::move(page), root_.size()); })));
    if (!options.directory && !options.as_of) listed_all_ = true;
    if (found || !directory.empty()) return absl::OkStatus();

    if (!path_.empty()) {  // The source may be a single file.
      RETURN_IF_ERROR(unless_missing(repository_.ListTree(
          commit, path_.substr(0, path_.rfind('/') + 1), /*recursive=*/false, options,
          [&](std::vector<Entry> page) {
            std::erase_if(page, [&](const Entry& entry) { return entry.object.key != path_; });
            return pass_on(std::move(page), path_.size());
          })));
    }
    return found ? absl::OkStatus() : NothingThereError();
  }

  void Remember(const std::vector<Entry>& entries, const std::string& commit) {
    const MutexLock lock(mutex_);
    const std::string* stored = &*commits_.insert(commit).first;
    for (const Entry& entry : entries) {
      if (entry.object.size > 0) commit_of_[FileId(entry.object)] = stored;
    }
  }

  std::string KnownCommitOf(const std::string& id) {
    const MutexLock lock(mutex_);
    const auto found = commit_of_.find(id);
    return found == commit_of_.end() ? "" : *found->second;
  }

  // A commit that has this version of the file. It is not known yet if the listing came from the
  // disk or from another node. The Hub limits requests, so one listing then finds it for all files.
  absl::StatusOr<std::string> CommitOf(const Object& object, const std::stop_token& stop) {
    const std::string id = FileId(object);
    if (std::string commit = KnownCommitOf(id); !commit.empty()) return commit;
    RETURN_IF_ERROR(
        first_listing_
            .Run("", stop,
                 [&]() -> absl::StatusOr<std::string> {
                   if (!listed_all_)
                     RETURN_IF_ERROR(ListCommit(
                         {.stop = stop}, [](const auto& /*page*/) { return absl::OkStatus(); }));
                   return "";
                 })
            .status());
    const std::string directory = object.key.substr(0, object.key.rfind('/') + 1);
    return listings_.Run(directory, stop, [&]() -> absl::StatusOr<std::string> {
      if (KnownCommitOf(id).empty()) RETURN_IF_ERROR(Stat(object.key, stop).status());
      std::string commit = KnownCommitOf(id);
      if (commit.empty()) return ReplacedError();
      return commit;
    });
  }

  // Where the file at `url` is served from. The Hub counts each request for that, so all ranges of
  // a file share one. It is made with no range, or the link might be good for that range only.
  absl::StatusOr<std::string> LinkFor(const std::string& url, const std::string& expired,
                                      const std::stop_token& stop) {
    return resolves_.Run(url, stop, [&]() -> absl::StatusOr<std::string> {
      {
        const MutexLock lock(mutex_);
        const auto found = links_.find(url);
        if (found != links_.end() && found->second != expired) return found->second;
      }
      ASSIGN_OR_RETURN(
          const HubClient::Reply reply,
          client_.Send(HubClient::Kind::kDownload, {.method = "HEAD", .url = url, .stop = stop}));
      const MutexLock lock(mutex_);
      if (links_.size() >= kMaxLinks) links_.clear();
      return links_[url] = reply.url;
    });
  }

  absl::Status Download(const std::string& url, const Object& object, std::uint64_t offset,
                        std::size_t size, const OnBody& on_body, const std::stop_token& stop) {
    HttpRequest request{.url = url, .on_body = on_body, .stop = stop};
    if (size == object.size) return client_.Send(HubClient::Kind::kDownload, request).status();
    request.headers = {{"range", RangeHeader(offset, size)}};
    ASSIGN_OR_RETURN(request.url, LinkFor(url, "", stop));
    absl::Status status = client_.Send(HubClient::Kind::kDownload, request).status();
    if (!IsRefused(status)) return status;
    ASSIGN_OR_RETURN(request.url, LinkFor(url, request.url, stop));
    return client_.Send(HubClient::Kind::kDownload, request).status();
  }

  absl::Status StreamRange(const Object& object, std::uint64_t offset, std::size_t size,
                           Destination& destination, const std::stop_token& stop) {
    if (!Covers(object, offset, size))
      return Error(Code::kOutOfRange, "it has only {} bytes", object.size);
    if (size == 0) return absl::OkStatus();
    // A commit never changes, so there is no version to check.
    const auto check = [&](const HttpResponse& head) {
      return CheckRange(head, object, offset, size);
    };
    const auto read_at = [&](const std::string& id) {
      const std::string url = repository_.FileUrl(id, PathOf(object.key));
      return ReceiveRange(size, destination, check, [&](const OnBody& on_body) {
        return Download(url, object, offset, size, on_body, stop);
      });
    };
    if (const std::string pinned(VersionParts::Of(object.version).id); !pinned.empty()) {
      const absl::Status status = read_at(pinned);
      return absl::IsNotFound(status) ? ExpiredVersionError(pinned) : status;
    }
    ASSIGN_OR_RETURN(const std::string commit, CommitOf(object, stop));
    absl::Status status = read_at(commit);
    if (!absl::IsNotFound(status)) return status;

    // The history has been rewritten. The revision's new commit may have the same file.
    {
      const MutexLock lock(mutex_);
      commit_of_.erase(FileId(object));
    }
    ASSIGN_OR_RETURN(const std::string next, CommitOf(object, stop));
    return read_at(next);
  }

  const SourceUrl url_;
  const std::string path_;  // Of the source in the repository.
  const std::string root_;
  HubClient client_;
  HubRepository repository_;
  SingleFlight first_listing_;
  std::atomic<bool> listed_all_ = false;
  SingleFlight listings_;
  SingleFlight resolves_;

  Mutex mutex_;
  std::set<std::string> commits_ ABSL_GUARDED_BY(mutex_);
  // By FileId. Files of earlier listings stay, so a job that has one open reads it to the end.
  std::unordered_map<std::string, const std::string*> commit_of_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> links_ ABSL_GUARDED_BY(mutex_);
};

const OriginRegistration kHubFactory(kHubScheme, OverHttp<OpenHub>);

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenHub(const SourceUrl& source, const OriginConfig& config,
                                                const Credentials& credentials,
                                                std::unique_ptr<HttpClient> http, Clock& clock) {
  ASSIGN_OR_RETURN(const HubSource parts, HubSource::Parse(source));
  ASSIGN_OR_RETURN(HttpEndpoint endpoint,
                   HttpEndpoint::ParseWithPath(config.endpoint.empty() ? "https://huggingface.co"
                                                                       : config.endpoint));
  return std::make_unique<HubOrigin>(source, parts, std::move(endpoint), credentials,
                                     std::move(http), clock);
}

}  // namespace warmset::origin
