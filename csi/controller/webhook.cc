#include "csi/controller/webhook.h"

namespace warmset::csi {

absl::StatusOr<std::unique_ptr<Port>> ServeWebhook(const WebhookOptions&, kube::Api&, Authority&,
                                                   Catalog&) {
  return std::make_unique<Port>();
}

}  // namespace warmset::csi
