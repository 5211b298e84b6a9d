#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "base/status.h"

namespace warmset::cli {

// As the user typed them. Empty means not given.
struct MountFlags {
  std::string source;
  std::string folder;
  std::string cache_folder;
  std::string cache_size;
  std::string config_file;
  std::vector<std::string> settings;  // "key=value"
  bool writable = false;
  bool own_replay = false;
};

// `warmset mount`: mounts once the source has proved readable, and serves until `stop`, or until
// somebody unmounts it.
absl::Status RunMount(const MountFlags& flags, const std::stop_token& stop);

// Where the server of such a mount takes requests, given its path in the mount table.
std::string HostControlAddress(const std::string& mount_path);

}  // namespace warmset::cli
