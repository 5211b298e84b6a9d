#pragma once

// The administrator's configuration: the chart's `config:` value and the file given to --config.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/config/source.h"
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
  // `credentials`: whose keys are used.
  enum class Keys {
    kClaim,
    kSecret,   // Those in `secret`, a Secret in the driver's namespace.
    kAmbient,  // The driver's own service account, by web identity or pod identity.
    kRole,     // The same, as `role_arn`.
  };

  struct Account {
    std::uint32_t uid = 0;
    std::uint32_t gid = 0;
  };

  // Whether it is read as somebody that the administrator chose, and not as the claim.
  bool HasOwnIdentity() const {
    return keys != Keys::kClaim || !user.empty() || prefix.scheme == "file";
  }

  // `prefix`. An empty bucket covers the whole scheme.
  SourceUrl prefix;
  std::vector<std::string> namespaces = {"*"};
  bool share_across_namespaces = false;
  bool writable = false;
  std::uint64_t bytes_per_second = 0;  // `bandwidthPerNode`; 0 for no limit.

  // For buckets and HDFS.
  Keys keys = Keys::kClaim;
  std::string secret;
  std::string ca_bundle;  // PEM text, trusted in place of the system's roots.
  std::string proxy;      // "http://proxy.corp:3128"

  // For buckets.
  std::string endpoint;            // Empty for AWS.
  std::string region;              // Empty to find it out.
  std::optional<bool> path_style;  // By default, true with an endpoint and false on AWS and OSS.
  std::string role_arn;
  std::string sts_endpoint;  // Empty for AWS.

  // For HDFS.
  std::vector<std::string> namenodes;  // "https://nn1:9871"
  std::string user;                    // For simple authentication.

  // For file://.
  std::optional<Account> read_as;
};

struct Config {
  std::vector<TierConfig> tiers;  // Fastest first.
  absl::Duration retain_for = absl::Hours(24);
  std::vector<OriginConfig> origins;
};

inline constexpr std::size_t kMaxConfigBytes = 1 << 20;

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
