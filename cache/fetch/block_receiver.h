#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/pool.h"
#include "cache/fetch/blocks.h"
#include "cache/fetch/lag_monitor.h"

namespace warmset::fetch {

// Receives a range of blocks from an origin, and passes each on as soon as it is whole. It takes
// memory one small buffer at a time, so a slow disk slows the transfer down. Not thread-safe.
class BlockReceiver : public origin::Destination {
 public:
  using OnBlock = std::function<void(const Pool::Buffer&, std::span<const char> block)>;

  // The memory is charged to `user`. See Pool for `urgent`.
  BlockReceiver(std::size_t size, Pool& pool, const std::string& user, bool urgent,
                LagMonitor::Transfer& transfer, OnBlock on_block)
      : unreserved_(size),
        pool_(pool),
        user_(user),
        urgent_(urgent),
        transfer_(transfer),
        on_block_(std::move(on_block)) {}

  absl::StatusOr<std::span<char>> Reserve(std::size_t min_bytes) override;
  void Commit(std::size_t bytes) override;
  void ForbidHedging() override { transfer_.ForbidCancelling(); }

  // Passes on the last block. It is held back until the whole reply has proved to be right.
  void Finish() { PassOn(filled_); }

 private:
  void PassOn(std::size_t end);

  std::size_t unreserved_;
  Pool& pool_;
  const std::string& user_;
  bool urgent_;
  LagMonitor::Transfer& transfer_;
  const OnBlock on_block_;

  Pool::Buffer buffer_;
  std::size_t filled_ = 0;  // Of `buffer_`, as is `passed_`.
  std::size_t passed_ = 0;
};

}  // namespace warmset::fetch
