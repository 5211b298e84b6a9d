#include "cache/manager/prewarm_worker.h"

#include <google/protobuf/util/message_differencer.h>

#include <deque>

#include "base/backoff.h"
#include "base/config/units.h"
#include "base/text.h"
#include "cache/manager/spec.h"
#include "cache/volume/prewarm.h"

namespace warmset::manager {
namespace {

using google::protobuf::util::MessageDifferencer;
using node::WarmReport;

// A look reads a few counters and one row of the index.
constexpr absl::Duration kProgressPollInterval = absl::Milliseconds(250);

// The share of one CPU that may go to recounting, while others' data is being evicted.
constexpr double kRecountDuty = 0.1;

// Free space that is worth another try, after there was no room.
constexpr std::uint64_t kNewRoomBytes = 4 * kMiB;

constexpr absl::Duration kRateWindow = absl::Seconds(5);

// All of a spec that makes a difference to the work, but for its pace.
node::VolumeSpec Essence(const node::VolumeSpec& spec) {
  node::VolumeSpec essence;
  *essence.mutable_keys() = spec.keys();
  if (spec.options().contains("refresh"))
    (*essence.mutable_options())["refresh"] = spec.options().at("refresh");
  return essence;
}

bool AnswerTheSame(const WarmReport& one, const WarmReport& other) {
  return one.selection() == other.selection() && one.refresh_now() == other.refresh_now() &&
         one.budget_bytes() == other.budget_bytes() && one.slots() == other.slots();
}

std::uint64_t FreeBytes(const store::Store& store) {
  std::uint64_t bytes = 0;
  for (const store::DiskReport& disk : store.Report()) {
    bytes += disk.capacity_bytes - std::min(disk.capacity_bytes, disk.used_bytes);
  }
  return bytes;
}

std::set<std::string> FaultsOf(const store::Store& store) {
  std::set<std::string> faults;
  for (const store::DiskReport& disk : store.Report()) {
    if (!disk.fault.empty()) faults.insert(disk.path + ": " + disk.fault);
  }
  return faults;
}

// How fast a count has grown lately.
class Speedometer {
 public:
  std::uint64_t Observe(std::uint64_t count) {
    const absl::Time now = Clock::Real().Now();
    samples_.emplace_back(now, count);
    while (samples_.size() > 2 && now - samples_[1].first > kRateWindow) samples_.pop_front();
    const auto& [then, earlier] = samples_.front();
    if (count <= earlier || now <= then) return 0;
    return static_cast<std::uint64_t>(static_cast<double>(count - earlier) /
                                      absl::ToDoubleSeconds(now - then));
  }

 private:
  std::deque<std::pair<absl::Time, std::uint64_t>> samples_;
};

}  // namespace

// The work on one request, on a thread of its own, until another takes its place.
class PrewarmWorker::Shift {
 public:
  Shift(PrewarmWorker& keeper, const node::VolumeSpec& spec, volume::AdmissionRequest admission,
        std::function<void()> on_listed, WarmReport report, std::stop_token stop)
      : keeper_(keeper),
        volume_(keeper.volume_),
        store_(volume_.store()),
        follows_origin_(FollowsOrigin(spec)),
        slots_(SlotsToKeep(spec.warm().slots())),
        applicant_(std::move(admission)),
        on_listed_(std::move(on_listed)),
        stop_(std::move(stop)),
        report_(std::move(report)) {
    applicant_.refresh = false;  // That is for pods. Data that is warm stays so with no origin.
  }

  void Run() {
    const absl::StatusOr<Selection> selection = Selection::Parse(report_.selection());
    if (!selection.ok()) return Publish(WarmReport::FAILED, selection.status());
    selection_ = *selection;

    while (!stop_.stop_requested()) {
      const absl::Status status = Attempt();
      if (status.ok()) {
        backoff_.Reset();
        if (std::exchange(confinement_, nullptr)) dropped_unselected_ = false;
        Publish(WarmReport::DONE);
        Rest(census_took_ / kRecountDuty, [&] { return Changed(); });
      } else if (no_room_) {
        Publish(WarmReport::NO_ROOM, status);
        AwaitRoom();
      } else {
        Publish(WarmReport::FAILED, status);
        const absl::Time retry = Clock::Real().Now() + backoff_.Next();
        Rest(absl::ZeroDuration(), [&] {
          return Clock::Real().Now() >= retry || IndexVersion::Of(volume_.index()) != edition_;
        });
      }
    }
  }

 private:
  // OK if a census finds all of it on disk.
  absl::Status Attempt() {
    no_room_ = false;
    owners_ = store_.OwnersRevision();
    edition_ = IndexVersion::Of(volume_.index());
    RETURN_IF_ERROR(List());
    RETURN_IF_ERROR(Count());
    if (census_.files == 0 && selection_.text != Selection::kAll &&
        selection_.text != Selection::kMetadata) {
      return Error(Code::kNotFound, "no file matches {}", Quote(selection_.text));
    }

    // A refresh or an eviction can undo some of a round, so go on while rounds gain ground.
    for (bool relisted = false; Missing() > 0;) {
      const std::uint64_t missing = Missing();
      const IndexVersion edition = edition_;
      // Until its own slots are on disk, what readers bring of the others must leave it the room.
      if (!slots_.all()) confinement_ = volume_.fetcher().Confine(slots_);
      const absl::Status cause = Fetch();
      // The listing is out of date: a file in it has since been replaced or deleted.
      if ((absl::IsNotFound(cause) || absl::IsFailedPrecondition(cause)) && follows_origin_ &&
          !std::exchange(relisted, true)) {
        RETURN_IF_ERROR(volume_.lister().Refresh(absl::InfiniteDuration(), stop_));
      }
      RETURN_IF_ERROR(Count());
      if (Missing() == 0 || edition_ != edition) continue;
      if (absl::IsResourceExhausted(cause) && DropUnselected()) continue;
      no_room_ = absl::IsResourceExhausted(cause);
      RETURN_IF_ERROR(cause);
      if (Missing() >= missing) return absl::InternalError("the cache loses what it is given");
    }
    return absl::OkStatus();
  }

  absl::Status List() {
    if (!admitted_) RETURN_IF_ERROR(volume::Admit(volume_, applicant_, stop_).status());
    admitted_ = true;
    if (on_listed_ && had_listing_ && follows_origin_) {
      // With the origin away, a pod too would start on the saved listing.
      const absl::Status status = volume_.lister().Refresh(absl::InfiniteDuration(), stop_);
      if (!origin::IsTransient(status)) RETURN_IF_ERROR(status);
    }
    RETURN_IF_ERROR(volume_.lister().AwaitListing(absl::InfiniteDuration(), stop_));
    if (on_listed_) std::exchange(on_listed_, nullptr)();
    while (const auto pending = keeper_.refresher_.Pending(report_.refresh_now())) {
      RETURN_IF_ERROR(*pending);
      if (!Clock::Real().SleepFor(kProgressPollInterval / 5, stop_))
        return absl::CancelledError("stopped");
    }
    return absl::OkStatus();
  }

  absl::Status Count() {
    const absl::Time began = Clock::Real().Now();
    losses_ = store_.LossRevision();
    faults_ = FaultsOf(store_);
    edition_ = IndexVersion::Of(volume_.index());
    if (selection_.text != Selection::kMetadata) {
      ASSIGN_OR_RETURN(census_, CountCached(volume_, selection_.globs, stop_, slots_));
    }
    census_took_ = Clock::Real().Now() - began;
    return absl::OkStatus();
  }

  absl::Status Fetch() {
    // A try after a setback is not news until it gets somewhere.
    const bool set_back =
        report_.state() == WarmReport::NO_ROOM || report_.state() == WarmReport::FAILED;
    const volume::CacheCounts before = census_;
    Speedometer speedometer;
    const auto on_progress = [&](const volume::CacheCounts& now) {
      const std::uint64_t rate = speedometer.Observe(now.cached_bytes);
      if (set_back && now.cached_bytes == before.cached_bytes) return;
      if (now.cached_bytes > before.cached_bytes) backoff_.Reset();
      census_ = now;
      Publish(WarmReport::WARMING, absl::OkStatus(), rate);
    };
    return FetchMissing(volume_,
                        {InventoryOf(volume_, selection_.globs), slots_, &keeper_.throttle_},
                        before, on_progress, stop_);
  }

  // What readers brought in of other files or slots is kept along with the selection, and may be in
  // its way. It goes once only, lest they and we take turns. True if there was any.
  bool DropUnselected() {
    const bool everything = selection_.text == Selection::kAll && slots_.all();
    if (everything || std::exchange(dropped_unselected_, true)) return false;
    const std::uint64_t losses = store_.LossRevision();
    keeper_.drop_unselected_(stop_);
    return store_.LossRevision() != losses;
  }

  void AwaitRoom() {
    const absl::Time not_before = Clock::Real().Now() + backoff_.Next();
    const std::uint64_t free_bytes = FreeBytes(store_);
    Rest(absl::ZeroDuration(), [&] {
      if (store_.OwnersRevision() != owners_ || IndexVersion::Of(volume_.index()) != edition_)
        return true;
      return Clock::Real().Now() >= not_before &&
             (Changed() || FreeBytes(store_) >= free_bytes + kNewRoomBytes);
    });
  }

  void Rest(absl::Duration at_least, const std::function<bool()>& over) {
    const absl::Time earliest = Clock::Real().Now() + at_least;
    while (Clock::Real().SleepFor(kProgressPollInterval, stop_) &&
           (Clock::Real().Now() < earliest || !over())) {
    }
  }

  // Since the census.
  bool Changed() const {
    return store_.LossRevision() != losses_ || FaultsOf(store_) != faults_ ||
           IndexVersion::Of(volume_.index()) != edition_;
  }

  std::uint64_t Missing() const { return census_.bytes - census_.cached_bytes; }

  void Publish(WarmReport::State state, const absl::Status& cause = absl::OkStatus(),
               std::uint64_t bytes_per_second = 0) {
    report_.set_state(state);
    report_.set_cause(Printable(Message(cause)));
    report_.set_files(census_.files);
    report_.set_bytes(census_.bytes + census_.bytes_elsewhere);
    report_.set_bytes_elsewhere(census_.bytes_elsewhere);
    report_.set_cached_bytes(census_.cached_bytes);
    report_.set_bytes_per_second(bytes_per_second);
    const MutexLock lock(keeper_.mutex_);
    if (stop_.stop_requested()) return;
    keeper_.report_ = report_;
    keeper_.edition_ = edition_;
    keeper_.faults_ = faults_;
  }

  PrewarmWorker& keeper_;
  volume::Volume& volume_;
  store::Store& store_;
  const bool follows_origin_;
  const Slots slots_;
  const bool had_listing_ = IndexVersion::Of(volume_.index()).listed;
  volume::AdmissionRequest applicant_;
  std::function<void()> on_listed_;
  const std::stop_token stop_;
  WarmReport report_;
  Selection selection_;
  Backoff backoff_{absl::Seconds(1), absl::Minutes(1)};
  bool admitted_ = false;
  bool dropped_unselected_ = false;
  std::shared_ptr<const void> confinement_;
  bool no_room_ = false;      // It was the store that ended the last attempt.
  std::uint64_t owners_ = 0;  // The store's OwnersRevision as that began.

  volume::CacheCounts census_;
  IndexVersion edition_;
  std::uint64_t losses_ = 0;
  std::set<std::string> faults_;
  absl::Duration census_took_;
};

WarmReport PrewarmWorker::Echo(const node::VolumeSpec& spec) {
  WarmReport report;
  report.set_selection(spec.warm().selection());
  if (spec.options().contains("refresh-now")) {
    report.set_refresh_now(Printable(Trim(spec.options().at("refresh-now"))));
  }
  report.set_budget_bytes(spec.budget_bytes());
  report.set_slots(spec.warm().slots());
  return report;
}

void PrewarmWorker::Keep(const node::VolumeSpec& spec, const volume::AdmissionRequest& admission,
                         std::function<void()> on_listed) {
  throttle_.SetRate(spec.warm().bytes_per_second());
  WarmReport echo = Echo(spec);
  node::VolumeSpec essence = Essence(spec);
  const IndexVersion edition = IndexVersion::Of(volume_.index());

  const MutexLock lock(mutex_);
  const bool same_request = report_ && AnswerTheSame(*report_, echo);
  if (same_request && MessageDifferencer::Equals(essence, essence_)) return;
  essence_ = std::move(essence);
  if (!same_request) {
    if (edition.listed && !refresher_.Pending(echo.refresh_now()))
      echo.set_state(WarmReport::WARMING);
    report_ = std::move(echo);
  }
  std::exchange(shift_over_, {}).request_stop();
  threads_.Spawn([shift = std::make_shared<Shift>(*this, spec, admission, std::move(on_listed),
                                                  *report_, shift_over_.get_token())](
                     const std::stop_token&) { shift->Run(); });
}

void PrewarmWorker::Stop() {
  const MutexLock lock(mutex_);
  shift_over_.request_stop();
  report_.reset();
}

std::optional<WarmReport> PrewarmWorker::Report() const {
  const IndexVersion edition = IndexVersion::Of(volume_.index());
  const std::set<std::string> faults = FaultsOf(volume_.store());
  const MutexLock lock(mutex_);
  std::optional<WarmReport> report = report_;
  // What a refresh has brought, or a disk has taken with it, is yet to be counted.
  if (report && report->state() == WarmReport::DONE &&
      (edition != edition_ || !std::ranges::includes(faults_, faults)) &&
      report->selection() != Selection::kMetadata) {
    report->set_state(WarmReport::WARMING);
  }
  return report;
}

}  // namespace warmset::manager
