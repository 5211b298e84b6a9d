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
    std::string key;  // From the bucket's top.
    std::map<std::string, std::string> query;
    std::map<std::string, std::string> headers;
    std::string body;
    // In place of `body`; see HttpRequest.
    decltype(HttpRequest::read_body) read_body;
    std::uint64_t body_bytes = 0;
    decltype(HttpRequest::on_body) on_body;
    absl::Duration stall_limit = HttpRequest().stall_limit;
    std::stop_token stop;
  };

  // `own_keys`, if set, stand in for any credentials.
  S3Client(SourceUrl source, S3Service service, bool region_is_set, Credentials credentials,
           std::unique_ptr<TemporaryKeys> own_keys, std::unique_ptr<HttpClient> http);

  // Succeeds only with a 2xx reply, or with the refusal of a HEAD, which does not say why.
  absl::StatusOr<HttpResponse> Send(const Call& call);

  // The same for a page of a listing, whose encoding it chooses.
  absl::StatusOr<HttpResponse> SendListing(Call call);

  void SetCredentials(const Credentials& credentials);

  // From the bucket's top. The empty key stands for the source itself, as a file.
  std::string FullKey(std::string_view key) const {
    return key.empty() ? source_.path : root_ + std::string(key);
  }
  std::string Describe(std::string_view key) const;

  const SourceUrl& source() const { return source_; }
  const S3Service& service() const { return service_; }
  const std::string& root() const { return root_; }  // What the source's keys start with.

  // Whether the server has proved to be one of these.
  void LearnHabits(const HttpResponse& reply);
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
  const std::unique_ptr<TemporaryKeys> own_keys_;
  const std::unique_ptr<HttpClient> http_;

  std::atomic<bool> ceph_ = false;
  std::atomic<bool> google_;
  std::atomic<bool> seaweed_ = false;

  mutable Mutex mutex_;
  Signer signer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::origin
