#pragma once

// Decides where a pod could run, from the pod's spec and the node's alone. The real scheduler also
// considers the pods that are already on the node, and spread constraints.

#include <map>
#include <string>
#include <vector>

#include "base/config/selector.h"
#include "csi/kube/json.h"

namespace warmset::kube {

using Resources = std::map<std::string, double>;

void AddTo(Resources& total, const Resources& more);

// The properties of a node that restrict which pods can run on it.
struct NodeSchedulingInfo {
  struct Taint {
    std::string key, value, effect;
    bool operator==(const Taint&) const = default;
  };

  static NodeSchedulingInfo Parse(const Json& node);

  bool HasStartupTaint() const;  // One of kStartupTaints.

  std::vector<Taint> taints;  // Only taints that block scheduling. A cordon counts as one.
  Resources allocatable;
  bool cordoned = false;

  bool operator==(const NodeSchedulingInfo&) const = default;
};

// What a pod requires of a node.
struct PodRequirements {
  struct Term {
    LabelSelector labels, fields;
    bool operator==(const Term&) const = default;
  };
  struct Toleration {
    NodeSchedulingInfo::Taint taint;  // An empty key or effect matches any.
    bool any_value = false;
    bool operator==(const Toleration&) const = default;
  };

  static PodRequirements Parse(const Json& pod);

  bool SatisfiedBy(const std::string& node_name, const TextMap& labels,
                   const NodeSchedulingInfo& info) const;

  // Whether the pod fits on the node beside other pods that together request `taken`.
  bool FitsOn(const NodeSchedulingInfo& info, const Resources& taken) const;

  LabelSelector selector;
  // The terms of the required node affinity. If there are any, at least one must match.
  std::vector<Term> terms;
  std::vector<Toleration> tolerations;
  Resources requests;
  // A required anti-affinity, which is assumed to be against the other pods of the same job.
  bool has_anti_affinity = false;

  bool operator==(const PodRequirements&) const = default;
};

}  // namespace warmset::kube
