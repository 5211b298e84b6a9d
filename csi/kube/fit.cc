#include "csi/kube/fit.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "csi/kube/well_known.h"

namespace warmset::kube {
namespace {

using Operator = LabelSelector::Requirement::Operator;

// A quantity as the API server writes it: "250m", "2", "16Gi".
double Amount(std::string_view text) {
  double number = 0;
  const std::string_view unit(std::from_chars(text.begin(), text.end(), number).ptr, text.end());
  if (unit.empty()) return number;
  const auto power = [&](std::string_view units) {
    return static_cast<double>(units.find(unit[0]));
  };
  return number * (unit.ends_with('i') ? std::pow(1024, power(" KMGTPE"))
                                       : std::pow(1000, power("num kMGTPE") - 3));
}

Resources ResourcesAt(const Json& object, std::string_view pointer) {
  Resources resources;
  for (const auto& [name, text] : TextMapAt(object, pointer)) resources[name] = Amount(text);
  return resources;
}

Resources RequestsOf(const Json& pod) {
  Resources running = ResourcesAt(pod, "/spec/overhead");
  Resources starting;
  for (const std::string_view list : {"/spec/containers", "/spec/initContainers"}) {
    for (const Json& container : At(pod, list)) {
      const bool long_running =
          list == "/spec/containers" || TextAt(container, "/restartPolicy") == "Always";
      for (const auto& [name, amount] : ResourcesAt(container, "/resources/requests")) {
        running[name] += long_running ? amount : 0;
        starting[name] = std::max(starting[name], amount);
      }
    }
  }
  for (const auto& [name, amount] : starting) running[name] = std::max(running[name], amount);
  running["pods"] = 1;
  return running;
}

LabelSelector SelectorOf(const Json& expressions) {
  static const std::map<std::string, Operator> kOperators = {
      {"In", Operator::kIn},         {"NotIn", Operator::kNotIn},
      {"Gt", Operator::kGt},         {"Lt", Operator::kLt},
      {"Exists", Operator::kExists}, {"DoesNotExist", Operator::kDoesNotExist}};
  LabelSelector selector;
  for (const Json& expression : expressions) {
    LabelSelector::Requirement& requirement = selector.requirements.emplace_back();
    requirement.key = TextAt(expression, "/key");
    const auto known = kOperators.find(TextAt(expression, "/operator"));
    if (known == kOperators.end()) continue;  // "In" with no values matches nothing.
    requirement.op = known->second;
    for (const Json& value : At(expression, "/values")) {
      requirement.values.push_back(TextAt(value, ""));
    }
  }
  return selector;
}

NodeSchedulingInfo::Taint TaintOf(const Json& object) {
  return {TextAt(object, "/key"), TextAt(object, "/value"), TextAt(object, "/effect")};
}

bool Tolerates(const PodRequirements::Toleration& toleration,
               const NodeSchedulingInfo::Taint& taint) {
  const NodeSchedulingInfo::Taint& allowed = toleration.taint;
  return (allowed.key.empty() || allowed.key == taint.key) &&
         (allowed.effect.empty() || allowed.effect == taint.effect) &&
         (toleration.any_value || allowed.value == taint.value);
}

double AmountOf(const Resources& resources, const std::string& name) {
  const auto found = resources.find(name);
  return found == resources.end() ? 0 : found->second;
}

}  // namespace

void AddTo(Resources& total, const Resources& more) {
  for (const auto& [name, amount] : more) total[name] += amount;
}

NodeSchedulingInfo NodeSchedulingInfo::Parse(const Json& node) {
  NodeSchedulingInfo info{.allocatable = ResourcesAt(node, "/status/allocatable"),
                          .cordoned = At(node, "/spec/unschedulable") == true};
  if (info.cordoned) info.taints.push_back({"node.kubernetes.io/unschedulable", "", "NoSchedule"});
  for (const Json& taint : At(node, "/spec/taints")) {
    if (TextAt(taint, "/effect") != "PreferNoSchedule") info.taints.push_back(TaintOf(taint));
  }
  return info;
}

bool NodeSchedulingInfo::HasStartupTaint() const {
  return std::ranges::any_of(
      taints, [](const Taint& taint) { return std::ranges::count(kStartupTaints, taint.key) > 0; });
}

PodRequirements PodRequirements::Parse(const Json& pod) {
  constexpr std::string_view kRequired = "/requiredDuringSchedulingIgnoredDuringExecution";
  const Json& affinity = At(At(pod, "/spec/affinity/nodeAffinity"), kRequired);
  PodRequirements requirements{
      .requests = RequestsOf(pod),
      .has_anti_affinity = !At(At(pod, "/spec/affinity/podAntiAffinity"), kRequired).empty()};
  for (const auto& [key, value] : TextMapAt(pod, "/spec/nodeSelector")) {
    requirements.selector.requirements.push_back({key, Operator::kIn, {value}});
  }
  for (const Json& term : At(affinity, "/nodeSelectorTerms")) {
    requirements.terms.push_back(
        {SelectorOf(At(term, "/matchExpressions")), SelectorOf(At(term, "/matchFields"))});
  }
  for (const Json& toleration : At(pod, "/spec/tolerations")) {
    requirements.tolerations.push_back(
        {TaintOf(toleration), TextAt(toleration, "/operator") == "Exists"});
  }
  return requirements;
}

bool PodRequirements::SatisfiedBy(const std::string& node_name, const TextMap& labels,
                                  const NodeSchedulingInfo& info) const {
  const auto matches = [&](const Term& term) {
    return term != Term() && term.labels.Match(labels) &&
           term.fields.Match({{"metadata.name", node_name}});
  };
  const auto tolerated = [&](const NodeSchedulingInfo::Taint& taint) {
    return std::ranges::any_of(tolerations, [&](const auto& t) { return Tolerates(t, taint); });
  };
  return selector.Match(labels) && (terms.empty() || std::ranges::any_of(terms, matches)) &&
         std::ranges::all_of(info.taints, tolerated) && FitsOn(info, {});
}

bool PodRequirements::FitsOn(const NodeSchedulingInfo& info, const Resources& taken) const {
  if (has_anti_affinity && !taken.empty()) return false;
  return std::ranges::all_of(requests, [&](const auto& request) {
    const auto& [name, amount] = request;
    return AmountOf(taken, name) + amount <= AmountOf(info.allocatable, name);
  });
}

}  // namespace warmset::kube
