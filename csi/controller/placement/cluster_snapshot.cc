#include "csi/controller/placement/cluster_snapshot.h"

#include <algorithm>

#include "base/config/units.h"
#include "base/text.h"
#include "base/warm_report.h"
#include "csi/controller/provision/claim_pin.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using node::VolumeReport;
using node::WarmReport;

// Checks an id from a node's report, because the id becomes part of a label's name.
bool IsDatasetId(const std::string& text) {
  return !text.empty() && text.size() < 64 && IsHex(text);
}

Host::CachedData CachedDataIn(const VolumeReport& report) {
  // The prewarm's count may be more recent than the volume's.
  const std::uint64_t cached_bytes = std::max(report.cached_bytes(), report.warm().cached_bytes());
  const std::uint64_t total_bytes = std::max({report.bytes(), report.warm().bytes(), cached_bytes});
  if (cached_bytes == 0) return {};
  const int percent = cached_bytes == total_bytes
                          ? 100
                          : std::min(99, static_cast<int>(100 * static_cast<double>(cached_bytes) /
                                                          static_cast<double>(total_bytes)));
  const bool prewarmed = IsComplete(report.warm());
  const bool labeled = percent > 0 || prewarmed;
  return {cached_bytes, std::max(percent - percent % kube::kWarmthStep, labeled ? 1 : 0),
          prewarmed};
}

void AddHostReport(Host& host, std::map<std::string, DatasetState>& datasets) {
  const node::NodeReport& node_report = *host.state.report;
  for (const node::DiskReport& disk : node_report.disks()) {
    if (disk.fault().empty()) host.room.Add(disk);
  }
  host.capacity_bytes = host.room.BytesIn("");
  for (const auto* reports : {&node_report.volumes(), &node_report.idle()}) {
    for (const VolumeReport& report : *reports) {
      if (!IsDatasetId(report.dataset_id())) continue;
      DatasetState& dataset_state = datasets[report.dataset_id()];
      if (report.listed_at_unix_seconds() >
          (dataset_state.newest == nullptr ? 0 : dataset_state.newest->listed_at_unix_seconds())) {
        dataset_state.newest = &report;
      }
      const Host::CachedData data = CachedDataIn(report);
      if (data.bytes == 0) continue;
      const auto [entry, first] = host.cached.try_emplace(report.dataset_id());
      entry->second = {std::max(entry->second.bytes, data.bytes),
                       std::max(entry->second.warmth, data.warmth),
                       entry->second.prewarmed || data.prewarmed};
      if (first) dataset_state.cached_on.push_back(&host);
    }
  }
}

// See ClaimState::write_reports. By volume and node.
std::map<std::string, std::map<std::string, const VolumeReport*>> WriteReportsIn(
    const std::map<std::string, Host>& hosts, const std::vector<kube::Node>& lost_nodes) {
  std::map<std::string, std::map<std::string, const VolumeReport*>> by_volume;
  for (const auto& [name, host] : hosts) {
    for (const auto* reports : {&host.state.report->volumes(), &host.state.report->idle()}) {
      for (const VolumeReport& report : *reports) {
        if (report.unsent_files() > 0 || report.set_aside_files() > 0 || report.write_race()) {
          by_volume[report.id()][name] = &report;
        }
      }
    }
  }
  for (const kube::Node& lost : lost_nodes) {
    const auto published = lost.status.find(kube::kUnsentKey);
    if (published == lost.status.end()) continue;
    for (const std::string_view id : SplitList(published->second, ",")) {
      by_volume[std::string(id)][lost.name] = nullptr;
    }
  }
  return by_volume;
}

std::optional<std::uint64_t> SelectedBytes(const ClaimState& claim) {
  const std::string selection = claim.Selection();
  if (selection == Selection::kMetadata) return 0;
  std::optional<std::uint64_t> bytes;
  for (const auto& [name, report] : claim.reports) {
    if (report->warm().selection() == selection && report->warm().files() > 0) {
      bytes = std::max(bytes.value_or(0), report->warm().bytes());
    }
  }
  const VolumeReport* newest = claim.dataset_state->newest;
  if (!bytes && selection == Selection::kAll && newest != nullptr) return newest->bytes();
  return bytes;
}

const Host* LatestLister(const ClaimState& claim, const std::map<std::string, Host>& hosts) {
  const Host* latest = nullptr;
  std::uint64_t stamp = 0;
  for (const auto& [name, report] : claim.reports) {
    const Host& host = hosts.at(name);
    if (report->listing_stamp() <= stamp || host.address().empty()) continue;
    latest = &host;
    stamp = report->listing_stamp();
  }
  return latest;
}

// Returns the pod's annotation `key` if it is present and valid, and `fallback` if not.
template <typename T>
T PodOverrideOr(const kube::Pod& pod, const std::string& key,
                absl::StatusOr<T> (*parse)(std::string_view), T fallback) {
  const auto found = pod.options.find(key);
  return found == pod.options.end() ? fallback : parse(found->second).value_or(fallback);
}

PendingPod MakePendingPod(const kube::Pod& pod, const std::map<std::string, ClaimState>& claims,
                          const Catalog& catalog) {
  PendingPod pending{.pod = pod};
  std::optional<absl::Duration> timeout;
  for (const std::string& name : std::set(pod.claims.begin(), pod.claims.end())) {
    const auto found = claims.find(kube::ObjectRef{pod.ref.name_space, name}.Key());
    if (found == claims.end()) {
      // A claim of ours that was created after `claims` was filled counts as missing too.
      const std::optional<kube::Claim> pvc = catalog.FindClaim(pod.ref.name_space, name);
      pending.lacks_claim |= !pvc || catalog.IsOurs(*pvc);
      continue;
    }
    const ClaimState& claim = found->second;
    pending.claims.push_back(&claim);
    if (!claim.dataset.ok()) continue;
    const Placement placement =
        PodOverrideOr(pod, "placement", ParsePlacement, claim.options().placement);
    if (placement != Placement::kNone) pending.weights.Add(claim.dataset->id, claim.pvc);
    if (!Waits(placement)) continue;
    pending.awaited.push_back(&claim);
    if (placement == Placement::kRequire) pending.required.push_back(&claim);
    timeout = std::min(timeout.value_or(absl::InfiniteDuration()), claim.options().wait_timeout);
  }
  pending.asked_to_wait =
      !pending.awaited.empty() ||
      Waits(PodOverrideOr(pod, "placement", ParsePlacement, Placement::kPrefer));
  const absl::Duration fallback =
      pending.asked_to_wait ? DatasetOptions().wait_timeout : kMissingClaimTimeout;
  pending.deadline =
      pod.created + PodOverrideOr(pod, "wait-timeout", ParseDuration, timeout.value_or(fallback));
  return pending;
}

}  // namespace

bool Room::Disk::MatchesTier(const std::string& tier) const {
  return tier.empty() ? !report->only_when_named() : report->tier() == tier;
}

std::uint64_t Room::BytesIn(const std::string& tier) const {
  std::uint64_t bytes = 0;
  for (const Disk& disk : disks_) bytes += disk.MatchesTier(tier) ? disk.left_bytes : 0;
  return bytes;
}

bool Room::Take(const std::string& tier, std::uint64_t bytes) {
  for (Disk& disk : disks_) {
    const std::uint64_t taken = disk.MatchesTier(tier) ? std::min(bytes, disk.left_bytes) : 0;
    disk.left_bytes -= taken;
    bytes -= taken;
  }
  return bytes == 0;
}

bool Host::CanMount() const { return live() && node.labels.contains(kube::kTopologyKey); }

bool Host::CanRun(const kube::Pod& pod) const {
  return pod.node.empty() ? pod.requirements.SatisfiedBy(node.name, node.labels, node.scheduling)
                          : pod.node == node.name;
}

std::uint64_t Host::BytesOf(const std::string& dataset_id) const {
  const auto found = cached.find(dataset_id);
  return found == cached.end() ? 0 : found->second.bytes;
}

std::string ClaimState::Selection() const {
  return options().prewarm.none() ? std::string(Selection::kAll) : options().prewarm.text;
}

WarmReport ClaimState::ProgressOn(const Host& host, const std::string& slots) const {
  WarmReport progress;
  const auto failed = [&](std::string_view cause, const std::string& reason) {
    progress.set_state(WarmReport::FAILED);
    progress.set_cause(std::string(cause));
    progress.set_reason(reason);
    return progress;
  };
  if (const auto refusal = host.state.refusals.find(volume_id);
      refusal != host.state.refusals.end()) {
    return failed(Message(refusal->second), ReasonName(ReasonOf(refusal->second)));
  }
  const auto found = reports.find(host.node.name);
  if (found == reports.end()) return progress;
  const VolumeReport& report = *found->second;
  if (!report.open() && !report.fault().empty()) {
    return failed(report.fault(), report.fault_reason());
  }
  const WarmReport& warm = report.warm();
  const bool is_current =
      warm.selection() == Selection() && warm.slots() == slots &&
      warm.refresh_now() == options().refresh_now && (!IsComplete(warm) || SuitsPin(report)) &&
      (warm.state() != WarmReport::FAILED || warm.pin().empty() ||
       warm.pin() == FormatPin(ResolvePin(pvc, options().pin))) &&
      (warm.budget_bytes() == budget_bytes || warm.state() != WarmReport::NO_ROOM);
  return is_current ? warm : progress;
}

bool ClaimState::SuitsPin(const VolumeReport& report) const {
  const Pin pin = ResolvePin(pvc, options().pin);
  return report.as_of() == FormatAsOf(pin.as_of) &&
         (pin.expect.empty() || report.fingerprint() == pin.expect);
}

bool ClaimState::HasStaleListing(const Host& host) const {
  const auto own = reports.find(host.node.name);
  if (own == reports.end() || !own->second->listed() || latest_lister == nullptr) return false;
  const VolumeReport& latest = *reports.at(latest_lister->node.name);
  return own->second->listing_stamp() < latest.listing_stamp() &&
         own->second->listing_digest() != latest.listing_digest();
}

bool ClaimState::MountedOn(const Host& host) const {
  const auto found = reports.find(host.node.name);
  return found != reports.end() && found->second->mounted();
}

ClusterSnapshot::ClusterSnapshot(
    const Catalog& catalog, const std::map<std::string, NodeStateTable::NodeState>& node_states,
    const std::map<std::string, kube::Pod>& pods, absl::Time lost_before) {
  std::map<std::string, std::map<std::string, const VolumeReport*>> reports;  // By volume and node.
  std::map<std::string, std::set<std::string>> wanted;                        // By volume.
  for (auto& [name, node] : catalog.Nodes()) {
    const auto found = node_states.find(name);
    if (found == node_states.end() ||
        found->second.disconnected_since.value_or(absl::InfiniteFuture()) <= lost_before) {
      other_nodes.push_back(std::move(node));
      continue;
    }
    Host& host = hosts[name] = {std::move(node), found->second};
    AddHostReport(host, datasets);
    for (const VolumeReport& report : host.state.report->volumes()) {
      reports[report.id()][name] = &report;
    }
    for (const std::string& id : host.state.wanted) wanted[id].insert(name);
  }
  for (auto& [id, dataset_state] : datasets) {
    std::ranges::sort(dataset_state.cached_on, {}, [&](const Host* host) {
      return std::pair(~host->BytesOf(id), std::string_view(host->node.name));
    });
  }

  auto write_reports = WriteReportsIn(hosts, other_nodes);
  for (kube::Claim& pvc : catalog.Claims()) {
    ClaimState& claim = claims[pvc.ref.Key()] = {.dataset = catalog.Resolve(pvc)};
    claim.pvc = std::move(pvc);
    const std::optional<VolumeRecord> record = catalog.FindVolume(claim.pvc.volume_name);
    const bool bound = record && record->claim == claim.pvc.ref;
    if (bound) claim.write_reports = std::move(write_reports[claim.pvc.volume_name]);
    if (!claim.dataset.ok()) continue;
    if (bound) {
      claim.volume_id = claim.pvc.volume_name;
      claim.budget_bytes = record->capacity_bytes;
      claim.reports = std::move(reports[claim.volume_id]);
      claim.wanted_on = std::move(wanted[claim.volume_id]);
      claim.latest_lister = LatestLister(claim, hosts);
    }
    claim.dataset_state = &datasets[claim.dataset->id];
    claim.selected_bytes = SelectedBytes(claim);
  }

  for (const auto& [key, pod] : pods) {
    if (pod.gated || !pod.claims.empty()) {
      pending_pods.push_back(MakePendingPod(pod, claims, catalog));
    }
  }
  std::ranges::sort(pending_pods, {},
                    [](const PendingPod& p) { return std::tie(p.pod.created, p.pod.ref.uid); });
}

}  // namespace warmset::csi
