#include "cache/store/segment_writer.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <cstring>

#include "base/files.h"
#include "base/log.h"

namespace warmset::store {
namespace {

constexpr std::size_t kMiB = 1 << 20;
constexpr std::size_t kRunBytes = 4 * kMiB;

// LMDB copies each page that it changes. One change copies a leaf, and at worst a sibling and a
// parent. A transaction also copies the paths to the three tables' roots, and LMDB's free list.
constexpr std::uint64_t kMapPagesPerChange = 3;
constexpr std::uint64_t kMapPagesPerTransaction = 24;

// The directories, the format file and the probe.
constexpr std::uint64_t kFixedBytes = 8 * kPageBytes;
// Besides segments: the format file, the probe and the map.
constexpr std::size_t kOtherFiles = 3;

// The map space for a block's two rows, assuming that pages are only a third full.
constexpr std::uint64_t RecordBytes(std::size_t size) {
  return 3 * (96 + PagesFor(size) * kChecksumBytes);
}

// The disk space for segment files, including the file system's overhead for names and extents.
constexpr std::uint64_t FileBytes(std::uint64_t data_bytes, std::size_t files) {
  return data_bytes + data_bytes / 1024 + files * kPageBytes;
}

// The unit in which the file system allocates. On tmpfs that is the machine's page. A share may
// report its transfer size instead, hence the upper bound.
std::uint64_t AllocationUnit(const std::string& path) {
  struct statvfs space{};
  statvfs(path.c_str(), &space);
  return std::clamp<std::uint64_t>(space.f_frsize, kPageBytes, 64 << 10);
}

}  // namespace

// One map transaction. It keeps each segment's live_bytes consistent with the block records.
class SegmentWriter::Change {
 public:
  static absl::StatusOr<Change> Begin(SegmentWriter& writer) {
    ASSIGN_OR_RETURN(BlockMap::Edit edit, writer.contents_.map.Begin());
    return Change(writer, std::move(edit));
  }

  BlockMap::Edit& edit() { return edit_; }

  SegmentRecord& Record(SegmentId id) {
    return records_.try_emplace(id, writer_.segments_.at(id).record).first->second;
  }

  // Erases the block if it is in the map and `matches` accepts its extent.
  template <typename Predicate>
  absl::Status EraseIf(const BlockKey& key, Predicate matches) {
    ASSIGN_OR_RETURN(const std::optional<Extent> extent, edit_.Find(key));
    if (!extent || !matches(*extent)) return absl::OkStatus();
    if (writer_.segments_.contains(extent->segment)) {  // True unless the map is damaged.
      std::uint32_t& live_bytes = Record(extent->segment).live_bytes;
      live_bytes -= std::min(live_bytes, extent->length);
    }
    return edit_.Delete(key, *extent);
  }

  absl::Status Erase(const BlockKey& key) {
    return EraseIf(key, [](const Extent&) { return true; });
  }

  absl::Status Commit() {
    for (const auto& [id, record] : records_) RETURN_IF_ERROR(edit_.PutSegment(id, record));
    const absl::Status status = edit_.Commit();
    writer_.map_bytes_ = writer_.contents_.map.FileBytes();
    RETURN_IF_ERROR(status);
    writer_.context_.health.WriterProgressed();
    for (auto& [id, record] : records_) {
      const bool empty = record.live_bytes == 0;
      writer_.segments_.at(id).record = std::move(record);
      if (empty) writer_.Drop(id);
    }
    return absl::OkStatus();
  }

 private:
  Change(SegmentWriter& writer, BlockMap::Edit edit) : writer_(writer), edit_(std::move(edit)) {}

  SegmentWriter& writer_;
  BlockMap::Edit edit_;
  std::map<SegmentId, SegmentRecord> records_;
};

SegmentWriter::SegmentWriter(const Context& context, Contents& contents, std::uint64_t room_bytes)
    : context_(context),
      contents_(contents),
      allocation_unit_(AllocationUnit(context.options.path)),
      segment_bytes_(std::clamp<std::size_t>(PageFloor(room_bytes / 64), kBlockBytes, 256 * kMiB)),
      max_changes_(std::clamp<std::size_t>(
          room_bytes / 64 / kMapPagesPerChange / contents.map.PageBytes(), 16, 4096)),
      map_bytes_(contents.map.FileBytes()),
      buffer_(kRunBytes) {}

SegmentWriter::~SegmentWriter() {
  for (const auto& [id, segment] : segments_) Resize(id, 0);
}

absl::StatusOr<std::unique_ptr<SegmentWriter>> SegmentWriter::Load(const Context& context,
                                                                   Contents& contents) {
  const std::string& directory = contents.reader.directory();
  RETURN_IF_ERROR(MakeDirectories(directory));
  ASSIGN_OR_RETURN(auto records, contents.map.Segments());
  std::set<std::string> known;
  std::uint64_t held_bytes = 0;
  for (const auto& [id, record] : records) {
    known.insert(contents.reader.PathOf(id));
    held_bytes += record.length;
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory));
  for (const std::string& name : names) {
    const std::string path = fmt::format("{}/{}", directory, name);
    if (known.contains(path)) continue;
    RETURN_IF_ERROR(context.files.Remove(path));
    context.health.WriterProgressed();
  }

  ASSIGN_OR_RETURN(const DiskSpace space, context.files.SpaceOf(directory));
  std::unique_ptr<SegmentWriter> writer(new SegmentWriter(
      context, contents, std::min(context.options.capacity_bytes, held_bytes + space.free_bytes)));
  for (auto& [id, record] : records) RETURN_IF_ERROR(writer->LoadSegment(id, std::move(record)));
  return writer;
}

absl::Status SegmentWriter::LoadSegment(SegmentId id, SegmentRecord record) {
  const std::string path = contents_.reader.PathOf(id);
  const absl::StatusOr<std::uint64_t> size = context_.files.Size(path);
  if (!absl::IsNotFound(size.status())) RETURN_IF_ERROR(size.status());
  if (size.value_or(0) > record.length) {  // Discard a batch that was never committed.
    RETURN_IF_ERROR(context_.files.Truncate(path, record.length));
  }
  context_.health.WriterProgressed();

  last_id_ = id - 1;
  Segment& segment = segments_.at(AddSegment(record.owner, record.last_use));
  segment.record = std::move(record);
  Resize(id, segment.record.length);
  absl::Time& last_use = owners_.at(segment.record.owner).last_use;
  last_use = std::max(last_use, segment.record.last_use);

  const bool whole = size.value_or(0) >= segment.record.length;
  if (!whole) LogWarning("{} is missing or truncated; its blocks are dropped", path);
  if (!whole || segment.record.live_bytes == 0) Drop(id);
  return absl::OkStatus();
}

SegmentId SegmentWriter::AddSegment(const std::string& owner, absl::Time now) {
  segments_[++last_id_].record.owner = owner;
  const auto [owned, added] = owners_.try_emplace(owner);
  if (added) owned->second.last_use = now;
  owned->second.segments.insert(last_id_);
  return last_id_;
}

void SegmentWriter::Resize(SegmentId id, std::size_t bytes) {
  Segment& segment = segments_.at(id);
  const std::int64_t growth = static_cast<std::int64_t>(bytes) - segment.bytes;
  if (growth == 0) return;
  slack_bytes_ += SlackOf(bytes) - SlackOf(segment.bytes);
  segment.bytes = bytes;
  data_bytes_ += growth;
  context_.accounts.Adjust(segment.record.owner, context_.health, growth);
  const auto owned = owners_.find(segment.record.owner);
  if (owned != owners_.end() && owned->second.segments.contains(id)) owned->second.bytes += growth;
}

// The unused end of a file's last allocation unit.
std::uint64_t SegmentWriter::SlackOf(std::uint64_t file_bytes) const {
  return (allocation_unit_ - file_bytes % allocation_unit_) % allocation_unit_;
}

std::uint64_t SegmentWriter::UsedBytes() const {
  return kFixedBytes + kOtherFiles * SlackOf(kPageBytes) +
         FileBytes(data_bytes_, segments_.size()) + slack_bytes_ + map_bytes_ +
         appended_record_bytes_;
}

std::uint64_t SegmentWriter::CostOf(std::size_t size) const {
  return FileBytes(PageCeiling(size), 1) + SlackOf(kPageBytes) + RecordBytes(size);
}

std::uint64_t SegmentWriter::MapReserve() const {
  const std::uint64_t page_bytes = contents_.map.PageBytes();
  return kMapPagesPerTransaction * page_bytes +
         std::min(max_changes_ * kMapPagesPerChange * page_bytes, map_bytes_);
}

absl::Status SegmentWriter::Allocate(const std::string& owner, std::size_t size) {
  const auto end = [&] { return PackAfter(run_.size, size) + size; };
  if (run_.segment == 0 || segments_.at(run_.segment).record.owner != owner ||
      end() > std::min(kRunBytes, segment_bytes_ - run_.offset)) {
    RETURN_IF_ERROR(StartRun(owner, size));
  }
  Resize(run_.segment, run_.offset + PageCeiling(end()));
  return absl::OkStatus();
}

void SegmentWriter::Append(const BlockKey& key, const SharedBytes& shared) {
  const std::span<const char> block = shared.bytes;
  const std::size_t at = PackAfter(run_.size, block.size());
  char* const run = buffer_.bytes().data();
  std::fill(run + run_.size, run + at, '\0');
  if (shared.backing && block.size() == kBlockBytes &&
      reinterpret_cast<std::uintptr_t>(block.data()) % kPageBytes == 0) {
    run_.uncopied[at] = shared;
  } else {
    std::memcpy(run + at, block.data(), block.size());
  }
  run_.size = at + block.size();

  const Extent extent{.segment = run_.segment,
                      .offset = static_cast<std::uint32_t>(run_.offset + at),
                      .length = static_cast<std::uint32_t>(block.size())};
  appended_.push_back({key, extent, ChecksumsOf(key, block)});
  appended_record_bytes_ += RecordBytes(block.size());
}

// A run starts on a new page, so that a torn write cannot damage committed data.
absl::Status SegmentWriter::StartRun(const std::string& owner, std::size_t size) {
  RETURN_IF_ERROR(WriteRun());
  const auto owned = owners_.find(owner);
  SegmentId id = owned == owners_.end() ? 0 : *owned->second.segments.rbegin();
  if (id == 0 || segments_.at(id).sealed || segments_.at(id).bytes + size > segment_bytes_) {
    id = AddSegment(owner, context_.clock.Now());
  }
  run_ = {.segment = id, .offset = segments_.at(id).bytes};

  Fd& file = unsynced_[id];
  if (file.valid()) return absl::OkStatus();
  const auto access = run_.offset == 0 ? FileSystem::Access::kCreate : FileSystem::Access::kWrite;
  ASSIGN_OR_RETURN(file, context_.files.Open(contents_.reader.PathOf(id), access));
  return absl::OkStatus();
}

absl::Status SegmentWriter::WriteRun() {
  const Run run = std::exchange(run_, {});
  if (run.segment == 0) return absl::OkStatus();
  const std::span<char> pages = buffer_.bytes().first(PageCeiling(run.size));
  std::ranges::fill(pages.subspan(run.size), '\0');
  std::vector<std::span<const char>> pieces;
  std::size_t end = 0;
  for (const auto& [at, block] : run.uncopied) {
    if (at > end) pieces.emplace_back(pages.subspan(end, at - end));
    pieces.push_back(block.bytes);
    end = at + block.bytes.size();
  }
  if (end < pages.size()) pieces.emplace_back(pages.subspan(end));
  RETURN_IF_ERROR(
      Annotate(context_.files.WritePieces(unsynced_.at(run.segment).get(), run.offset, pieces),
               "{}", contents_.reader.PathOf(run.segment)));
  context_.health.WriterProgressed();
  return absl::OkStatus();
}

// The map must point only to durable data, so sync the files, and the directory if any is new,
// before committing to the map.
absl::Status SegmentWriter::Commit() {
  if (appended_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(WriteRun());
  bool new_files = false;
  for (const auto& [id, file] : unsynced_) {
    RETURN_IF_ERROR(Annotate(context_.files.Sync(file.get()), "{}", contents_.reader.PathOf(id)));
    context_.health.WriterProgressed();
    new_files |= segments_.at(id).record.length == 0;
  }
  if (new_files) RETURN_IF_ERROR(context_.files.SyncDirectory(contents_.reader.directory()));

  ASSIGN_OR_RETURN(Change change, Change::Begin(*this));
  for (const auto& [key, extent, checksums] : appended_) {
    RETURN_IF_ERROR(change.Erase(key));
    RETURN_IF_ERROR(change.edit().Put(key, extent, checksums));
    SegmentRecord& record = change.Record(extent.segment);
    record.written_bytes += extent.length;
    record.live_bytes += extent.length;
  }
  for (const auto& [id, file] : unsynced_) {
    SegmentRecord& record = change.Record(id);
    record.length = segments_.at(id).bytes;
    record.last_use = owners_.at(record.owner).last_use;
  }
  RETURN_IF_ERROR(change.Commit());
  ++context_.counters.additions;
  appended_.clear();
  appended_record_bytes_ = 0;
  unsynced_.clear();
  return absl::OkStatus();
}

void SegmentWriter::RollBack() {
  run_ = {};
  appended_.clear();
  appended_record_bytes_ = 0;
  for (const auto& [id, file] : std::exchange(unsynced_, {})) {
    const std::uint32_t length = segments_.at(id).record.length;
    if (length == 0) {
      Drop(id);
    } else if (context_.files.Truncate(contents_.reader.PathOf(id), length).ok()) {
      Resize(id, length);
    }
  }
}

absl::Status SegmentWriter::Erase(std::span<const BlockKey> keys) {
  while (!keys.empty()) {
    const std::span<const BlockKey> some = keys.first(std::min(keys.size(), max_changes_));
    keys = keys.subspan(some.size());
    ASSIGN_OR_RETURN(Change change, Change::Begin(*this));
    for (const BlockKey& key : some) RETURN_IF_ERROR(change.Erase(key));
    RETURN_IF_ERROR(change.Commit());
    ++context_.counters.invalidations;
  }
  return absl::OkStatus();
}

void SegmentWriter::Drop(SegmentId id) {
  if (contents_.losses.AddSegment(id)) ++context_.counters.invalidations;
  const Segment& segment = segments_.at(id);
  const auto owned = owners_.find(segment.record.owner);
  if (owned == owners_.end() || owned->second.segments.erase(id) == 0) return;
  owned->second.bytes -= segment.bytes;
  if (owned->second.segments.empty()) owners_.erase(owned);
}

absl::Status SegmentWriter::Sweep() {
  RETURN_IF_ERROR(DeleteLostSegments());  // First, to free space for the next step.
  RETURN_IF_ERROR(EraseLostBlocks());
  return DeleteLostSegments();  // Erasing blocks may have emptied more segments.
}

absl::Status SegmentWriter::DeleteLostSegments() {
  for (const SegmentId id : contents_.losses.Segments()) {
    if (segments_.contains(id)) RETURN_IF_ERROR(Delete(id));
    contents_.losses.RemoveSegment(id);
  }
  return absl::OkStatus();
}

// Removes the file first, because on a full disk, deleting the rows needs that space. If the
// process dies partway, the next Load finds a record without a file and drops the segment again.
absl::Status SegmentWriter::Delete(SegmentId id) {
  Drop(id);
  RETURN_IF_ERROR(context_.files.Remove(contents_.reader.PathOf(id)));
  contents_.reader.Close(id);
  Resize(id, 0);
  for (std::uint32_t from = 0;;) {
    ASSIGN_OR_RETURN(const auto residents, contents_.map.Residents(id, from, max_changes_));
    if (residents.empty()) break;
    from = residents.back().offset + 1;
    ASSIGN_OR_RETURN(Change change, Change::Begin(*this));
    for (const Resident& resident : residents) {
      RETURN_IF_ERROR(
          change.EraseIf(resident.key, [&](const Extent& extent) { return extent.segment == id; }));
    }
    RETURN_IF_ERROR(change.Commit());
  }
  ASSIGN_OR_RETURN(Change change, Change::Begin(*this));
  RETURN_IF_ERROR(change.edit().DeleteSegment(id));
  RETURN_IF_ERROR(change.Commit());
  segments_.erase(id);
  return absl::OkStatus();
}

absl::Status SegmentWriter::EraseLostBlocks() {
  const std::map<BlockKey, Extent> lost = contents_.losses.Blocks();
  for (auto next = lost.begin(); next != lost.end();) {
    auto done = next;
    ASSIGN_OR_RETURN(Change change, Change::Begin(*this));
    for (std::size_t left = max_changes_; left > 0 && next != lost.end(); --left, ++next) {
      RETURN_IF_ERROR(change.EraseIf(next->first,
                                     [&](const Extent& extent) { return extent == next->second; }));
    }
    RETURN_IF_ERROR(change.Commit());
    for (; done != next; ++done) contents_.losses.RemoveBlock(done->first, done->second);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> SegmentWriter::Compact(SegmentId id, std::uint64_t limit_bytes) {
  const std::string owner = segments_.at(id).record.owner;
  segments_.at(id).sealed = true;
  PageBuffer scratch(Store::ScratchBytes(kBlockBytes));
  for (std::uint32_t from = 0;;) {
    ASSIGN_OR_RETURN(const auto residents, contents_.map.Residents(id, from, max_changes_));
    if (residents.empty()) break;
    from = residents.back().offset + 1;
    for (const Resident& resident : residents) {
      Location location;
      ASSIGN_OR_RETURN(const bool found, contents_.map.Find(resident.key, location));
      if (!found || location.extent.segment != id) continue;
      const std::size_t size = location.extent.length;
      if (UsedBytes() + CostOf(size) > limit_bytes) {
        RETURN_IF_ERROR(Commit());
        return false;
      }
      const auto block = contents_.reader.Read(resident.key, location, 0, size, scratch.bytes());
      context_.health.WriterProgressed();
      if (absl::IsDataLoss(block.status())) {
        ++context_.counters.checksum_failures;
        LogWarning("{}", Message(block.status()));
        continue;
      }
      if (!block.ok()) {
        // The whole disk may be failing, so stop. Mark the block lost so that a retry skips it.
        contents_.losses.AddBlock(resident.key, location.extent);
        ++context_.counters.invalidations;
        return block.status();
      }
      RETURN_IF_ERROR(Allocate(owner, size));
      Append(resident.key, {nullptr, *block});
    }
    RETURN_IF_ERROR(Commit());
  }
  Drop(id);
  return true;
}

absl::Status SegmentWriter::Touch(const std::string& owner, absl::Time time, absl::Duration slack) {
  OwnerSegments& owned = owners_.at(owner);
  owned.last_use = std::max(owned.last_use, time);
  const SegmentId newest = *owned.segments.rbegin();
  if (owned.last_use <= segments_.at(newest).record.last_use + slack) return absl::OkStatus();
  ASSIGN_OR_RETURN(Change change, Change::Begin(*this));
  change.Record(newest).last_use = owned.last_use;
  return change.Commit();
}

}  // namespace warmset::store
