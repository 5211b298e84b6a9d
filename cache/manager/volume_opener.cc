#include "cache/manager/volume_opener.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <map>
#include <vector>

#include "cache/manager/index_version.h"
#include "cache/manager/spec.h"
#include "cache/write/writer.h"

namespace warmset::manager {
namespace {

std::string UrlAsDirectory(const Dataset::Part& part) {
  const std::string url = part.source.url.ToString();
  return url.ends_with('/') ? url : url + '/';
}

// See VolumeMetadata::scoped_sources.
std::vector<std::string> ScopedSourcesOf(const Dataset& dataset) {
  std::vector<std::string> sources;
  sources.reserve(dataset.parts.size());
  for (const Dataset::Part& part : dataset.parts)
    sources.push_back(part.scope + " " + UrlAsDirectory(part));
  return sources;
}

bool HasOtherSources(const VolumeMetadata& saved, const Dataset& dataset) {
  const auto is_same = [](const std::string& scoped_source, const Dataset::Part& part) {
    return scoped_source.ends_with(" " + UrlAsDirectory(part));
  };
  return !saved.scoped_sources.empty() &&
         !std::ranges::equal(saved.scoped_sources, dataset.parts, is_same);
}

absl::Status NameTakenError(const std::string& id) {
  return Error(Code::kFailedPrecondition, Reason::kUnsentFiles,
               "this node has unsent files or a mount of an earlier volume named {}, which had "
               "another source; give the new PersistentVolume another name",
               id);
}

// A pod's host name is not its node's, so the chart sets NODE_NAME.
std::string NodeName() {
  if (const char* name = std::getenv("NODE_NAME")) return name;
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

}  // namespace

absl::Status VolumeOpener::Configure(VolumeEntry& entry,
                                     const std::optional<std::string>& evict_now) {
  RETURN_IF_ERROR(options_.error);
  const std::string& id = entry.spec.id();
  if (entry.volume) entry.volume->SetPeers(entry.spec.circle());
  ASSIGN_OR_RETURN(const Spec spec, ResolveSpec(entry.spec, options_.config));
  if (entry.volume && HasOtherSources(indexes_.MetadataOf(id), spec.dataset))
    return NameTakenError(id);
  const DatasetOptions& options = spec.dataset.options;
  if (!options_.ignore_tiers) entry.tier = options.tier;
  ASSIGN_OR_RETURN(Origins::VolumeOrigin opened, origins_.Open(id, spec));
  entry.admission = opened.admission;
  entry.writable = spec.dataset.writable;
  entry.scratch_bytes = options.scratch_bytes;
  entry.namespace_quota_bytes = spec.dataset.quota.bytes_per_node;
  entry.prewarm_bytes_per_second = options.prewarm_bytes_per_second;

  const std::map<std::string, std::string> written = OptionsOf(entry.spec, options_.config);
  if (!entry.volume) {
    ASSIGN_OR_RETURN(entry.volume, Open(entry.spec, spec.dataset, std::move(opened),
                                        evict_now.value_or(options.evict_now)));
  } else if (written != entry.applied_options) {
    entry.volume->Reconfigure(options);
  }
  if (entry.spec.asks_to_write() && !entry.writer) RETURN_IF_ERROR(OpenWriter(entry, options));
  if (entry.writer) entry.writer->Reconfigure(options);
  entry.applied_options = written;
  if (!entry.workers) {
    entry.workers = std::make_shared<VolumeWorkers>(id, indexes_, entry.volume->ForWorkers(),
                                                    std::bind_front(options_.evict_unselected, id));
  }
  entry.workers->SetRefresh(options);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<OpenVolume>> VolumeOpener::Open(const node::VolumeSpec& spec,
                                                               const Dataset& dataset,
                                                               Origins::VolumeOrigin opened,
                                                               const std::string& evict_now) {
  const std::shared_ptr<volume::Kernel> kernel = mounts_.KernelOf(spec.id());
  RETURN_IF_ERROR(DropIndexOfOtherSources(spec.id(), dataset));
  ASSIGN_OR_RETURN(auto index, indexes_.Open(spec.id(), kernel->HasMounts()));
  index->SetGrowthCheck(std::bind_front(&IndexLimits::CheckGrowth, &index_limits_, spec.id()));
  const bool listed = IndexVersion::Of(*index).listed;
  indexes_.Edit(spec.id(), [&](VolumeMetadata& saved) {
    // On the volume's first open here, mark its `evict-now` as done: it predates this cache.
    if (saved.scoped_sources.empty()) saved.evict_now = evict_now;
    // The first listing also satisfies `refresh-now`.
    if (!listed) saved.refresh_now = dataset.options.refresh_now;
    saved.dataset_id = dataset.id;
    saved.scoped_sources = ScopedSourcesOf(dataset);
    saved.roots.clear();
    for (const auto& part : opened.admission.parts) saved.roots.push_back(part.origin->Locate(""));
    saved.data_released = false;
  });

  // The lister asks the peers as soon as it exists, so they are set first.
  std::shared_ptr<peer::PeerClient> peers;
  if (network_ != nullptr) {
    peers = std::make_shared<peer::PeerClient>(*network_, opened.origin, dataset.writable);
    peers->SetPeerGroup(spec.circle());
  }
  return std::make_shared<OpenVolume>(
      peers,
      volume::Components::Options{
          .id = spec.id(),
          .dataset = dataset.options,
          .peers = peers,
          // Another node's listing could be older than our own writes.
          .listing_source = dataset.writable ? nullptr : peers,
          .accept_saved_listing = !dataset.writable && AcceptsSavedListing(spec),
          .writable = dataset.writable},
      std::move(opened.origin), kernel, std::move(index), services_);
}

// A PersistentVolume that is written by hand can be made again with the same name and another
// source.
absl::Status VolumeOpener::DropIndexOfOtherSources(const std::string& id, const Dataset& dataset) {
  if (!HasOtherSources(indexes_.MetadataOf(id), dataset)) return absl::OkStatus();
  if (staging_.Unsent(id).files > 0) return NameTakenError(id);
  indexes_.Remove(id);
  staging_.Remove(id);
  return absl::OkStatus();
}

absl::Status VolumeOpener::OpenWriter(VolumeEntry& entry, const DatasetOptions& dataset) {
  const std::string& id = entry.spec.id();
  const StagingDirectories::Location staging = staging_.For(id);
  ASSIGN_OR_RETURN(entry.writer,
                   writing::Writer::Open(entry.volume->ForWriter(), dataset,
                                         {.staging_directory = staging.directory,
                                          .keep_free_bytes = staging.keep_free_bytes,
                                          .keep_free_inodes = staging.keep_free_inodes,
                                          .store_path = staging.store_path,
                                          .node_name = NodeName(),
                                          .shares_files = std::bind_front(
                                              &IndexRegistry::OverlapsAnother, &indexes_, id)}));
  return absl::OkStatus();
}

}  // namespace warmset::manager
