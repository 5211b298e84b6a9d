#pragma once

// A claim's options, joined with the administrator's configuration. The controller and the nodes
// each do this for themselves, and so agree on what a claim may read and whom it shares with.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/config/config.h"
#include "base/config/options.h"
#include "base/status.h"

namespace warmset {

struct Dataset {
  struct Part {
    NamedSource source;
    OriginConfig origin;
    std::string scope;  // Parts of one scope share cached bytes.
  };

  DatasetOptions options;
  std::vector<Part> parts;  // One for each of options.sources.
  bool writable = false;    // It asks to write, and the origin of some part allows that.

  // Equal for claims that have the same sources in the same scopes, and so the same cached bytes.
  // It is fit to be the name of a label, and gives no path away.
  std::string id;
};

// `name_space` is the claim's, or empty outside Kubernetes. Errors are those of
// ParseDatasetOptions and FindOrigin.
absl::StatusOr<Dataset> ResolveDataset(const Config& config, std::string_view name_space,
                                       const std::map<std::string, std::string>& options,
                                       bool asks_to_write = false);

}  // namespace warmset
