#pragma once

#include <string>
#include <string_view>

#include "cli/kubectl/doctor.h"

namespace warmset::kubectl {

// What it means, and what to do, when a node, the controller or kubelet says `words` of a claim.
// They are the finding's cause. If they are not known, its reason is `otherwise`.
Finding Interpret(const ClaimView& claim, std::string_view words, std::string_view otherwise);

// For a claim that is smaller than the `bytes` that it should hold.
Finding TooSmall(const ClaimView& claim, std::uint64_t bytes);

// Where to look at one of warmset's components.
std::string LookAt(std::string_view component);

// Such as "kubectl warmset prewarm imagenet -n vision".
std::string CommandFor(std::string_view verb, const ClaimView& claim);

}  // namespace warmset::kubectl
