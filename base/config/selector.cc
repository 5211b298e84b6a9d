#include "base/config/selector.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "absl/strings/ascii.h"
#include "base/config/names.h"
#include "base/text.h"

namespace warmset {
namespace {

using Requirement = LabelSelector::Requirement;
using enum Requirement::Operator;

// An operator must come before any operator that is a prefix of it.
constexpr auto kOperators = std::to_array<std::pair<std::string_view, Requirement::Operator>>({
    {"==", kIn},
    {"=", kIn},
    {"!=", kNotIn},
    {">", kGt},
    {"<", kLt},
    {"in", kIn},
    {"notin", kNotIn},
});

bool IsLabelValue(std::string_view text) {
  const auto inner = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return text.empty() || (text.size() <= 63 && absl::ascii_isalnum(text.front()) &&
                          absl::ascii_isalnum(text.back()) && std::ranges::all_of(text, inner));
}

bool IsLabelKey(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string_view name = text.substr(slash + 1);
  return !name.empty() && IsLabelValue(name) &&
         (slash == std::string_view::npos || IsKubernetesName(text.substr(0, slash)));
}

std::optional<std::int64_t> ToNumber(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<Requirement> ParseRequirement(std::string_view text) {
  if (text.starts_with('!')) return Requirement{std::string(Trim(text.substr(1))), kDoesNotExist};
  Requirement requirement{std::string(text.substr(0, text.find_first_of(" \t=!<>"))), kExists};
  std::string_view rest = Trim(text.substr(requirement.key.size()));
  if (rest.empty()) return requirement;

  const auto* op =
      std::ranges::find_if(kOperators, [&](const auto& op) { return rest.starts_with(op.first); });
  if (op == kOperators.end()) return std::nullopt;
  requirement.op = op->second;
  rest = Trim(rest.substr(op->first.size()));
  if (op->first.ends_with("in")) {
    if (!rest.starts_with('(') || !rest.ends_with(')')) return std::nullopt;
    rest = rest.substr(1, rest.size() - 2);
  }
  for (const std::string_view value : Split(rest, ","))
    requirement.values.emplace_back(Trim(value));
  if ((op->second == kGt || op->second == kLt) && !ToNumber(rest)) return std::nullopt;
  return requirement;
}

bool Meets(const LabelSelector::Labels& labels, const Requirement& requirement) {
  const auto label = labels.find(requirement.key);
  if (label == labels.end()) return requirement.op == kNotIn || requirement.op == kDoesNotExist;
  if (requirement.op == kExists || requirement.op == kDoesNotExist)
    return requirement.op == kExists;
  if (requirement.op == kIn || requirement.op == kNotIn) {
    return (std::ranges::count(requirement.values, label->second) > 0) == (requirement.op == kIn);
  }
  const auto have = ToNumber(label->second);
  const auto bound =
      requirement.values.size() == 1 ? ToNumber(requirement.values[0]) : std::nullopt;
  return have && bound && (requirement.op == kGt ? *have > *bound : *have < *bound);
}

}  // namespace

absl::StatusOr<LabelSelector> LabelSelector::Parse(std::string_view text) {
  LabelSelector selector;
  for (text = Trim(text); !text.empty();) {
    std::size_t end = text.find_first_of(",\n(");
    if (end != std::string_view::npos && text[end] == '(')
      end = text.find_first_of(",\n", text.find(')', end));
    const std::string_view item = Trim(text.substr(0, end));
    text = end == std::string_view::npos ? "" : Trim(text.substr(end + 1));

    std::optional<Requirement> requirement = ParseRequirement(item);
    if (!requirement || !IsLabelKey(requirement->key) ||
        !std::ranges::all_of(requirement->values, IsLabelValue)) {
      return Error(Code::kInvalidArgument,
                   "{} is not a label selector such as pool=gpu, zone in (a, b) or !spot",
                   Quote(item));
    }
    selector.requirements.push_back(*std::move(requirement));
  }
  return selector;
}

bool LabelSelector::Match(const Labels& labels) const {
  return std::ranges::all_of(requirements, [&](const Requirement& r) { return Meets(labels, r); });
}

}  // namespace warmset
