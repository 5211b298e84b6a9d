#include "csi/controller/webhook/webhook.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "absl/strings/escaping.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/log.h"
#include "csi/controller/webhook/admission.h"
#include "csi/controller/webhook/https_server.h"

namespace warmset::csi {
namespace {

constexpr std::size_t kMaxRequestBytes = 16 * kMiB;
constexpr absl::Duration kTrustInterval = absl::Seconds(5);

class Webhook : public Port {
 public:
  Webhook(std::unique_ptr<Port> server, const std::function<absl::Status()>& publish)
      : server_(std::move(server)) {
    // Once before the replica is ready, so that `helm install --wait` ends with a working webhook.
    Note(publish());
    publishing_ = std::jthread([this, publish](const std::stop_token& stop) {
      while (Clock::Real().SleepFor(kTrustInterval, stop)) Note(publish());
    });
  }

 private:
  void Note(const absl::Status& status) {
    // Aborted: another replica was quicker.
    if (!status.ok() && status != last_ && status.code() != Code::kAborted) {
      LogWarning("cannot give the webhook's configuration its caBundle: {}", Message(status));
    }
    last_ = status;
  }

  const std::unique_ptr<Port> server_;
  absl::Status last_;
  std::jthread publishing_;
};

}  // namespace

absl::Status PublishCaBundle(kube::Api& api, const std::string& configuration,
                             const std::string& roots_path) {
  ASSIGN_OR_RETURN(const std::string roots, ReadFile(roots_path));
  const std::string path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/" +
                           UrlEncode(configuration);
  ASSIGN_OR_RETURN(const kube::Json object, api.Get(path));
  // A merge patch replaces the whole list.
  kube::Json webhooks = kube::At(object, "/webhooks");
  for (kube::Json& webhook : webhooks) {
    webhook["clientConfig"]["caBundle"] = absl::Base64Escape(roots);
  }
  if (webhooks == kube::At(object, "/webhooks")) return absl::OkStatus();
  const std::string version = kube::TextAt(object, "/metadata/resourceVersion");
  return api.Patch(path, {{"metadata", {{"resourceVersion", version}}}, {"webhooks", webhooks}})
      .status();
}

absl::StatusOr<std::unique_ptr<Port>> ServeWebhook(const WebhookOptions& options, kube::Api& api,
                                                   Authority& authority, Catalog& catalog) {
  const HttpsOptions https{options.listen, authority.certificate_path(), authority.key_path(),
                           kMaxRequestBytes};
  const auto admit = [&api, &catalog](std::string_view body) { return Admit(api, catalog, body); };
  ASSIGN_OR_RETURN(std::unique_ptr<Port> server, ServeHttps(https, admit));
  return std::make_unique<Webhook>(
      std::move(server), [&api, name = options.configuration, roots = authority.roots_path()] {
        return PublishCaBundle(api, name, roots);
      });
}

}  // namespace warmset::csi
