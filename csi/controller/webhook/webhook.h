#pragma once

#include <memory>
#include <string>

#include "base/status.h"
#include "csi/common/port.h"
#include "csi/controller/provision/catalog.h"
#include "csi/controller/webhook/authority.h"

namespace warmset::csi {

struct WebhookOptions {
  std::string listen;         // "host:port"
  std::string configuration;  // The MutatingWebhookConfiguration, whose caBundle it keeps current.
};

// Serves admission requests over TLS, with the authority's files as they change.
absl::StatusOr<std::unique_ptr<Port>> ServeWebhook(const WebhookOptions& options, kube::Api& api,
                                                   Authority& authority, Catalog& catalog);

// Has the configuration trust the certificate in `roots_path`. It writes only if that is a change.
//   Aborted: somebody else wrote meanwhile.
absl::Status PublishCaBundle(kube::Api& api, const std::string& configuration,
                             const std::string& roots_path);

}  // namespace warmset::csi
