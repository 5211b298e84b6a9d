#include "csi/controller/webhook/webhook.h"

#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/clock.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/log.h"
#include "base/net/tls.h"
#include "base/net/url.h"
#include "csi/controller/webhook/admission.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

constexpr std::size_t kMaxRequestBytes = 16 * kMiB;
constexpr absl::Duration kCaBundleInterval = absl::Seconds(5);
constexpr int kMaxApiServerConnections = 1024;
// Longer than the API server's 90 s, so that the API server closes an idle connection first and
// never sends to a closed socket.
constexpr absl::Duration kApiServerIdleTimeout = absl::Seconds(120);

http::Reply HandlePost(const PostHandler& handler, std::size_t max_body_bytes,
                       const http::Request& request) {
  if (request.method != "POST") return {.status = 404};
  if (!request.body) {
    return {.status = 413,
            .body = "the request is over the limit of " + FormatBytes(max_body_bytes)};
  }
  absl::StatusOr<std::string> json = handler(*request.body);
  if (!json.ok()) return {.status = 400, .body = std::string(Message(json.status()))};
  return {.content_type = "application/json", .body = *std::move(json)};
}

class Webhook : public Listener {
 public:
  Webhook(std::unique_ptr<http::Server> server, const std::function<absl::Status()>& publish)
      : server_(std::move(server)) {
    // Publish once before the replica is ready, so that the webhook works when `helm install
    // --wait` returns.
    LogIfNewError(publish());
    publishing_ = std::jthread([this, publish](const std::stop_token& stop) {
      while (Clock::Real().SleepFor(kCaBundleInterval, stop)) LogIfNewError(publish());
    });
  }

 private:
  void LogIfNewError(const absl::Status& status) {
    // Aborted means that another replica wrote first.
    if (!status.ok() && status != last_ && status.code() != Code::kAborted) {
      LogWarning("cannot set the caBundle of the MutatingWebhookConfiguration: {}",
                 Message(status));
    }
    last_ = status;
  }

  const std::unique_ptr<http::Server> server_;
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

absl::StatusOr<std::unique_ptr<http::Server>> ServePosts(const PostOptions& options,
                                                         PostHandler handler) {
  ASSIGN_OR_RETURN(Fd listener, ListenTcpByName(options.listen));
  return http::Serve(std::move(listener),
                     {.certificate_path = options.certificate_path,
                      .key_path = options.key_path,
                      .max_connections = kMaxApiServerConnections,
                      .max_kept_alive = kMaxApiServerConnections / 2,
                      .max_body_bytes = options.max_body_bytes,
                      .idle_timeout = kApiServerIdleTimeout},
                     std::bind_front(HandlePost, std::move(handler), options.max_body_bytes));
}

absl::StatusOr<std::unique_ptr<Listener>> ServeWebhook(const WebhookOptions& options,
                                                       kube::Api& api, Authority& authority,
                                                       Catalog& catalog) {
  const PostOptions posts{options.listen, authority.certificate_path(), authority.key_path(),
                          kMaxRequestBytes};
  const auto admit = [&api, &catalog, counters = options.admissions](std::string_view body) {
    return Admit(api, catalog, body, counters);
  };
  ASSIGN_OR_RETURN(std::unique_ptr<http::Server> server, ServePosts(posts, admit));
  return std::make_unique<Webhook>(
      std::move(server), [&api, names = options.configurations, roots = authority.roots_path()] {
        absl::Status status;
        for (const std::string& name : names) status.Update(PublishCaBundle(api, name, roots));
        return status;
      });
}

absl::Status CheckWebhookAnswers(kube::Api& api, const std::string& name_space,
                                 const std::string& storage_class) {
  const kube::Json spec = {{"storageClassName", storage_class},
                           {"accessModes", kube::Json::array({"ReadOnlyMany"})},
                           {"resources", {{"requests", {{"storage", "1"}}}}}};
  const kube::Json without_source = {{"metadata", {{"generateName", "warmset-probe-"}}},
                                     {"spec", spec}};
  const std::string path =
      kube::PathOf("/api/v1", name_space, "persistentvolumeclaims") + "?dryRun=All";
  const absl::Status status = api.Create(path, without_source).status();
  if (Message(status).find(kube::kWebhookRefusal) != std::string_view::npos)
    return absl::OkStatus();
  RETURN_IF_ERROR(Annotate(status, "cannot try the webhook"));
  return Error(Code::kUnavailable,
               "the webhook does not answer, so no pod is placed by its data; let the API server "
               "reach the controller's port, or see the chart's controller.webhookPort and "
               "controller.hostNetwork");
}

}  // namespace warmset::csi
