#include "cache/index/spool.h"

#include <xxhash.h>

#include <cstdlib>

#include "base/files.h"
#include "cache/index/records.h"

namespace warmset::index {
namespace {

// About 25,000 entries. In a first listing, each batch becomes one commit.
constexpr std::size_t kBatchBytes = 2 << 20;

}  // namespace

absl::Status Spool::Add(const origin::Entry& entry) {
  AppendEntry(unwritten_, entry);
  if (unwritten_.size() < kBatchBytes) return absl::OkStatus();

  if (!file_.valid()) {
    std::string path = directory_ + "/listing-XXXXXX";
    file_ = Fd(mkostemp(path.data(), O_CLOEXEC));
    if (!file_.valid()) return ErrnoError("create a file in {}", directory_);
    unlink(path.c_str());
  }
  RETURN_IF_ERROR(
      Annotate(WriteAll(file_.get(), unwritten_), "saving a listing in {}", directory_));
  written_.push_back({unwritten_.size(), XXH3_64bits(unwritten_.data(), unwritten_.size())});
  unwritten_.clear();
  return absl::OkStatus();
}

absl::Status Spool::Replay(
    const std::function<absl::Status(std::span<const origin::Entry>)>& consume) const {
  off_t offset = 0;
  for (const Batch& batch : written_) {
    std::string bytes(batch.bytes, '\0');
    const ssize_t count = pread(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0) return ErrnoError("read a listing back from {}", directory_);
    if (XXH3_64bits(bytes.data(), count) != batch.checksum) {
      return Error(Code::kDataLoss, "a listing spooled in {} failed its checksum; check that disk",
                   directory_);
    }
    offset += count;
    RETURN_IF_ERROR(consume(DecodeEntries(bytes)));
  }
  return unwritten_.empty() ? absl::OkStatus() : consume(DecodeEntries(unwritten_));
}

}  // namespace warmset::index
