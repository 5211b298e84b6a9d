#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace warmset {

// Selects Kubernetes objects by their labels: those that meet every requirement.
struct LabelSelector {
  using Labels = std::map<std::string, std::string>;

  struct Requirement {
    enum class Operator { kIn, kNotIn, kExists, kDoesNotExist, kGt, kLt };

    std::string key;
    Operator op = Operator::kIn;
    std::vector<std::string> values;

    bool operator==(const Requirement&) const = default;
  };

  // Uses the syntax of `kubectl get -l`: "pool=gpu, zone in (a, b), !spot".
  static absl::StatusOr<LabelSelector> Parse(std::string_view text);

  bool Match(const Labels& labels) const;

  bool operator==(const LabelSelector&) const = default;

  std::vector<Requirement> requirements;
};

}  // namespace warmset
