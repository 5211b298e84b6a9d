#include "cache/manager/manager.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/config/units.h"
#include "base/disk_space.h"
#include "base/log.h"
#include "base/net/tls.h"
#include "base/process.h"
#include "cache/manager/spec.h"
#include "cache/manager/tiers.h"

namespace warmset::manager {
namespace {

// The other half of a limit is for threads, connections and the program itself.
std::size_t MemoryBudget(const Manager::Options& options, const Config& config) {
  const std::optional<std::uint64_t> limit = MemoryLimitBytes();
  const std::uint64_t share = limit ? *limit / 2 : std::max(MachineMemoryBytes() / 16, 512 * kMiB);
  const std::uint64_t wanted =
      std::min(config.memory_bytes.value_or(std::min(share, 2 * kGiB)), options.max_memory_bytes);
  return std::max(limit ? std::min(wanted, share) : wanted, 64 * kMiB);
}

std::uint64_t StateKeepFreeBytes(const Manager::Options& options) {
  const DiskSpace space = DiskSpace::Of(options.state_directory).value_or(DiskSpace());
  return options.state_keep_free.BytesOf(space.bytes);
}

std::vector<store::DiskOptions> DisksOf(const Manager::Options& options, const Config& config) {
  if (options.cache_bytes == 0) return FindDisks(config.tiers);
  return {{.path = StoreDirectory(options.state_directory),
           .tier = "cache",
           .capacity_bytes = options.cache_bytes,
           .keep_free_bytes = 64 * kMiB}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Manager>> Manager::Open(const Options& options, Mounts& mounts) {
  ASSIGN_OR_RETURN(const Config config, LoadConfig(options.config_yaml, options.on_host));
  std::vector<store::DiskOptions> disks = DisksOf(options, config);
  for (store::DiskOptions& disk : disks)
    disk.read_around_bytes =
        fetch::Memory::PartOfStore(MemoryBudget(options, config)) / disks.size();
  auto store = store::Store::Open(disks, Clock::Real());
  const absl::Status error = store.status();
  if (!error.ok()) {
    if (!options.on_host) LogWarning("{}; serving with no cache", Message(error));
    store = store::Store::Open({}, Clock::Real());
    RETURN_IF_ERROR(store.status());
  }
  return std::unique_ptr<Manager>(
      new Manager(options, config, mounts, disks, *std::move(store), error));
}

Manager::Manager(const Options& options, const Config& config, Mounts& mounts,
                 const std::vector<store::DiskOptions>& disks, std::unique_ptr<store::Store> store,
                 const absl::Status& store_error)
    : staging_(disks, options.state_directory, StateKeepFreeBytes(options)),
      memory_(MemoryBudget(options, config)),
      store_(std::move(store)),
      layers_(staging_, *store_, Clock::Real(), options.on_host),
      indexes_(options.state_directory, options.memory_directory),
      index_limits_(options.state_directory, StateKeepFreeBytes(options), *store_, disks),
      usage_(*store_, indexes_),
      reclaimer_(*store_, indexes_, config.retain_for),
      opener_({*store_, memory_, Clock::Real()}, mounts, indexes_, index_limits_, staging_,
              options.on_host ? nullptr : &network_,
              {.config = config,
               .ignore_tiers = options.cache_bytes != 0,
               .error = options.on_host ? store_error : absl::OkStatus(),
               .evict_unselected =
                   [this](const std::string& id, const std::stop_token& stop) {
                     reclaimer_.Evict(id, volumes_.Live(), stop).IgnoreError();
                   }}),
      volumes_(opener_, mounts, indexes_, index_limits_, *store_, network_, options.on_host),
      maintenance_(volumes_, reclaimer_, usage_, indexes_, staging_, *store_,
                   {.index_disk_path = StoreDirectory(options.state_directory),
                    .count_usage = !options.on_host}),
      peer_server_(StartPeerServer(options.peer_address)),
      reporter_(volumes_, mounts, indexes_, staging_, usage_, *store_,
                {.server_restarts = options.server_restarts,
                 .peer_address = peer_server_ ? peer_server_->address() : "",
                 .store_error = store_error}) {}

std::unique_ptr<peer::Server> Manager::StartPeerServer(const std::string& address) {
  if (address.empty()) return nullptr;
  absl::StatusOr<Fd> listener = ListenTcp(address);
  if (!listener.ok()) {
    LogWarning("{}; this node will not serve its peers", Message(listener.status()));
    return nullptr;
  }
  return std::make_unique<peer::Server>(
      *std::move(listener), network_, *store_, memory_.serving_peers,
      peer::Server::Lookups{.roots_of = std::bind_front(&IndexRegistry::RootsOf, &indexes_),
                            .find = std::bind_front(&VolumeTable::FindForPeers, &volumes_)});
}

}  // namespace warmset::manager
