#pragma once

#include <string>
#include <string_view>

#include "base/reason.h"
#include "cli/kubectl/doctor.h"

namespace warmset::kubectl {

// What to do about an error that a node or the controller reports for a claim. `cause` is only
// shown. A reason that has no remedy of its own gives a finding that is named after `fallback`.
Finding Interpret(const ClaimView& claim, Reason reason, std::string_view cause, Reason fallback);

// The same for the message of kubelet's FailedMount Event, which may quote an error of the plugin.
Finding InterpretFailedMount(const ClaimView& claim, std::string_view message);

// The same for the scheduler's message about a pod that fits no node.
Finding InterpretUnschedulable(const ClaimView& claim, std::string_view message);

// For a claim that is smaller than the `bytes` that it should hold.
Finding TooSmall(const ClaimView& claim, std::uint64_t bytes);

// Where to look at one of warmset's components.
std::string InspectHint(std::string_view component);

// Such as "kubectl warmset prewarm imagenet -n vision".
std::string CommandFor(std::string_view verb, const ClaimView& claim);

}  // namespace warmset::kubectl
