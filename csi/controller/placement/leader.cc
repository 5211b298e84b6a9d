#include "csi/controller/placement/leader.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/config/units.h"
#include "base/log.h"
#include "base/text.h"
#include "csi/controller/placement/claim_status.h"
#include "csi/controller/placement/gates.h"
#include "csi/controller/placement/peer_groups.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::State;

// Plan this often even without a change, because pod waits and node grace periods expire.
constexpr absl::Duration kReplanInterval = absl::Seconds(2);

// A step writes to few claims, so that its snapshot is still current at the last write.
constexpr std::size_t kMaxClaimWrites = 50;
// Writes that only update `detail` are rate-limited, per claim and per step.
constexpr absl::Duration kDetailInterval = absl::Seconds(3);
constexpr std::size_t kMaxDetailWrites = 5;

// A node's room and capacity annotations are rewritten only if they are off by more than the
// capacity divided by this.
constexpr std::uint64_t kRoomPrecision = 200;

constexpr std::size_t kMaxUnsentAnnotationBytes = 4000;

std::string StatusKey(std::string_view name) {
  return fmt::format("{}{}", kube::kStatusPrefix, name);
}

std::string ValueIn(const kube::TextMap& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? "" : found->second;
}

// Returns an error, which ends the step, only if the API server is unreachable. Any other error
// concerns one object and must not block the rest. That includes the 500 that a broken third-party
// webhook causes.
absl::Status IgnoreObjectError(kube::Api& api, const absl::Status& status, std::string_view what) {
  if (absl::IsUnavailable(status) && !kube::IsReachable(api)) return status;
  if (!status.ok() && !absl::IsAborted(status) && !absl::IsNotFound(status)) {
    LogWarning("cannot update {}: {}", what, Message(status));
  }
  return absl::OkStatus();
}

// The value for kube::kUnsentKey. It leaves out the files that a live claim uploads in the normal
// way, or every open log would cause writes to the Node.
std::string UnsentVolumesOn(const Host& host, const std::set<std::string>& claimed_volumes) {
  std::set<std::string> ids;
  for (const auto* reports : {&host.state.report->volumes(), &host.state.report->idle()}) {
    for (const node::VolumeReport& report : *reports) {
      if (report.unsent_files() == 0) continue;
      if (report.stalled_files() > 0 || !claimed_volumes.contains(report.id())) {
        ids.insert(report.id());
      }
    }
  }
  return Printable(fmt::to_string(fmt::join(ids, ",")).substr(0, kMaxUnsentAnnotationBytes));
}

// `host` is null for a node that is lost. Such a node keeps kube::kUnsentKey, since the files are
// still on its disk.
absl::Status UpdateNode(kube::Api& api, const kube::Node& node, const Host* host,
                        std::uint64_t room, const std::string& unsent_volumes) {
  kube::Edits labels;
  for (const auto& [key, value] : node.labels) {
    if (key.starts_with(kube::kWarmthPrefix)) labels[key] = std::nullopt;
  }
  kube::Edits annotations;
  if (host == nullptr) {
    for (const char* key : {kube::kRoomKey, kube::kCapacityKey, kube::kFaultKey}) {
      if (node.status.contains(key)) annotations[StatusKey(key)] = std::nullopt;
    }
  } else {
    for (const auto& [id, data] : host->cached) {
      if (data.warmth == 0) continue;
      const std::string key = kube::WarmthLabel(id);
      const std::string value = std::to_string(data.warmth);
      labels[key] = value;
      if (ValueIn(node.labels, key) == value) labels.erase(key);
    }
    for (const auto& [key, bytes] : {std::pair<const char*, std::uint64_t>(kube::kRoomKey, room),
                                     {kube::kCapacityKey, host->capacity_bytes}}) {
      const absl::StatusOr<std::uint64_t> published = ParseBytes(ValueIn(node.status, key));
      if (!published.ok() || std::max(bytes, *published) - std::min(bytes, *published) >
                                 host->capacity_bytes / kRoomPrecision) {
        annotations[StatusKey(key)] = std::to_string(bytes);
      }
    }
    if (const std::string fault = DiskFaults(*host);
        fault != ValueIn(node.status, kube::kFaultKey)) {
      annotations[StatusKey(kube::kFaultKey)] = fault.empty() ? std::nullopt : std::optional(fault);
    }
    if (unsent_volumes != ValueIn(node.status, kube::kUnsentKey)) {
      annotations[StatusKey(kube::kUnsentKey)] =
          unsent_volumes.empty() ? std::nullopt : std::optional(unsent_volumes);
    }
  }
  if (labels.empty() && annotations.empty()) return absl::OkStatus();
  return IgnoreObjectError(api, kube::PatchNodeMetadata(api, node.name, labels, annotations),
                           node.name);
}

// Returns the unbound claims for which the leader must start provisioning. The scheduler restricts
// an unbound claim to nodes with room for its whole size. That suits a new dataset, but not a claim
// that asks for a prewarm, is already cached, or has a pod that waits for data, is unschedulable or
// names its node.
std::set<const ClaimState*> ClaimsToBind(const ClusterSnapshot& snapshot) {
  std::set<const ClaimState*> claims;
  for (const PendingPod& pending : snapshot.pending_pods) {
    const bool needs_all = pending.pod.unschedulable || !pending.pod.node.empty();
    const auto& needed = needs_all ? pending.claims : pending.awaited;
    claims.insert(needed.begin(), needed.end());
  }
  for (const auto& [key, claim] : snapshot.claims) {
    if (!claim.dataset.ok() || !claim.pvc.volume_name.empty() || !claim.pvc.selected_node.empty()) {
      claims.erase(&claim);
    } else if (!claim.options().prewarm.none() || !claim.dataset_state->cached_on.empty()) {
      claims.insert(&claim);
    }
  }
  return claims;
}

// A volume is not tied to a node, so the selected node can be any node whose topology
// csi-provisioner knows.
const Host* AnyRegisteredHost(const ClusterSnapshot& snapshot) {
  for (const auto& [name, host] : snapshot.hosts) {
    if (host.live() && host.node.labels.contains(kube::kTopologyKey)) return &host;
  }
  return nullptr;
}

NodeStateTable::Evictions EvictionsIn(const ClusterSnapshot& snapshot) {
  NodeStateTable::Evictions evictions;
  for (const auto& [key, claim] : snapshot.claims) {
    if (claim.volume_id.empty() || claim.options().evict_now.empty()) continue;
    evictions[claim.volume_id] = claim.options().evict_now;
  }
  return evictions;
}

kube::Event EventOf(const ClaimStatus& claim_status) {
  const bool warning =
      claim_status.state == State::kPartial || claim_status.state == State::kFailed;
  return {fmt::format("{}{}", warning ? "Prewarm" : "", NameOf(claim_status.state)),
          claim_status.message, warning, claim_status.reason};
}

}  // namespace

Leader::Leader(kube::Api& api, Catalog& catalog, NodeStateTable& node_states,
               kube::EventRecorder& events, Clock& clock, Options options)
    : api_(api),
      catalog_(catalog),
      node_states_(node_states),
      events_(events),
      clock_(clock),
      options_(std::move(options)),
      pending_pods_(api, "status.phase=Pending") {}

Leader::~Leader() { node_states_.Publish({}, {}, {}); }

void Leader::Step() {
  if (pending_pods_.generation() == 0) return;
  const absl::Time now = clock_.Now();
  const std::uint64_t generation = catalog_.generation() + catalog_.nodes_generation() +
                                   node_states_.generation() + pending_pods_.generation();
  if (std::exchange(generation_, generation) == generation && now < next_replan_) return;
  next_replan_ = now + kReplanInterval;

  const NodeStateTable::PeerGroups peer_groups = node_states_.ReadPeerGroups();
  const ClusterSnapshot snapshot(catalog_, node_states_.Read(), pending_pods_.All(),
                                 now - options_.node_grace);
  planned_ = planned_ || AllNodesReported(snapshot) || now >= started_at_ + kNodeReportTimeout;
  if (!planned_) return;
  plan_ = Plan::Make(snapshot, plan_);
  options_.on_new_orders(node_states_.Publish(plan_.Orders(snapshot), EvictionsIn(snapshot),
                                              PlanPeerGroups(snapshot, plan_, peer_groups)));
  if (const absl::Status status = Reconcile(snapshot); !status.ok()) {
    LogWarning("cannot write to the API: {}", Message(status));
  }
}

// A node that has a room annotation was reporting to the previous leader. After a new install no
// node has one.
bool Leader::AllNodesReported(const ClusterSnapshot& snapshot) const {
  return !snapshot.hosts.empty() &&
         std::ranges::none_of(snapshot.other_nodes, [](const kube::Node& node) {
           return node.status.contains(kube::kRoomKey);
         });
}

// Write node labels, then claim status, then pod gates. A client that sees Warm then also sees the
// labels, and both are in place before a pod is released.
absl::Status Leader::Reconcile(const ClusterSnapshot& snapshot) {
  RETURN_IF_ERROR(UpdateNodes(snapshot));
  ASSIGN_OR_RETURN(const std::set<const ClaimState*> unwritten, AnnotateClaims(snapshot));
  return RemoveGates(snapshot, unwritten);
}

absl::Status Leader::UpdateNodes(const ClusterSnapshot& snapshot) {
  std::set<std::string> claimed_volumes;
  for (const auto& [key, claim] : snapshot.claims) {
    if (!claim.pvc.deleting) claimed_volumes.insert(claim.pvc.volume_name);
  }
  for (const auto& [name, host] : snapshot.hosts) {
    RETURN_IF_ERROR(UpdateNode(api_, host.node, &host, plan_.room.at(name),
                               UnsentVolumesOn(host, claimed_volumes)));
  }
  if (clock_.Now() < started_at_ + options_.node_grace) return absl::OkStatus();
  for (const kube::Node& node : snapshot.other_nodes) {
    RETURN_IF_ERROR(UpdateNode(api_, node, nullptr, 0, ""));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<const ClaimState*>> Leader::AnnotateClaims(
    const ClusterSnapshot& snapshot) {
  struct DueWrite {
    bool detail_only;
    absl::Time last_write;
    const ClaimState* claim;
    ClaimStatus claim_status;
    bool state_changed;
    bool bind;
  };
  const absl::Time now = clock_.Now();
  const Host* any_host = AnyRegisteredHost(snapshot);
  const std::set<const ClaimState*> unbound = ClaimsToBind(snapshot);
  std::set<const ClaimState*> unwritten;
  std::vector<DueWrite> due;
  std::map<std::string, Write> writes;
  for (const auto& [key, claim] : snapshot.claims) {
    const kube::Claim& pvc = claim.pvc;
    const Write& last = writes[pvc.ref.uid] = writes_[pvc.ref.uid];
    ClaimStatus claim_status = ClaimStatus::Of(claim, snapshot, plan_);
    const bool state_changed = ValueIn(pvc.status, "state") != NameOf(claim_status.state) ||
                               ValueIn(pvc.status, "message") != claim_status.message;
    const bool bind = any_host != nullptr && unbound.contains(&claim);
    const bool progress =
        ValueIn(pvc.status, "detail") != claim_status.detail && now >= last.at + kDetailInterval;
    if (state_changed) unwritten.insert(&claim);
    if ((state_changed || bind || progress) && last.base_version != pvc.version) {
      due.push_back(
          {!state_changed && !bind, last.at, &claim, std::move(claim_status), state_changed, bind});
    }
  }
  writes_ = std::move(writes);

  std::ranges::sort(due, {},
                    [](const DueWrite& d) { return std::pair(d.detail_only, d.last_write); });
  for (std::size_t count = 0; const DueWrite& next : due) {
    if (++count > (next.detail_only ? kMaxDetailWrites : kMaxClaimWrites)) break;
    const kube::Claim& pvc = next.claim->pvc;
    kube::Edits edits = {{StatusKey("state"), std::string(NameOf(next.claim_status.state))},
                         {StatusKey("message"), next.claim_status.message},
                         {StatusKey("detail"), next.claim_status.detail}};
    if (next.bind) edits[kube::kSelectedNodeAnnotation] = any_host->node.name;
    // The write is conditional on the claim's version. Otherwise a stale Warm could overwrite the
    // state of a new request.
    const absl::Status status = kube::AnnotateClaim(api_, pvc, edits);
    RETURN_IF_ERROR(IgnoreObjectError(api_, status, pvc.ref.Key()));
    const bool superseded = status.ok() || status.code() == Code::kAborted;
    writes_[pvc.ref.uid] = {now, superseded ? pvc.version : ""};
    if (status.code() != Code::kAborted) unwritten.erase(next.claim);
    // The catalog records its own Event for an invalid claim.
    if (status.ok() && next.state_changed && next.claim_status.state != State::kCold &&
        next.claim->dataset.ok()) {
      events_.Record(pvc.ref, EventOf(next.claim_status));
    }
  }
  return unwritten;
}

absl::Status Leader::RemoveGates(const ClusterSnapshot& snapshot,
                                 const std::set<const ClaimState*>& unwritten) {
  for (const PendingPod& pending : snapshot.pending_pods) {
    if (!pending.pod.gated) continue;
    const absl::Time now = clock_.Now();
    const auto is_unwritten = [&](const ClaimState* claim) { return unwritten.contains(claim); };
    if (now < pending.deadline && std::ranges::any_of(pending.awaited, is_unwritten)) continue;
    const std::optional<GateRelease> release = DecideRelease(pending, snapshot, plan_, now);
    if (!release) continue;
    const kube::ObjectRef& pod = pending.pod.ref;
    const absl::Status status = kube::RemoveWaitGate(api_, pod, release->host_names);
    RETURN_IF_ERROR(IgnoreObjectError(api_, status, pod.Key()));
    if (status.ok() && !release->warning.empty()) {
      events_.Record(pod, {"NotWarm", release->warning}, "Pod");
    }
  }
  return absl::OkStatus();
}

}  // namespace warmset::csi
