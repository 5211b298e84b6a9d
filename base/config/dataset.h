#pragma once

// Combines a claim's options with the administrator's configuration. The controller and the nodes
// each compute this independently, and so agree on what a claim may read and which claims share its
// cached data.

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
    std::string scope;  // Parts with the same scope share cached data.
  };

  DatasetOptions options;
  std::vector<Part> parts;  // One for each of options.sources.
  bool writable = false;    // The claim asks to write, and at least one origin is writable.

  // That of the claim's namespace. `options.prewarm_nodes` includes its selector.
  QuotaConfig quota;

  // Equal for claims that have the same sources in the same scopes, and therefore the same cached
  // data. It is a hash, so it is valid in a label's name and reveals no path.
  std::string id;

  // Whether pods can write nothing, not even to a scratch layer.
  bool read_only() const { return !writable && options.scratch_bytes == 0; }
};

// `name_space` is the claim's, or empty outside Kubernetes. Errors are those of
// ParseDatasetOptions and FindOrigin.
absl::StatusOr<Dataset> ResolveDataset(const Config& config, std::string_view name_space,
                                       const std::map<std::string, std::string>& options,
                                       bool asks_to_write = false);

}  // namespace warmset
