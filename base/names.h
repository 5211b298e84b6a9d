#pragma once

// Checks on the names that people type into configuration and options.

#include <span>
#include <string_view>

#include "base/status.h"

namespace warmset {

// InvalidArgument for a key that is none of `known`, with the nearest of them if one is near, and
// otherwise all of them.
absl::Status UnknownKey(std::string_view key, std::span<const std::string_view> known);

// Whether Kubernetes could have an object of this name.
bool IsKubernetesName(std::string_view name);

// The message leaves `name` out: what is pasted here by mistake is often the secret itself.
absl::Status CheckSecretName(std::string_view name);

}  // namespace warmset
