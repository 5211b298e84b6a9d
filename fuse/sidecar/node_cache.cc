#include "fuse/sidecar/node_cache.h"

#include <algorithm>

#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "fuse/sidecar/report.h"
#include "fuse/sidecar/tiers.h"

namespace warmset::sidecar {
namespace {

constexpr absl::Duration kDesiredStateLimit = absl::Seconds(10);

// A census that nobody is waiting for may take this share of one CPU.
constexpr double kCensusDuty = 0.02;

// The time that the controller has to hear of our caches, and say which claims still exist.
constexpr absl::Duration kRetainedNewsWithin = absl::Minutes(10);

std::size_t MemoryBudget() {
  return std::clamp(MemoryLimitBytes().value_or(UINT64_MAX) / 2, 48 * kMiB, 384 * kMiB);
}

std::vector<store::DiskOptions> DisksOf(const handover::ServerSetup& setup, const Config& config) {
  if (setup.cache_bytes() == 0) return FindDisks(config.tiers);
  return {{.path = StoreFolder(setup.state_folder()),
           .tier = "cache",
           .capacity_bytes = setup.cache_bytes(),
           .keep_free_bytes = 64 * kMiB}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<NodeCache>> NodeCache::Open(const handover::ServerSetup& setup,
                                                           Mounts& mounts) {
  ASSIGN_OR_RETURN(Config config, LoadConfig(setup.config_yaml(), setup.on_host()));
  std::unique_ptr<NodeCache> cache(new NodeCache(setup, std::move(config), mounts));
  auto store = store::Store::Open(DisksOf(setup, cache->config_), Clock::Real());
  if (!store.ok()) {
    cache->store_fault_ = store.status();
    if (!setup.on_host()) LogWarning("{}; serving with no cache", Message(store.status()));
    store = store::Store::Open({}, Clock::Real());
  }
  ASSIGN_OR_RETURN(cache->store_, std::move(store));
  cache->ChargeIndexes();
  return cache;
}

NodeCache::NodeCache(const handover::ServerSetup& setup, Config config, Mounts& mounts)
    : setup_(setup),
      config_(std::move(config)),
      shelf_(setup.state_folder(), setup.memory_folder()),
      mounts_(mounts),
      memory_(MemoryBudget()) {}

void NodeCache::Apply(const node::DesiredState& desired) {
  const MutexLock lock(mutex_);
  if (desired.revision() == desired_.revision()) return;
  desired_ = desired;
  for (const node::VolumeSpec& spec : desired.volumes()) {
    Entry& entry = entries_[spec.id()];
    entry.spec = spec;
    entry.fault = Update(entry);
  }
  applied_.NotifyAll();
}

// A volume that is open stays open, whatever is wrong with its new spec.
absl::Status NodeCache::Update(Entry& entry) {
  if (setup_.on_host()) RETURN_IF_ERROR(store_fault_);
  const std::string& id = entry.spec.id();
  ASSIGN_OR_RETURN(const Spec spec, ResolveSpec(entry.spec, config_));
  ASSIGN_OR_RETURN(Origins::Feed feed, origins_.Open(id, spec));
  entry.applicant = feed.applicant;

  store::Owner owner{.name = id, .in_use = true};
  if (entry.spec.budget_bytes() > 0) owner.budget_bytes = entry.spec.budget_bytes();
  store_->SetOwner(owner);

  if (entry.volume) {
    entry.volume->Reconfigure(spec.dataset.options);
    return absl::OkStatus();
  }
  const Dataset::Part& part = spec.dataset.parts[0];
  const std::shared_ptr<volume::Kernel> kernel = mounts_.KernelOf(id);
  ASSIGN_OR_RETURN(auto index, shelf_.Open(id, part.scope + " " + part.source.url.ToString(),
                                           kernel->HasMounts()));
  entry.volume = std::make_shared<volume::Volume>(
      volume::Volume::Options{.id = id, .scope = feed.scope, .dataset = spec.dataset.options},
      std::move(feed.origin), kernel, std::move(index),
      volume::Services{*store_, memory_, Clock::Real()});
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<volume::Volume>> NodeCache::Find(const std::string& id,
                                                                std::uint64_t revision) {
  const MutexLock lock(mutex_);
  while (desired_.revision() < std::max<std::uint64_t>(revision, 1) &&
         applied_.WaitFor(mutex_, kDesiredStateLimit)) {
  }
  const auto found = entries_.find(id);
  if (found == entries_.end())
    return Error(Code::kUnavailable, "volume {} is not on this node", id);
  Entry& entry = found->second;
  if (!entry.volume) entry.fault = Update(entry);
  if (!entry.volume) return entry.fault;
  return entry.volume;
}

absl::StatusOr<std::string> NodeCache::Prepare(const std::string& id, std::uint64_t revision,
                                               const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<volume::Volume> volume, Find(id, revision));
  const Entry entry = Entries()[id];
  RETURN_IF_ERROR(entry.fault);
  return Admit(*volume, entry.applicant, stop);
}

node::NodeReport NodeCache::Report(bool exact, const std::stop_token& stop) {
  if (exact) {
    store_->Flush();
    for (const auto& [id, entry] : Entries()) Count(entry, /*now=*/true, stop);
  }
  node::NodeReport report;
  report.set_server_restarts(setup_.restarts());
  const std::map<std::string, Entry> entries = Entries();
  for (const auto& [id, entry] : entries) {
    *report.add_volumes() = ReportVolume(id, entry.volume.get(), entry.census, entry.fault);
  }
  for (const std::string& id : shelf_.Ids()) {
    if (!entries.contains(id)) report.add_idle()->set_id(id);
  }
  for (const store::DiskReport& disk : store_->Report()) *report.add_disks() = ReportDisk(disk);
  if (!store_fault_.ok()) {
    *report.add_disks() = ReportDisk({.fault = std::string(Message(store_fault_))});
  }
  return report;
}

void NodeCache::Tidy(const std::stop_token& stop) {
  CloseUnwanted();
  ChargeIndexes();
  ExpireIdle();
  for (const auto& [id, entry] : Entries()) {
    if (!entry.volume) continue;
    // On failure, until the next time.
    entry.volume->DropRetired(/*erase=*/shelf_.Overlapping(id).empty()).IgnoreError();
    if (!setup_.on_host()) Count(entry, /*now=*/false, stop);
  }
}

void NodeCache::CloseUnwanted() {
  std::set<std::string> wanted;
  for (const auto& connection : mounts_.Live()) wanted.insert(connection->volume_id);

  // Closed under the lock, or the index could still be locked when the volume is wanted again.
  const MutexLock lock(mutex_);
  for (const node::VolumeSpec& spec : desired_.volumes()) wanted.insert(spec.id());
  std::erase_if(entries_, [&](const auto& named) {
    const auto& [id, entry] = named;
    if (wanted.contains(id) || entry.volume.use_count() > 1) return false;
    store_->SetOwner({.name = id});
    shelf_.Close(id);
    return true;
  });
}

void NodeCache::Count(const Entry& entry, bool now, const std::stop_token& stop) {
  if (!entry.volume) return;
  const absl::Time start = Clock::Real().Now();
  const std::pair revisions(store_->Revision(),
                            entry.volume->index().GetState().value_or(index::State()).revision);
  if (revisions == entry.census_revisions || (!now && start < entry.next_census)) return;
  const absl::StatusOr<volume::Census> census = TakeCensus(*entry.volume, Globs::All(), stop);
  if (!census.ok()) return;

  const MutexLock lock(mutex_);
  Entry& kept = entries_.at(entry.spec.id());  // Our share in its volume has kept it.
  kept.census = *census;
  kept.census_revisions = revisions;
  kept.next_census = start + (Clock::Real().Now() - start) / kCensusDuty;
}

void NodeCache::ExpireIdle() {
  std::vector<std::string> unclaimed;
  for (const std::string& id : shelf_.Ids()) {
    const MutexLock lock(mutex_);
    if (desired_.revision() == 0) return;  // Since the boot, nobody has said what is claimed.
    if (entries_.contains(id) || std::ranges::count(desired_.retained_ids(), id) > 0) {
      shelf_.NoteClaimed(id);
    } else {
      unclaimed.push_back(id);
    }
  }
  if (Clock::Real().Now() - started_ < std::min(config_.retain_for, kRetainedNewsWithin)) return;

  const auto expired = [&](const std::string& id) {
    return std::ranges::count(unclaimed, id) > 0 && shelf_.SinceClaimed(id) >= config_.retain_for;
  };
  for (const std::string& id : unclaimed) {
    // Blocks are charged to whoever fetched them, and others may be living on them.
    if (!expired(id) || !std::ranges::all_of(shelf_.Overlapping(id), expired)) continue;
    LogInfo("erasing the cache of {}, whose claim is gone", id);
    store_->Evict(id);
    const MutexLock lock(mutex_);
    if (!entries_.contains(id)) shelf_.Remove(id);
  }
}

void NodeCache::ChargeIndexes() {
  store_->SetOverhead(StoreFolder(setup_.state_folder()), shelf_.DiskBytes());
}

std::map<std::string, NodeCache::Entry> NodeCache::Entries() {
  const MutexLock lock(mutex_);
  return entries_;
}

}  // namespace warmset::sidecar
