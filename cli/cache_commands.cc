// The subcommands that run the cache: on a host, and as a node's sidecar.

#include <CLI/CLI.hpp>
#include <memory>

#include "base/process.h"
#include "base/signals.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/config_file.h"
#include "cli/host_client.h"
#include "cli/host_mount.h"
#include "fuse/sidecar/server.h"
#include "fuse/sidecar/sidecar.h"

namespace warmset::cli {
namespace {

constexpr char kOnHost[] = "On a host";
constexpr char kInternal[] = "";  // CLI11 hides this group.

void AddReplay(CLI::App& command, bool& own_replay) {
  command
      .add_option_function<std::string>(
          "--replay", [&own_replay](const std::string& how) { own_replay = how == "own"; },
          "Who repeats the requests of a server that died: the kernel if it can, or warmset")
      ->check(CLI::IsMember({"auto", "own"}));
}

void AddMount(CLI::App& app, Action& action) {
  const auto flags = std::make_shared<MountFlags>();
  CLI::App& command = AddCommand(app, kOnHost, "mount", "Serve SOURCE on DIR, until stopped",
                                 action, [flags] { return RunMount(*flags, StopOnSignal()); });
  command.add_option("SOURCE", flags->source, "A folder or a file: s3://bucket/prefix/")
      ->required();
  command.add_option("DIR", flags->folder, "Where to mount it")->required();
  command.add_option("--cache-dir", flags->cache_folder,
                     "Default: a folder in ~/.cache/warmset/mounts");
  command.add_option("--cache-size", flags->cache_size, "Default: 10Gi");
  command.add_option("--config", flags->config_file, "A YAML file of tiers and origins");
  command.add_option("--set", flags->settings, "key=value, named as a claim's annotations are")
      ->allow_extra_args(false);
  command.add_flag("--writable", flags->writable, "Let files be written, through to the source");
  AddReplay(command, flags->own_replay);
  command.footer(
      "Keys and endpoint come from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL.\n"
      "Example: warmset mount s3://datasets/imagenet/ /mnt/imagenet --cache-size 200Gi");
}

void AddClients(CLI::App& app, Action& action) {
  struct Flags {
    std::string folder;
    std::vector<std::string> globs;
    bool json = false;
  };
  const auto flags = std::make_shared<Flags>();
  const auto add = [&](const char* name, const char* help, Action run) -> CLI::App& {
    CLI::App& command = AddCommand(app, kOnHost, name, help, action, std::move(run));
    command.add_option("DIR", flags->folder, "Where it is mounted")->required();
    return command;
  };
  add("prewarm", "Load files into the cache; succeeds only when all of them are on disk", [flags] {
    return RunPrewarm(flags->folder, flags->globs);
  }).add_option("GLOB", flags->globs, "By gitignore's rules; default: everything");
  add("refresh", "Look for changes at the origin; returns when readers see them",
      [flags] { return RunRefresh(flags->folder); });
  add("status", "Show what is listed and cached", [flags] {
    return RunStatus(flags->folder, flags->json);
  }).add_flag("--json", flags->json, "For scripts");
}

void AddSidecar(CLI::App& app, Action& action) {
  struct Flags {
    std::string config_file;
    std::string run_folder = "/run/warmset";
    std::string state_folder = "/var/lib/warmset";
    std::string grace = "25s";
    std::string pod_ip;
    std::uint16_t peer_port = 9444;
    std::string metrics_address;
    bool own_replay = false;
  };
  const auto flags = std::make_shared<Flags>();
  const auto run = [flags]() -> absl::Status {
    sidecar::SidecarOptions options{.run_folder = flags->run_folder};
    ASSIGN_OR_RETURN(options.grace, ParseDuration(flags->grace));
    ASSIGN_OR_RETURN(const ConfigFile file, ReadConfigFile(flags->config_file));
    options.setup.set_config_yaml(file.text);
    options.setup.set_state_folder(flags->state_folder);
    options.setup.set_memory_folder(flags->run_folder);
    options.setup.set_own_replay(flags->own_replay);
    options.setup.set_metrics_address(flags->metrics_address);
    if (!flags->pod_ip.empty()) {
      options.setup.set_peer_address(fmt::format("{}:{}", flags->pod_ip, flags->peer_port));
    }
    return sidecar::RunSidecar(options, StopOnSignal());
  };
  CLI::App& command = AddCommand(app, kInKubernetes, "sidecar",
                                 "Serve a node's volumes from its cache", action, run);
  command.option_defaults()->always_capture_default();
  command.add_option("--config", flags->config_file, "A YAML file of tiers and origins")
      ->required();
  command.add_option("--run-dir", flags->run_folder, "Shared with the node plugin");
  command.add_option("--state-dir", flags->state_folder, "For the indexes");
  command.add_option("--grace", flags->grace, "How long to wait for a successor when stopped");
  command.add_option("--pod-ip", flags->pod_ip, "Where to serve other nodes; default: nowhere");
  command.add_option("--peer-port", flags->peer_port, "The port for that");
  command.add_option("--metrics-address", flags->metrics_address,
                     "IP:PORT for /metrics; default: none");
  AddReplay(command, flags->own_replay);

  AddCommand(app, kInternal, "sidecar-ready", "The sidecar's probe", action, sidecar::CheckReady);
  AddCommand(app, kInternal, "serve", "The child of mount and of sidecar", action,
             [] { return sidecar::RunServer(Fd(kInheritedFd)); });
}

}  // namespace

CLI::App& AddCommand(CLI::App& app, const char* group, const char* name, const char* help,
                     Action& chosen, Action action) {
  return *app.add_subcommand(name, help)
              ->group(group)
              ->callback([&chosen, action = std::move(action)] { chosen = action; });
}

void AddCacheCommands(CLI::App& app, Action& action) {
  AddMount(app, action);
  AddClients(app, action);
  AddSidecar(app, action);
}

}  // namespace warmset::cli
