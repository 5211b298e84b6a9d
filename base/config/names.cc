#include "base/config/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr std::size_t kMaxShown = 64;

std::size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

absl::Status UnknownKey(std::string_view key, std::span<const std::string_view> known) {
  // Without a space after the colon, YAML parses the value as part of the key. The value may be a
  // secret, so it is left out of the message.
  const std::size_t colon = key.find(':');
  key = key.substr(0, std::min(colon, kMaxShown));
  if (colon != std::string_view::npos) {
    return Error(Code::kInvalidArgument, "the colon after {} needs a space after it", Quote(key));
  }
  if (const std::optional<std::string_view> nearest = Nearest(key, known)) {
    return Error(Code::kInvalidArgument, "unknown key {}; did you mean {}?", Quote(key),
                 Quote(*nearest));
  }
  return Error(Code::kInvalidArgument, "unknown key {}; the keys are {}", Quote(key),
               fmt::join(known, ", "));
}

absl::Status UnknownWord(std::string_view word, std::span<const std::string_view> known,
                         std::string_view also) {
  word = word.substr(0, kMaxShown);
  if (const std::optional<std::string_view> nearest = Nearest(word, known)) {
    return Error(Code::kInvalidArgument, "unknown value {}; did you mean {}?", Quote(word),
                 Quote(*nearest));
  }
  return Error(Code::kInvalidArgument, "unknown value {}; the values are {}{}{}", Quote(word),
               fmt::join(known, ", "), also.empty() ? "" : ", ", also);
}

absl::StatusOr<std::size_t> FindWord(std::string_view word, std::span<const std::string_view> known,
                                     std::string_view also) {
  const auto found = std::ranges::find(known, ToLower(word));
  if (found == known.end()) return UnknownWord(word, known, also);
  return found - known.begin();
}

std::optional<std::string_view> Nearest(std::string_view word,
                                        std::span<const std::string_view> known,
                                        std::size_t max_edits) {
  const auto distance = [lower = ToLower(word.substr(0, kMaxShown))](std::string_view name) {
    return EditDistance(lower, ToLower(name));
  };
  const std::string_view nearest = std::ranges::min(known, {}, distance);
  if (distance(nearest) > std::min((nearest.size() + 1) / 2, max_edits)) return std::nullopt;
  return nearest;
}

absl::StatusOr<std::string> ParseWord(std::string_view text) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (text.size() <= 63 && std::ranges::all_of(text, plain)) return std::string(text);
  return Error(Code::kInvalidArgument,
               "{} is not a valid name: use up to 63 letters, digits, dots, dashes and underscores",
               Quote(text));
}

bool IsKubernetesName(std::string_view name) {
  const auto is_inner = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
  };
  return name.size() <= 253 && std::ranges::all_of(Split(name, "."), [&](std::string_view label) {
           return !label.empty() && label.front() != '-' && label.back() != '-' &&
                  std::ranges::all_of(label, is_inner);
         });
}

absl::Status CheckSecretName(std::string_view name) {
  if (IsKubernetesName(name)) return absl::OkStatus();
  return Error(Code::kInvalidArgument,
               "it must be the name of a Secret: lower-case letters, digits, dashes and dots");
}

}  // namespace warmset
