#include <sys/prctl.h>

#include <CLI/CLI.hpp>

#include "base/text.h"
#include "cli/commands.h"

int main(int argc, char** argv) try {
  prctl(PR_SET_DUMPABLE, 0);      // A core dump would put keys on a disk.
  prctl(PR_SET_NAME, "warmset");  // The server is started as /proc/self/exe.

  CLI::App app("Serves a dataset in S3 from the local disk, through FUSE.", "warmset");
  app.set_version_flag("--version", "warmset " WARMSET_VERSION);
  app.require_subcommand(1);

  warmset::cli::Action action;
  warmset::cli::AddCacheCommands(app, action);
  warmset::cli::AddDriverCommands(app, action);
  CLI11_PARSE(app, argc, argv);

  const absl::Status status = action();
  if (status.ok()) return 0;
  std::cerr << "warmset: " << warmset::Printable(warmset::Message(status)) << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "warmset: " << error.what() << '\n';
  return 1;
}
