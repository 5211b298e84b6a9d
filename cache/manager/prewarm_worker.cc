#include "cache/manager/prewarm_worker.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <deque>

#include "base/backoff.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/text.h"
#include "base/warm_report.h"
#include "cache/manager/report.h"
#include "cache/manager/spec.h"
#include "cache/volume/file_set.h"
#include "cache/volume/prewarm.h"

namespace warmset::manager {
namespace {

using google::protobuf::util::MessageDifferencer;
using node::WarmReport;

// A poll reads a few counters and one row of the index.
constexpr absl::Duration kProgressPollInterval = absl::Milliseconds(250);

// The share of one CPU that may go to recounting, while others' data is being evicted.
constexpr double kRecountTimeShare = 0.1;

// After running out of space, retry once this much more is free.
constexpr std::uint64_t kNewRoomBytes = 4 * kMiB;

// Restoring an archived object takes hours, and no listing shows when it is done.
constexpr absl::Duration kUnreadableRetryDelay = absl::Hours(1);

constexpr absl::Duration kRateWindow = absl::Seconds(5);

// What a task depends on in a spec, besides the request that its report names.
node::VolumeSpec TaskSettings(const node::VolumeSpec& spec) {
  node::VolumeSpec settings;
  *settings.mutable_keys() = spec.keys();
  *settings.mutable_warm()->mutable_pinned() = spec.warm().pinned();
  for (const char* key : {"refresh", "as-of", "expect"}) {
    if (spec.options().contains(key)) (*settings.mutable_options())[key] = spec.options().at(key);
  }
  return settings;
}

bool IsSameRequest(const WarmReport& one, const WarmReport& other) {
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

std::set<std::string> DiskFaults(const store::Store& store) {
  std::set<std::string> faults;
  for (const store::DiskReport& disk : store.Report()) {
    if (!disk.fault.empty()) faults.insert(disk.path + ": " + disk.fault);
  }
  return faults;
}

// The rate at which a count has grown lately, per second.
class RateMeter {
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
class PrewarmWorker::Task {
 public:
  Task(PrewarmWorker& worker, const node::VolumeSpec& spec, volume::AdmissionRequest admission,
       std::function<void()> on_listed, WarmReport report, std::stop_token stop)
      : worker_(worker),
        index_(worker.dependencies_.index),
        origin_(worker.dependencies_.origin),
        lister_(worker.dependencies_.lister),
        fetcher_(worker.dependencies_.fetcher),
        admission_(worker.dependencies_.admission),
        store_(worker.dependencies_.store),
        follows_origin_(FollowsOrigin(spec)),
        slots_(SlotsToKeep(spec.warm().slots())),
        pinned_list_(spec.warm().pinned().list()),
        request_(std::move(admission)),
        on_listed_(std::move(on_listed)),
        stop_(std::move(stop)),
        report_(std::move(report)) {
    request_.refresh = false;  // Only pods refresh on start. Warm data needs no origin.
  }

  void Run() {
    const absl::StatusOr<Selection> selection = Selection::Parse(report_.selection());
    if (!selection.ok()) return Publish(WarmReport::FAILED, selection.status());
    selection_ = *selection;

    while (!stop_.stop_requested()) {
      const absl::Status status = Attempt();
      if (status == unmatched_ && std::exchange(confinement_, nullptr)) evicted_unselected_ = false;
      if (status.ok()) {
        backoff_.Reset();
        Publish(WarmReport::DONE);
        SleepUntil(count_duration_ / kRecountTimeShare, [&] { return Changed(); });
      } else if (no_room_) {
        Publish(WarmReport::NO_ROOM, WithReason(status, Reason::kNoRoom));
        AwaitRoom();
      } else {
        Publish(WarmReport::FAILED, status);
        // Everything else is on disk then, and is fetched again if it is lost.
        const bool only_unreadable =
            (origin::IsUnreadable(status) || status == unmatched_) && counts_.bytes > 0;
        const absl::Time retry =
            Clock::Real().Now() + (only_unreadable ? kUnreadableRetryDelay : backoff_.Next());
        SleepUntil(only_unreadable ? count_duration_ / kRecountTimeShare : absl::ZeroDuration(),
                   [&] {
                     return Clock::Real().Now() >= retry || IndexVersion::Of(index_) != version_ ||
                            (only_unreadable && Changed());
                   });
      }
    }
  }

 private:
  // OK if a count finds all of the selection on disk.
  absl::Status Attempt() {
    no_room_ = false;
    owners_revision_ = store_.OwnersRevision();
    version_ = IndexVersion::Of(index_);
    RETURN_IF_ERROR(List());
    RETURN_IF_ERROR(Count());
    if (counts_.files == 0 && unmatched_.ok() && pinned_list_.empty() &&
        selection_.text != Selection::kAll && selection_.text != Selection::kMetadata) {
      return Error(Code::kNotFound, Reason::kNoMatch, "no file matches {}", Quote(selection_.text));
    }

    // A refresh or an eviction can undo some of a round, so go on while rounds make progress.
    for (bool relisted = false; Missing() > 0;) {
      const std::uint64_t missing = Missing();
      const IndexVersion version = version_;
      // Until its own slots are on disk, readers must not fill the cache with other slots.
      if (!slots_.all()) confinement_ = fetcher_.RestrictToSlots(slots_);
      const absl::Status cause = Fetch();
      // The listing is out of date: a file in it has since been replaced or deleted.
      if (origin::IsVersionGone(cause) && follows_origin_ && !std::exchange(relisted, true)) {
        RETURN_IF_ERROR(lister_.Refresh(absl::InfiniteDuration(), stop_));
      }
      RETURN_IF_ERROR(Count());
      if (Missing() == 0 || version_ != version) continue;
      if (IsOutOfSpace(cause) && EvictUnselected()) continue;
      no_room_ = IsOutOfSpace(cause);
      RETURN_IF_ERROR(cause);
      if (Missing() >= missing)
        return absl::InternalError(
            "prewarm is making no progress: blocks are missing again after being written; check "
            "the cache disk");
    }
    return unmatched_;
  }

  absl::Status AddListInVolume(volume::FileSet& set) {
    ASSIGN_OR_RETURN(const std::optional<fetch::SourceObject> file, set.AddFile(selection_.list));
    if (!file) return absl::OkStatus();
    volume::PathList list = volume::ListInVolume(selection_.list, store_, fetcher_, *file, stop_);
    list.roots = worker_.dependencies_.roots;
    absl::Status status = set.AddList(list);
    // The attempt that follows the new listing then finds the list's new version.
    if (origin::IsVersionGone(status) && follows_origin_)
      RETURN_IF_ERROR(lister_.Refresh(absl::InfiniteDuration(), stop_));
    return status;
  }

  absl::Status Select() {
    volume::FileSet set(index_, origin_, stop_);
    RETURN_IF_ERROR(set.AddGlobs(selection_.globs));
    if (!selection_.list.empty()) RETURN_IF_ERROR(AddListInVolume(set));
    if (!pinned_list_.empty()) {
      ASSIGN_OR_RETURN(const Fd file, OpenFile(pinned_list_, O_RDONLY));
      RETURN_IF_ERROR(
          set.AddList(volume::PathList::InFile(pinned_list_, file), /*may_be_missing=*/true));
    }
    files_ = set.Files();
    unmatched_ = set.Unmatched();
    selected_version_ = version_;
    const MutexLock lock(worker_.mutex_);
    if (!stop_.stop_requested()) worker_.selected_ = files_;
    return absl::OkStatus();
  }

  absl::Status List() {
    if (!admitted_) RETURN_IF_ERROR(admission_.Admit(request_, stop_).status());
    admitted_ = true;
    if (on_listed_ && had_listing_ && follows_origin_) {
      // If the origin is down, use the saved listing, as a starting pod would.
      const absl::Status status = lister_.Refresh(absl::InfiniteDuration(), stop_);
      if (!origin::IsTransient(status)) RETURN_IF_ERROR(status);
    }
    RETURN_IF_ERROR(lister_.AwaitListing(absl::InfiniteDuration(), stop_));
    if (on_listed_) std::exchange(on_listed_, nullptr)();
    while (const auto pending = worker_.refresher_.Pending(report_.refresh_now())) {
      RETURN_IF_ERROR(*pending);
      if (!Clock::Real().SleepFor(kProgressPollInterval / 5, stop_))
        return absl::CancelledError("stopped");
    }
    return absl::OkStatus();
  }

  absl::Status Count() {
    const absl::Time began = Clock::Real().Now();
    loss_revision_ = store_.LossRevision();
    faults_ = DiskFaults(store_);
    version_ = IndexVersion::Of(index_);
    if (selection_.text != Selection::kMetadata) {
      if (version_ != selected_version_) RETURN_IF_ERROR(Select());
      ASSIGN_OR_RETURN(counts_, volume::CountCached(store_, files_, stop_, slots_));
    }
    count_duration_ = Clock::Real().Now() - began;
    return absl::OkStatus();
  }

  absl::Status Fetch() {
    // A retry keeps reporting the last failure until it makes progress.
    const bool retrying =
        report_.state() == WarmReport::NO_ROOM || report_.state() == WarmReport::FAILED;
    const volume::CacheCounts before = counts_;
    RateMeter meter;
    const auto on_progress = [&](const volume::CacheCounts& now) {
      const std::uint64_t rate = meter.Observe(now.cached_bytes);
      if (retrying && now.cached_bytes == before.cached_bytes) return;
      if (now.cached_bytes > before.cached_bytes) backoff_.Reset();
      counts_ = now;
      Publish(WarmReport::WARMING, absl::OkStatus(), rate);
    };
    return volume::FetchMissing(store_, fetcher_, {files_, slots_, &worker_.throttle_}, before,
                                on_progress, stop_);
  }

  // Blocks that readers cached outside the selection are protected along with it, and may take its
  // room. They are evicted only once, or readers would fetch them again and again. True if there
  // were any.
  bool EvictUnselected() {
    const bool everything = selection_.text == Selection::kAll && slots_.all();
    if (everything || std::exchange(evicted_unselected_, true)) return false;
    const std::uint64_t losses = store_.LossRevision();
    worker_.evict_unselected_(stop_);
    return store_.LossRevision() != losses;
  }

  void AwaitRoom() {
    const absl::Time not_before = Clock::Real().Now() + backoff_.Next();
    const std::uint64_t free_bytes = FreeBytes(store_);
    SleepUntil(absl::ZeroDuration(), [&] {
      if (store_.OwnersRevision() != owners_revision_ || IndexVersion::Of(index_) != version_)
        return true;
      return Clock::Real().Now() >= not_before &&
             (Changed() || FreeBytes(store_) >= free_bytes + kNewRoomBytes);
    });
  }

  void SleepUntil(absl::Duration at_least, const std::function<bool()>& done) {
    const absl::Time earliest = Clock::Real().Now() + at_least;
    while (Clock::Real().SleepFor(kProgressPollInterval, stop_) &&
           (Clock::Real().Now() < earliest || !done())) {
    }
  }

  // Since the last count.
  bool Changed() const {
    return store_.LossRevision() != loss_revision_ || DiskFaults(store_) != faults_ ||
           IndexVersion::Of(index_) != version_;
  }

  std::uint64_t Missing() const { return counts_.bytes - counts_.cached_bytes; }

  void Publish(WarmReport::State state, const absl::Status& cause = absl::OkStatus(),
               std::uint64_t bytes_per_second = 0) {
    report_.set_state(state);
    SetCause(cause, report_);
    report_.set_files(counts_.files);
    report_.set_bytes(counts_.bytes + counts_.bytes_elsewhere);
    report_.set_bytes_elsewhere(counts_.bytes_elsewhere);
    report_.set_cached_bytes(counts_.cached_bytes);
    report_.set_bytes_per_second(bytes_per_second);
    const MutexLock lock(worker_.mutex_);
    if (stop_.stop_requested()) return;
    worker_.report_ = report_;
    worker_.version_ = version_;
    worker_.faults_ = faults_;
  }

  PrewarmWorker& worker_;
  index::Index& index_;
  const origin::Origin& origin_;
  index::Lister& lister_;
  fetch::Fetcher& fetcher_;
  volume::Admission& admission_;
  store::Store& store_;
  const bool follows_origin_;
  const Slots slots_;
  const std::string pinned_list_;
  const bool had_listing_ = IndexVersion::Of(index_).listed;
  volume::AdmissionRequest request_;
  std::function<void()> on_listed_;
  const std::stop_token stop_;
  WarmReport report_;
  Selection selection_;
  volume::Inventory files_;
  absl::Status unmatched_;
  IndexVersion selected_version_;  // Of the index from which those two were worked out.
  Backoff backoff_{absl::Seconds(1), absl::Minutes(1)};
  bool admitted_ = false;
  bool evicted_unselected_ = false;
  std::shared_ptr<const void> confinement_;
  bool no_room_ = false;               // The last attempt ended because the store was full.
  std::uint64_t owners_revision_ = 0;  // The store's OwnersRevision when that attempt began.

  volume::CacheCounts counts_;
  IndexVersion version_;
  std::uint64_t loss_revision_ = 0;
  std::set<std::string> faults_;
  absl::Duration count_duration_;
};

WarmReport PrewarmWorker::BlankReport(const node::VolumeSpec& spec) {
  WarmReport report;
  report.set_selection(spec.warm().selection());
  if (spec.options().contains("refresh-now")) {
    report.set_refresh_now(Printable(Trim(spec.options().at("refresh-now"))));
  }
  report.set_budget_bytes(spec.budget_bytes());
  if (const auto options = ParseDatasetOptions({spec.options().begin(), spec.options().end()});
      options.ok()) {
    report.set_pin(FormatPin(options->pin));
  }
  report.set_slots(spec.warm().slots());
  return report;
}

void PrewarmWorker::Start(const node::VolumeSpec& spec, const volume::AdmissionRequest& admission,
                          std::function<void()> on_listed) {
  throttle_.SetRate(spec.warm().bytes_per_second());
  WarmReport blank = BlankReport(spec);
  node::VolumeSpec settings = TaskSettings(spec);
  const IndexVersion version = IndexVersion::Of(dependencies_.index);

  const MutexLock lock(mutex_);
  const bool same_request = report_ && IsSameRequest(*report_, blank);
  if (same_request && MessageDifferencer::Equals(settings, task_settings_)) return;
  task_settings_ = std::move(settings);
  // The controller adds `expect` once it has the first fingerprint, and that undoes no progress.
  if (same_request && (report_->state() != WarmReport::FAILED || report_->pin() == blank.pin())) {
    report_->set_pin(blank.pin());
  } else {
    if (version.listed && !refresher_.Pending(blank.refresh_now()))
      blank.set_state(WarmReport::WARMING);
    report_ = std::move(blank);
  }
  selected_ = nullptr;
  std::exchange(stop_task_, {}).request_stop();
  threads_.Spawn([task = std::make_shared<Task>(*this, spec, admission, std::move(on_listed),
                                                *report_, stop_task_.get_token())](
                     const std::stop_token&) { task->Run(); });
}

void PrewarmWorker::Stop() {
  const MutexLock lock(mutex_);
  stop_task_.request_stop();
  report_.reset();
  selected_ = nullptr;
}

volume::Inventory PrewarmWorker::Selected() const {
  const MutexLock lock(mutex_);
  return selected_;
}

std::optional<WarmReport> PrewarmWorker::Report() const {
  const IndexVersion version = IndexVersion::Of(dependencies_.index);
  const std::set<std::string> faults = DiskFaults(dependencies_.store);
  const MutexLock lock(mutex_);
  std::optional<WarmReport> report = report_;
  // Files that a refresh added, or blocks that a failed disk lost, have not been counted yet.
  if (report && IsComplete(*report) &&
      (version != version_ || !std::ranges::includes(faults_, faults)) &&
      report->selection() != Selection::kMetadata) {
    report->set_state(WarmReport::WARMING);
  }
  return report;
}

}  // namespace warmset::manager
