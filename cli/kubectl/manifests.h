#pragma once

// The JSON that the plugin gives kubectl, to create or change a claim.

#include <cstdint>
#include <string>

#include "csi/kube/json.h"

namespace warmset::kubectl {

struct NewClaim {
  std::string name;
  std::string name_space;  // Empty for kubectl's default.
  kube::TextMap options;
  std::string storage_class;
  std::uint64_t bytes = 0;
  bool writable = false;
};

std::string ManifestOf(const NewClaim& claim);

// A merge patch that sets `options`, and removes those that are empty. With `reset_state` it also
// removes the state annotation, which the controller then writes again.
std::string PatchOf(const kube::TextMap& options, bool reset_state);

}  // namespace warmset::kubectl
