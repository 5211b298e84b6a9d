#pragma once

#include <string>

#include "base/config.h"
#include "base/credentials.h"
#include "base/options.h"
#include "proto/node.pb.h"

namespace warmset::sidecar {

// A VolumeSpec, checked and joined with this node's configuration.
struct Spec {
  DatasetOptions dataset;
  OriginConfig origin;
  Credentials credentials;
  std::string scope;  // Volumes of one scope share cached bytes.
};

// Errors are those of ParseDatasetOptions and FindOrigin.
absl::StatusOr<Spec> ResolveSpec(const node::VolumeSpec& spec, const Config& config);

// On a host with no origins of its own, the AWS_* variables give one.
absl::StatusOr<Config> LoadConfig(std::string_view yaml, bool on_host);

}  // namespace warmset::sidecar
