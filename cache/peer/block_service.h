#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "cache/fetch/job_queue.h"
#include "cache/peer/wire.h"
#include "cache/volume/volume.h"

namespace warmset::peer {

namespace v1 {
class Want;
}  // namespace v1

// Answers other nodes' Wants: from the store, and as their home through a volume's fetcher. Safe to
// call from many threads.
class BlockService {
 public:
  // Null if the volume is not open.
  using FindVolume = std::function<std::shared_ptr<volume::Volume>()>;

  explicit BlockService(const volume::Services& services)
      : services_(services), queue_(services.clock) {}

  // It may wait for memory, so that a node which does not read its replies holds up only itself. An
  // object that is under none of the locations `roots` is missing.
  void Answer(const v1::Want& want, std::span<const std::string> roots, FindVolume find_volume,
              const std::shared_ptr<Wire>& wire);

 private:
  class Job;

  const volume::Services services_;
  fetch::JobQueue queue_;  // For reading the disks. Nothing in it waits for an origin or a node.
};

}  // namespace warmset::peer
