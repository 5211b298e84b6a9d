#include "cache/manager/scratch_layers.h"

#include <utility>

#include "base/files.h"

namespace warmset::manager {

std::shared_ptr<scratch::Layer> ScratchLayers::Make(const std::string& id, volume::Volume& volume,
                                                    scratch::Storage::Options options) {
  {
    const MutexLock lock(mutex_);
    opened_.insert(id);
  }
  const StagingDirectories::Location location = directories_.ForLayer(id);
  options.disk = {.directory = location.directory,
                  .keep_free_bytes = location.keep_free_bytes,
                  .keep_free_inodes = location.keep_free_inodes,
                  .reclaim = [&store = store_, path = location.store_path] {
                    store.Reclaim(path, writing::kReclaimStepBytes);
                  }};
  return std::make_shared<scratch::Layer>(volume, std::move(options));
}

void ScratchLayers::EraseEnded(const std::function<std::set<std::string>()>& live_ids,
                               bool complete) {
  complete |= clock_.Now() - started_ > kKeepUnknownFor;
  // In this order, because a mount is live before its layer exists.
  const std::map<std::string, std::string> layers =
      directories_.Layers(/*first_disk_only=*/on_host_);
  const std::set<std::string> live = live_ids();
  std::set<std::string> opened;
  {
    const MutexLock lock(mutex_);
    if (complete) opened_.clear();
    opened = opened_;
  }
  for (const auto& [directory, id] : layers) {
    if (!live.contains(id) && (complete || opened.contains(id)))
      RemoveTree(directory).IgnoreError();
  }
}

}  // namespace warmset::manager
