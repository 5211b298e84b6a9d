#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/metrics/counters.h"
#include "base/net/server/server.h"
#include "base/status.h"
#include "csi/common/listener.h"
#include "csi/controller/provision/catalog.h"
#include "csi/controller/webhook/authority.h"

namespace warmset::csi {

struct WebhookOptions {
  std::string listen;  // "host:port"
  // The MutatingWebhookConfigurations whose caBundle is kept up to date.
  std::vector<std::string> configurations;
  metrics::OutcomeCounters* admissions = nullptr;
};

// Serves admission requests over TLS. Reloads the authority's files when they change.
absl::StatusOr<std::unique_ptr<Listener>> ServeWebhook(const WebhookOptions& options,
                                                       kube::Api& api, Authority& authority,
                                                       Catalog& catalog);

struct PostOptions {
  std::string listen;            // "host:port"
  std::string certificate_path;  // This file and the key are read for each new connection.
  std::string key_path;
  std::size_t max_body_bytes = 0;
};

// Takes the body of a request, and returns the JSON reply. An error is sent as a 400.
using PostHandler = std::function<absl::StatusOr<std::string>(std::string_view body)>;

// The HTTPS part of ServeWebhook. Handles POST on any path, and calls `handler` from many threads.
absl::StatusOr<std::unique_ptr<http::Server>> ServePosts(const PostOptions& options,
                                                         PostHandler handler);

// Sets the configuration's caBundle to the certificate in `roots_path`, if the two differ.
//   Aborted: another writer changed the configuration at the same time.
absl::Status PublishCaBundle(kube::Api& api, const std::string& configuration,
                             const std::string& roots_path);

// Proves that the API server reaches the webhook, by a dry run of a claim that it must refuse.
absl::Status CheckWebhookAnswers(kube::Api& api, const std::string& name_space,
                                 const std::string& storage_class);

}  // namespace warmset::csi
