#include "cache/fetch/block_receiver.h"

#include <algorithm>
#include <utility>

namespace warmset::fetch {

using store::kBlockBytes;

absl::StatusOr<std::span<char>> BlockReceiver::Reserve(std::size_t min_bytes) {
  if (filled_ < buffer_.bytes.size()) return buffer_.bytes.subspan(filled_);
  static_assert(kHugePageBytes % kBlockBytes == 0);
  const std::size_t size = std::min(std::max(min_bytes, kHugePageBytes), unreserved_);
  buffer_ = {};
  filled_ = passed_ = 0;
  // A transfer that has begun goes before new ones, since its connection would sit idle.
  std::optional<Pool::Buffer> next =
      pool_.Allocate(user_, size, std::exchange(urgent_, true), transfer_.stop());
  if (!next) return absl::CancelledError("stopped");
  buffer_ = *std::move(next);
  unreserved_ -= size;
  transfer_.BeginStep(size);
  return buffer_.bytes;
}

void BlockReceiver::Commit(std::size_t bytes) {
  filled_ += bytes;
  const bool full = filled_ == buffer_.bytes.size();
  if (full) transfer_.EndStep();
  const bool last = full && unreserved_ == 0;
  PassOn((filled_ - (last ? 1 : 0)) / kBlockBytes * kBlockBytes);
}

void BlockReceiver::PassOn(std::size_t end) {
  while (passed_ < end) {
    const std::size_t size = std::min(end - passed_, kBlockBytes);
    on_block_(buffer_, buffer_.bytes.subspan(std::exchange(passed_, passed_ + size), size));
  }
}

}  // namespace warmset::fetch
