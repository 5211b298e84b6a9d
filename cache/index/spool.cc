#include "cache/index/spool.h"

#include <xxhash.h>

#include <cstdlib>

#include "base/bytes.h"
#include "base/files.h"
#include "cache/index/records.h"

namespace warmset::index {
namespace {

// Some 25,000 entries. In a first listing, each batch becomes one commit.
constexpr std::size_t kBatchBytes = 2 << 20;

std::vector<origin::Entry> Decode(std::string_view batch) {
  std::vector<origin::Entry> entries;
  ByteReader reader(batch);
  while (true) {
    origin::Entry entry;
    entry.object.key = reader.String();
    entry.object.version = reader.String();
    entry.object.size = reader.Varint();
    entry.modified = absl::FromUnixMicros(static_cast<std::int64_t>(reader.Varint()));
    if (reader.Varint() != 0) entry.access = ReadAccess(reader);
    entry.link_target = reader.String();
    if (!reader.ok()) return entries;
    entries.push_back(std::move(entry));
  }
}

}  // namespace

absl::Status Spool::Add(const origin::Entry& entry) {
  AppendString(unwritten_, entry.object.key);
  AppendString(unwritten_, entry.object.version);
  AppendVarint(unwritten_, entry.object.size);
  AppendVarint(unwritten_, absl::ToUnixMicros(entry.modified));
  AppendVarint(unwritten_, entry.access ? 1 : 0);
  if (entry.access) AppendAccess(unwritten_, *entry.access);
  AppendString(unwritten_, entry.link_target);
  if (unwritten_.size() < kBatchBytes) return absl::OkStatus();

  if (!file_.valid()) {
    std::string path = folder_ + "/listing-XXXXXX";
    file_ = Fd(mkostemp(path.data(), O_CLOEXEC));
    if (!file_.valid()) return ErrnoError("create a file in {}", folder_);
    unlink(path.c_str());
  }
  RETURN_IF_ERROR(Annotate(WriteAll(file_.get(), unwritten_), "saving a listing in {}", folder_));
  written_.push_back({unwritten_.size(), XXH3_64bits(unwritten_.data(), unwritten_.size())});
  unwritten_.clear();
  return absl::OkStatus();
}

absl::Status Spool::Replay(
    const std::function<absl::Status(std::span<const origin::Entry>)>& take) const {
  off_t offset = 0;
  for (const Batch& batch : written_) {
    std::string bytes(batch.bytes, '\0');
    const ssize_t count = pread(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0) return ErrnoError("read a listing back from {}", folder_);
    if (XXH3_64bits(bytes.data(), count) != batch.checksum) {
      return Error(Code::kDataLoss, "the disk under {} damaged a listing", folder_);
    }
    offset += count;
    RETURN_IF_ERROR(take(Decode(bytes)));
  }
  return unwritten_.empty() ? absl::OkStatus() : take(Decode(unwritten_));
}

}  // namespace warmset::index
