#include "cache/manager/spec.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"

namespace warmset::manager {
namespace {

// For hdfs://HOST[:PORT] with no configuration. URLs often have the RPC port, which speaks no HTTP.
std::string WebAddressOf(std::string authority) {
  if (authority.ends_with(":8020") || authority.ends_with(":9000")) {
    authority.erase(authority.rfind(':'));
  }
  return fmt::format("http://{}{}", authority,
                     authority.find(':') == std::string::npos ? ":9870" : "");
}

absl::StatusOr<std::vector<OriginConfig>> AnyOrigin() {
  ASSIGN_OR_RETURN(const OriginConfig s3, OriginFromEnvironment());
  OriginConfig oss = s3;
  oss.prefix.scheme = "oss";
  const char* user = std::getenv("HADOOP_USER_NAME");
  return std::vector<OriginConfig>{
      s3,
      oss,
      {.prefix = {.scheme = "hdfs"}, .user = std::string(user == nullptr ? "" : Trim(user))},
      {.prefix = {.scheme = "file"}}};
}

// The controller has judged the claim. If its tier has been renamed since, its readers must go on.
std::map<std::string, std::string> OptionsOf(const node::VolumeSpec& spec, const Config& config) {
  std::map<std::string, std::string> options(spec.options().begin(), spec.options().end());
  const auto tier = options.find("tier");
  if (tier != options.end() && !spec.claim_namespace().empty() &&
      std::ranges::count(config.tiers, Trim(tier->second), &TierConfig::name) == 0) {
    options.erase(tier);
  }
  return options;
}

RefreshPolicy PolicyOf(const node::VolumeSpec& spec) {
  const auto found = spec.options().find("refresh");
  if (found == spec.options().end()) return {};
  return RefreshPolicy::Parse(found->second).value_or(RefreshPolicy());
}

}  // namespace

absl::StatusOr<Spec> ResolveSpec(const node::VolumeSpec& spec, const Config& config) {
  // The id names a directory.
  const std::string& id = spec.id();
  if (id.empty() || id.starts_with('.') || id.find_first_of({"/\0", 2}) != std::string::npos) {
    return Error(Code::kInvalidArgument, "{} is not a volume id", Quote(id));
  }
  Spec resolved;
  ASSIGN_OR_RETURN(resolved.dataset, ResolveDataset(config, spec.claim_namespace(),
                                                    OptionsOf(spec, config), spec.asks_to_write()));
  for (Dataset::Part& part : resolved.dataset.parts) {
    if (part.source.url.scheme == "hdfs" && part.origin.namenodes.empty()) {
      part.origin.prefix.authority = part.source.url.authority;
      part.origin.namenodes = {WebAddressOf(part.source.url.authority)};
    }
    const auto keys = spec.keys().find(part.source.name);
    resolved.credentials.push_back(keys == spec.keys().end() ? Credentials()
                                                             : Credentials::Of(keys->second));
  }
  return resolved;
}

bool FollowsOrigin(const node::VolumeSpec& spec) {
  const RefreshPolicy policy = PolicyOf(spec);
  return policy.on_start || policy.Next(absl::UnixEpoch()) != absl::InfiniteFuture();
}

bool SavedListingWillDo(const node::VolumeSpec& spec) {
  if (spec.circle().members().empty()) return false;
  return spec.has_warm() ? spec.warm().listed() || !FollowsOrigin(spec) : !PolicyOf(spec).on_start;
}

absl::StatusOr<Config> LoadConfig(std::string_view yaml, bool on_host) {
  ASSIGN_OR_RETURN(Config config, ParseConfig(yaml));
  if (on_host && config.origins.empty()) {
    ASSIGN_OR_RETURN(config.origins, AnyOrigin());
    for (OriginConfig& origin : config.origins) origin.writable = true;
  }
  return config;
}

}  // namespace warmset::manager
