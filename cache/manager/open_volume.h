#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "base/config/glob.h"
#include "cache/manager/prewarm_worker.h"
#include "cache/manager/report.h"
#include "cache/peer/server.h"
#include "cache/volume/components.h"
#include "cache/volume/file_set.h"
#include "cache/volume/inventory.h"
#include "cache/volume/prewarm.h"
#include "cache/write/dependencies.h"

namespace warmset::manager {

// Owns one open volume's components, and gives each user only those that it needs. It is always
// held by a shared_ptr, and the volume closes with the last one. Safe to call from many threads.
class OpenVolume : public std::enable_shared_from_this<OpenVolume> {
 public:
  // `peers` is null outside a cluster. See volume::Components for the rest.
  OpenVolume(std::shared_ptr<peer::PeerClient> peers, volume::Components::Options options,
             std::shared_ptr<origin::Origin> origin, std::shared_ptr<volume::Kernel> kernel,
             std::unique_ptr<index::Index> index, const volume::Services& services);

  // These results keep the volume open.
  std::shared_ptr<volume::Volume> ForMount();
  peer::ServedVolume ForPeers();
  writing::Dependencies ForWriter();
  volume::Inventory Files(const Globs& selection = Globs::All());
  volume::Inventory KeepOpenFor(volume::Inventory files);

  // These do not.
  PrewarmWorker::Dependencies ForWorkers();
  ReportedVolume ForReport();

  // The default state if the index cannot be read.
  index::State IndexState();
  std::uint64_t IndexBytes() { return ForReport().index.FileBytes(); }
  std::uint64_t MaxCachedBytes() const {
    return parts_.services.store.RoomOf(parts_.options.id).max_bytes;
  }

  void Reconfigure(const DatasetOptions& dataset) { parts_.volume.Reconfigure(dataset); }
  void SetPeers(const node::PeerGroup& group);

  // If another node has a newer listing than the index, starts to copy it.
  void FollowNewestListing();

  // See volume::Admission.
  absl::StatusOr<std::string> Admit(const volume::AdmissionRequest& request,
                                    const std::stop_token& stop);
  // See index::Lister::Refresh. It has no timeout.
  absl::Status Refresh(const std::stop_token& stop);
  // Waits for a listing, and returns an empty set of its files.
  absl::StatusOr<volume::FileSet> NewFileSet(const std::stop_token& stop);
  absl::Status WalkFiles(const std::function<absl::Status(const index::File&)>& visit) {
    return parts_.index->WalkFiles(visit);
  }
  // The URL that the volume's root has, if it has one. See volume::PathList.
  std::vector<std::string> Roots() const;
  // See volume::Prewarm.
  absl::Status Prewarm(const volume::Inventory& files, fetch::Throttle& throttle,
                       const volume::OnProgress& on_progress, const std::stop_token& stop);
  absl::Status Evict(const volume::Inventory& files, std::span<const volume::Inventory> spared,
                     const std::stop_token& stop);
  // See volume::DropRetiredFiles.
  absl::Status DropRetiredFiles(bool erase);

 private:
  template <typename Part>
  std::shared_ptr<Part> Share(Part& part) {
    return {shared_from_this(), &part};
  }

  const std::shared_ptr<peer::PeerClient> peers_;
  volume::Components parts_;
};

}  // namespace warmset::manager
