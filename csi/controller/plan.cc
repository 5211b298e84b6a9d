#include "csi/controller/plan.h"

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

namespace warmset::csi {
namespace {

using node::WarmReport;
using Subjects = std::span<const Subject* const>;
using HostTest = std::function<bool(const Host&)>;

std::uint64_t Capped(const Subject& subject, std::optional<std::uint64_t> bytes) {
  if (subject.budget_bytes == 0) return bytes.value_or(0);
  return std::min(subject.budget_bytes, bytes.value_or(UINT64_MAX));
}

struct Need {
  std::uint64_t bytes = 0;
  const Subject* subject = nullptr;
};

// Those that name a tier have no choice, and so go first. False if any does not fit.
bool TakeAll(std::span<const Need> needs, Room& room) {
  bool fits = true;
  for (const bool named : {true, false}) {
    for (const auto& [bytes, subject] : needs) {
      const std::string& tier = subject->options().tier;
      if (tier.empty() != named) fits &= room.Take(tier, bytes);
    }
  }
  return fits;
}

// The cache space that each host has promised. Claims on one dataset share their bytes.
class Promises {
 public:
  enum class Cause { kMount, kCopy };

  void Make(const Host& host, const Subject& subject, Cause cause) {
    std::optional<std::uint64_t> bytes = subject.selected_bytes;
    if (cause == Cause::kMount) {
      const node::VolumeReport* listed = subject.spread->newest;
      bytes = listed == nullptr ? std::nullopt : std::optional(listed->bytes());
    } else if (!bytes && subject.ProgressOn(host).state() == WarmReport::FAILED) {
      bytes = 0;  // Or a mistyped source would keep its whole size from others.
    } else if (bytes > 0U) {
      // What readers have added to a selection is kept along with it.
      bytes = std::max(*bytes, host.BytesOf(subject.dataset->id));
    }
    promised_[&host][subject.dataset->id][{&subject, cause}] = Capped(subject, bytes);
  }

  void Withdraw(const Host& host, const Subject& subject, Cause cause) {
    promised_[&host][subject.dataset->id].erase({&subject, cause});
  }

  // What is not promised to other datasets than those of `except`.
  Room RoomOn(const Host& host, Subjects except = {}) {
    std::vector<Need> needs;
    for (const auto& [id, promises] : promised_[&host]) {
      if (std::ranges::any_of(except, [&](const Subject* s) { return s->dataset->id == id; }))
        continue;
      Need most;
      for (const auto& [to, bytes] : promises) {
        if (bytes > most.bytes) most = {bytes, to.first};
      }
      if (most.bytes > 0) needs.push_back(most);
    }
    Room room = host.room;
    TakeAll(needs, room);
    return room;
  }

 private:
  using OfDataset = std::map<std::pair<const Subject*, Cause>, std::uint64_t>;
  std::map<const Host*, std::map<std::string, OfDataset>> promised_;
};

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

class Planner {
 public:
  Planner(const Survey& survey, const Plan& last) : survey_(survey), last_(last) {
    for (const auto& [key, subject] : survey.subjects) {
      if (subject.volume_id.empty()) continue;
      Plan::Nodes& before = before_[&subject] = last.CopiesOf(subject);
      for (const auto& [name, report] : subject.reports) {
        if (report->has_warm()) before.insert(name);
        if (report->mounted()) promises_.Make(HostNamed(name), subject, Promises::Cause::kMount);
      }
      std::erase_if(before, [&](const std::string& name) { return !survey.hosts.contains(name); });
      for (const std::string& name : before) {
        promises_.Make(HostNamed(name), subject, Promises::Cause::kCopy);
      }
    }
  }

  Plan Run() && {
    for (const auto& [key, subject] : survey_.subjects) {
      if (!subject.volume_id.empty()) Prewarm(subject);
    }
    for (const bool gated : {false, true}) {
      for (const Newcomer& newcomer : survey_.newcomers) {
        const auto bound = [](const Subject* subject) { return !subject->volume_id.empty(); };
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
  const Host& HostNamed(const std::string& name) const { return survey_.hosts.at(name); }

  void Prewarm(const Subject& subject) {
    const DatasetOptions& options = subject.options();
    if (!options.prewarm.none()) {
      Choose(std::array{&subject}, options.prewarm_copies, [](const Host&) { return true; });
    }
    // What was warmed for a pod stays so while the pod runs.
    if (options.placement == Placement::kWait || options.placement == Placement::kRequire) {
      Keep(subject, [&](const Host& host) { return subject.MountedOn(host); });
    }
    for (const std::string& name : before_[&subject]) {
      if (plan_.CopiesOf(subject).contains(name)) continue;
      promises_.Withdraw(HostNamed(name), subject, Promises::Cause::kCopy);
    }
  }

  // Pods that cannot all run on one node get a copy on as many as it takes.
  void Seat(const Newcomer& newcomer) {
    const kube::Pod& pod = newcomer.pod;
    const HostTest has_seat = [&](const Host& host) {
      return pod.needs.FitIn(host.node.offer, seated_[&host]) && host.CanRun(pod);
    };
    // Running pods are not watched, but a mount stands for at least one, most likely of its kind.
    const HostTest has_free_seat = [&](const Host& host) {
      kube::Resources taken = seated_[&host];
      if (newcomer.awaited[0]->MountedOn(host)) Take(pod, taken);
      return pod.needs.FitIn(host.node.offer, taken) && host.CanRun(pod);
    };
    const Host* seat = Choose(newcomer.awaited, 1, has_free_seat);
    if (seat == nullptr) seat = Choose(newcomer.awaited, 1, has_seat);
    plan_.seats[pod.ref.uid] = seat == nullptr ? "" : seat->node.name;
    if (seat == nullptr) return;
    Take(pod, seated_[seat]);
    for (const Subject* subject : newcomer.awaited) {
      Choose(std::array{subject}, subject->options().prewarm_copies,
             [&](const Host& host) { return host.CanRun(pod); });
    }
  }

  // For a pod that was let go, until it starts.
  void KeepSeat(const Newcomer& newcomer) {
    const kube::Pod& pod = newcomer.pod;
    for (const Subject* subject : newcomer.awaited) {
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

  void Keep(const Subject& subject, const HostTest& wanted) {
    for (const std::string& name : before_[&subject]) {
      const Host& host = HostNamed(name);
      if (MayHold(host, subject) && wanted(host)) Add(host, subject);
    }
  }

  // Puts copies of all of `subjects` on the best `count` hosts, and returns the very best.
  const Host* Choose(Subjects subjects, std::size_t count, const HostTest& allowed) {
    std::vector<std::pair<Merit, const Host*>> ranked;
    const auto consider = [&](const Host& host) {
      const auto may_hold = [&](const Subject* subject) { return MayHold(host, *subject); };
      if (std::ranges::all_of(subjects, may_hold) && allowed(host)) {
        ranked.emplace_back(MeritOf(host, subjects), &host);
      }
    };
    // As a rule the copies are where they should be, and the other nodes need no look.
    Plan::Nodes usual = before_[subjects[0]];
    usual.insert(plan_.CopiesOf(*subjects[0]).begin(), plan_.CopiesOf(*subjects[0]).end());
    for (const std::string& name : usual) consider(HostNamed(name));
    const auto settled = [&](const auto& entry) {
      return entry.first.fits && entry.first.kept == subjects.size();
    };
    if (std::cmp_less(std::ranges::count_if(ranked, settled), count)) {
      ranked.clear();
      for (const auto& [name, host] : survey_.hosts) consider(host);
    }
    std::ranges::sort(ranked, [](const auto& a, const auto& b) {
      return a.first != b.first ? a.first > b.first : a.second->node.name < b.second->node.name;
    });
    ranked.resize(std::min(count, ranked.size()));
    for (const auto& [merit, host] : ranked) {
      for (const Subject* subject : subjects) Add(*host, *subject);
    }
    return ranked.empty() ? nullptr : ranked[0].second;
  }

  bool MayHold(const Host& host, const Subject& subject) {
    return (host.room.In(subject.options().tier) > 0 || subject.selected_bytes == 0) &&
           (host.live() || before_[&subject].contains(host.node.name)) &&
           subject.options().prewarm_nodes.Match(host.node.labels);
  }

  Merit MeritOf(const Host& host, Subjects subjects) {
    Room room = promises_.RoomOn(host, subjects);
    Merit merit{.schedulable = !host.node.offer.cordoned,
                .room_bytes = room.In(subjects[0]->options().tier)};
    std::vector<Need> needs;
    bool stays = true;
    for (const Subject* subject : subjects) {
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

  void Add(const Host& host, const Subject& subject) {
    plan_.copies[subject.claim.ref.uid].insert(host.node.name);
    promises_.Make(host, subject, Promises::Cause::kCopy);
  }

  const Survey& survey_;
  const Plan& last_;
  std::map<const Subject*, Plan::Nodes> before_;
  std::map<const Host*, kube::Resources> seated_;
  Promises promises_;
  Plan plan_;
};

}  // namespace

Plan Plan::Make(const Survey& survey, const Plan& last) { return Planner(survey, last).Run(); }

const Plan::Nodes& Plan::CopiesOf(const Subject& subject) const {
  static const Nodes kNone;
  const auto found = copies.find(subject.claim.ref.uid);
  return found == copies.end() ? kNone : found->second;
}

std::map<std::string, Board::Orders> Plan::Orders(const Survey& survey) const {
  std::map<std::string, Board::Orders> orders;
  for (const auto& [name, host] : survey.hosts) orders[name];
  for (const auto& [key, subject] : survey.subjects) {
    const Nodes& nodes = CopiesOf(subject);
    if (nodes.empty()) continue;
    Board::Order order{subject.Selection(), subject.options().prewarm_bytes_per_second};
    if (order.bytes_per_second > 0) {
      const auto fetching = std::ranges::count_if(nodes, [&](const std::string& name) {
        const WarmReport::State state = subject.ProgressOn(survey.hosts.at(name)).state();
        return state != WarmReport::DONE && state != WarmReport::NO_ROOM;
      });
      order.bytes_per_second =
          std::max<std::uint64_t>(1, order.bytes_per_second / std::max<std::uint64_t>(1, fetching));
    }
    for (const std::string& name : nodes) orders[name][subject.volume_id] = order;
  }
  return orders;
}

}  // namespace warmset::csi
