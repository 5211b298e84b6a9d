#include "csi/controller/placement/gates.h"

#include <algorithm>

#include "csi/controller/placement/claim_status.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::State;

using node::WarmReport;

// Of one claim's copies, on the nodes that a pod could run on.
struct Outlook {
  std::set<std::string> whole_on;  // By host name.
  bool busy = false;
  std::string shortfall;
};

Outlook OutlookOf(const ClaimState& subject, const kube::Pod& pod, const ClusterSnapshot& survey,
                  const Plan& plan) {
  Outlook outlook{.busy = plan.CopiesOf(subject).empty()};
  for (const std::string& name : plan.CopiesOf(subject)) {
    const Host& host = survey.hosts.at(name);
    if (!host.CanRun(pod)) continue;
    const WarmReport progress = subject.ProgressOn(host);
    // A silent node counts as busy until it is back, or its copy is made elsewhere.
    const WarmReport::State state = host.live() ? progress.state() : WarmReport::WARMING;
    if (state == WarmReport::DONE) {
      const auto label = host.node.labels.find(kube::kHostNameLabel);
      outlook.whole_on.insert(label == host.node.labels.end() ? name : label->second);
    } else if (state == WarmReport::FAILED || state == WarmReport::NO_ROOM) {
      outlook.shortfall = Shortfall(subject, host, progress);
    } else {
      outlook.busy = true;
    }
  }
  return outlook;
}

// Of a divided copy, which any node can read.
Outlook OutlookOfParts(const ClaimState& subject, const ClusterSnapshot& survey, const Plan& plan) {
  const ClaimStatus standing = ClaimStatus::Of(subject, survey, plan);
  const auto silent = [&](const std::string& name) { return !survey.hosts.at(name).live(); };
  if (standing.state == State::kPartial || standing.state == State::kFailed) {
    return {.shortfall = standing.message};
  }
  return {.busy = standing.state != State::kWarm ||
                  std::ranges::any_of(plan.CopiesOf(subject), silent)};
}

template <typename... Args>
Release Cold(fmt::format_string<Args...> cause, Args&&... args) {
  return {.warning = "The pod is let go before its data is warm: " +
                     fmt::format(cause, std::forward<Args>(args)...)};
}

}  // namespace

std::optional<Release> ReleaseOf(const PendingPod& waiting, const ClusterSnapshot& survey,
                                 const Plan& plan, absl::Time now) {
  for (const ClaimState* subject : waiting.subjects) {
    if (subject->dataset.ok()) continue;
    return Cold("claim {}: {}", subject->claim.ref.name, Message(subject->dataset.status()));
  }
  const auto seat = plan.seats.find(waiting.pod.ref.uid);
  if (!waiting.awaited.empty() &&
      (survey.hosts.empty() || (seat != plan.seats.end() && seat->second.empty()))) {
    return Cold(
        "no node that it could run on has a cache, matches prewarm-nodes, and has a place left for "
        "it.");
  }

  bool busy = waiting.lacks_claim;
  std::optional<std::set<std::string>> allowed;
  for (const ClaimState* subject : waiting.awaited) {
    const bool divided = plan.DivisionOf(*subject) != nullptr;
    Outlook outlook = divided ? OutlookOfParts(*subject, survey, plan)
                              : OutlookOf(*subject, waiting.pod, survey, plan);
    // Even if other copies are whole: held to those, a job's pods might not all fit.
    if (!outlook.busy && !outlook.shortfall.empty()) {
      return Cold("claim {}: {}", subject->claim.ref.name, outlook.shortfall);
    }
    busy |= outlook.busy || (!divided && outlook.whole_on.empty());
    if (divided || std::ranges::count(waiting.required, subject) == 0) continue;
    if (allowed)
      std::erase_if(outlook.whole_on, [&](const auto& n) { return !allowed->contains(n); });
    allowed = std::move(outlook.whole_on);
  }
  if (busy && now < waiting.deadline) return std::nullopt;
  if (busy) {
    return Cold("its wait-timeout of {} has passed.",
                absl::FormatDuration(waiting.deadline - waiting.pod.created));
  }
  if (!allowed) return Release();
  if (allowed->empty()) return Cold("no one node holds all of its claims.");
  return Release{.host_names = {allowed->begin(), allowed->end()}};
}

}  // namespace warmset::csi
