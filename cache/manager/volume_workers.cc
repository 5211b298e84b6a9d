#include "cache/manager/volume_workers.h"

#include <utility>

namespace warmset::manager {

VolumeWorkers::VolumeWorkers(std::string volume_id, IndexRegistry& indexes,
                             const PrewarmWorker::Dependencies& dependencies,
                             std::function<void(const std::stop_token&)> evict_unselected)
    : volume_id_(std::move(volume_id)),
      indexes_(indexes),
      refresher_(
          dependencies.index, dependencies.lister, indexes.MetadataOf(volume_id_).refresh_now,
          [this](const std::string& value) {
            indexes_.Edit(volume_id_, [&](VolumeMetadata& saved) { saved.refresh_now = value; });
          }),
      prewarm_(dependencies, refresher_, std::move(evict_unselected)) {}

void VolumeWorkers::SetRefresh(const DatasetOptions& options) {
  refresher_.Set(options.refresh, options.refresh_now);
}

void VolumeWorkers::SetPrewarm(const node::VolumeSpec& spec,
                               const volume::AdmissionRequest& admission, bool in_force) {
  const auto save_selection = [this, selection = spec.warm().selection()] {
    indexes_.Edit(volume_id_, [&](VolumeMetadata& saved) { saved.listed_selection = selection; });
  };
  if (spec.has_warm() && in_force) {
    const bool listed = indexes_.MetadataOf(volume_id_).listed_selection == spec.warm().selection();
    prewarm_.Start(spec, admission, listed ? nullptr : std::function(save_selection));
  } else {
    prewarm_.Stop();
    if (!spec.has_warm()) save_selection();  // An empty one, so that the next order lists again.
  }
}

}  // namespace warmset::manager
