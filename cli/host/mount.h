#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/status.h"

namespace warmset::cli {

// As the user typed them. Empty means not given.
struct MountFlags {
  std::string source;
  std::string directory;
  std::string cache_directory;
  std::string cache_size;
  std::string config_file;
  std::string env_file;
  std::vector<std::string> settings;  // "key=value"
  bool writable = false;
  bool allow_other = false;
  bool own_replay = false;
  // Show `source` in the mount table as typed, not normalized, because `mount -a` looks for that
  // text.
  bool list_as_typed = false;
};

// Runs `warmset mount`: checks that the source is readable, mounts it, calls `on_mounted`, and
// serves until `stop` or an unmount. If `on_mounted` fails, it unmounts at once.
absl::Status RunMount(const MountFlags& flags, const std::function<absl::Status()>& on_mounted,
                      const std::stop_token& stop);

// The control socket of a mount that RunMount made, given its path in the mount table.
std::string HostControlAddress(const std::string& mount_path);

}  // namespace warmset::cli
