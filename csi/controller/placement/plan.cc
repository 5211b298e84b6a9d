#include "csi/controller/placement/plan.h"

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "base/warm_report.h"
#include "csi/controller/placement/reservations.h"

namespace warmset::csi {
namespace {

using node::WarmReport;
using HostFilter = std::function<bool(const Host&)>;

// How suitable a host is for copies of some claims. Earlier fields take precedence.
struct Score {
  bool fits = false;
  std::size_t chosen = 0;  // How many of the claims have a copy on the host in this plan,
  std::size_t kept = 0;    // and how many had one in the last plan.
  bool schedulable = false;
  std::size_t mounted = 0;
  std::uint64_t cached_bytes = 0;
  std::uint64_t room_bytes = 0;

  auto operator<=>(const Score&) const = default;
};

using Ranking = std::vector<std::pair<Score, const Host*>>;  // The best first.

// A new leader has no last plan, so it rebuilds the assignment from the shards that nodes report.
std::optional<ShardAssignment> LastSharding(const ClaimState& claim, const Plan& last) {
  if (const ShardAssignment* planned = last.ShardingOf(claim)) return *planned;
  if (!last.CopiesOf(claim).empty()) return std::nullopt;
  ShardAssignment reported;
  for (const auto& [name, report] : claim.reports) {
    if (!report->warm().slots().empty()) {
      reported.shards[name] = DecodeSlots(report->warm().slots());
    }
  }
  return reported.shards.empty() ? std::nullopt : std::optional(reported);
}

class Planner {
 public:
  Planner(const ClusterSnapshot& snapshot, const Plan& last) : snapshot_(snapshot), last_(last) {
    for (const auto& [key, claim] : snapshot.claims) {
      if (claim.volume_id.empty()) continue;
      Plan::Nodes& before = last_copies_[&claim] = last.CopiesOf(claim);
      for (const auto& [name, report] : claim.reports) {
        if (report->has_warm()) before.insert(name);
        if (report->mounted()) {
          reservations_.Reserve(HostNamed(name), claim, Reservations::Cause::kMount);
        }
      }
      std::erase_if(before,
                    [&](const std::string& name) { return !snapshot.hosts.contains(name); });
      last_shardings_[&claim] = LastSharding(claim, last);
      if (last_shardings_[&claim])
        shared_shardings_.try_emplace(RequestKeyOf(claim),
                                      SharedSharding{*last_shardings_[&claim]});
      for (const std::string& name : before) {
        reservations_.Reserve(HostNamed(name), claim, Reservations::Cause::kCopy,
                              SlotsBefore(claim, name).count());
      }
    }
  }

  Plan Run() && {
    for (const auto& [key, claim] : snapshot_.claims) {
      if (!claim.volume_id.empty()) Prewarm(claim);
    }
    for (const bool gated : {false, true}) {
      for (const PendingPod& pending : snapshot_.pending_pods) {
        const auto bound = [](const ClaimState* claim) { return !claim->volume_id.empty(); };
        if (pending.pod.gated != gated || pending.awaited.empty() ||
            !std::ranges::all_of(pending.awaited, bound)) {
          continue;
        }
        gated ? PlacePod(pending) : KeepPodPlacement(pending);
      }
    }
    for (const auto& [name, host] : snapshot_.hosts) {
      plan_.room[name] = reservations_.RoomOn(host).BytesIn("");
    }
    return std::move(plan_);
  }

 private:
  // Claims that make the same request of one dataset share cached bytes only if they are sharded
  // identically. Such claims have equal keys.
  using RequestKey = std::pair<std::string, kube::TextMap>;
  struct SharedSharding {
    ShardAssignment sharding;
    bool planned = false;  // It belongs to this plan, not to the last one.
  };

  static RequestKey RequestKeyOf(const ClaimState& claim) {
    RequestKey request{
        fmt::format("{} {} {}", claim.dataset->id, claim.budget_bytes, claim.Selection()), {}};
    if (!claim.dataset->quota.namespaces.empty())
      request.second["quota"] = claim.pvc.ref.name_space;
    for (const auto& [key, value] : claim.pvc.options) {
      if (key == "prewarm-copies" || key == "prewarm-nodes" || key == "tier") {
        request.second[key] = value;
      }
    }
    return request;
  }

  const Host& HostNamed(const std::string& name) const { return snapshot_.hosts.at(name); }

  void Prewarm(const ClaimState& claim) {
    const DatasetOptions& options = claim.options();
    const HostFilter any = [](const Host&) { return true; };
    if (!options.prewarm.none() && !ShardIfNeeded(claim, any)) {
      PlaceCopies(std::array{&claim}, claim.Copies(), any);
    }
    // A copy that was loaded for a pod is kept while the pod runs.
    if (Waits(options.placement)) {
      KeepCopies(claim, [&](const Host& host) { return claim.MountedOn(host); });
    }
    for (const std::string& name : last_copies_[&claim]) {
      if (plan_.CopiesOf(claim).contains(name)) continue;
      reservations_.Release(HostNamed(name), claim, Reservations::Cause::kCopy);
    }
  }

  // Assigns a node to a gated pod, and puts copies of its claims there. Pods that do not all fit on
  // one node get copies on as many nodes as they need.
  void PlacePod(const PendingPod& pending) {
    const kube::Pod& pod = pending.pod;
    const HostFilter can_run = [&](const Host& host) { return host.CanRun(pod); };
    // A sharded copy can be read from any node, so it does not affect where the pod goes.
    std::vector<const ClaimState*> whole = pending.awaited;
    std::erase_if(whole, [&](const ClaimState* claim) { return ShardIfNeeded(*claim, can_run); });
    if (whole.empty()) return;

    // A queued job runs only once others have ended, so it does not compete with them.
    const HostFilter pod_fits = [&](const Host& host) {
      const kube::Resources taken = pod.queued ? kube::Resources() : pod_requests_[&host];
      return pod.requirements.FitsOn(host.node.scheduling, taken) && host.CanRun(pod);
    };
    // The leader does not watch running pods. But a mount implies at least one, which probably has
    // the same resource requests as this pod.
    const HostFilter pod_fits_beside_running = [&](const Host& host) {
      kube::Resources taken = pod_requests_[&host];
      if (whole[0]->MountedOn(host)) AddRequests(pod, taken);
      return pod.requirements.FitsOn(host.node.scheduling, taken) && host.CanRun(pod);
    };
    const Host* target = PlaceCopies(whole, 1, pod_fits_beside_running);
    if (target == nullptr) target = PlaceCopies(whole, 1, pod_fits);
    plan_.pod_nodes[pod.ref.uid] = target == nullptr ? "" : target->node.name;
    if (target == nullptr) return;
    if (!pod.queued) AddRequests(pod, pod_requests_[target]);
    for (const ClaimState* claim : whole) {
      PlaceCopies(std::array{claim}, claim->Copies(), can_run);
    }
  }

  // Keeps the copies and the node of a pod whose gate was removed, until the pod starts.
  void KeepPodPlacement(const PendingPod& pending) {
    const kube::Pod& pod = pending.pod;
    for (const ClaimState* claim : pending.awaited) {
      KeepCopies(*claim, [&](const Host& host) { return host.CanRun(pod); });
    }
    const auto last = last_.pod_nodes.find(pod.ref.uid);
    const std::string& name =
        pod.node.empty() && last != last_.pod_nodes.end() ? last->second : pod.node;
    plan_.pod_nodes[pod.ref.uid] = name;
    if (snapshot_.hosts.contains(name)) AddRequests(pod, pod_requests_[&HostNamed(name)]);
  }

  static void AddRequests(const kube::Pod& pod, kube::Resources& taken) {
    kube::AddTo(taken, pod.requirements.requests);
  }

  void KeepCopies(const ClaimState& claim, const HostFilter& wanted) {
    const Plan::Nodes& before = last_copies_[&claim];
    if (std::ranges::none_of(before, [&](const auto& name) { return wanted(HostNamed(name)); }) ||
        ShardIfNeeded(claim, [&](const Host& host) { return before.contains(host.node.name); })) {
      return;
    }
    for (const std::string& name : before) {
      const Host& host = HostNamed(name);
      if (SlotsBefore(claim, name).all() && MayHold(host, claim) && wanted(host)) {
        AddCopy(host, claim);
      }
    }
  }

  // Returns whether the claim's copies are sharded. If this plan has no copies of the claim yet,
  // shards them across the `allowed` hosts where that is needed.
  bool ShardIfNeeded(const ClaimState& claim, const HostFilter& allowed) {
    if (!plan_.CopiesOf(claim).empty()) return plan_.ShardingOf(claim) != nullptr;
    std::optional<ShardAssignment>& last = last_shardings_[&claim];
    const auto shared = shared_shardings_.find(RequestKeyOf(claim));
    if (shared != shared_shardings_.end() && (!last || shared->second.planned)) {
      last = shared->second.sharding;
    }
    // The last assignment stays in force while the size of a new selection is being counted.
    std::optional<ShardAssignment> sharding = last;
    if (claim.selected_bytes && (shared == shared_shardings_.end() || !shared->second.planned)) {
      const std::uint32_t copies = claim.options().prewarm_copies;
      const std::size_t wanted = copies == DatasetOptions::kAllCopies ? 1 : claim.Copies();
      // Fast path: usually the copies are whole and fit, so the other nodes need not be ranked.
      const auto suffices = [&](const std::string& name) {
        const ShardAssignment::Candidate candidate = CandidateOf(HostNamed(name), claim);
        return candidate.done ||
               (!candidate.filled_fraction && candidate.room_bytes >= *claim.selected_bytes);
      };
      if (!last &&
          std::cmp_greater_equal(std::ranges::count_if(last_copies_[&claim], suffices), wanted)) {
        return false;
      }
      std::vector<ShardAssignment::Candidate> candidates;
      for (const auto& [score, host] : Rank(AllHosts(), std::array{&claim}, allowed)) {
        candidates.push_back(CandidateOf(*host, claim));
      }
      sharding =
          ShardAssignment::Make(*claim.selected_bytes, wanted, candidates, last ? &*last : nullptr);
    }
    if (!sharding) return false;
    std::erase_if(sharding->shards,
                  [&](const auto& shard) { return !snapshot_.hosts.contains(shard.first); });
    if (sharding->shards.empty()) return false;
    for (const auto& [name, slots] : sharding->shards) {
      AddCopy(HostNamed(name), claim, slots.count());
    }
    shared_shardings_[RequestKeyOf(claim)] = {*sharding, /*planned=*/true};
    plan_.shardings[claim.pvc.ref.uid] = *std::move(sharding);
    return true;
  }

  ShardAssignment::Candidate CandidateOf(const Host& host, const ClaimState& claim) {
    const std::uint64_t room =
        reservations_.RoomOn(host, std::array{&claim}).BytesIn(claim.options().tier);
    ShardAssignment::Candidate candidate{.node = host.node.name,
                                         .room_bytes = CapToBudget(claim, room),
                                         .serves_peers = !host.address().empty(),
                                         .slots = SlotsBefore(claim, host.node.name)};
    if (candidate.slots.none()) return candidate;
    const WarmReport progress =
        claim.ProgressOn(host, last_shardings_[&claim] ? EncodeSlots(candidate.slots) : "");
    candidate.done = IsComplete(progress);
    const std::uint64_t own = progress.bytes() - progress.bytes_elsewhere();
    if (progress.state() == WarmReport::NO_ROOM && progress.cached_bytes() < own) {
      candidate.filled_fraction =
          static_cast<double>(progress.cached_bytes()) / static_cast<double>(own);
    }
    return candidate;
  }

  Slots SlotsBefore(const ClaimState& claim, const std::string& name) {
    const std::optional<ShardAssignment>& sharding = last_shardings_[&claim];
    if (!sharding) return last_copies_[&claim].contains(name) ? AllSlots() : Slots();
    const auto shard = sharding->shards.find(name);
    return shard == sharding->shards.end() ? Slots() : shard->second;
  }

  // Puts copies of all `claims` on the best `count` hosts. Returns the best host, or null.
  const Host* PlaceCopies(ClaimStates claims, std::size_t count, const HostFilter& allowed) {
    // Fast path: usually the copies are already in place, so the other nodes need not be ranked.
    Plan::Nodes current = last_copies_[claims[0]];
    current.insert(plan_.CopiesOf(*claims[0]).begin(), plan_.CopiesOf(*claims[0]).end());
    std::vector<const Host*> hosts;
    for (const std::string& name : current) hosts.push_back(&HostNamed(name));
    Ranking ranked = Rank(hosts, claims, allowed);
    const auto settled = [&](const auto& entry) {
      return entry.first.fits && entry.first.kept == claims.size();
    };
    if (std::cmp_less(std::ranges::count_if(ranked, settled), count)) {
      ranked = Rank(AllHosts(), claims, allowed);
    }
    ranked.resize(std::min(count, ranked.size()));
    for (const auto& [score, host] : ranked) {
      for (const ClaimState* claim : claims) AddCopy(*host, *claim);
    }
    return ranked.empty() ? nullptr : ranked[0].second;
  }

  std::vector<const Host*> AllHosts() const {
    std::vector<const Host*> hosts;
    hosts.reserve(snapshot_.hosts.size());
    for (const auto& [name, host] : snapshot_.hosts) hosts.push_back(&host);
    return hosts;
  }

  Ranking Rank(const std::vector<const Host*>& hosts, ClaimStates claims,
               const HostFilter& allowed) {
    Ranking ranked;
    for (const Host* host : hosts) {
      const auto may_hold = [&](const ClaimState* claim) { return MayHold(*host, *claim); };
      if (std::ranges::all_of(claims, may_hold) && allowed(*host)) {
        ranked.emplace_back(ScoreOf(*host, claims), host);
      }
    }
    std::ranges::sort(ranked, [](const auto& a, const auto& b) {
      return a.first != b.first ? a.first > b.first : a.second->node.name < b.second->node.name;
    });
    return ranked;
  }

  bool MayHold(const Host& host, const ClaimState& claim) {
    return (host.room.BytesIn(claim.options().tier) > 0 || claim.selected_bytes == 0) &&
           (host.live() || last_copies_[&claim].contains(host.node.name)) &&
           claim.options().prewarm_nodes.Match(host.node.labels);
  }

  Score ScoreOf(const Host& host, ClaimStates claims) {
    Room room = reservations_.RoomOn(host, claims);
    Score score{.schedulable = !host.node.scheduling.cordoned,
                .room_bytes = room.BytesIn(claims[0]->options().tier)};
    std::vector<SpaceRequest> requests;
    bool stays = true;
    for (const ClaimState* claim : claims) {
      const bool kept = last_copies_[claim].contains(host.node.name);
      score.chosen += plan_.CopiesOf(*claim).contains(host.node.name);
      score.kept += kept;
      score.mounted += claim->MountedOn(host);
      score.cached_bytes += host.BytesOf(claim->dataset->id);
      // An existing copy is not moved while its size is unknown, or once it is complete.
      stays &= kept && (!claim->selected_bytes || IsComplete(claim->ProgressOn(host)));
      requests.push_back({CapToBudget(*claim, claim->selected_bytes), claim});
    }
    score.fits = stays || TakeAll(requests, room);
    return score;
  }

  void AddCopy(const Host& host, const ClaimState& claim, std::size_t slots = kSlots) {
    plan_.copies[claim.pvc.ref.uid].insert(host.node.name);
    reservations_.Reserve(host, claim, Reservations::Cause::kCopy, slots);
  }

  const ClusterSnapshot& snapshot_;
  const Plan& last_;
  std::map<const ClaimState*, Plan::Nodes> last_copies_;
  std::map<const ClaimState*, std::optional<ShardAssignment>> last_shardings_;
  std::map<RequestKey, SharedSharding> shared_shardings_;
  std::map<const Host*, kube::Resources> pod_requests_;
  Reservations reservations_;
  Plan plan_;
};

}  // namespace

Plan Plan::Make(const ClusterSnapshot& snapshot, const Plan& last) {
  return Planner(snapshot, last).Run();
}

const Plan::Nodes& Plan::CopiesOf(const ClaimState& claim) const {
  static const Nodes kNone;
  const auto found = copies.find(claim.pvc.ref.uid);
  return found == copies.end() ? kNone : found->second;
}

const ShardAssignment* Plan::ShardingOf(const ClaimState& claim) const {
  const auto found = shardings.find(claim.pvc.ref.uid);
  return found == shardings.end() ? nullptr : &found->second;
}

std::string Plan::SlotsOf(const ClaimState& claim, const std::string& node_name) const {
  const ShardAssignment* sharding = ShardingOf(claim);
  if (sharding == nullptr || !sharding->shards.contains(node_name)) return "";
  return EncodeSlots(sharding->shards.at(node_name));
}

WarmReport Plan::ProgressOn(const ClaimState& claim, const Host& host) const {
  WarmReport progress = claim.ProgressOn(host, SlotsOf(claim, host.node.name));
  // Shards form a complete copy only if they are all based on the same listing.
  if (IsComplete(progress) && ShardingOf(claim) != nullptr && claim.HasStaleListing(host)) {
    progress.set_state(WarmReport::WARMING);
  }
  return progress;
}

std::map<std::string, NodeStateTable::Orders> Plan::Orders(const ClusterSnapshot& snapshot) const {
  std::map<std::string, NodeStateTable::Orders> orders;
  for (const auto& [name, host] : snapshot.hosts) orders[name];
  for (const auto& [key, claim] : snapshot.claims) {
    const Nodes& nodes = CopiesOf(claim);
    if (nodes.empty()) continue;
    NodeStateTable::Order order{claim.Selection(), claim.options().prewarm_bytes_per_second};
    std::uint64_t fetching = 0;
    for (const std::string& name : nodes) {
      const WarmReport progress = ProgressOn(claim, snapshot.hosts.at(name));
      fetching += !IsComplete(progress) && progress.state() != WarmReport::NO_ROOM;
      order.listed |= progress.state() == WarmReport::DONE || progress.files() > 0;
    }
    if (order.bytes_per_second > 0 && fetching > 1) {
      order.bytes_per_second = std::max<std::uint64_t>(1, order.bytes_per_second / fetching);
    }
    for (const std::string& name : nodes) {
      order.slots = SlotsOf(claim, name);
      orders[name][claim.volume_id] = order;
    }
  }
  return orders;
}

}  // namespace warmset::csi
