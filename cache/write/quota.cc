#include "cache/write/quota.h"

#include <algorithm>

#include "base/config/units.h"

namespace warmset::writing {
namespace {

constexpr std::uint64_t kMaxFileBytes = 5 * 1024 * kGiB;  // As in S3.

}  // namespace

std::uint64_t Quota::BytesLeft() const {
  const std::uint64_t limit = limit_bytes_;
  if (limit == UINT64_MAX) return limit;
  std::uint64_t used = index_.GetState().value_or(index::State()).bytes;
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const StagedFile::State state = staged->GetState();
    if (state.filled && !state.unlinked)
      used += state.size - std::min(state.sent_size, used + state.size);
  }
  return limit - std::min(used, limit);
}

absl::Status Quota::CheckGrowth(const StagedFile& staged, std::uint64_t size) const {
  if (size > kMaxFileBytes)
    return origin::FileError(EFBIG, "the maximum file size is {}", FormatBytes(kMaxFileBytes));
  if (limit_bytes_ == UINT64_MAX) return absl::OkStatus();
  const StagedFile::State state = staged.GetState();
  const std::uint64_t now = state.filled ? state.size : state.sent_size;
  if (size <= now || state.unlinked || size - now <= BytesLeft()) return absl::OkStatus();
  return origin::FileError(EDQUOT, "the write-quota of {} is used up", FormatBytes(limit_bytes_));
}

}  // namespace warmset::writing
