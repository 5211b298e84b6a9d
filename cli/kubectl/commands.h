#pragma once

// The subcommands. Results go to standard output, and progress to standard error. Each subcommand
// checks its arguments before it calls the cluster, and returns InvalidArgument only for bad
// arguments.

#include <string>
#include <vector>

#include "cli/kubectl/client.h"
#include "cli/kubectl/object_views.h"

namespace warmset::kubectl {

enum class Exit {
  kDone = 0,
  kError = 1,   // kubectl failed, or the command does not apply to this claim.
  kUsage = 2,   // The arguments are wrong.
  kFailed = 3,  // A wait ended in Partial or Failed, or the doctor found a problem.
  kTimedOut = 4,
};

// The command line, as typed. A command has only some of these.
struct Request {
  std::string name;
  std::vector<std::string> words;  // The arguments after `name`: sources, or what to prewarm.
  TextMap options;                 // Annotations that have flags of their own. Empty if not given.
  std::vector<std::string> settings;  // Other annotations, as key=value.
  std::string name_space;
  std::string size;
  std::string storage_class;
  std::string output;
  std::string timeout = "1h";
  bool wait = false;
  bool writable = false;
  bool dry_run = false;
  bool all = false;
  bool all_namespaces = false;
};

absl::StatusOr<Exit> Create(const Client& client, const Request& request);
absl::StatusOr<Exit> Prewarm(const Client& client, const Request& request);
absl::StatusOr<Exit> Refresh(const Client& client, const Request& request);
absl::StatusOr<Exit> Evict(const Client& client, const Request& request);
absl::StatusOr<Exit> Status(const Client& client, const Request& request);
absl::StatusOr<Exit> Doctor(const Client& client, const Request& request);

}  // namespace warmset::kubectl
