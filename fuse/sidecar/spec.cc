#include "fuse/sidecar/spec.h"

#include "base/text.h"

namespace warmset::sidecar {

absl::StatusOr<Spec> ResolveSpec(const node::VolumeSpec& spec, const Config& config) {
  // The id names a folder.
  const std::string& id = spec.id();
  if (id.empty() || id.starts_with('.') || id.find_first_of({"/\0", 2}) != std::string::npos) {
    return Error(Code::kInvalidArgument, "{} is not a volume id", Quote(id));
  }
  Spec resolved;
  ASSIGN_OR_RETURN(resolved.dataset,
                   ResolveDataset(config, spec.claim_namespace(),
                                  {spec.options().begin(), spec.options().end()}));
  for (const Dataset::Part& part : resolved.dataset.parts) {
    const auto keys = spec.keys().find(part.source.name);
    resolved.credentials.push_back(keys == spec.keys().end() ? Credentials()
                                                             : Credentials::Of(keys->second));
  }
  return resolved;
}

absl::StatusOr<Config> LoadConfig(std::string_view yaml, bool on_host) {
  ASSIGN_OR_RETURN(Config config, ParseConfig(yaml));
  if (on_host && config.origins.empty()) {
    ASSIGN_OR_RETURN(config.origins.emplace_back(), OriginFromEnvironment());
  }
  return config;
}

}  // namespace warmset::sidecar
