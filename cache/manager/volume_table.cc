#include "cache/manager/volume_table.h"

#include <algorithm>

#include "cache/manager/budgets.h"
#include "cache/manager/store_owners.h"
#include "cache/write/writer.h"

namespace warmset::manager {
namespace {

constexpr absl::Duration kDesiredStateTimeout = absl::Seconds(10);

// Outside Kubernetes there is no controller, so derive the prewarm orders and the evictions from
// each volume's options.
node::DesiredState WithOrdersFromOptions(node::DesiredState desired) {
  for (node::VolumeSpec& spec : *desired.mutable_volumes()) {
    const auto options = ParseDatasetOptions({spec.options().begin(), spec.options().end()});
    if (!options.ok()) continue;
    (*desired.mutable_evictions())[spec.id()] = options->evict_now;
    if (options->prewarm.none()) continue;
    spec.mutable_warm()->set_selection(options->prewarm.text);
    spec.mutable_warm()->set_bytes_per_second(options->prewarm_bytes_per_second);
  }
  return desired;
}

// Call it after UpdateStoreOwners. Otherwise a prewarm could evict the data of a volume that the
// store does not yet know to be in use.
void UpdateBackgroundWork(const VolumeEntry& entry) {
  if (!entry.workers) return;
  entry.volume->FollowNewestListing();
  entry.workers->SetPrewarm(entry.spec, entry.admission, /*in_force=*/entry.error.ok());
}

}  // namespace

VolumeTable::~VolumeTable() {
  VolumeEntries closing;  // Destroyed after the lock is released, since that joins the workers.
  const MutexLock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.workers) entry.workers->StopPrewarm();
  }
  closing.swap(entries_);
}

void VolumeTable::Apply(const node::DesiredState& desired) {
  const MutexLock lock(mutex_);
  if (desired.revision() == desired_.revision()) return;
  desired_ = on_host_ ? WithOrdersFromOptions(desired) : desired;
  network_.SetIdentity(desired_.identity());
  ApplyDesired();
}

absl::Status VolumeTable::EditPinnedList(
    const std::string& id, const std::function<absl::Status(const std::string&)>& edit) {
  if (!on_host_) return Invalid("in a cluster, a claim's annotations say what is kept");
  const MutexLock edit_lock(pinned_lists_mutex_);
  RETURN_IF_ERROR(edit(indexes_.PinnedListPath(id)));
  const MutexLock lock(mutex_);
  ++pinned_revision_;
  ApplyDesired();
  return absl::OkStatus();
}

void VolumeTable::AddPinnedList(node::VolumeSpec& spec) {
  if (!indexes_.HasPinnedList(spec.id())) return;
  node::WarmOrder& order = *spec.mutable_warm();
  if (!SelectsData({order.selection()})) order.set_selection(std::string(Selection::kNoFiles));
  order.mutable_pinned()->set_list(indexes_.PinnedListPath(spec.id()));
  order.mutable_pinned()->set_revision(pinned_revision_);
}

void VolumeTable::ApplyDesired() {
  for (auto& [id, entry] : entries_) {
    entry.spec.clear_warm();
    entry.prewarm = {};
  }
  for (const node::VolumeSpec& spec : desired_.volumes()) {
    VolumeEntry& entry = entries_[spec.id()];
    entry.spec = spec;
    if (on_host_) AddPinnedList(entry.spec);
    entry.prewarm = Selection::Parse(entry.spec.warm().selection()).value_or(Selection());
    Configure(entry);
  }
  UpdateStoreOwners();
  for (const auto& [id, entry] : entries_) UpdateBackgroundWork(entry);
  applied_.NotifyAll();
}

void VolumeTable::RetryFailedPrewarms() {
  const MutexLock lock(mutex_);
  for (auto& [id, entry] : entries_) {
    if (entry.spec.has_warm() && !entry.error.ok()) Retry(entry);
  }
}

void VolumeTable::CloseUnwanted(
    const std::function<void(const std::string& id, OpenVolume&)>& before_closing) {
  VolumeEntries closing;
  {
    const MutexLock lock(mutex_);
    const std::set<std::string> wanted = Wanted();
    for (auto& [id, entry] : entries_) {
      if (wanted.contains(id)) continue;
      closing[id] = entry;
      // The table and `closing` hold two references; any other belongs to a FUSE session. Keep the
      // writer in the table until that session ends, so that the volume never gets a second writer.
      if (entry.writer.use_count() == 2) entry.writer.reset();
      entry.workers.reset();
    }
  }
  for (auto& [id, entry] : closing) {
    entry.workers.reset();
    if (entry.volume) before_closing(id, *entry.volume);
  }
  closing.clear();

  // Closed under the lock, or the index could still be locked when the volume is wanted again.
  const MutexLock lock(mutex_);
  const std::set<std::string> wanted = Wanted();
  std::erase_if(entries_, [&](const auto& row) {
    const auto& [id, entry] = row;
    if (wanted.contains(id) || entry.workers || entry.volume.use_count() > 1) return false;
    if (entry.volume) indexes_.Close(id);
    store_.SetOwner({.name = id});
    return true;
  });
  UpdateStoreOwners();
}

absl::StatusOr<VolumeEntry> VolumeTable::Find(const std::string& id, std::uint64_t revision) {
  const MutexLock lock(mutex_);
  while (desired_.revision() < std::max<std::uint64_t>(revision, 1) &&
         applied_.WaitFor(mutex_, kDesiredStateTimeout)) {
  }
  const auto found = entries_.find(id);
  if (found == entries_.end()) {
    return Error(Code::kUnavailable, "volume {} is not on this node", id);
  }
  VolumeEntry& entry = found->second;
  if (!entry.volume) Retry(entry);
  // With kUnsentFiles, what is open is an earlier volume of the same name.
  if (!entry.volume || ReasonOf(entry.error) == Reason::kUnsentFiles) return entry.error;
  return entry;
}

std::optional<peer::ServedVolume> VolumeTable::FindForPeers(const std::string& id) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || !found->second.workers) return std::nullopt;
  return found->second.volume->ForPeers();
}

void VolumeTable::IfAbsent(const std::string& id, const std::function<void()>& action) {
  const MutexLock lock(mutex_);
  if (!entries_.contains(id)) action();
}

VolumeEntries VolumeTable::Entries() {
  const MutexLock lock(mutex_);
  return entries_;
}

std::map<std::string, std::shared_ptr<OpenVolume>> VolumeTable::OpenVolumes() {
  const MutexLock lock(mutex_);
  std::map<std::string, std::shared_ptr<OpenVolume>> volumes;
  for (const auto& [id, entry] : entries_) {
    if (entry.volume) volumes[id] = entry.volume;
  }
  return volumes;
}

LiveVolumes VolumeTable::Live() {
  const MutexLock lock(mutex_);
  LiveVolumes live{.retained = {desired_.retained_ids().begin(), desired_.retained_ids().end()}};
  for (const auto& [id, entry] : entries_) {
    LiveVolumes::InUse& in_use = live.in_use[id];
    in_use.prewarms_data = SelectsData(entry.prewarm);
    in_use.slots = SlotsToKeep(entry.spec.warm().slots());
    if (!entry.volume) continue;
    in_use.files = entry.volume->Files();
    if (volume::Inventory selected = entry.workers ? entry.workers->Selected() : nullptr) {
      in_use.prewarmed_files = entry.volume->KeepOpenFor(std::move(selected));
    } else if (entry.prewarm.list.empty() && !entry.spec.warm().has_pinned()) {
      in_use.prewarmed_files = entry.volume->Files(entry.prewarm.globs);
    }
  }
  return live;
}

std::optional<std::map<std::string, std::string>> VolumeTable::Evictions() {
  const MutexLock lock(mutex_);
  if (desired_.revision() == 0) return std::nullopt;
  return std::map<std::string, std::string>(desired_.evictions().begin(),
                                            desired_.evictions().end());
}

void VolumeTable::Configure(VolumeEntry& entry) {
  std::optional<std::string> evict_now;
  const auto found = desired_.evictions().find(entry.spec.id());
  if (found != desired_.evictions().end()) evict_now = found->second;
  entry.error = opener_.Configure(entry, evict_now);
}

void VolumeTable::Retry(VolumeEntry& entry) {
  Configure(entry);
  UpdateStoreOwners();
  UpdateBackgroundWork(entry);
}

void VolumeTable::UpdateStoreOwners() {
  if (desired_.revision() == 0) return;  // Volumes that we have not heard of may be about to open.
  std::map<std::string, std::uint64_t> budgets;
  for (const auto& [id, budget] : BudgetsOf(entries_)) budgets[id] = budget.bytes;
  index_limits_.SetBudgets(std::move(budgets));
  for (auto& [id, entry] : entries_) {
    if (entry.volume) entry.index_bytes = entry.volume->IndexBytes();
  }
  const std::set<std::string> mounted = mounts_.MountedVolumes();
  for (const auto& [id, owner] : StoreOwners(entries_, indexes_.AllMetadata(), mounted)) {
    store_.SetOwner(owner);
  }
}

std::set<std::string> VolumeTable::Wanted() {
  std::set<std::string> ids = mounts_.MountedVolumes();
  for (const node::VolumeSpec& spec : desired_.volumes()) ids.insert(spec.id());
  for (const auto& [id, entry] : entries_) {
    if (entry.writer && entry.writer->HasWork()) ids.insert(id);
  }
  return ids;
}

}  // namespace warmset::manager
