#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "cache/origin/s3/service.h"
#include "cache/origin/temporary_credentials.h"

namespace warmset::origin {

// Signs and sends the requests of one source, to whichever region has its bucket. Safe to call from
// many threads.
class S3Client {
 public:
  // A request to the bucket, or with a key to an object.
  struct Call {
    std::string method = "GET";
    std::string key;  // Relative to the bucket's root.
    std::map<std::string, std::string> query;
    std::map<std::string, std::string> headers;
    std::string body;
    // An alternative to `body`; see HttpRequest.
    decltype(HttpRequest::read_body) read_body;
    std::uint64_t body_bytes = 0;
    bool may_resend = true;
    decltype(HttpRequest::on_body) on_body;
    absl::Duration stall_limit = HttpRequest().stall_limit;
    std::stop_token stop;
  };

  // If `own_credentials` is set, it overrides `credentials` and SetCredentials.
  S3Client(SourceUrl source, S3Service service, bool region_is_set, Credentials credentials,
           std::unique_ptr<TemporaryCredentials> own_credentials, std::unique_ptr<HttpClient> http);

  // Succeeds on a 2xx reply. For a HEAD, whose error replies have no body to give the cause, also
  // succeeds on any status below 500 except 429.
  absl::StatusOr<HttpResponse> Send(const Call& call);

  // Like Send, for one page of a listing. Sets the encoding-type parameter as the server requires.
  absl::StatusOr<HttpResponse> SendListing(Call call);

  void SetCredentials(const Credentials& credentials);

  // Returns the key relative to the bucket's root. The empty key means the source itself, as a
  // file.
  std::string FullKey(std::string_view key) const {
    return key.empty() ? source_.path : root_ + std::string(key);
  }
  std::string Describe(std::string_view key) const;

  const SourceUrl& source() const { return source_; }
  const S3Service& service() const { return service_; }
  const std::string& root() const { return root_; }  // The prefix of the source's keys.

  // Records whether `reply` comes from a server implementation that needs workarounds.
  void DetectServer(const HttpResponse& reply);
  bool is_google() const { return google_; }
  bool is_seaweed() const { return seaweed_; }

 private:
  struct Signer {
    Credentials credentials;
    std::string region;
  };

  absl::StatusOr<Signer> CurrentSigner(const std::stop_token& stop) const;
  void MoveToRegion(const std::string& region);
  absl::StatusOr<HttpResponse> SendAs(const Signer& signer, const Call& call);

  const SourceUrl source_;
  const S3Service service_;
  const std::string configured_region_;
  const std::string root_;
  const std::unique_ptr<TemporaryCredentials> own_credentials_;
  const std::unique_ptr<HttpClient> http_;

  std::atomic<bool> ceph_ = false;
  std::atomic<bool> google_;
  std::atomic<bool> seaweed_ = false;

  mutable Mutex mutex_;
  Signer signer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::origin
