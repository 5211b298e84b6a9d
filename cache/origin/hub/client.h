#pragma once

#include <array>
#include <memory>
#include <string>

#include "base/clock.h"
#include "base/config/credentials.h"
#include "base/mutex.h"
#include "base/net/http.h"
#include "base/net/url.h"

namespace warmset::origin {

// Sends requests to the Hub, and follows its redirects. Only the Hub's own server gets the token.
// Safe to call from many threads.
class HubClient {
 public:
  // The Hub limits each kind separately.
  enum class Kind { kApi, kDownload };

  struct Reply {
    HttpResponse response;
    std::string url;  // After all redirects. It may be signed, so it must not be shown.
  };

  HubClient(HttpEndpoint endpoint, const Credentials& credentials, std::unique_ptr<HttpClient> http,
            Clock& clock);

  // Succeeds on a 2xx reply. A HEAD also ends at a redirect that leaves the Hub, and `url` is then
  // where that leads. After a 429, requests to the Hub fail unsent until its limit is reset.
  //   IsRefused: also when a server other than the Hub refuses, as it does a link that has expired.
  absl::StatusOr<Reply> Send(Kind kind, HttpRequest request);

  void SetCredentials(const Credentials& credentials);

  const std::string& url() const { return url_; }

 private:
  bool IsAtHub(std::string_view url) const;
  absl::StatusOr<HttpResponse> SendOnce(Kind kind, HttpRequest request);

  const HttpEndpoint endpoint_;
  const std::string url_;
  const std::unique_ptr<HttpClient> http_;
  Clock& clock_;

  Mutex mutex_;
  std::string token_ ABSL_GUARDED_BY(mutex_);
  std::array<absl::Time, 2> limited_until_ ABSL_GUARDED_BY(mutex_);  // By Kind.
};

// Resolves a Location or a Link against the URL that was requested.
std::string ResolveUrl(const std::string& base, std::string_view reference);

}  // namespace warmset::origin
