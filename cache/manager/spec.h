#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/config/dataset.h"
#include "proto/node.pb.h"

namespace warmset::manager {

// A VolumeSpec, checked and joined with this node's configuration.
struct Spec {
  Dataset dataset;
  std::vector<Credentials> credentials;  // One for each of its parts.
};

// The dataset options that this node applies for the spec.
std::map<std::string, std::string> OptionsOf(const node::VolumeSpec& spec, const Config& config);

// Errors are those of ResolveDataset.
absl::StatusOr<Spec> ResolveSpec(const node::VolumeSpec& spec, const Config& config);

// False under `refresh: never`.
bool FollowsOrigin(const node::VolumeSpec& spec);

// Whether a peer's listing, of any age, is acceptable as the volume's first listing. A pod that
// refreshes on start needs a new listing, and so does the first node to get a new WarmOrder.
bool AcceptsSavedListing(const node::VolumeSpec& spec);

// On a host with no origins of its own, any source is allowed, and writable: buckets as the AWS_*
// variables say, and an HDFS at the address in its URL, as HADOOP_USER_NAME.
absl::StatusOr<Config> LoadConfig(std::string_view yaml, bool on_host);

}  // namespace warmset::manager
