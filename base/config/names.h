#pragma once

// Checks on the names that people type into configuration and options.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset {

// InvalidArgument for a key that is none of `known`, with the nearest of them if one is near, and
// otherwise all of them.
absl::Status UnknownKey(std::string_view key, std::span<const std::string_view> known);

// The same for a value. `also` names what else it may be, if anything.
absl::Status UnknownWord(std::string_view word, std::span<const std::string_view> known,
                         std::string_view also = "");

// The place of `word` among `known`, whatever its case; or UnknownWord.
absl::StatusOr<std::size_t> FindWord(std::string_view word, std::span<const std::string_view> known,
                                     std::string_view also = "");

// The one of `known` that `word` may be a misspelling of, if there is one.
std::optional<std::string_view> Nearest(std::string_view word,
                                        std::span<const std::string_view> known,
                                        std::size_t max_edits = SIZE_MAX);

// Up to 63 letters, digits, dots, dashes and underscores: the name of a tier or a region.
absl::StatusOr<std::string> ParseWord(std::string_view text);

// Whether Kubernetes could have an object of this name.
bool IsKubernetesName(std::string_view name);

// The message leaves `name` out: what is pasted here by mistake is often the secret itself.
absl::Status CheckSecretName(std::string_view name);

}  // namespace warmset
