#pragma once

// The administrator's configuration: the chart's `config:` value and the file given to --config.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/source.h"
#include "base/status.h"

namespace warmset {

struct TierConfig {
  std::string name;
  std::vector<std::string> paths;           // Absolute; may hold shell wildcards.
  std::optional<std::uint64_t> size_bytes;  // For each file system.
  // `keepFree`, as a size or as a share of the file system. The other one is zero.
  std::uint64_t keep_free_bytes = 0;
  double keep_free_share = 0;
};

struct OriginConfig {
  // `prefix`. An empty authority covers the whole scheme.
  SourceUrl prefix;

  std::string endpoint;            // Empty for AWS.
  std::string region;              // Empty to find it out.
  std::optional<bool> path_style;  // By default, true with an endpoint and false on AWS.
  std::string ca_bundle;           // PEM text, trusted in place of the system's roots.

  // `credentials: {secret: NAME}`: a Secret in the driver's namespace. Empty for the claim's own.
  std::string secret;
  std::vector<std::string> namespaces = {"*"};
  bool share_across_namespaces = false;
};

struct Config {
  std::vector<TierConfig> tiers;  // Fastest first.
  absl::Duration retain_for = absl::Hours(24);
  std::vector<OriginConfig> origins;
};

inline constexpr std::size_t kMostConfigBytes = 1 << 20;

// InvalidArgument names the line, the field and the cause. A `caBundle` that is a path is read
// here.
absl::StatusOr<Config> ParseConfig(std::string_view yaml);

// The entry with the longest prefix of `source`, by whole path segments. `name_space` is the
// claim's, or empty outside Kubernetes, where `namespaces` does not apply.
//   PermissionDenied: there is no such entry, or it does not grant that namespace.
absl::StatusOr<OriginConfig> FindOrigin(const Config& config, const SourceUrl& source,
                                        std::string_view name_space);

// The origin that AWS_ENDPOINT_URL, AWS_REGION, AWS_CA_BUNDLE and their kin describe. It covers
// all of s3://, and serves when no origin is configured.
absl::StatusOr<OriginConfig> OriginFromEnvironment();

}  // namespace warmset
