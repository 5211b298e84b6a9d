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

// Serves peers' block requests from the store, or through a volume's fetcher if a block is not
// cached and the request sets `fetch`. Safe to call from many threads.
class BlockService {
 public:
  // Returns the fetcher that can get the requested object from its origin, or null.
  using FindFetcher = std::function<std::shared_ptr<fetch::Fetcher>(const v1::BlockRequest&)>;

  // `buffers` provides the memory for blocks that have been read from disk but not yet sent.
  BlockService(store::Store& store, Pool& buffers, Clock& clock)
      : store_(store), buffers_(buffers), queue_(clock, fetch::JobQueue::Workers::kThreads) {}

  // May block until memory is available, so a peer that does not read its replies delays only
  // itself. An object that is not under any of the locations in `roots` is reported as missing.
  void Serve(const v1::BlockRequest& request, std::span<const std::string> roots,
             FindFetcher find_fetcher, const std::shared_ptr<FrameChannel>& channel);

 private:
  class Job;

  store::Store& store_;
  Pool& buffers_;
  fetch::JobQueue queue_;  // For disk reads. No job in it waits for an origin or a peer.
};

}  // namespace warmset::peer
