#pragma once

// Checks on the names that people type into configuration and options.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset {

// Returns InvalidArgument for a key that is not in `known`. The message suggests the closest known
// key if there is a close one, and otherwise lists them all.
absl::Status UnknownKey(std::string_view key, std::span<const std::string_view> known);

// Like UnknownKey, for a value. `also` describes any other accepted values.
absl::Status UnknownWord(std::string_view word, std::span<const std::string_view> known,
                         std::string_view also = "");

// Returns the index of `word` in `known`, ignoring the case of `word`, or the UnknownWord error.
absl::StatusOr<std::size_t> FindWord(std::string_view word, std::span<const std::string_view> known,
                                     std::string_view also = "");

// Returns the entry of `known` with the smallest edit distance from `word`, if it is close enough
// for `word` to be a typo.
std::optional<std::string_view> Nearest(std::string_view word,
                                        std::span<const std::string_view> known,
                                        std::size_t max_edits = SIZE_MAX);

// Up to 63 letters, digits, dots, dashes and underscores: the name of a tier or a region.
absl::StatusOr<std::string> ParseWord(std::string_view text);

// Whether `name` is a valid name for a Kubernetes object.
bool IsKubernetesName(std::string_view name);

// The error omits `name`, because users often paste the secret itself here by mistake.
absl::Status CheckSecretName(std::string_view name);

}  // namespace warmset
