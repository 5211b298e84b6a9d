#include "csi/controller/placement/plan.h"

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "csi/controller/placement/reservations.h"

namespace warmset::csi {
namespace {

using node::WarmReport;
using HostTest = std::function<bool(const Host&)>;

// How good a host is for copies of some claims. Earlier fields weigh more.
struct Merit {
  bool fits = false;
  std::size_t chosen = 0;  // For how many of them it is in this plan already,
  std::size_t kept = 0;    // and was in the last.
  bool schedulable = false;
  std::size_t mounted = 0;
  std::uint64_t held_bytes = 0;
  std::uint64_t room_bytes = 0;

  auto operator<=>(const Merit&) const = default;
};

using Ranking = std::vector<std::pair<Merit, const Host*>>;  // The best first.

// A new leader has only what the nodes say that they were told.
std::optional<ShardAssignment> LastDivision(const ClaimState& subject, const Plan& last) {
  if (const ShardAssignment* planned = last.DivisionOf(subject)) return *planned;
  if (!last.CopiesOf(subject).empty()) return std::nullopt;
  ShardAssignment told;
  for (const auto& [name, report] : subject.reports) {
    if (!report->warm().slots().empty()) told.shares[name] = DecodeSlots(report->warm().slots());
  }
  return told.shares.empty() ? std::nullopt : std::optional(told);
}

class Planner {
 public:
  Planner(const ClusterSnapshot& survey, const Plan& last) : survey_(survey), last_(last) {
    for (const auto& [key, subject] : survey.subjects) {
      if (subject.volume_id.empty()) continue;
      Plan::Nodes& before = before_[&subject] = last.CopiesOf(subject);
      for (const auto& [name, report] : subject.reports) {
        if (report->has_warm()) before.insert(name);
        if (report->mounted())
          promises_.Make(HostNamed(name), subject, Reservations::Cause::kMount);
      }
      std::erase_if(before, [&](const std::string& name) { return !survey.hosts.contains(name); });
      divided_[&subject] = LastDivision(subject, last);
      if (divided_[&subject]) twins_.try_emplace(KindOf(subject), Twin{*divided_[&subject]});
      for (const std::string& name : before) {
        promises_.Make(HostNamed(name), subject, Reservations::Cause::kCopy,
                       SlotsBefore(subject, name).count());
      }
    }
  }

  Plan Run() && {
    for (const auto& [key, subject] : survey_.subjects) {
      if (!subject.volume_id.empty()) Prewarm(subject);
    }
    for (const bool gated : {false, true}) {
      for (const PendingPod& newcomer : survey_.newcomers) {
        const auto bound = [](const ClaimState* subject) { return !subject->volume_id.empty(); };
        if (newcomer.pod.gated != gated || newcomer.awaited.empty() ||
            !std::ranges::all_of(newcomer.awaited, bound)) {
          continue;
        }
        gated ? Seat(newcomer) : KeepSeat(newcomer);
      }
    }
    for (const auto& [name, host] : survey_.hosts) plan_.room[name] = promises_.RoomOn(host).In("");
    return std::move(plan_);
  }

 private:
  // Claims that ask the same of one dataset share their bytes only if they are divided alike.
  using Kind = std::pair<std::string, kube::TextMap>;
  struct Twin {
    ShardAssignment division;
    bool planned = false;  // It is of this plan, and not the last.
  };

  static Kind KindOf(const ClaimState& subject) {
    Kind kind{
        fmt::format("{} {} {}", subject.dataset->id, subject.budget_bytes, subject.Selection()),
        {}};
    for (const auto& [key, value] : subject.claim.options) {
      if (key == "prewarm-copies" || key == "prewarm-nodes" || key == "tier")
        kind.second[key] = value;
    }
    return kind;
  }

  const Host& HostNamed(const std::string& name) const { return survey_.hosts.at(name); }

  void Prewarm(const ClaimState& subject) {
    const DatasetOptions& options = subject.options();
    const HostTest any = [](const Host&) { return true; };
    if (!options.prewarm.none() && !Divide(subject, any)) {
      Choose(std::array{&subject}, options.prewarm_copies, any);
    }
    // What was warmed for a pod stays so while the pod runs.
    if (options.placement == Placement::kWait || options.placement == Placement::kRequire) {
      Keep(subject, [&](const Host& host) { return subject.MountedOn(host); });
    }
    for (const std::string& name : before_[&subject]) {
      if (plan_.CopiesOf(subject).contains(name)) continue;
      promises_.Withdraw(HostNamed(name), subject, Reservations::Cause::kCopy);
    }
  }

  // Pods that cannot all run on one node get a copy on as many as it takes.
  void Seat(const PendingPod& newcomer) {
    const kube::Pod& pod = newcomer.pod;
    const HostTest can_run = [&](const Host& host) { return host.CanRun(pod); };
    // What is divided is read from any node, and so has no say in where the pod goes.
    std::vector<const ClaimState*> whole = newcomer.awaited;
    std::erase_if(whole, [&](const ClaimState* subject) { return Divide(*subject, can_run); });
    if (whole.empty()) return;

    const HostTest has_seat = [&](const Host& host) {
      return pod.needs.FitsOn(host.node.offer, seated_[&host]) && host.CanRun(pod);
    };
    // Running pods are not watched, but a mount stands for at least one, most likely of its kind.
    const HostTest has_free_seat = [&](const Host& host) {
      kube::Resources taken = seated_[&host];
      if (whole[0]->MountedOn(host)) Take(pod, taken);
      return pod.needs.FitsOn(host.node.offer, taken) && host.CanRun(pod);
    };
    const Host* seat = Choose(whole, 1, has_free_seat);
    if (seat == nullptr) seat = Choose(whole, 1, has_seat);
    plan_.seats[pod.ref.uid] = seat == nullptr ? "" : seat->node.name;
    if (seat == nullptr) return;
    Take(pod, seated_[seat]);
    for (const ClaimState* subject : whole) {
      Choose(std::array{subject}, subject->options().prewarm_copies, can_run);
    }
  }

  // For a pod that was let go, until it starts.
  void KeepSeat(const PendingPod& newcomer) {
    const kube::Pod& pod = newcomer.pod;
    for (const ClaimState* subject : newcomer.awaited) {
      Keep(*subject, [&](const Host& host) { return host.CanRun(pod); });
    }
    const auto last = last_.seats.find(pod.ref.uid);
    const std::string& name =
        pod.node.empty() && last != last_.seats.end() ? last->second : pod.node;
    plan_.seats[pod.ref.uid] = name;
    if (survey_.hosts.contains(name)) Take(pod, seated_[&HostNamed(name)]);
  }

  static void Take(const kube::Pod& pod, kube::Resources& taken) {
    for (const auto& [name, amount] : pod.needs.requests) taken[name] += amount;
  }

  void Keep(const ClaimState& subject, const HostTest& wanted) {
    const Plan::Nodes& before = before_[&subject];
    if (std::ranges::none_of(before, [&](const auto& name) { return wanted(HostNamed(name)); }) ||
        Divide(subject, [&](const Host& host) { return before.contains(host.node.name); })) {
      return;
    }
    for (const std::string& name : before) {
      const Host& host = HostNamed(name);
      if (SlotsBefore(subject, name).all() && MayHold(host, subject) && wanted(host))
        Add(host, subject);
    }
  }

  // Whether the subject's copies are divided: already, or now among the hosts that are `allowed`.
  bool Divide(const ClaimState& subject, const HostTest& allowed) {
    if (!plan_.CopiesOf(subject).empty()) return plan_.DivisionOf(subject) != nullptr;
    std::optional<ShardAssignment>& last = divided_[&subject];
    const auto twin = twins_.find(KindOf(subject));
    if (twin != twins_.end() && (!last || twin->second.planned)) last = twin->second.division;
    std::optional<ShardAssignment> division = last;  // It stands while a new selection is counted.
    if (subject.selected_bytes && (twin == twins_.end() || !twin->second.planned)) {
      const std::uint32_t copies = subject.options().prewarm_copies;
      const std::size_t wanted = copies == DatasetOptions::kAllCopies ? 1 : copies;
      // As a rule the copies are whole and fit, and the other nodes need no look.
      const auto suffices = [&](const std::string& name) {
        const ShardAssignment::Offer offer = OfferOf(HostNamed(name), subject);
        return offer.done || (!offer.filled_at && offer.room_bytes >= *subject.selected_bytes);
      };
      if (!last &&
          std::cmp_greater_equal(std::ranges::count_if(before_[&subject], suffices), wanted)) {
        return false;
      }
      std::vector<ShardAssignment::Offer> offers;
      for (const auto& [merit, host] : Rank(AllHosts(), std::array{&subject}, allowed)) {
        offers.push_back(OfferOf(*host, subject));
      }
      division =
          ShardAssignment::Make(*subject.selected_bytes, wanted, offers, last ? &*last : nullptr);
    }
    if (!division) return false;
    std::erase_if(division->shares,
                  [&](const auto& share) { return !survey_.hosts.contains(share.first); });
    if (division->shares.empty()) return false;
    for (const auto& [name, slots] : division->shares) Add(HostNamed(name), subject, slots.count());
    twins_[KindOf(subject)] = {*division, /*planned=*/true};
    plan_.divisions[subject.claim.ref.uid] = *std::move(division);
    return true;
  }

  ShardAssignment::Offer OfferOf(const Host& host, const ClaimState& subject) {
    const std::uint64_t room =
        promises_.RoomOn(host, std::array{&subject}).In(subject.options().tier);
    ShardAssignment::Offer offer{.node = host.node.name,
                                 .room_bytes = Capped(subject, room),
                                 .serves = !host.address().empty(),
                                 .slots = SlotsBefore(subject, host.node.name)};
    if (offer.slots.none()) return offer;
    const WarmReport progress =
        subject.ProgressOn(host, divided_[&subject] ? EncodeSlots(offer.slots) : "");
    offer.done = progress.state() == WarmReport::DONE;
    const std::uint64_t own = progress.bytes() - progress.bytes_elsewhere();
    if (progress.state() == WarmReport::NO_ROOM && progress.cached_bytes() < own) {
      offer.filled_at = static_cast<double>(progress.cached_bytes()) / static_cast<double>(own);
    }
    return offer;
  }

  Slots SlotsBefore(const ClaimState& subject, const std::string& name) {
    const std::optional<ShardAssignment>& division = divided_[&subject];
    if (!division) return before_[&subject].contains(name) ? AllSlots() : Slots();
    const auto share = division->shares.find(name);
    return share == division->shares.end() ? Slots() : share->second;
  }

  // Puts copies of all of `subjects` on the best `count` hosts, and returns the very best.
  const Host* Choose(ClaimStates subjects, std::size_t count, const HostTest& allowed) {
    // As a rule the copies are where they should be, and the other nodes need no look.
    Plan::Nodes usual = before_[subjects[0]];
    usual.insert(plan_.CopiesOf(*subjects[0]).begin(), plan_.CopiesOf(*subjects[0]).end());
    std::vector<const Host*> hosts;
    for (const std::string& name : usual) hosts.push_back(&HostNamed(name));
    Ranking ranked = Rank(hosts, subjects, allowed);
    const auto settled = [&](const auto& entry) {
      return entry.first.fits && entry.first.kept == subjects.size();
    };
    if (std::cmp_less(std::ranges::count_if(ranked, settled), count)) {
      ranked = Rank(AllHosts(), subjects, allowed);
    }
    ranked.resize(std::min(count, ranked.size()));
    for (const auto& [merit, host] : ranked) {
      for (const ClaimState* subject : subjects) Add(*host, *subject);
    }
    return ranked.empty() ? nullptr : ranked[0].second;
  }

  std::vector<const Host*> AllHosts() const {
    std::vector<const Host*> hosts;
    hosts.reserve(survey_.hosts.size());
    for (const auto& [name, host] : survey_.hosts) hosts.push_back(&host);
    return hosts;
  }

  Ranking Rank(const std::vector<const Host*>& hosts, ClaimStates subjects,
               const HostTest& allowed) {
    Ranking ranked;
    for (const Host* host : hosts) {
      const auto may_hold = [&](const ClaimState* subject) { return MayHold(*host, *subject); };
      if (std::ranges::all_of(subjects, may_hold) && allowed(*host)) {
        ranked.emplace_back(MeritOf(*host, subjects), host);
      }
    }
    std::ranges::sort(ranked, [](const auto& a, const auto& b) {
      return a.first != b.first ? a.first > b.first : a.second->node.name < b.second->node.name;
    });
    return ranked;
  }

  bool MayHold(const Host& host, const ClaimState& subject) {
    return (host.room.In(subject.options().tier) > 0 || subject.selected_bytes == 0) &&
           (host.live() || before_[&subject].contains(host.node.name)) &&
           subject.options().prewarm_nodes.Match(host.node.labels);
  }

  Merit MeritOf(const Host& host, ClaimStates subjects) {
    Room room = promises_.RoomOn(host, subjects);
    Merit merit{.schedulable = !host.node.offer.cordoned,
                .room_bytes = room.In(subjects[0]->options().tier)};
    std::vector<Need> needs;
    bool stays = true;
    for (const ClaimState* subject : subjects) {
      const bool kept = before_[subject].contains(host.node.name);
      merit.chosen += plan_.CopiesOf(*subject).contains(host.node.name);
      merit.kept += kept;
      merit.mounted += subject->MountedOn(host);
      merit.held_bytes += host.BytesOf(subject->dataset->id);
      // A copy is not moved on a guess, nor once it is whole.
      stays &= kept &&
               (!subject->selected_bytes || subject->ProgressOn(host).state() == WarmReport::DONE);
      needs.push_back({Capped(*subject, subject->selected_bytes), subject});
    }
    merit.fits = stays || TakeAll(needs, room);
    return merit;
  }

  void Add(const Host& host, const ClaimState& subject, std::size_t slots = kSlots) {
    plan_.copies[subject.claim.ref.uid].insert(host.node.name);
    promises_.Make(host, subject, Reservations::Cause::kCopy, slots);
  }

  const ClusterSnapshot& survey_;
  const Plan& last_;
  std::map<const ClaimState*, Plan::Nodes> before_;                      // In the last plan.
  std::map<const ClaimState*, std::optional<ShardAssignment>> divided_;  // Likewise.
  std::map<Kind, Twin> twins_;
  std::map<const Host*, kube::Resources> seated_;
  Reservations promises_;
  Plan plan_;
};

}  // namespace

Plan Plan::Make(const ClusterSnapshot& survey, const Plan& last) {
  return Planner(survey, last).Run();
}

const Plan::Nodes& Plan::CopiesOf(const ClaimState& subject) const {
  static const Nodes kNone;
  const auto found = copies.find(subject.claim.ref.uid);
  return found == copies.end() ? kNone : found->second;
}

const ShardAssignment* Plan::DivisionOf(const ClaimState& subject) const {
  const auto found = divisions.find(subject.claim.ref.uid);
  return found == divisions.end() ? nullptr : &found->second;
}

std::string Plan::SlotsOf(const ClaimState& subject, const std::string& node_name) const {
  const ShardAssignment* division = DivisionOf(subject);
  if (division == nullptr || !division->shares.contains(node_name)) return "";
  return EncodeSlots(division->shares.at(node_name));
}

WarmReport Plan::ProgressOn(const ClaimState& subject, const Host& host) const {
  WarmReport progress = subject.ProgressOn(host, SlotsOf(subject, host.node.name));
  // Parts make a whole only if they are of one listing.
  if (progress.state() == WarmReport::DONE && DivisionOf(subject) != nullptr &&
      subject.LagsOn(host)) {
    progress.set_state(WarmReport::WARMING);
  }
  return progress;
}

std::map<std::string, NodeStateTable::Orders> Plan::Orders(const ClusterSnapshot& survey) const {
  std::map<std::string, NodeStateTable::Orders> orders;
  for (const auto& [name, host] : survey.hosts) orders[name];
  for (const auto& [key, subject] : survey.subjects) {
    const Nodes& nodes = CopiesOf(subject);
    if (nodes.empty()) continue;
    NodeStateTable::Order order{subject.Selection(), subject.options().prewarm_bytes_per_second};
    std::uint64_t fetching = 0;
    for (const std::string& name : nodes) {
      const WarmReport progress = ProgressOn(subject, survey.hosts.at(name));
      fetching += progress.state() != WarmReport::DONE && progress.state() != WarmReport::NO_ROOM;
      order.listed |= progress.state() == WarmReport::DONE || progress.files() > 0;
    }
    if (order.bytes_per_second > 0 && fetching > 1) {
      order.bytes_per_second = std::max<std::uint64_t>(1, order.bytes_per_second / fetching);
    }
    for (const std::string& name : nodes) {
      order.slots = SlotsOf(subject, name);
      orders[name][subject.volume_id] = order;
    }
  }
  return orders;
}

}  // namespace warmset::csi
