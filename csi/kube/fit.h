#pragma once

// Where a pod could run, as far as its own spec and a node's say. The scheduler knows more: which
// pods are there already, and how they are to be spread.

#include <map>
#include <string>
#include <vector>

#include "base/config/selector.h"
#include "csi/kube/json.h"

namespace warmset::kube {

using Resources = std::map<std::string, double>;

// Of a node.
struct NodeSchedulingInfo {
  struct Taint {
    std::string key, value, effect;
    bool operator==(const Taint&) const = default;
  };

  static NodeSchedulingInfo Parse(const Json& node);

  std::vector<Taint> taints;  // Those that keep pods away. A cordon is one.
  Resources allocatable;
  bool cordoned = false;

  bool operator==(const NodeSchedulingInfo&) const = default;
};

// Of a pod.
struct PodRequirements {
  struct Term {
    LabelSelector labels, fields;
    bool operator==(const Term&) const = default;
  };
  struct Toleration {
    NodeSchedulingInfo::Taint taint;  // An empty key or effect stands for any.
    bool any_value = false;
    bool operator==(const Toleration&) const = default;
  };

  static PodRequirements Parse(const Json& pod);

  bool SatisfiedBy(const std::string& node_name, const TextMap& labels,
                   const NodeSchedulingInfo& offer) const;

  // Whether there is room for the pod beside others that request `taken`.
  bool FitsOn(const NodeSchedulingInfo& offer, const Resources& taken) const;

  LabelSelector selector;
  std::vector<Term> terms;  // Of its required node affinity: one must match, if there are any.
  std::vector<Toleration> tolerations;
  Resources requests;
  bool has_anti_affinity =
      false;  // It has a required anti-affinity, which is taken to be for its kin.

  bool operator==(const PodRequirements&) const = default;
};

}  // namespace warmset::kube
