#include "cli/host/mount_helper.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "base/signals.h"
#include "base/text.h"
#include "cli/host/daemon.h"
#include "cli/host/fstab.h"

namespace warmset::cli {
namespace {

enum ExitCode { kMounted = 0, kBadInvocation = 1, kMountFailure = 32 };

constexpr char kUsage[] =
    "usage: mount -t warmset SOURCE DIR [-o OPTION,...]\n"
    "options: ro, writable, allow_other, env-file=FILE, config=FILE, cache-dir=DIR,\n"
    "  cache-size=SIZE, and any key=value that `warmset mount --set` takes\n";

int Fail(ExitCode code, const absl::Status& status) {
  std::cerr << "warmset: " << Printable(Message(status)) << '\n';
  return code;
}

// The cache directory must be the same at boot and from a shell, and mount(8) unsets HOME.
void SetDefaultCacheLocation() {
  if (geteuid() == 0) {
    setenv("XDG_CACHE_HOME", "/var/cache", 1);
  } else if (const passwd* user = getpwuid(geteuid())) {
    setenv("HOME", user->pw_dir, 0);
  }
}

}  // namespace

int MountHelperMain(int argc, char** argv) {
  std::string options;
  bool fake = false;
  bool valid_flags = true;
  // -n, -s, -t and -v change nothing here.
  for (int letter = 0; (letter = getopt(argc, argv, "fno:st:v")) != -1;) {
    if (letter == 'o') options += fmt::format("{},", optarg);
    fake |= letter == 'f';
    valid_flags &= letter != '?';
  }
  if (!valid_flags || argc - optind != 2) {
    std::cerr << kUsage;
    return kBadInvocation;
  }
  absl::StatusOr<MountFlags> flags = ParseFstabOptions(options);
  if (!flags.ok()) return Fail(kBadInvocation, Annotate(flags.status(), "mount options"));
  if (fake) return kMounted;

  flags->source = argv[optind];
  flags->directory = argv[optind + 1];
  flags->list_as_typed = true;
  // Make the paths absolute, since the daemon changes its working directory.
  for (std::string* path :
       {&flags->directory, &flags->cache_directory, &flags->config_file, &flags->env_file}) {
    if (!path->empty()) *path = std::filesystem::absolute(*path);
  }
  SetDefaultCacheLocation();
  const absl::StatusOr<bool> mounted =
      StartDaemon([&](const auto& ready) { return RunMount(*flags, ready, StopOnSignal()); });
  if (!mounted.ok()) return Fail(kMountFailure, mounted.status());
  return *mounted ? kMounted : kMountFailure;
}

}  // namespace warmset::cli
