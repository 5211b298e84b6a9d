#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/config/credentials.h"
#include "base/config/source.h"
#include "base/mutex.h"
#include "base/net/http.h"
#include "base/net/url.h"

namespace warmset::origin {

// "/datasets/imagenet/train/0007.tar"
std::string HdfsPath(const SourceUrl& source, std::string_view key);

// Sends WebHDFS requests to the active NameNode, as one user. A call tries each NameNode at most
// once, starting with the one that replied last. Safe to call from many threads.
class WebHdfsClient {
 public:
  // `user` is for simple authentication, and applies only while there are no credentials.
  WebHdfsClient(std::vector<HttpEndpoint> namenodes, std::string user,
                const Credentials& credentials, std::unique_ptr<HttpClient> http, Clock& clock);

  // Sends a GET and returns the reply's body. `query` must be URL-encoded; `path` must not be.
  absl::StatusOr<std::string> Get(const std::string& path, const std::string& query,
                                  const std::stop_token& stop) {
    return Request("GET", path, query, stop);
  }

  // Like Get, with any method.
  absl::StatusOr<std::string> Request(const std::string& method, const std::string& path,
                                      const std::string& query, const std::stop_token& stop);

  // Creates a file of `size` bytes. See HttpRequest for `read_body`.
  absl::Status Create(const std::string& path, const std::string& query, std::uint64_t size,
                      decltype(HttpRequest::read_body) read_body, const std::stop_token& stop);

  // Fills all of `out`, from whichever file is at `path` now.
  absl::Status Read(const std::string& path, std::uint64_t offset, std::span<char> out,
                    const std::stop_token& stop);

  void SetCredentials(const Credentials& credentials);

 private:
  struct Identity;
  struct Destination;

  struct Call {
    std::string method = "GET";
    std::string path;
    std::string query;
    std::string token;                   // If set, authenticates the call instead of the identity.
    Destination* destination = nullptr;  // For a read.
    decltype(HttpRequest::read_body) read_body;  // For a new file. Sent only to the DataNode.
    std::uint64_t body_bytes = 0;
    std::stop_token stop;
  };

  std::shared_ptr<Identity> CurrentIdentity() const;
  absl::StatusOr<HttpResponse> SendDataRequest(Call& call);
  absl::StatusOr<HttpResponse> AskNameNode(Call& call);
  // The parameter that keeps a request away from the DataNodes that have just failed, or "".
  std::string Exclusions();
  absl::StatusOr<std::string> TokenForReads(Identity& identity, const std::stop_token& stop);

  // These succeed only on HTTP 200, or on a redirect if the call reads or writes file data.
  absl::StatusOr<HttpResponse> SendToActive(Identity& identity, const Call& call);
  absl::StatusOr<HttpResponse> SendTo(const HttpEndpoint& namenode, Identity& identity,
                                      const Call& call);

  absl::StatusOr<HttpResponse> Send(HttpRequest request, const Call& call);
  absl::Status FollowRedirect(std::string_view location, const Call& call);

  const std::vector<HttpEndpoint> namenodes_;
  const std::string user_;
  const std::unique_ptr<HttpClient> http_;
  Clock& clock_;
  std::atomic<std::size_t> active_ = 0;

  mutable Mutex mutex_;
  std::shared_ptr<Identity> identity_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, absl::Time> failed_datanodes_ ABSL_GUARDED_BY(mutex_);  // By host.
};

}  // namespace warmset::origin
