#pragma once

#include <functional>

#include "base/status.h"

namespace CLI {
class App;
}

namespace warmset::cli {

// Runs a subcommand once its flags are parsed. An error is printed, and the exit code is then 1.
using Action = std::function<absl::Status()>;

// The groups of subcommands in --help.
inline constexpr char kOnHost[] = "On a host";
inline constexpr char kInKubernetes[] = "In Kubernetes, run by the chart";

// Adds a subcommand that, if the user chooses it, sets `chosen` to `action`.
CLI::App& AddCommand(CLI::App& app, const char* group, const char* name, const char* help,
                     Action& chosen, Action action);

// Each adds its subcommands to `app`. The one that the user chose sets `action`.
void AddCacheCommands(CLI::App& app, Action& action);   // mount, its clients, and sidecar
void AddDriverCommands(CLI::App& app, Action& action);  // controller, node

}  // namespace warmset::cli
