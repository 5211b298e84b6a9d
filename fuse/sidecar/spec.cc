#include "fuse/sidecar/spec.h"

#include "base/text.h"

namespace warmset::sidecar {

absl::StatusOr<Spec> ResolveSpec(const node::VolumeSpec& spec, const Config& config) {
  // The id names a folder.
  const std::string& id = spec.id();
  if (id.empty() || id.starts_with('.') || id.find_first_of({"/\0", 2}) != std::string::npos) {
    return Error(Code::kInvalidArgument, "{} is not a volume id", Quote(id));
  }
  Spec resolved{.credentials = {spec.keys().access_key_id(), spec.keys().secret_access_key(),
                                spec.keys().session_token()}};
  ASSIGN_OR_RETURN(resolved.dataset,
                   ParseDatasetOptions({spec.options().begin(), spec.options().end()}));
  ASSIGN_OR_RETURN(resolved.origin,
                   FindOrigin(config, resolved.dataset.source, spec.claim_namespace()));
  const bool shared = resolved.origin.share_across_namespaces || !resolved.origin.secret.empty();
  resolved.scope = shared ? "shared" : "namespace/" + spec.claim_namespace();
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
