#include "cache/manager/manager.h"

#include <algorithm>

#include "base/config/units.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "cache/manager/report.h"
#include "cache/manager/tiers.h"
#include "cache/write/writer.h"

namespace warmset::manager {
namespace {

constexpr absl::Duration kDesiredStateLimit = absl::Seconds(10);

constexpr absl::Duration kSlowChoresEvery = absl::Seconds(2);

std::size_t MemoryBudget() {
  return std::clamp(MemoryLimitBytes().value_or(UINT64_MAX) / 2, 64 * kMiB, 512 * kMiB);
}

std::vector<store::DiskOptions> DisksOf(const handover::ServerSetup& setup, const Config& config) {
  if (setup.cache_bytes() == 0) return FindDisks(config.tiers);
  return {{.path = StoreDirectory(setup.state_folder()),
           .tier = "cache",
           .capacity_bytes = setup.cache_bytes(),
           .keep_free_bytes = 64 * kMiB}};
}

// On a host there is no controller, and a volume's own options are its orders.
node::DesiredState WithOwnOrders(node::DesiredState desired) {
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

std::vector<std::string> ReachOf(const Dataset& dataset) {
  std::vector<std::string> reach;
  for (const Dataset::Part& part : dataset.parts) {
    std::string& text = reach.emplace_back(part.scope + " " + part.source.url.ToString());
    if (!text.ends_with('/')) text += '/';
  }
  return reach;
}

// `client` may be null.
void FollowListing(volume::Volume& volume, const peer::PeerClient* client) {
  const std::uint64_t newest = client == nullptr ? 0 : client->NewestStamp();
  if (newest == 0) return;
  const index::State state = volume.index().GetState().value_or(index::State());
  if (state.listed && state.stamp < newest) volume.lister().Follow();
}

bool OverlapsAnother(const std::map<std::string, IndexRegistry::VolumeMetadata>& cards,
                     const std::string& id) {
  const auto own = cards.find(id);
  return own != cards.end() && std::ranges::any_of(cards, [&](const auto& other) {
           return other.first != id && other.second.Overlaps(own->second);
         });
}

}  // namespace

NodeCache::Staff::Staff(NodeCache& cache, const std::string& id, volume::Volume& volume)
    : refresher(volume, cache.indexes_.CardOf(id).refresh_now,
                [&cache, id](const std::string& value) {
                  cache.indexes_.Edit(
                      id, [&](IndexRegistry::VolumeMetadata& card) { card.refresh_now = value; });
                }),
      keeper(volume, refresher, [&cache, id](const std::stop_token& stop) {
        cache.reclaimer_.Evict(id, cache.TakeClaims(), stop).IgnoreError();
      }) {}

absl::StatusOr<std::unique_ptr<NodeCache>> NodeCache::Open(const handover::ServerSetup& setup,
                                                           Mounts& mounts) {
  ASSIGN_OR_RETURN(Config config, LoadConfig(setup.config_yaml(), setup.on_host()));
  const std::vector<store::DiskOptions> disks = DisksOf(setup, config);
  auto store = store::Store::Open(disks, Clock::Real());
  const absl::Status fault = store.status();
  if (!fault.ok()) {
    if (!setup.on_host()) LogWarning("{}; serving with no cache", Message(fault));
    store = store::Store::Open({}, Clock::Real());
    RETURN_IF_ERROR(store.status());
  }
  return std::unique_ptr<NodeCache>(new NodeCache(setup, std::move(config), mounts,
                                                  StagingDirectories(disks, setup.state_folder()),
                                                  *std::move(store), fault));
}

NodeCache::NodeCache(const handover::ServerSetup& setup, Config config, Mounts& mounts,
                     StagingDirectories staging, std::unique_ptr<store::Store> store,
                     absl::Status store_fault)
    : setup_(setup),
      config_(std::move(config)),
      mounts_(mounts),
      staging_(std::move(staging)),
      memory_(MemoryBudget()),
      store_(std::move(store)),
      store_fault_(std::move(store_fault)),
      indexes_(setup.state_folder(), setup.memory_folder()),
      tallies_(*store_, indexes_),
      reclaimer_(*store_, indexes_, config_.retain_for) {
  ChargeIndexes();
  if (!setup.peer_address().empty()) ServePeers();
}

void NodeCache::ServePeers() {
  absl::StatusOr<Fd> listener = ListenTcp(setup_.peer_address());
  if (!listener.ok()) return LogWarning("{}; serving no other node", Message(listener.status()));
  peer_address_ = AddressOf(*listener).value_or("");
  peer_server_.emplace(*std::move(listener), network_,
                       volume::Services{*store_, memory_, Clock::Real()},
                       peer::Server::Lookups{std::bind_front(&IndexRegistry::RootsOf, &indexes_),
                                             std::bind_front(&NodeCache::FindOpen, this)});
}

peer::Server::Open NodeCache::FindOpen(const std::string& id) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  // One that is being closed must not be kept open by other nodes.
  if (found == entries_.end() || !found->second.staff) return {};
  return {found->second.volume, found->second.client};
}

NodeCache::~NodeCache() {
  peer_server_.reset();
  std::map<std::string, Entry> closing;  // Outlives the lock.
  const MutexLock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.staff) entry.staff->keeper.Stop();
  }
  closing.swap(entries_);
}

void NodeCache::Apply(const node::DesiredState& desired) {
  const MutexLock lock(mutex_);
  if (desired.revision() == desired_.revision()) return;
  desired_ = setup_.on_host() ? WithOwnOrders(desired) : desired;
  network_.SetIdentity(desired_.identity());
  for (auto& [id, entry] : entries_) {
    entry.spec.clear_warm();
    entry.warm = {};
  }
  for (const node::VolumeSpec& spec : desired_.volumes()) {
    Entry& entry = entries_[spec.id()];
    entry.spec = spec;
    entry.warm = Selection::Parse(spec.warm().selection()).value_or(Selection());
    entry.fault = Configure(entry);
  }
  // In this order, or a keeper could take room from a volume that is yet to be declared.
  DeclareOwners();
  for (const auto& [id, entry] : entries_) Instruct(entry);
  applied_.NotifyAll();
}

void NodeCache::Update(Entry& entry) {
  entry.fault = Configure(entry);
  DeclareOwners();
  Instruct(entry);
}

// A volume that is open stays open, whatever is wrong with its new spec.
absl::Status NodeCache::Configure(Entry& entry) {
  if (setup_.on_host()) RETURN_IF_ERROR(store_fault_);
  const std::string& id = entry.spec.id();
  if (entry.client) entry.client->Set(entry.spec.circle());
  ASSIGN_OR_RETURN(const Spec spec, ResolveSpec(entry.spec, config_));
  const DatasetOptions& options = spec.dataset.options;
  // A cache that `warmset mount` was given by a flag stands in for every tier.
  if (setup_.cache_bytes() == 0) entry.tier = options.tier;
  ASSIGN_OR_RETURN(Origins::VolumeOrigin result, origins_.Open(id, spec));
  entry.admission = result.admission;
  entry.writable = spec.dataset.writable;
  entry.prewarm_bytes_per_second = options.prewarm_bytes_per_second;

  const std::map<std::string, std::string> written(entry.spec.options().begin(),
                                                   entry.spec.options().end());
  if (!entry.volume) {
    RETURN_IF_ERROR(OpenVolume(entry, spec.dataset, std::move(result)));
  } else if (written != entry.options) {
    entry.volume->Reconfigure(options);
  }
  if (entry.spec.asks_to_write() && !entry.writer) RETURN_IF_ERROR(OpenWriter(entry));
  if (entry.writer) entry.writer->Reconfigure(options);
  entry.options = written;
  if (!entry.staff) entry.staff = std::make_shared<Staff>(*this, id, *entry.volume);
  entry.staff->refresher.Set(options.refresh, options.refresh_now);
  return absl::OkStatus();
}

absl::Status NodeCache::OpenVolume(Entry& entry, const Dataset& dataset,
                                   Origins::VolumeOrigin result) {
  const std::string& id = entry.spec.id();
  const std::shared_ptr<volume::Kernel> kernel = mounts_.KernelOf(id);
  ASSIGN_OR_RETURN(auto index, indexes_.Open(id, kernel->HasMounts()));
  const bool listed = IndexVersion::Of(*index).listed;
  const auto& evictions = desired_.evictions();
  const std::string evict_now =
      evictions.contains(id) ? evictions.at(id) : dataset.options.evict_now;
  indexes_.Edit(id, [&](IndexRegistry::VolumeMetadata& card) {
    if (card.reach.empty()) card.evict_now = evict_now;  // It was not meant for what comes now.
    if (!listed) card.refresh_now = dataset.options.refresh_now;  // The first listing will do.
    card.dataset_id = dataset.id;
    card.reach = ReachOf(dataset);
    card.roots.clear();
    for (const auto& part : result.admission.parts) card.roots.push_back(part.origin->Locate(""));
    card.given_up = false;
  });
  if (!setup_.on_host()) {
    entry.client = std::make_shared<peer::PeerClient>(network_, result.origin);
    entry.client->Set(entry.spec.circle());
  }
  entry.volume = std::make_shared<volume::Volume>(
      volume::Volume::Options{
          .id = id,
          .dataset = dataset.options,
          .peers = entry.client,
          // Another node's listing could be older than our own writes.
          .lenders = dataset.writable ? nullptr : entry.client,
          .saved_listing_will_do = !dataset.writable && SavedListingWillDo(entry.spec),
          .writable = dataset.writable},
      std::move(result.origin), kernel, std::move(index),
      volume::Services{*store_, memory_, Clock::Real()});
  return absl::OkStatus();
}

absl::Status NodeCache::OpenWriter(Entry& entry) {
  const std::string& id = entry.spec.id();
  const StagingDirectories::Choice place = staging_.For(id);
  ASSIGN_OR_RETURN(entry.writer, writing::Writer::Open(
                                     entry.volume, {.staging_directory = place.directory,
                                                    .keep_free_bytes = place.keep_free_bytes,
                                                    .store_path = place.store_path,
                                                    .overlaps = [this, id] {
                                                      return OverlapsAnother(indexes_.Cards(), id);
                                                    }}));
  return absl::OkStatus();
}

void NodeCache::DeclareOwners() {
  if (desired_.revision() == 0) return;  // Those that we have not heard of may be about to be used.
  const std::set<std::string> mounted = Mounted();
  const std::map<std::string, IndexRegistry::VolumeMetadata> cards = indexes_.Cards();
  std::map<std::string, store::Owner> owners;
  for (const auto& [id, card] : cards) owners[id];
  for (const auto& [id, entry] : entries_) {
    store::Owner& owner = owners[id];
    owner.in_use = mounted.contains(id) || entry.warm.none();
    owner.kept |= SelectsData(entry.warm);
    owner.tier = entry.tier;
    if (entry.spec.budget_bytes() > 0) owner.budget_bytes = entry.spec.budget_bytes();

    // What a claim within this one has fetched is this one's to keep, since it is not fetched
    // twice.
    const auto own = cards.find(id);
    if (entry.warm.text != Selection::kAll || own == cards.end()) continue;
    for (const auto& [other, card] : cards) owners[other].kept |= own->second.Covers(card);
  }
  for (auto& [id, owner] : owners) {
    owner.name = id;
    store_->SetOwner(owner);
  }
}

void NodeCache::Instruct(const Entry& entry) {
  if (!entry.staff) return;
  FollowListing(*entry.volume, entry.client.get());
  const auto note = [this, id = entry.spec.id(), selection = entry.spec.warm().selection()] {
    indexes_.Edit(id, [&](IndexRegistry::VolumeMetadata& card) { card.listed_for = selection; });
  };
  if (entry.spec.has_warm() && entry.fault.ok()) {
    const bool old = indexes_.CardOf(entry.spec.id()).listed_for == entry.spec.warm().selection();
    entry.staff->keeper.Keep(entry.spec, entry.admission, old ? nullptr : std::function(note));
  } else {
    entry.staff->keeper.Stop();
    if (!entry.spec.has_warm()) note();
  }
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
  if (!entry.volume) Update(entry);
  if (!entry.volume) return entry.fault;
  return entry.volume;
}

absl::StatusOr<std::string> NodeCache::Prepare(const std::string& id, std::uint64_t revision,
                                               const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<volume::Volume> volume, Find(id, revision));
  const Entry entry = Entries()[id];
  RETURN_IF_ERROR(entry.fault);
  return Admit(*volume, entry.admission, stop);
}

absl::Status NodeCache::Prewarm(const std::string& id, const Globs& selection,
                                const volume::OnProgress& on_progress,
                                const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<volume::Volume> volume, Find(id));
  fetch::Throttle throttle(Clock::Real());
  throttle.SetRate(Entries()[id].prewarm_bytes_per_second);
  return volume::Prewarm(*volume, selection, on_progress, stop, &throttle);
}

node::NodeReport NodeCache::Report(bool exact, const std::stop_token& stop) {
  if (exact) store_->Flush();
  const std::map<std::string, Entry> entries = Entries();
  const std::set<std::string> mounted = Mounted();
  node::NodeReport report;
  report.set_server_restarts(setup_.restarts());
  report.set_peer_address(peer_address_);
  for (const auto& [id, entry] : entries) {
    // In this order, the keeper speaks for no older a listing than is named, and the volume's
    // figures are no older than what it says.
    const index::State named =
        entry.volume ? entry.volume->index().GetState().value_or(index::State()) : index::State();
    std::optional<node::WarmReport> warm =
        entry.staff ? entry.staff->keeper.Report() : std::nullopt;
    if (entry.spec.has_warm() && !entry.fault.ok()) {
      warm = PrewarmWorker::Echo(entry.spec);
      warm->set_state(node::WarmReport::FAILED);
      warm->set_cause(Printable(Message(entry.fault)));
    }
    if (exact && entry.volume) tallies_.CountOpen(id, *entry.volume, /*now=*/true, stop);
    node::VolumeReport& volume = *report.add_volumes() = ReportVolume(
        id, entry.volume.get(), tallies_.Of(id).value_or(volume::CacheCounts()), entry.fault);
    volume.set_dataset_id(indexes_.CardOf(id).dataset_id);
    volume.set_listing_stamp(named.stamp);
    volume.set_listing_digest(named.digest);
    volume.set_mounted(mounted.contains(id));
    volume.set_claim_namespace(entry.spec.claim_namespace());
    volume.set_claim_name(entry.spec.claim_name());
    volume.set_writable(entry.writable);
    if (entry.writer) AddWrites(entry.writer->GetReport(), volume);
    if (warm) *volume.mutable_warm() = *std::move(warm);
  }
  for (const auto& [id, card] : indexes_.Cards()) {
    if (!entries.contains(id)) *report.add_idle() = ReportIdle(id, card, tallies_.Of(id));
  }
  for (const store::DiskReport& disk : store_->Report()) *report.add_disks() = ReportDisk(disk);
  if (!store_fault_.ok()) {
    *report.add_disks() = ReportDisk({.fault = std::string(Message(store_fault_))});
  }
  return report;
}

void NodeCache::Tidy(const std::stop_token& stop) {
  const bool slow_too = Clock::Real().Now() >= next_slow_chores_;
  CloseUnwanted(stop);
  Reclaim(/*expire=*/slow_too, stop);
  if (!setup_.on_host()) CountAll(stop);
  if (!slow_too) return;
  DoSlowChores();
  next_slow_chores_ = Clock::Real().Now() + kSlowChoresEvery;
}

void NodeCache::CloseUnwanted(const std::stop_token& stop) {
  std::map<std::string, Entry> closing;
  {
    const MutexLock lock(mutex_);
    const std::set<std::string> wanted = Wanted();
    for (auto& [id, entry] : entries_) {
      if (wanted.contains(id)) continue;
      closing[id] = entry;
      if (entry.writer.use_count() == 2) entry.writer.reset();  // Or a session still has it.
      entry.staff.reset();
    }
  }
  for (auto& [id, entry] : closing) {
    entry.staff.reset();
    if (entry.volume) tallies_.Shelve(id, *entry.volume, /*now=*/true, stop);
  }
  closing.clear();

  // Closed under the lock, or the index could still be locked when the volume is wanted again.
  const MutexLock lock(mutex_);
  const std::set<std::string> wanted = Wanted();
  std::erase_if(entries_, [&](const auto& named) {
    const auto& [id, entry] = named;
    if (wanted.contains(id) || entry.staff || entry.volume.use_count() > 1) return false;
    if (entry.volume) indexes_.Close(id);
    store_->SetOwner({.name = id});
    return true;
  });
  DeclareOwners();
}

void NodeCache::Reclaim(bool expire, const std::stop_token& stop) {
  std::map<std::string, std::string> evictions;
  {
    const MutexLock lock(mutex_);
    if (desired_.revision() == 0) return;  // Since the boot, nobody has said what is claimed.
    evictions = {desired_.evictions().begin(), desired_.evictions().end()};
  }
  const Claims claims = TakeClaims();
  for (const auto& [id, request] : evictions) reclaimer_.EvictOnce(id, request, claims, stop);
  if (!expire) return;
  for (const std::string& id : reclaimer_.Expire(claims, stop)) {
    const MutexLock lock(mutex_);
    if (entries_.contains(id)) continue;
    indexes_.Remove(id);
    staging_.Remove(id);
    tallies_.Forget(id);
    store_->SetOwner({.name = id});
  }
}

void NodeCache::CountAll(const std::stop_token& stop) {
  const Claims claims = TakeClaims();
  const std::map<std::string, IndexRegistry::VolumeMetadata> cards = indexes_.Cards();
  for (const auto& [id, card] : cards) {
    const auto open = claims.open.find(id);
    if (open == claims.open.end() || !open->second.volume) {
      tallies_.CountIdle(id, OverlapsAnother(cards, id), stop);
    } else {
      tallies_.CountOpen(id, *open->second.volume, /*now=*/false, stop);
      tallies_.Shelve(id, *open->second.volume, /*now=*/false, stop);
    }
  }
}

// Whatever fails here is tried again the next time.
void NodeCache::DoSlowChores() {
  ChargeIndexes();
  const std::map<std::string, IndexRegistry::VolumeMetadata> cards = indexes_.Cards();
  for (const auto& [id, open] : TakeClaims().open) {
    if (open.volume) open.volume->DropRetired(/*erase=*/!OverlapsAnother(cards, id)).IgnoreError();
  }
  const MutexLock lock(mutex_);
  for (auto& [id, entry] : entries_) {
    if (entry.spec.has_warm() && !entry.fault.ok()) Update(entry);
    if (entry.volume) FollowListing(*entry.volume, entry.client.get());
  }
}

void NodeCache::ChargeIndexes() {
  store_->SetOverhead(StoreDirectory(setup_.state_folder()), indexes_.DiskBytes());
}

std::set<std::string> NodeCache::Mounted() {
  std::set<std::string> ids;
  for (const auto& connection : mounts_.Live()) ids.insert(connection->volume_id);
  return ids;
}

std::set<std::string> NodeCache::Wanted() {
  std::set<std::string> ids = Mounted();
  for (const node::VolumeSpec& spec : desired_.volumes()) ids.insert(spec.id());
  for (const auto& [id, entry] : entries_) {
    if (entry.writer && entry.writer->HasWork()) ids.insert(id);
  }
  return ids;
}

std::map<std::string, NodeCache::Entry> NodeCache::Entries() {
  const MutexLock lock(mutex_);
  return entries_;
}

Claims NodeCache::TakeClaims() {
  const MutexLock lock(mutex_);
  Claims claims{.retained = {desired_.retained_ids().begin(), desired_.retained_ids().end()}};
  for (const auto& [id, entry] : entries_) {
    claims.open[id] = {entry.volume, entry.warm, SlotsToKeep(entry.spec.warm().slots())};
  }
  return claims;
}

}  // namespace warmset::manager
