#pragma once

#include <string>
#include <string_view>

#include "base/reason.h"
#include "cli/kubectl/finding.h"
#include "cli/kubectl/object_views.h"

namespace warmset::kubectl {

// Returns the finding for an error that a node or the controller reports for a claim. `cause` is
// shown but never parsed. If `reason` has no specific fix, the finding is named after `fallback`.
Finding Interpret(const ClaimView& claim, Reason reason, std::string_view cause, Reason fallback);

// Like Interpret, for the message of kubelet's FailedMount Event, which may quote a plugin error.
Finding InterpretFailedMount(const ClaimView& claim, std::string_view message);

// Like Interpret, for the scheduler's message about a pod that fits no node.
Finding InterpretUnschedulable(const ClaimView& claim, std::string_view message);

// For a claim whose size or quota is smaller than the `bytes` that it should hold.
Finding TooSmall(const ClaimView& claim, std::uint64_t bytes);

// For a pod that had the mount when this Event was recorded.
Finding MountAborted(const EventView& event);

// A sentence that says how to inspect the pods of one of warmset's components.
std::string InspectHint(std::string_view component);

// Such as "kubectl warmset prewarm imagenet -n vision".
std::string CommandFor(std::string_view verb, const ClaimView& claim);

}  // namespace warmset::kubectl
