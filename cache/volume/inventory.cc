#include "cache/volume/inventory.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <map>

#include "base/bytes.h"
#include "base/files.h"
#include "cache/volume/source.h"

namespace warmset::volume {
namespace {

constexpr std::string_view kHeader = "warmset inventory 1\n";

// Every page but the last is full, and the last is never full, so truncation is detected.
constexpr std::size_t kRecordBytes = sizeof(store::ObjectId) + 8;
constexpr std::size_t kPageBytes = 4096 * kRecordBytes;
constexpr std::size_t kChecksumBytes = 8;

// These bound the memory of an erasure: about 20 MiB.
constexpr std::size_t kFilesPerErasure = 1 << 18;
constexpr std::size_t kBlocksPerErasure = 1 << 16;

absl::Status Stopped() { return absl::CancelledError("stopped"); }

absl::Status WritePage(const Fd& file, std::string& page) {
  AppendFixed64(page, XXH3_64bits(page.data(), page.size()));
  RETURN_IF_ERROR(WriteAll(file.get(), page));
  page.clear();
  return absl::OkStatus();
}

// Returns fewer than `size` bytes only at the end of the file.
absl::StatusOr<std::string> ReadSome(const Fd& file, std::size_t size) {
  std::string bytes(size, '\0');
  const ssize_t got = read(file.get(), bytes.data(), size);
  if (got < 0) return ErrnoError("read an inventory");
  bytes.resize(got);
  return bytes;
}

absl::Status WalkSaved(const std::string& path,
                       const std::function<absl::Status(const fetch::SourceObject&)>& visit) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
  ASSIGN_OR_RETURN(const std::string header, ReadSome(file, kHeader.size()));
  if (header != kHeader) return Error(Code::kDataLoss, "{} is not a version 1 inventory", path);
  while (true) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadSome(file, kPageBytes + kChecksumBytes));
    ByteReader whole(bytes);
    const std::string_view page =
        whole.Bytes(bytes.size() - std::min(bytes.size(), kChecksumBytes));
    if (whole.Fixed64() != XXH3_64bits(page.data(), page.size()) || !whole.ok()) {
      return Error(Code::kDataLoss, "{} is damaged", path);
    }
    ByteReader records(page);
    for (std::size_t left = page.size() / kRecordBytes; left > 0; --left) {
      fetch::SourceObject source;
      std::ranges::copy(records.Bytes(source.id.size()), source.id.begin());
      source.object.size = records.Fixed64();
      RETURN_IF_ERROR(visit(source));
    }
    if (page.size() < kPageBytes) return absl::OkStatus();
  }
}

// `files` maps each file's id to its number of blocks.
absl::Status EraseBatch(store::Store& store, std::map<store::ObjectId, std::uint32_t> files,
                        std::span<const Inventory> protected_files, const Slots& kept,
                        const std::stop_token& stop) {
  for (const Inventory& inventory : protected_files) {
    inventory([&](const fetch::SourceObject& source) {
      files.erase(source.id);
      return stop.stop_requested() || files.empty() ? Stopped() : absl::OkStatus();
    }).IgnoreError();
  }
  if (stop.stop_requested()) return Stopped();

  std::vector<store::BlockKey> keys;
  const auto erase = [&] {
    store.Erase(std::exchange(keys, {}));
    store.Flush();
  };
  for (const auto& [id, blocks] : files) {
    for (std::uint32_t block = 0; block < blocks; ++block) {
      if (!kept[fetch::SlotOf({id, block})]) keys.push_back({id, block});
      if (keys.size() == kBlocksPerErasure) erase();
    }
  }
  if (!keys.empty()) erase();
  return absl::OkStatus();
}

std::uint64_t MissingBytes(store::Store& store, const fetch::SourceObject& source,
                           fetch::BlockRange part) {
  std::uint64_t missing = 0;
  for (const fetch::BlockRange run : MissingIn(store, source, part)) {
    missing += source.BytesIn(run);
  }
  return missing;
}

}  // namespace

Inventory InventoryOf(index::Index& index, const origin::Origin& origin, Globs selection) {
  return [&index, &origin, selection = std::move(selection)](const auto& visit) {
    return index.WalkFiles([&](const index::File& file) {
      return selection.Match(file.path) ? visit(SourceObjectOf(origin, file)) : absl::OkStatus();
    });
  };
}

absl::Status SaveInventory(const Inventory& inventory, const std::string& path,
                           const std::stop_token& stop) {
  return ReplaceFile(path, [&](const Fd& file) {
    RETURN_IF_ERROR(WriteAll(file.get(), kHeader));
    std::string page;
    RETURN_IF_ERROR(inventory([&](const fetch::SourceObject& source) {
      if (stop.stop_requested()) return Stopped();
      page.append(source.id.begin(), source.id.end());
      AppendFixed64(page, source.object.size);
      return page.size() == kPageBytes ? WritePage(file, page) : absl::OkStatus();
    }));
    return WritePage(file, page);
  });
}

Inventory SavedInventory(std::string path) { return std::bind_front(WalkSaved, std::move(path)); }

absl::StatusOr<CacheCounts> CountCached(store::Store& store, const Inventory& inventory,
                                        const std::stop_token& stop, const Slots& slots) {
  CacheCounts counts;
  RETURN_IF_ERROR(inventory([&](const fetch::SourceObject& source) {
    if (stop.stop_requested()) return Stopped();
    std::uint64_t bytes = 0;
    std::uint64_t missing = 0;
    for (const fetch::BlockRange part : PartsIn(slots, source)) {
      bytes += source.BytesIn(part);
      missing += MissingBytes(store, source, part);
    }
    ++counts.files;
    counts.bytes += bytes;
    counts.bytes_elsewhere += source.object.size - bytes;
    counts.cached_files += missing == 0 ? 1 : 0;
    counts.cached_bytes += bytes - missing;
    return absl::OkStatus();
  }));
  return counts;
}

absl::Status EraseExcept(store::Store& store, const Inventory& unwanted,
                         std::span<const Inventory> protected_files, const std::stop_token& stop,
                         const Slots& kept) {
  std::map<store::ObjectId, std::uint32_t> files;
  unwanted([&](const fetch::SourceObject& source) {
    if (stop.stop_requested()) return Stopped();
    if (MissingBytes(store, source, source.AllBlocks()) < source.object.size) {
      files[source.id] = source.AllBlocks().end;
    }
    if (files.size() < kFilesPerErasure) return absl::OkStatus();
    return EraseBatch(store, std::exchange(files, {}), protected_files, kept, stop);
  }).IgnoreError();
  return EraseBatch(store, std::move(files), protected_files, kept, stop);
}

}  // namespace warmset::volume
