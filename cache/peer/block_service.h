#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/pool.h"
#include "cache/fetch/fetcher.h"
#include "cache/fetch/job_queue.h"
#include "cache/peer/frame_channel.h"

namespace warmset::peer {

namespace v1 {
class BlockRequest;
}  // namespace v1

// Answers other nodes' requests for blocks: from the store, or else through a volume's fetcher if
// the request says to fetch. Safe to call from many threads.
class BlockService {
 public:
  // The fetcher that can get the wanted object from its origin. Null if there is none.
  using FindFetcher = std::function<std::shared_ptr<fetch::Fetcher>(const v1::BlockRequest&)>;

  // Blocks wait in `buffers` on their way from a disk to another node.
  BlockService(store::Store& store, Pool& buffers, Clock& clock)
      : store_(store), buffers_(buffers), queue_(clock) {}

  // It may wait for memory, so that a node which does not read its replies holds up only itself. An
  // object that is under none of the locations `roots` is missing.
  void Answer(const v1::BlockRequest& want, std::span<const std::string> roots,
              FindFetcher find_fetcher, const std::shared_ptr<FrameChannel>& wire);

 private:
  class Job;

  store::Store& store_;
  Pool& buffers_;
  fetch::JobQueue queue_;  // For reading the disks. Nothing in it waits for an origin or a node.
};

}  // namespace warmset::peer
