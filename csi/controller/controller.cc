#include "csi/controller/controller.h"

#include <optional>
#include <thread>

#include "base/backoff.h"
#include "base/log.h"
#include "base/metrics/service.h"
#include "csi/controller/metrics.h"
#include "csi/controller/nodes/cluster_service.h"
#include "csi/controller/placement/leader.h"
#include "csi/controller/provision/claim_validator.h"
#include "csi/controller/provision/csi_service.h"
#include "csi/controller/webhook/webhook.h"
#include "csi/kube/lease.h"

namespace warmset::csi {
namespace {

constexpr absl::Duration kStepInterval = absl::Milliseconds(250);
constexpr absl::Duration kAuthorityInterval = absl::Seconds(30);

// Retries until the refresh succeeds. Returns false if `stop` is requested first.
bool Refresh(Authority& authority, const std::stop_token& stop) {
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
  do {
    const absl::Status status = authority.Refresh(absl::Now());
    if (status.ok()) return true;
    if (status.code() != Code::kAborted) {
      LogWarning("cannot refresh the certificate authority: {}", Message(status));
    }
  } while (Clock::Real().SleepFor(backoff.Next(), stop));
  return false;
}

std::string AddressOf(const ControllerOptions& options) {
  const bool ipv6 = options.pod_ip.find(':') != std::string::npos;
  return (ipv6 ? "[" + options.pod_ip + "]" : options.pod_ip) +
         options.listen.substr(options.listen.rfind(':') + 1).insert(0, ":");
}

}  // namespace

absl::Status RunController(const ControllerOptions& options, Config config,
                           const std::stop_token& stop) {
  Clock& clock = Clock::Real();
  ASSIGN_OR_RETURN(const auto api, kube::Api::InCluster());
  kube::EventRecorder events(*api, clock, kDriverName);
  Catalog catalog(*api, clock, events, std::move(config), options.name_space);
  Authority authority(
      *api, {options.name_space, options.authority, options.node_account, options.server_name,
             options.run_directory, options.certificate_lifetime});
  if (!Refresh(authority, stop)) return absl::OkStatus();
  while (!catalog.synced()) {
    if (!clock.SleepFor(absl::Milliseconds(50), stop)) return absl::OkStatus();
  }

  Provisioner provisioner(*api, catalog, options.node_labels);
  NodeStateTable node_states(clock);
  NodeSessionManager sessions(*api, catalog, node_states, events, options.secret_interval);
  ASSIGN_OR_RETURN(const auto csi,
                   ServeProvisioner(options.run_directory + "/csi.sock", provisioner));
  metrics::OutcomeCounters admissions;
  ASSIGN_OR_RETURN(const auto webhook,
                   ServeWebhook({options.webhook_listen, options.webhooks, &admissions}, *api,
                                authority, catalog));
  ASSIGN_OR_RETURN(const auto nodes, ServeNodes(options.listen, authority, sessions));
  LogInfo("serving nodes at {}", options.listen);

  kube::Lease lease(*api, clock,
                    {options.name_space, options.lease, options.pod_name, options.lease_duration,
                     AddressOf(options)});
  std::optional<metrics::Service> metrics;
  if (!options.metrics_address.empty()) {
    metrics.emplace(options.metrics_address, [&](const std::stop_token&) {
      return ControllerMetrics({*api, catalog, node_states, admissions, lease.held()});
    });
  }
  const std::jthread lease_thread([&](const std::stop_token& done) { lease.Run(done); });
  const std::jthread authority_thread([&](const std::stop_token& done) {
    const absl::Duration interval = std::min(kAuthorityInterval, options.certificate_lifetime / 6);
    while (clock.SleepFor(interval, done) && Refresh(authority, done)) {
    }
  });
  // This has its own thread, because a slow API server can delay Leader::Step.
  const std::jthread redirect_thread([&](const std::stop_token& done) {
    do {
      lease.held() ? sessions.Lead() : sessions.Follow(lease.LeaderAddress());
    } while (clock.SleepFor(kStepInterval, done));
  });
  const std::jthread validator_thread([&](const std::stop_token& done) {
    ClaimValidator validator(catalog, events, clock);
    while (clock.SleepFor(2 * kStepInterval, done)) {
      if (lease.held()) validator.Step();
    }
  });
  while (clock.SleepFor(kStepInterval, stop)) {
    if (!lease.held()) continue;
    Leader leader(
        *api, catalog, node_states, events, clock,
        {.node_grace = options.node_grace,
         .on_new_orders = std::bind_front(&NodeSessionManager::Wake, &sessions),
         .provision_without_node = std::bind_front(&Provisioner::CreateWithoutNode, &provisioner),
         .answers_kueue = options.kueue});
    while (clock.SleepFor(kStepInterval, stop) && lease.held()) leader.Step();
  }
  return absl::OkStatus();
}

}  // namespace warmset::csi
