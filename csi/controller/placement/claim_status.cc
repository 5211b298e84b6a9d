#include "csi/controller/placement/claim_status.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/config/units.h"
#include "base/text.h"
#include "base/warm_report.h"
#include "csi/controller/provision/claim_pin.h"
#include "csi/kube/status_detail.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::State;
using node::WarmReport;

constexpr std::size_t kMaxNodesInMessage = 3;
constexpr std::size_t kMaxNodesInDetail = 16;
constexpr std::size_t kMaxMessageBytes = 1000;
constexpr std::size_t kMaxFaultsInDetail = 4;  // For volume faults and for disk faults, each.
constexpr std::size_t kMaxFaultBytes = 400;

struct Copy {
  const Host* host;
  WarmReport progress;
};

const Copy* FirstIn(const std::vector<Copy>& copies, WarmReport::State state) {
  const auto found =
      std::ranges::find(copies, state, [](const Copy& copy) { return copy.progress.state(); });
  return found == copies.end() ? nullptr : &*found;
}

std::string Names(const std::vector<Copy>& copies) {
  if (copies.size() > kMaxNodesInMessage) return fmt::format("{} nodes", copies.size());
  std::vector<std::string> names;
  names.reserve(copies.size());
  for (const Copy& copy : copies) names.push_back(copy.host->node.name);
  return fmt::to_string(fmt::join(names, ", "));
}

// Formats `bytes` as a Kubernetes quantity, like a claim's size. Rounds up.
std::string Quantity(std::uint64_t bytes) {
  const bool large = bytes > 10 * kGiB;
  const std::uint64_t unit = large ? kGiB : kMiB;
  return fmt::format("{}{}", (bytes + unit - 1) / unit, large ? "Gi" : "Mi");
}

std::string UnassignedSlotsMessage(const ClaimState& claim, const ShardAssignment& sharding) {
  const std::uint64_t bytes = claim.selected_bytes.value_or(0);
  return fmt::format(
      "A copy takes {}, and spread over the nodes that may keep it only {} fits; add a node with a "
      "cache, expand the claim, or prewarm less.",
      Quantity(bytes), Quantity(bytes / kSlots * (kSlots - sharding.UnassignedSlots())));
}

// Parses a reason from a node's report. An older node sends no reason, and a newer node may send
// one that this release does not know.
Reason KnownReasonOr(const std::string& name, Reason fallback) {
  const Reason reason = ParseReason(name);
  return reason == Reason::kNone ? fallback : reason;
}

bool ExceedsBudget(const ClaimState& claim, const WarmReport& progress) {
  return claim.budget_bytes > 0 &&
         progress.bytes() - progress.bytes_elsewhere() > claim.budget_bytes;
}

// In the steps of the warmth label, so that the message seldom changes.
std::string HeldByReads(const ClaimState& claim) {
  const std::vector<const Host*>& hosts = claim.dataset_state->cached_on;
  const auto warmth_of = [&](const Host* host) {
    return host->cached.at(claim.dataset->id).warmth;
  };
  if (hosts.empty() || warmth_of(hosts[0]) < kube::kWarmthStep) return "";
  if (warmth_of(hosts[0]) == 100) return " At least one node holds all of the data.";
  return fmt::format(" The warmest node holds at least {}% of the data.", warmth_of(hosts[0]));
}

// If `sharding` is not null, each element of `copies` is a shard.
ClaimStatus Summarize(const ClaimState& claim, const std::vector<Copy>& copies,
                      const ShardAssignment* sharding) {
  const DatasetOptions& options = claim.options();
  if (options.prewarm.none() && copies.empty()) {
    return {State::kCold, "No prewarm is asked for; reads fill the cache." + HeldByReads(claim)};
  }
  const bool metadata = options.prewarm.text == Selection::kMetadata;
  const State busy = metadata ? State::kListing : State::kWarming;
  if (claim.volume_id.empty()) return {busy, "Waiting for the claim to be bound."};

  const auto failure_of = [&](const Copy& copy) {
    return ClaimStatus{State::kFailed, IncompleteCopyMessage(claim, *copy.host, copy.progress),
                       KnownReasonOr(copy.progress.reason(), Reason::kPrewarmFailed)};
  };
  for (const Copy& copy : copies) {
    if (copy.progress.state() == WarmReport::FAILED && !IsComplete(copy.progress))
      return failure_of(copy);
  }
  if (FirstIn(copies, WarmReport::LISTING) != nullptr ||
      FirstIn(copies, WarmReport::WARMING) != nullptr) {
    return {busy, fmt::format("{} on {}.", metadata ? "Listing" : "Loading", Names(copies))};
  }
  if (const Copy* out_of_room = FirstIn(copies, WarmReport::NO_ROOM)) {
    return {State::kPartial,
            IncompleteCopyMessage(claim, *out_of_room->host, out_of_room->progress),
            ExceedsBudget(claim, out_of_room->progress) ? Reason::kClaimTooSmall : Reason::kNoRoom};
  }
  if (sharding != nullptr && sharding->UnassignedSlots() > 0) {
    return {State::kPartial, UnassignedSlotsMessage(claim, *sharding), Reason::kNoRoom};
  }
  // Names that match nothing are reported once the rest is cached.
  if (const Copy* unmatched = FirstIn(copies, WarmReport::FAILED)) return failure_of(*unmatched);
  if (copies.empty() && !claim.dataset->quota.prewarm_nodes.requirements.empty()) {
    return {State::kPartial,
            "No node with a suitable cache matches both prewarm-nodes and the prewarmNodes of the "
            "namespace's quota; add one, or widen a selector.",
            Reason::kNoRoom};
  }
  const bool selective = !options.prewarm_nodes.requirements.empty();
  if (copies.empty() && !options.tier.empty()) {
    return {State::kPartial,
            fmt::format("No node{} has the tier {}; add one, or name another tier.",
                        selective ? " within prewarm-nodes" : "", options.tier),
            Reason::kNoRoom};
  }
  if (copies.empty()) {
    return {State::kPartial,
            selective
                ? "No node with a cache matches prewarm-nodes; add one, or widen the selector."
                : "No node has a cache; give the chart a tier whose path exists on a node.",
            Reason::kNoRoom};
  }
  const std::size_t made = sharding == nullptr ? copies.size() : sharding->copies;
  if (!options.prewarm.none() && options.prewarm_copies != DatasetOptions::kAllCopies &&
      made < options.prewarm_copies) {
    if (made >= claim.Copies()) {
      return {
          State::kPartial,
          fmt::format("The namespace's quota allows only {} of {} copies; lower prewarm-copies.",
                      claim.Copies(), options.prewarm_copies),
          Reason::kNoRoom};
    }
    return {
        State::kPartial,
        fmt::format("Only {} of {} copies can be made; add {} with a cache{}, or lower "
                    "prewarm-copies.",
                    made, options.prewarm_copies,
                    options.prewarm_copies - made == 1 && sharding == nullptr ? "a node" : "nodes",
                    selective ? " within prewarm-nodes" : ""),
        Reason::kNoRoom};
  }
  if (metadata) return {State::kListed, fmt::format("The listing is on {}.", Names(copies))};
  return {State::kWarm, fmt::format("All {} are {} {}.", FormatBytes(copies[0].progress.bytes()),
                                    sharding == nullptr ? "on" : "spread over", Names(copies))};
}

// Adds the current faults. Events only record the past, and the claim's owner may have no
// permission to read the annotations of Nodes.
void AddFaults(const ClaimState& claim, const ClusterSnapshot& snapshot,
               kube::StatusDetail& detail) {
  const auto add = [](kube::TextMap& faults, const std::string& node, std::string_view fault) {
    if (fault.empty() || faults.size() == kMaxFaultsInDetail) return;
    faults[node] = Printable(fault.substr(0, kMaxFaultBytes));
  };
  for (const auto& [name, report] : claim.reports) {
    const Host& host = snapshot.hosts.at(name);
    const auto refusal = host.state.refusals.find(claim.volume_id);
    const bool refused = report->fault().empty() && refusal != host.state.refusals.end();
    add(detail.volume_faults, name, refused ? Message(refusal->second) : report->fault());
    if (detail.volume_faults.contains(name)) {
      detail.volume_fault_reasons[name] =
          refused ? ReasonOf(refusal->second, Reason::kVolumeFault)
                  : KnownReasonOr(report->fault_reason(), Reason::kVolumeFault);
    }
    add(detail.disk_faults, name, DiskFaults(host));
  }
}

void AddWriteStatus(const ClaimState& claim, kube::StatusDetail& detail) {
  const auto add = [](std::vector<std::string>& names, const std::string& name) {
    if (names.size() < kMaxNodesInDetail) names.push_back(name);
  };
  kube::StatusDetail::Unsent& unsent = detail.unsent;
  for (const auto& [name, report] : claim.write_reports) {
    if (report == nullptr || report->unsent_files() > 0) add(unsent.nodes, name);
    if (report == nullptr || report->stalled_files() > 0) add(unsent.stalled_nodes, name);
    if (report == nullptr) continue;
    unsent.files += report->unsent_files();
    unsent.bytes += report->unsent_bytes();
    const absl::Time since = absl::FromUnixSeconds(report->unsent_since_unix_seconds());
    if (since > absl::UnixEpoch() && (unsent.since == absl::UnixEpoch() || since < unsent.since)) {
      unsent.since = since;
    }
    detail.set_aside_files += report->set_aside_files();
    detail.write_race |= report->write_race();
  }
}

// The recorded fingerprint stays while no node has the volume open, or the claim is not valid.
void AddFingerprint(const ClaimState& claim, kube::StatusDetail& detail) {
  const node::VolumeReport* chosen = nullptr;
  for (const auto& [name, report] : claim.reports) {
    if (!report->listed() || !claim.SuitsPin(*report)) continue;
    // The first listing of a time counts, and otherwise the latest.
    if (chosen == nullptr ||
        (report->as_of().empty() ? report->listing_stamp() > chosen->listing_stamp()
                                 : report->listing_stamp() < chosen->listing_stamp()))
      chosen = report;
  }
  if (chosen == nullptr) {
    const Pin recorded = RecordedPin(claim.pvc);
    detail.as_of = FormatAsOf(recorded.as_of);
    detail.fingerprint = recorded.expect;
    return;
  }
  detail.as_of = chosen->as_of();
  detail.fingerprint = ParseFingerprint(chosen->fingerprint()).value_or("");
  if (claim.options().pin.empty()) return;
  // Another claim of the same source may have a listing of another time.
  detail.files = chosen->files();
  detail.bytes = chosen->bytes();
}

kube::StatusDetail::Prewarm PrewarmDetailOf(const ClaimState& claim,
                                            const std::vector<Copy>& copies,
                                            const ShardAssignment* sharding) {
  kube::StatusDetail::Prewarm prewarm{
      .copies = sharding == nullptr ? copies.size() : sharding->copies,
      .bytes_per_copy = claim.selected_bytes,
      .spread_over = sharding == nullptr ? 0 : copies.size()};
  for (const auto& [host, progress] : copies) {
    prewarm.loaded_bytes += progress.cached_bytes();
    prewarm.bytes_per_second += progress.bytes_per_second();
    const std::uint64_t own = progress.bytes() - progress.bytes_elsewhere();
    if (progress.bytes_per_second() == 0 || progress.cached_bytes() >= own) continue;
    prewarm.seconds_left = std::max(
        prewarm.seconds_left, 1 + (own - progress.cached_bytes()) / progress.bytes_per_second());
  }
  return prewarm;
}

kube::StatusDetail DetailOf(const ClaimState& claim, const ClusterSnapshot& snapshot,
                            const std::vector<Copy>& copies, const ShardAssignment* sharding) {
  const std::string& id = claim.dataset->id;
  const DatasetState& dataset_state = *claim.dataset_state;
  kube::StatusDetail detail{.node_label = kube::WarmthLabel(id),
                            .quota_bytes = claim.dataset->quota.bytes_per_node,
                            .nodes = dataset_state.cached_on.size()};
  for (std::size_t i = 0; i < std::min(kMaxNodesInDetail, dataset_state.cached_on.size()); ++i) {
    detail.cached_bytes[dataset_state.cached_on[i]->node.name] =
        dataset_state.cached_on[i]->BytesOf(id);
  }
  if (dataset_state.newest != nullptr) {
    detail.files = dataset_state.newest->files();
    detail.bytes = dataset_state.newest->bytes();
    detail.last_refresh = kube::FormatTimestamp(
        absl::FromUnixSeconds(dataset_state.newest->listed_at_unix_seconds()));
  }
  AddFingerprint(claim, detail);
  AddFaults(claim, snapshot, detail);
  AddWriteStatus(claim, detail);
  if (!copies.empty()) detail.prewarm = PrewarmDetailOf(claim, copies, sharding);
  return detail;
}

std::string Truncated(std::string_view text) { return Printable(text.substr(0, kMaxMessageBytes)); }

}  // namespace

std::string IncompleteCopyMessage(const ClaimState& claim, const Host& host,
                                  const WarmReport& progress) {
  const std::string& name = host.node.name;
  if (progress.state() == WarmReport::FAILED) {
    return fmt::format("Prewarm failed on {}, and will be tried again: {}", name, progress.cause());
  }
  const std::uint64_t bytes = progress.bytes() - progress.bytes_elsewhere();
  const std::string needed = fmt::format(
      "{} takes {}", progress.slots().empty() ? "A copy" : "A part of a copy", Quantity(bytes));
  if (ExceedsBudget(claim, progress)) {
    return fmt::format("{}, but the claim's size is {}; expand the claim, or prewarm less.", needed,
                       Quantity(claim.budget_bytes));
  }
  return fmt::format("{}, which {} cannot hold ({}); make room, or prewarm less.", needed, name,
                     progress.cause());
}

std::string DiskFaults(const Host& host) {
  std::string faults;
  for (const node::DiskReport& disk : host.state.report->disks()) {
    if (disk.fault().empty()) continue;
    if (!faults.empty()) faults += "; ";
    const bool named = disk.fault().find(disk.path()) != std::string::npos;
    faults += named ? disk.fault() : disk.path() + ": " + disk.fault();
  }
  return Printable(std::string_view(faults).substr(0, kMaxFaultBytes));
}

ClaimStatus ClaimStatus::Of(const ClaimState& claim, const ClusterSnapshot& snapshot,
                            const Plan& plan) {
  if (!claim.dataset.ok()) {
    const Reason reason = ReasonOf(claim.dataset.status(), Reason::kInvalidClaim);
    kube::StatusDetail detail{.reason = reason};
    AddFingerprint(claim, detail);
    AddWriteStatus(claim, detail);
    return {State::kFailed, Truncated(Message(claim.dataset.status())), reason, detail.ToJson()};
  }
  std::vector<Copy> copies;
  for (const std::string& name : plan.CopiesOf(claim)) {
    const Host& host = snapshot.hosts.at(name);
    copies.push_back({&host, plan.ProgressOn(claim, host)});
  }
  const ShardAssignment* sharding = plan.ShardingOf(claim);
  const ClaimStatus summary = Summarize(claim, copies, sharding);
  kube::StatusDetail detail = DetailOf(claim, snapshot, copies, sharding);
  detail.reason = summary.reason;
  return {summary.state, Truncated(summary.message), summary.reason, detail.ToJson()};
}

}  // namespace warmset::csi
