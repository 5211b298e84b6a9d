// The subcommands that the Helm chart runs, other than the sidecar.

#include <CLI/CLI.hpp>
#include <memory>

#include "base/config/config_file.h"
#include "base/config/units.h"
#include "base/log.h"
#include "base/signals.h"
#include "cli/commands.h"
#include "csi/controller/controller.h"
#include "csi/controller/provision/uninstall.h"
#include "csi/controller/provision/upgrade.h"
#include "csi/controller/webhook/webhook.h"
#include "csi/node/plugin.h"

namespace warmset::cli {
namespace {

void AddRequired(CLI::App& command, const std::string& flag, std::string& value,
                 const std::string& help) {
  command.add_option(flag, value, help)->required();
}

void AddOptional(CLI::App& command, const std::string& flag, std::string& value,
                 const std::string& help) {
  command.add_option(flag, value, help)->capture_default_str();
}

void AddDuration(CLI::App& command, const std::string& flag, absl::Duration& value,
                 absl::Duration minimum, const std::string& help) {
  const auto set = [flag, minimum, &value](const std::string& text) {
    const absl::StatusOr<absl::Duration> parsed = ParseDuration(text);
    if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(Message(parsed.status())));
    if (*parsed < minimum) {
      throw CLI::ValidationError(flag, "must be at least " + absl::FormatDuration(minimum));
    }
    value = *parsed;
  };
  command.add_option_function<std::string>(flag, set, help)
      ->type_name("DURATION")
      ->default_str(absl::FormatDuration(value));
}

void AddController(CLI::App& app, Action& action) {
  const auto options = std::make_shared<csi::ControllerOptions>();
  const auto config_path = std::make_shared<std::string>();
  CLI::App& command =
      AddCommand(app, kInKubernetes, "controller", "Run a replica of the CSI controller", action,
                 [options, config_path]() -> absl::Status {
                   ASSIGN_OR_RETURN(ConfigFile file, ReadConfigFile(*config_path));
                   return RunController(*options, std::move(file.config), StopOnSignal());
                 });
  AddRequired(command, "--config", *config_path, "The configuration file");
  AddRequired(command, "--namespace", options->name_space, "The driver's namespace");
  AddRequired(command, "--pod-name", options->pod_name, "This replica's name in the lease");
  AddRequired(command, "--pod-ip", options->pod_ip,
              "Where nodes reach this replica while it leads");
  AddRequired(command, "--server-name", options->server_name, "The DNS name that nodes dial");
  AddRequired(command, "--authority", options->authority,
              "The Secret and the ConfigMap for the certificate authority");
  AddRequired(command, "--lease", options->lease, "The Lease that elects the leader");
  AddRequired(command, "--node-account", options->node_account,
              "The node plugin's service account");
  command.add_option("--webhook", options->webhooks, "A MutatingWebhookConfiguration")->required();
  const auto set_labels = [options](const std::vector<std::string>& labels) {
    for (const std::string& label : labels) {
      const std::size_t equals = label.find('=');
      if (equals == std::string::npos)
        throw CLI::ValidationError("--node-label", "must be KEY=VALUE");
      options->node_labels[label.substr(0, equals)] = label.substr(equals + 1);
    }
  };
  command.add_option_function<std::vector<std::string>>(
      "--node-label", set_labels,
      "KEY=VALUE: a label of the nodes that run the driver, if not all do");
  AddOptional(command, "--listen", options->listen, "Where nodes connect");
  AddOptional(command, "--webhook-listen", options->webhook_listen,
              "Where the API server connects");
  AddOptional(command, "--metrics-address", options->metrics_address, "IP:PORT for /metrics");
  command.add_flag("--kueue", options->kueue, "Answer Kueue's admission checks");
  AddOptional(command, "--run-dir", options->run_directory,
              "A directory in memory, for csi.sock and the server's key");
  AddDuration(command, "--certificate-lifetime", options->certificate_lifetime, absl::Seconds(10),
              "How long a certificate is good for");
  AddDuration(command, "--lease-duration", options->lease_duration, absl::Seconds(3),
              "How long a leader keeps the lease without renewing it");
  AddDuration(command, "--node-grace", options->node_grace, absl::Seconds(1),
              "How long a node may be unreachable before its copies are prewarmed elsewhere");
  AddDuration(command, "--secret-interval", options->secret_interval, absl::Seconds(1),
              "How often Secrets that are in use are read again");
}

void AddNode(CLI::App& app, Action& action) {
  const auto options = std::make_shared<csi::PluginOptions>();
  CLI::App& command = AddCommand(app, kInKubernetes, "node", "Run the CSI node plugin", action,
                                 [options] { return RunPlugin(*options, StopOnSignal()); });
  AddRequired(command, "--node-name", options->node_name, "This node's name");
  AddRequired(command, "--namespace", options->name_space, "The driver's namespace");
  AddRequired(command, "--controller", options->controller, "The controller, as HOST:PORT");
  AddRequired(command, "--authority", options->authority,
              "The ConfigMap with the certificate authority");
  AddRequired(command, "--token", options->token_path,
              "A file with this pod's token for the controller");
  AddOptional(command, "--kubelet-dir", options->kubelet_directory, "Kubelet's directory");
  AddOptional(command, "--run-dir", options->run_directory,
              "The directory shared with the sidecar");
  AddOptional(command, "--ready-file", options->ready_path,
              "A file to make once kubelet has accepted the plugin");
  AddOptional(command, "--metrics-address", options->metrics_address, "IP:PORT for /metrics");
  AddOptional(command, "--selinux-context", options->selinux_context,
              "The SELinux label of the files in volumes");
  AddDuration(command, "--abort-after", options->abort_after, absl::Seconds(1),
              "Fail the readers of a mount that has had no sidecar for this long");
  AddDuration(command, "--grace", options->grace, absl::ZeroDuration(),
              "After SIGTERM, the longest wait for a sidecar to hold the mounts");
}

void AddHooks(CLI::App& app, Action& action) {
  const auto config_path = std::make_shared<std::string>();
  CLI::App& check =
      AddCommand(app, kOnHost, "check-config", "Fail if a configuration is not valid", action,
                 [config_path] { return ReadConfigFile(*config_path).status(); });
  check.add_option("FILE", *config_path, "The configuration file")->type_name("FILE")->required();
  check.footer("Examples:\n  warmset check-config /etc/warmset/config.yaml");

  CLI::App& upgrade =
      AddCommand(app, kInKubernetes, "prepare-upgrade",
                 "Fail if a configuration drops a source in use, and update the CSIDriver", action,
                 [config_path]() -> absl::Status {
                   ASSIGN_OR_RETURN(const ConfigFile file, ReadConfigFile(*config_path));
                   ASSIGN_OR_RETURN(const auto api, kube::Api::InCluster());
                   RETURN_IF_ERROR(csi::CheckSourcesInUse(*api, file.config));
                   return csi::AllowInlineVolumes(*api);
                 });
  AddRequired(upgrade, "FILE", *config_path, "The new configuration file");

  const auto name_space = std::make_shared<std::string>();
  const auto storage_class = std::make_shared<std::string>();
  CLI::App& probe = AddCommand(
      app, kInKubernetes, "check-webhook", "Fail unless the API server reaches the webhook", action,
      [name_space, storage_class]() -> absl::Status {
        ASSIGN_OR_RETURN(const auto api, kube::Api::InCluster());
        RETURN_IF_ERROR(csi::CheckWebhookAnswers(*api, *name_space, *storage_class));
        LogInfo("the webhook answers");
        return absl::OkStatus();
      });
  AddRequired(probe, "--namespace", *name_space, "Where to try a claim, as a dry run");
  AddRequired(probe, "--storage-class", *storage_class, "warmset's StorageClass");

  const auto timeout = std::make_shared<absl::Duration>(absl::Minutes(2));
  CLI::App& wait =
      AddCommand(app, kInKubernetes, "check-uninstall",
                 "Fail while any of warmset's volumes exists", action, [timeout]() -> absl::Status {
                   ASSIGN_OR_RETURN(const auto api, kube::Api::InCluster());
                   return csi::WaitForNoVolumes(*api, Clock::Real(), *timeout);
                 });
  AddDuration(wait, "--wait", *timeout, absl::ZeroDuration(),
              "The longest wait for volumes that are being deleted");

  AddCommand(app, kInKubernetes, "clean-up",
             "Take warmset's gates off pods, and its labels off nodes", action,
             []() -> absl::Status {
               ASSIGN_OR_RETURN(const auto api, kube::Api::InCluster());
               return csi::CleanUpPodsAndNodes(*api);
             });
}

}  // namespace

void AddDriverCommands(CLI::App& app, Action& action) {
  AddController(app, action);
  AddNode(app, action);
  AddHooks(app, action);
}

}  // namespace warmset::cli
