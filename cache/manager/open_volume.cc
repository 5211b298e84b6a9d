#include "cache/manager/open_volume.h"

#include <cstdint>
#include <utility>

#include "cache/volume/retired_files.h"

namespace warmset::manager {

OpenVolume::OpenVolume(std::shared_ptr<peer::PeerClient> peers, volume::Components::Options options,
                       std::shared_ptr<origin::Origin> origin,
                       std::shared_ptr<volume::Kernel> kernel, std::unique_ptr<index::Index> index,
                       const volume::Services& services)
    : peers_(std::move(peers)),
      parts_(std::move(options), std::move(origin), std::move(kernel), std::move(index), services) {
}

std::shared_ptr<volume::Volume> OpenVolume::ForMount() { return Share(parts_.volume); }

peer::ServedVolume OpenVolume::ForPeers() {
  return {.origin = parts_.origin,
          .fetcher = Share(parts_.fetcher),
          .index = Share(*parts_.index),
          .lister = Share(parts_.lister),
          .client = peers_};
}

writing::Dependencies OpenVolume::ForWriter() {
  return {.volume = Share(parts_.volume),
          .index = *parts_.index,
          .lister = parts_.lister,
          .revalidator = parts_.revalidator,
          .origin = *parts_.origin,
          .kernel = *parts_.kernel,
          .store = parts_.services.store,
          .buffers = parts_.services.memory.fetching,
          .owner = parts_.options.id};
}

volume::Inventory OpenVolume::Files(const Globs& selection) {
  return KeepOpenFor(volume::InventoryOf(*parts_.index, *parts_.origin, selection));
}

volume::Inventory OpenVolume::KeepOpenFor(volume::Inventory files) {
  return [keep_open = shared_from_this(), files = std::move(files)](const auto& visit) {
    return files(visit);
  };
}

PrewarmWorker::Dependencies OpenVolume::ForWorkers() {
  return {.index = *parts_.index,
          .origin = *parts_.origin,
          .lister = parts_.lister,
          .fetcher = parts_.fetcher,
          .admission = parts_.admission,
          .store = parts_.services.store,
          .roots = Roots()};
}

ReportedVolume OpenVolume::ForReport() {
  return {.sources = parts_.options.dataset.sources,
          .index = *parts_.index,
          .lister = parts_.lister,
          .fetcher = parts_.fetcher,
          .meter = parts_.volume.meter(),
          .hit_bytes = parts_.volume.hit_bytes()};
}

index::State OpenVolume::IndexState() { return parts_.index->GetState().value_or(index::State()); }

void OpenVolume::SetPeers(const node::PeerGroup& group) {
  if (peers_) peers_->SetPeerGroup(group);
}

void OpenVolume::FollowNewestListing() {
  const std::uint64_t newest = peers_ ? peers_->NewestStamp() : 0;
  if (newest == 0) return;
  const index::State state = IndexState();
  if (state.listed && state.stamp < newest) parts_.lister.SyncToNewest();
}

absl::StatusOr<std::string> OpenVolume::Admit(const volume::AdmissionRequest& request,
                                              const std::stop_token& stop) {
  return parts_.admission.Admit(request, stop);
}

absl::Status OpenVolume::Refresh(const std::stop_token& stop) {
  return parts_.lister.Refresh(absl::InfiniteDuration(), stop);
}

absl::StatusOr<volume::FileSet> OpenVolume::NewFileSet(const std::stop_token& stop) {
  RETURN_IF_ERROR(parts_.lister.AwaitListing(absl::InfiniteDuration(), stop));
  return volume::FileSet(*parts_.index, *parts_.origin, stop);
}

std::vector<std::string> OpenVolume::Roots() const {
  const NamedSource& source = parts_.options.dataset.sources[0];
  if (!source.name.empty()) return {};
  std::string url = source.url.ToString();
  if (url.ends_with('/')) url.pop_back();
  return {url};
}

absl::Status OpenVolume::Prewarm(const volume::Inventory& files, fetch::Throttle& throttle,
                                 const volume::OnProgress& on_progress,
                                 const std::stop_token& stop) {
  return volume::Prewarm(parts_.services.store, parts_.fetcher, files, on_progress, stop,
                         &throttle);
}

absl::Status OpenVolume::Evict(const volume::Inventory& files,
                               std::span<const volume::Inventory> spared,
                               const std::stop_token& stop) {
  return volume::EraseExcept(parts_.services.store, files, spared, stop);
}

absl::Status OpenVolume::DropRetiredFiles(bool erase) {
  return volume::DropRetiredFiles(*parts_.index, *parts_.origin, *parts_.kernel,
                                  parts_.services.store, erase);
}

}  // namespace warmset::manager
