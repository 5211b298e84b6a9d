#pragma once

#include <string>

#include "base/config/config.h"
#include "base/files.h"

namespace warmset {

struct ConfigFile {
  std::string text;
  Config config;
};

// An error names the file.
inline absl::StatusOr<ConfigFile> ReadConfigFile(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(path, kMaxConfigBytes));
  absl::StatusOr<Config> config = ParseConfig(text);
  if (!config.ok()) return Annotate(config.status(), "{}", path);
  return ConfigFile{std::move(text), *std::move(config)};
}

}  // namespace warmset
