#include "csi/controller/placement/leader.h"

#include <algorithm>
#include <utility>

#include "base/config/units.h"
#include "base/log.h"
#include "csi/controller/placement/claim_status.h"
#include "csi/controller/placement/gates.h"
#include "csi/controller/placement/peer_groups.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::State;

// Time alone changes things too: waits end, and nodes are given up.
constexpr absl::Duration kLookInterval = absl::Seconds(2);

// A step writes to few claims, so that what it writes is still true.
constexpr std::size_t kMaxClaimWrites = 50;
// Mere progress is rationed, by claim and by step.
constexpr absl::Duration kDetailInterval = absl::Seconds(3);
constexpr std::size_t kMaxDetailWrites = 5;

// Room that differs from what is published by less than this part of the cache is not news.
constexpr std::uint64_t kRoomSteps = 200;

std::string StatusKey(std::string_view name) {
  return fmt::format("{}{}", kube::kStatusPrefix, name);
}

std::string ValueIn(const kube::TextMap& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? "" : found->second;
}

// Only an API that is away ends a step. Any other trouble is with one object, as is the 500 that
// somebody's broken webhook causes.
absl::Status Excuse(kube::Api& api, const absl::Status& status, std::string_view what) {
  if (absl::IsUnavailable(status) && !kube::IsReachable(api)) return status;
  if (!status.ok() && !absl::IsAborted(status) && !absl::IsNotFound(status)) {
    LogWarning("cannot update {}: {}", what, Message(status));
  }
  return absl::OkStatus();
}

// `host` is null for a node that is lost.
absl::Status Mark(kube::Api& api, const kube::Node& node, const Host* host, std::uint64_t room) {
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
    for (const auto& [id, share] : host->shares) {
      if (share.warmth == 0) continue;
      const std::string key = kube::WarmthLabel(id);
      const std::string value = std::to_string(share.warmth);
      labels[key] = value;
      if (ValueIn(node.labels, key) == value) labels.erase(key);
    }
    for (const auto& [key, bytes] : {std::pair<const char*, std::uint64_t>(kube::kRoomKey, room),
                                     {kube::kCapacityKey, host->capacity_bytes}}) {
      const absl::StatusOr<std::uint64_t> said = ParseBytes(ValueIn(node.status, key));
      if (!said.ok() ||
          std::max(bytes, *said) - std::min(bytes, *said) > host->capacity_bytes / kRoomSteps) {
        annotations[StatusKey(key)] = std::to_string(bytes);
      }
    }
    if (const std::string fault = DiskFaults(*host);
        fault != ValueIn(node.status, kube::kFaultKey)) {
      annotations[StatusKey(kube::kFaultKey)] = fault.empty() ? std::nullopt : std::optional(fault);
    }
  }
  if (labels.empty() && annotations.empty()) return absl::OkStatus();
  return Excuse(api, kube::PatchNodeMetadata(api, node.name, labels, annotations), node.name);
}

// The scheduler holds a claim that is not bound to nodes with room for all of it. That is right for
// a new dataset, and wrong for these.
std::set<const ClaimState*> InNeedOfBinding(const ClusterSnapshot& survey) {
  std::set<const ClaimState*> subjects;
  for (const PendingPod& newcomer : survey.newcomers) {
    const bool stranded = newcomer.pod.unschedulable || !newcomer.pod.node.empty();
    const auto& needed = stranded ? newcomer.subjects : newcomer.awaited;
    subjects.insert(needed.begin(), needed.end());
  }
  for (const auto& [key, subject] : survey.subjects) {
    if (!subject.dataset.ok() || !subject.claim.volume_name.empty() ||
        !subject.claim.selected_node.empty()) {
      subjects.erase(&subject);
    } else if (!subject.options().prewarm.none() || !subject.spread->holders.empty()) {
      subjects.insert(&subject);
    }
  }
  return subjects;
}

// A volume is tied to no node, so any will do of which csi-provisioner knows the topology.
const Host* AnyRegisteredHost(const ClusterSnapshot& survey) {
  for (const auto& [name, host] : survey.hosts) {
    if (host.live() && host.node.labels.contains(kube::kTopologyKey)) return &host;
  }
  return nullptr;
}

NodeStateTable::Evictions EvictionsIn(const ClusterSnapshot& survey) {
  NodeStateTable::Evictions evictions;
  for (const auto& [key, subject] : survey.subjects) {
    if (subject.volume_id.empty() || subject.options().evict_now.empty()) continue;
    evictions[subject.volume_id] = subject.options().evict_now;
  }
  return evictions;
}

kube::Event EventOf(const ClaimStatus& standing) {
  const bool bad = standing.state == State::kPartial || standing.state == State::kFailed;
  return {fmt::format("{}{}", bad ? "Prewarm" : "", NameOf(standing.state)), standing.message, bad,
          standing.reason};
}

}  // namespace

Leader::Leader(kube::Api& api, Catalog& catalog, NodeStateTable& board, kube::EventRecorder& events,
               Clock& clock, Options options)
    : api_(api),
      catalog_(catalog),
      board_(board),
      events_(events),
      clock_(clock),
      options_(std::move(options)),
      pending_pods_(api, "status.phase=Pending") {}

Leader::~Leader() { board_.Publish({}, {}, {}); }

void Leader::Step() {
  if (pending_pods_.generation() == 0) return;
  const absl::Time now = clock_.Now();
  const std::uint64_t generation = catalog_.generation() + catalog_.nodes_generation() +
                                   board_.generation() + pending_pods_.generation();
  if (std::exchange(generation_, generation) == generation && now < next_look_) return;
  next_look_ = now + kLookInterval;

  const NodeStateTable::PeerGroups circles = board_.ReadCircles();
  const ClusterSnapshot survey(catalog_, board_.Read(), pending_pods_.All(),
                               now - options_.node_grace);
  planned_ = planned_ || AllPresent(survey) || now >= began_ + kRollCall;
  if (!planned_) return;
  plan_ = Plan::Make(survey, plan_);
  options_.on_new_orders(
      board_.Publish(plan_.Orders(survey), EvictionsIn(survey), Convene(survey, plan_, circles)));
  if (const absl::Status status = Act(survey); !status.ok()) {
    LogWarning("cannot write to the API: {}", Message(status));
  }
}

// A node that has a room annotation was reporting to the last leader. On a new install none has.
bool Leader::AllPresent(const ClusterSnapshot& survey) const {
  return !survey.hosts.empty() &&
         std::ranges::none_of(survey.other_nodes, [](const kube::Node& node) {
           return node.status.contains(kube::kRoomKey);
         });
}

// In this order, so that whoever sees Warm finds the labels, and a pod that is let go finds both.
absl::Status Leader::Act(const ClusterSnapshot& survey) {
  RETURN_IF_ERROR(MarkNodes(survey));
  ASSIGN_OR_RETURN(const std::set<const ClaimState*> behind, AnnotateClaims(survey));
  return LiftGates(survey, behind);
}

absl::Status Leader::MarkNodes(const ClusterSnapshot& survey) {
  for (const auto& [name, host] : survey.hosts) {
    RETURN_IF_ERROR(Mark(api_, host.node, &host, plan_.room.at(name)));
  }
  if (clock_.Now() < began_ + options_.node_grace) return absl::OkStatus();
  for (const kube::Node& node : survey.other_nodes) RETURN_IF_ERROR(Mark(api_, node, nullptr, 0));
  return absl::OkStatus();
}

absl::StatusOr<std::set<const ClaimState*>> Leader::AnnotateClaims(const ClusterSnapshot& survey) {
  struct Due {
    bool detail_only;
    absl::Time last_write;
    const ClaimState* subject;
    ClaimStatus standing;
    bool news;
    bool bind;
  };
  const absl::Time now = clock_.Now();
  const Host* any_host = AnyRegisteredHost(survey);
  const std::set<const ClaimState*> unbound = InNeedOfBinding(survey);
  std::set<const ClaimState*> behind;
  std::vector<Due> due;
  std::map<std::string, Write> writes;
  for (const auto& [key, subject] : survey.subjects) {
    const kube::Claim& claim = subject.claim;
    const Write& last = writes[claim.ref.uid] = writes_[claim.ref.uid];
    ClaimStatus standing = ClaimStatus::Of(subject, survey, plan_);
    const bool news = ValueIn(claim.status, "state") != NameOf(standing.state) ||
                      ValueIn(claim.status, "message") != standing.message;
    const bool bind = any_host != nullptr && unbound.contains(&subject);
    const bool progress =
        ValueIn(claim.status, "detail") != standing.detail && now >= last.at + kDetailInterval;
    if (news) behind.insert(&subject);
    if ((news || bind || progress) && last.over_version != claim.version) {
      due.push_back({!news && !bind, last.at, &subject, std::move(standing), news, bind});
    }
  }
  writes_ = std::move(writes);

  std::ranges::sort(due, {}, [](const Due& d) { return std::pair(d.detail_only, d.last_write); });
  for (std::size_t count = 0; const Due& next : due) {
    if (++count > (next.detail_only ? kMaxDetailWrites : kMaxClaimWrites)) break;
    const kube::Claim& claim = next.subject->claim;
    kube::Edits edits = {{StatusKey("state"), std::string(NameOf(next.standing.state))},
                         {StatusKey("message"), next.standing.message},
                         {StatusKey("detail"), next.standing.detail}};
    if (next.bind) edits[kube::kSelectedNodeAnnotation] = any_host->node.name;
    // For that version only, or an old Warm could land on top of a new request.
    const absl::Status status = kube::AnnotateClaim(api_, claim, edits);
    RETURN_IF_ERROR(Excuse(api_, status, claim.ref.Key()));
    const bool superseded = status.ok() || status.code() == Code::kAborted;
    writes_[claim.ref.uid] = {now, superseded ? claim.version : ""};
    if (status.code() != Code::kAborted) behind.erase(next.subject);
    // The catalog has an Event of its own for a claim that is not valid.
    if (status.ok() && next.news && next.standing.state != State::kCold &&
        next.subject->dataset.ok()) {
      events_.Record(claim.ref, EventOf(next.standing));
    }
  }
  return behind;
}

absl::Status Leader::LiftGates(const ClusterSnapshot& survey,
                               const std::set<const ClaimState*>& behind) {
  for (const PendingPod& newcomer : survey.newcomers) {
    if (!newcomer.pod.gated) continue;
    const absl::Time now = clock_.Now();
    const auto lags = [&](const ClaimState* subject) { return behind.contains(subject); };
    if (now < newcomer.deadline && std::ranges::any_of(newcomer.awaited, lags)) continue;
    const std::optional<Release> release = ReleaseOf(newcomer, survey, plan_, now);
    if (!release) continue;
    const kube::ObjectRef& pod = newcomer.pod.ref;
    const absl::Status status = kube::RemoveWaitGate(api_, pod, release->host_names);
    RETURN_IF_ERROR(Excuse(api_, status, pod.Key()));
    if (status.ok() && !release->warning.empty()) {
      events_.Record(pod, {"NotWarm", release->warning}, "Pod");
    }
  }
  return absl::OkStatus();
}

}  // namespace warmset::csi
