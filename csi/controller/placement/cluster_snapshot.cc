#include "csi/controller/placement/cluster_snapshot.h"

#include <algorithm>

#include "base/config/units.h"
#include "base/text.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using node::VolumeReport;
using node::WarmReport;

// It becomes part of a label's name.
bool IsDatasetId(const std::string& text) {
  return !text.empty() && text.size() < 64 && IsHex(text);
}

Host::Share ShareIn(const VolumeReport& report) {
  // A prewarm's own count may be fresher than the volume's.
  const std::uint64_t held = std::max(report.cached_bytes(), report.warm().cached_bytes());
  const std::uint64_t whole = std::max({report.bytes(), report.warm().bytes(), held});
  if (held == 0) return {};
  const int percent = held == whole
                          ? 100
                          : std::min(99, static_cast<int>(100 * static_cast<double>(held) /
                                                          static_cast<double>(whole)));
  const bool counts = percent > 0 || report.warm().state() == WarmReport::DONE;
  return {held, std::max(percent - percent % kube::kWarmthStep, counts ? 1 : 0)};
}

void TakeStock(Host& host, std::map<std::string, Spread>& spreads) {
  const node::NodeReport& all = *host.news.report;
  for (const node::DiskReport& disk : all.disks()) {
    if (disk.fault().empty()) host.room.Add(disk);
  }
  host.capacity_bytes = host.room.In("");
  for (const auto* reports : {&all.volumes(), &all.idle()}) {
    for (const VolumeReport& report : *reports) {
      if (!IsDatasetId(report.dataset_id())) continue;
      Spread& spread = spreads[report.dataset_id()];
      if (report.listed_at_unix_seconds() >
          (spread.newest == nullptr ? 0 : spread.newest->listed_at_unix_seconds())) {
        spread.newest = &report;
      }
      const Host::Share share = ShareIn(report);
      if (share.bytes == 0) continue;
      const auto [kept, first] = host.shares.try_emplace(report.dataset_id());
      kept->second = {std::max(kept->second.bytes, share.bytes),
                      std::max(kept->second.warmth, share.warmth)};
      if (first) spread.holders.push_back(&host);
    }
  }
}

std::optional<std::uint64_t> SelectedBytes(const ClaimState& subject) {
  const std::string selection = subject.Selection();
  if (selection == Selection::kMetadata) return 0;
  std::optional<std::uint64_t> bytes;
  for (const auto& [name, report] : subject.reports) {
    if (report->warm().selection() == selection && report->warm().files() > 0) {
      bytes = std::max(bytes.value_or(0), report->warm().bytes());
    }
  }
  const VolumeReport* newest = subject.spread->newest;
  if (!bytes && selection == Selection::kAll && newest != nullptr) return newest->bytes();
  return bytes;
}

const Host* LatestLister(const ClaimState& subject, const std::map<std::string, Host>& hosts) {
  const Host* latest = nullptr;
  std::uint64_t stamp = 0;
  for (const auto& [name, report] : subject.reports) {
    const Host& host = hosts.at(name);
    if (report->listing_stamp() <= stamp || host.address().empty()) continue;
    latest = &host;
    stamp = report->listing_stamp();
  }
  return latest;
}

// The pod's own annotation, if it has one that makes sense.
template <typename T>
T Overridden(const kube::Pod& pod, const std::string& key,
             absl::StatusOr<T> (*parse)(std::string_view), T otherwise) {
  const auto found = pod.options.find(key);
  return found == pod.options.end() ? otherwise : parse(found->second).value_or(otherwise);
}

PendingPod Meet(const kube::Pod& pod, const std::map<std::string, ClaimState>& subjects,
                const Catalog& catalog) {
  PendingPod newcomer{.pod = pod};
  std::optional<absl::Duration> timeout;
  for (const std::string& name : std::set(pod.claims.begin(), pod.claims.end())) {
    const auto found = subjects.find(kube::ObjectRef{pod.ref.name_space, name}.Key());
    if (found == subjects.end()) {
      // It may also have come since the subjects were gathered.
      const std::optional<kube::Claim> claim = catalog.FindClaim(pod.ref.name_space, name);
      newcomer.lacks_claim |= !claim || catalog.IsOurs(*claim);
      continue;
    }
    const ClaimState& subject = found->second;
    newcomer.subjects.push_back(&subject);
    if (!subject.dataset.ok()) continue;
    const Placement placement =
        Overridden(pod, "placement", ParsePlacement, subject.options().placement);
    if (placement != Placement::kWait && placement != Placement::kRequire) continue;
    newcomer.awaited.push_back(&subject);
    if (placement == Placement::kRequire) newcomer.required.push_back(&subject);
    timeout = std::min(timeout.value_or(absl::InfiniteDuration()), subject.options().wait_timeout);
  }
  newcomer.deadline = pod.created + Overridden(pod, "wait-timeout", ParseDuration,
                                               timeout.value_or(DatasetOptions().wait_timeout));
  return newcomer;
}

}  // namespace

bool Room::Disk::Suits(const std::string& tier) const {
  return tier.empty() ? !report->only_when_named() : report->tier() == tier;
}

std::uint64_t Room::In(const std::string& tier) const {
  std::uint64_t bytes = 0;
  for (const Disk& disk : disks_) bytes += disk.Suits(tier) ? disk.left_bytes : 0;
  return bytes;
}

bool Room::Take(const std::string& tier, std::uint64_t bytes) {
  for (Disk& disk : disks_) {
    const std::uint64_t taken = disk.Suits(tier) ? std::min(bytes, disk.left_bytes) : 0;
    disk.left_bytes -= taken;
    bytes -= taken;
  }
  return bytes == 0;
}

bool Host::CanRun(const kube::Pod& pod) const {
  return pod.node.empty() ? pod.needs.SatisfiedBy(node.name, node.labels, node.offer)
                          : pod.node == node.name;
}

std::uint64_t Host::BytesOf(const std::string& dataset_id) const {
  const auto found = shares.find(dataset_id);
  return found == shares.end() ? 0 : found->second.bytes;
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
  if (const auto refusal = host.news.refusals.find(volume_id);
      refusal != host.news.refusals.end()) {
    return failed(Message(refusal->second), ReasonName(ReasonOf(refusal->second)));
  }
  const auto found = reports.find(host.node.name);
  if (found == reports.end()) return progress;
  const VolumeReport& report = *found->second;
  if (!report.open() && !report.fault().empty())
    return failed(report.fault(), report.fault_reason());
  const WarmReport& warm = report.warm();
  const bool answers = warm.selection() == Selection() && warm.slots() == slots &&
                       warm.refresh_now() == options().refresh_now &&
                       (warm.budget_bytes() == budget_bytes || warm.state() != WarmReport::NO_ROOM);
  return answers ? warm : progress;
}

bool ClaimState::LagsOn(const Host& host) const {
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

ClusterSnapshot::ClusterSnapshot(const Catalog& catalog,
                                 const std::map<std::string, NodeStateTable::News>& news,
                                 const std::map<std::string, kube::Pod>& pending_pods,
                                 absl::Time lost_before) {
  std::map<std::string, std::map<std::string, const VolumeReport*>> reports;  // By volume and node.
  std::map<std::string, std::set<std::string>> wanted;                        // By volume.
  for (auto& [name, node] : catalog.Nodes()) {
    const auto found = news.find(name);
    if (found == news.end() ||
        found->second.silent_since.value_or(absl::InfiniteFuture()) <= lost_before) {
      other_nodes.push_back(std::move(node));
      continue;
    }
    Host& host = hosts[name] = {std::move(node), found->second};
    TakeStock(host, spreads);
    for (const VolumeReport& report : host.news.report->volumes()) {
      reports[report.id()][name] = &report;
    }
    for (const std::string& id : host.news.wanted) wanted[id].insert(name);
  }
  for (auto& [id, spread] : spreads) {
    std::ranges::sort(spread.holders, {}, [&](const Host* host) {
      return std::pair(~host->BytesOf(id), std::string_view(host->node.name));
    });
  }

  for (kube::Claim& claim : catalog.Claims()) {
    ClaimState& subject = subjects[claim.ref.Key()] = {.dataset = catalog.Resolve(claim)};
    subject.claim = std::move(claim);
    if (!subject.dataset.ok()) continue;
    const std::optional<VolumeRecord> record = catalog.FindVolume(subject.claim.volume_name);
    if (record && record->claim == subject.claim.ref) {
      subject.volume_id = subject.claim.volume_name;
      subject.budget_bytes = record->capacity_bytes;
      subject.reports = std::move(reports[subject.volume_id]);
      subject.wanted_on = std::move(wanted[subject.volume_id]);
      subject.latest_lister = LatestLister(subject, hosts);
    }
    subject.spread = &spreads[subject.dataset->id];
    subject.selected_bytes = SelectedBytes(subject);
  }

  for (const auto& [key, pod] : pending_pods) {
    if (pod.gated || !pod.claims.empty()) newcomers.push_back(Meet(pod, subjects, catalog));
  }
  std::ranges::sort(newcomers, {},
                    [](const PendingPod& n) { return std::tie(n.pod.created, n.pod.ref.uid); });
}

}  // namespace warmset::csi
