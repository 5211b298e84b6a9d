#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/net/http.h"
#include "base/status.h"
#include "csi/kube/json.h"

namespace warmset::kube {

// A client of the Kubernetes API. It retries only a request whose reply has Retry-After, after
// that delay, and for a bounded time. Safe to call from many threads.
//   NotFound: there is no such object.
//   Aborted: the object already exists, or has changed since it was read.
//   OutOfRange: the resource version is too old.
//   Unavailable: try again later.
class Api {
 public:
  // Authenticates as the service account of the pod that this process runs in.
  static absl::StatusOr<std::unique_ptr<Api>> InCluster();

  // The token file is read again for each request, since kubelet rotates it.
  Api(std::shared_ptr<HttpClient> http, std::string server_url, std::string token_path,
      Clock& clock = Clock::Real());

  absl::StatusOr<Json> Get(const std::string& path);
  absl::StatusOr<Json> Create(const std::string& collection, const Json& object);

  // Sends a merge patch. If it has metadata.resourceVersion, it applies only to that version.
  absl::StatusOr<Json> Patch(const std::string& path, const Json& patch);

  // Creates or updates the object by server-side apply.
  absl::Status Apply(const std::string& path, const Json& object, std::string_view field_manager);
  absl::Status Delete(const std::string& path);

  // Visits every object, a page at a time, and returns the version from which to watch.
  absl::StatusOr<std::string> List(const std::string& collection, const std::string& field_selector,
                                   const std::function<void(const Json&)>& visit,
                                   const std::stop_token& stop = {});

  // Calls `changed` for each change after `version`, and advances `version`, until the server ends
  // the watch.
  absl::Status Watch(const std::string& collection, const std::string& field_selector,
                     std::string& version,
                     const std::function<void(const Json& object, bool deleted)>& changed,
                     std::stop_token stop);

  // How many replies have had Retry-After.
  std::uint64_t throttled_requests() const { return throttled_requests_; }

 private:
  absl::StatusOr<HttpResponse> Send(HttpRequest request);
  absl::StatusOr<Json> Call(HttpRequest request);

  const std::shared_ptr<HttpClient> http_;
  const std::string server_url_;
  const std::string token_path_;
  Clock& clock_;
  std::atomic<std::uint64_t> throttled_requests_ = 0;
};

// "<group>/namespaces/<name_space>/<resource>", and then "/<name>" if there is one.
std::string PathOf(std::string_view group, std::string_view name_space, std::string_view resource,
                   std::string_view name = "");

}  // namespace warmset::kube
