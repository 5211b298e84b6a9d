#include "cache/store/disk.h"

#include <algorithm>
#include <bit>

#include "base/files.h"
#include "base/log.h"
#include "cache/db/database.h"

namespace warmset::store {
namespace {

using Kind = WorkQueue::Kind;

// More than an empty map takes.
constexpr std::uint64_t kSmallestMapBytes = 256 << 10;

std::uint32_t HashOf(const BlockKey& key) { return Checksum(KeyBytes(key).view()); }

bool Locate(const Contents& contents, const BlockKey& key, Location& location) {
  // A row that is lost gets a second look, since compaction may have just moved its block.
  for (Place lost;;) {
    const std::uint64_t removals = contents.losses.removals();
    if (!contents.map.Find(key, location).value_or(false)) return false;
    if (contents.losses.Includes(key, location.place)) {
      if (std::exchange(lost, location.place) == location.place) return false;
    } else if (contents.losses.removals() == removals) {
      return true;
    }
  }
}

// Whether a read failed for what the disk holds, rather than for how it works.
bool IsLoss(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsNotFound(status);
}

// LMDB's file never shrinks, so a map that is too big for a lowered capacity is thrown away.
absl::StatusOr<BlockMap> OpenMap(const DiskOptions& options) {
  const std::string directory = options.path + "/map";
  {
    ASSIGN_OR_RETURN(BlockMap map, BlockMap::Open(directory));
    if (map.FileBytes() <= std::max(options.capacity_bytes, kSmallestMapBytes)) return map;
    LogWarning("{} is larger than the cache may be; starting it empty", directory);
    RETURN_IF_ERROR(RemoveTree(directory));
  }
  return BlockMap::Open(directory);
}

}  // namespace

struct Disk::Loaded {
  Loaded(BlockMap map, std::string directory, FileSystem& files)
      : contents{.map = std::move(map), .reader = SegmentReader(std::move(directory), files)} {}

  Contents contents;
  std::unique_ptr<SegmentWriter> writer;
  std::optional<Space> space;
};

Disk::Disk(DiskOptions options, Clock& clock, FileSystem& files, Ledger& ledger)
    : options_(std::move(options)),
      clock_(clock),
      files_(files),
      ledger_(ledger),
      health_({.path = options_.path,
               .timeout = options_.timeout,
               .probe = [this] { return ProbeReading(); },
               .while_unwritable = [this] { queue_.FailAll(SetAside()); }}) {
  Reconsider();  // The capacity may be lower than it was.
  writer_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

Disk::~Disk() {
  Flush();
  writer_.request_stop();
  queue_.Close();
}

absl::Status Disk::WaitUntilLoaded() {
  const MutexLock lock(mutex_);
  while (!first_load_ && health_.writable()) changed_.WaitFor(mutex_, options_.timeout / 10);
  return first_load_.value_or(absl::OkStatus());
}

std::optional<std::span<const char>> Disk::Read(const BlockKey& key, std::size_t offset,
                                                std::size_t size, std::span<char> scratch) {
  const Health::Visit visit(health_, HashOf(key));
  Contents* const contents = visit.allowed() ? contents_.load() : nullptr;
  if (contents == nullptr) return std::nullopt;

  // Nothing keeps the writer from evicting or moving a block while it is read. Then the read fails
  // its check, and a second look at the map tells that from damage.
  Location location;
  Place tried;
  absl::Status failure;
  while (Locate(*contents, key, location)) {
    if (location.place == tried) {
      NoteLoss(*contents, key, tried, failure);
      break;
    }
    tried = location.place;
    if (offset > tried.length || size > tried.length - offset) break;
    const auto bytes = contents->reader.Read(key, location, offset, size, scratch);
    failure = bytes.status();
    health_.ReadEnded(IsLoss(failure) ? absl::OkStatus() : failure);
    if (bytes.ok()) return *bytes;
    if (!IsLoss(failure)) break;
  }
  return std::nullopt;
}

void Disk::NoteLoss(Contents& contents, const BlockKey& key, const Place& place,
                    const absl::Status& cause) {
  const bool is_new = contents.losses.AddBlock(key, place);
  if (absl::IsNotFound(cause)) contents.losses.AddSegment(place.segment);
  ++counters_.upsets;
  if (!is_new) return;
  // A disk that has lost everything must not flood the log.
  const std::uint64_t count = ++counters_.checksum_failures;
  if (count <= 16 || std::has_single_bit(count)) {
    LogWarning("{}; it will be fetched again ({} so far on this disk)", Message(cause), count);
  }
}

bool Disk::Contains(const BlockKey& key) {
  const Health::Visit visit(health_, HashOf(key));
  const Contents* const contents = visit.allowed() ? contents_.load() : nullptr;
  Location location;
  return contents != nullptr && Locate(*contents, key, location);
}

std::vector<std::pair<BlockKey, std::size_t>> Disk::BlocksIn(SegmentId segment, std::size_t most) {
  const Health::Visit visit(health_, segment);
  const Contents* const contents = visit.allowed() ? contents_.load() : nullptr;
  if (contents == nullptr) return {};
  const auto residents = contents->map.Residents(segment, 0, most);
  if (!residents.ok()) return {};
  std::vector<std::pair<BlockKey, std::size_t>> blocks;
  Location location;
  for (const Resident& resident : *residents) {
    if (Locate(*contents, resident.key, location) && location.place.segment == segment) {
      blocks.emplace_back(resident.key, location.place.length);
    }
  }
  return blocks;
}

std::vector<std::pair<BlockKey, std::size_t>> Disk::BlocksFrom(const BlockKey& from,
                                                               std::size_t most) {
  const Health::Visit visit(health_, HashOf(from));
  const Contents* const contents = visit.allowed() ? contents_.load() : nullptr;
  if (contents == nullptr) return {};
  const auto rows = contents->map.Blocks(from, most);
  if (!rows.ok()) return {};
  std::vector<std::pair<BlockKey, std::size_t>> blocks;
  for (const auto& [key, place] : *rows) blocks.emplace_back(key, place.length);
  return blocks;
}

std::optional<std::span<const char>> Disk::ReadOrErase(const BlockKey& key, std::size_t size,
                                                       std::span<char> scratch) {
  const auto bytes = Read(key, 0, size, scratch);
  if (!bytes && Contains(key)) {
    LogWarning("a block in {} cannot be read, and is dropped", options_.path);
    Erase({key});
    Flush();
  }
  return bytes;
}

Stock Disk::TakeStock() {
  if (!health_.writable()) return {.disk = &options_};
  const MutexLock lock(mutex_);
  return stock_;
}

void Disk::Write(const BlockKey& key, SharedBytes block, const std::string& owner, Terms terms,
                 std::function<void(absl::Status)> done) {
  if (!health_.writable()) {
    block = {};
    done(SetAside());
    return;
  }
  queue_.Push({.kind = Kind::kWrite,
               .owner = owner,
               .key = key,
               .block = std::move(block),
               .terms = terms,
               .done = std::move(done)});
}

void Disk::Erase(std::vector<BlockKey> keys) {
  queue_.Push({.kind = Kind::kErase, .keys = std::move(keys)});
}

void Disk::StartEvicting(const std::string& owner) {
  queue_.Push({.kind = Kind::kEvict, .owner = owner});
}

void Disk::Reconsider() { queue_.Push({.kind = Kind::kTidy}); }

void Disk::SetOverhead(std::uint64_t bytes) {
  if (counters_.overhead_bytes.exchange(bytes) != bytes) Reconsider();
}

void Disk::Reclaim(std::uint64_t bytes) {
  counters_.yield_bytes = bytes;
  Reconsider();
  Flush();
}

DiskReport Disk::Report() const {
  return {.path = options_.path,
          .tier = options_.tier,
          .capacity_bytes = counters_.capacity_bytes,
          .used_bytes = counters_.used_bytes,
          .fault = health_.Fault(),
          .checksum_failures = counters_.checksum_failures,
          .evicted_bytes = counters_.evicted_bytes,
          .only_when_named = options_.only_when_named};
}

absl::Status Disk::SetAside() const {
  return Error(Code::kUnavailable, "the cache at {} is set aside: {}", options_.path,
               health_.Fault());
}

absl::Status Disk::ProbeReading() {
  const absl::StatusOr<Fd> file = files_.Open(options_.path + "/probe", FileSystem::Access::kRead);
  const absl::Status status =
      file.ok() ? files_.Read(file->get(), 0, PageBuffer(kPageBytes).bytes()) : file.status();
  // That the file is missing or empty is an answer too, and the writer's to put right.
  return absl::IsNotFound(status) || absl::IsOutOfRange(status) ? absl::OkStatus() : status;
}

absl::Status Disk::ProbeWriting() {
  const std::string path = options_.path + "/probe";
  PageBuffer page(kPageBytes);
  std::ranges::fill(page.bytes(), '?');
  ASSIGN_OR_RETURN(const Fd file, files_.Open(path, FileSystem::Access::kCreate));
  RETURN_IF_ERROR(Annotate(files_.Write(file.get(), 0, page.bytes()), "{}", path));
  return Annotate(files_.Sync(file.get()), "{}", path);
}

void Disk::Run(const std::stop_token& stop) {
  health_.WriterBusy();
  const absl::Status loaded = Load();
  const bool refused = IsNewerFormat(loaded) || IsInUse(loaded);
  if (!loaded.ok() && !refused) health_.StopWrites(loaded);
  {
    const MutexLock lock(mutex_);
    first_load_ = refused ? loaded : absl::OkStatus();
    changed_.NotifyAll();
  }

  Clock& real = Clock::Real();
  const absl::Duration period = options_.timeout / 3;
  absl::Time next_round = real.Now() + period;
  while (!stop.stop_requested()) {
    health_.WriterIdle();
    if (loaded_ == nullptr || !health_.writable()) {
      queue_.FailAll(SetAside());
      if (!real.SleepFor(period, stop) || !health_.readable()) continue;
      health_.WriterBusy();
      if (const absl::Status status = Recover(); !status.ok()) health_.StopWrites(status);
      continue;
    }

    const std::size_t size =
        queue_.StartBatch(loaded_->writer->max_changes(), next_round - real.Now());
    health_.WriterBusy();
    if (size > 0) queue_.EndBatch(Settle(DoBatch(size)));
    if (loaded_ != nullptr && real.Now() >= next_round) {
      Settle(DoChore({.kind = Kind::kTidy})).IgnoreError();
      next_round = real.Now() + period;
    }
  }
  health_.WriterIdle();
}

absl::Status Disk::Load() {
  // The map comes first: if it is refused, nothing else may be touched.
  ASSIGN_OR_RETURN(BlockMap map, OpenMap(options_));
  health_.WriterProgressed();
  auto loaded = std::make_unique<Loaded>(std::move(map), options_.path + "/segments", files_);
  const Context context{options_, clock_, files_, ledger_, health_, counters_};
  ASSIGN_OR_RETURN(loaded->writer, SegmentWriter::Load(context, loaded->contents));
  loaded->space.emplace(context, *loaded->writer);
  // A disk that fails these may still serve hits. Without a probe file, the directories may be new.
  if (files_.Size(options_.path + "/probe").value_or(0) < kPageBytes &&
      files_.SyncDirectory(options_.path).ok()) {
    ProbeWriting().IgnoreError();
  }
  loaded->space->Measure().IgnoreError();
  Publish(*loaded->space);

  loaded_ = std::move(loaded);
  contents_ = &loaded_->contents;
  ++counters_.upsets;
  return absl::OkStatus();
}

void Disk::Unload() {
  contents_ = nullptr;
  ++counters_.upsets;
  health_.WaitForVisits();
  loaded_.reset();
}

absl::Status Disk::Recover() {
  if (loaded_ == nullptr) RETURN_IF_ERROR(Load());
  absl::Status status = ProbeWriting();
  if (IsOutOfSpace(status)) status = absl::OkStatus();  // Full is not broken.
  if (status.ok()) status = DoChore({.kind = Kind::kTidy});
  RETURN_IF_ERROR(Settle(status));
  health_.ResumeWrites();
  return absl::OkStatus();
}

absl::Status Disk::DoBatch(std::size_t size) {
  for (std::size_t position = 0; position < size; ++position) {
    const std::optional<WorkQueue::Job> job = queue_.Take(position);
    if (!job) break;
    if (job->kind != Kind::kWrite) return DoChore(*job);
    if (position == 0) RETURN_IF_ERROR(loaded_->space->Measure());

    absl::Status refusal = queue_.RefusalOf(*job);
    if (refusal.ok()) {
      ASSIGN_OR_RETURN(const std::optional<std::string> limit,
                       loaded_->space->Admit(job->owner, job->size, job->terms));
      if (limit) refusal = Error(Code::kResourceExhausted, Reason::kNoRoom, "{}", *limit);
    }
    if (!refusal.ok()) {
      queue_.Refuse(position, refusal);
      continue;
    }
    const std::optional<SharedBytes> block = queue_.TakeBlock(position);
    if (!block) return SetAside();
    loaded_->writer->Append(job->key, block->bytes);
  }
  return loaded_->writer->Commit();
}

absl::Status Disk::DoChore(const WorkQueue::Job& job) {
  queue_.ForgetRefusals();
  if (job.kind == Kind::kEvict) return loaded_->space->Evict(job.owner);
  if (job.kind == Kind::kErase) RETURN_IF_ERROR(loaded_->writer->Erase(job.keys));
  return loaded_->space->Tidy();
}

void Disk::Publish(const Space& space) {
  space.Publish();
  Stock stock = space.TakeStock();
  const MutexLock lock(mutex_);
  stock_ = std::move(stock);
}

// Puts things straight after some work, and returns what its writers are to be told.
absl::Status Disk::Settle(const absl::Status& status) {
  if (!status.ok()) loaded_->writer->RollBack();
  Publish(*loaded_->space);
  // NotFound means that somebody has deleted files or directories of ours.
  if (loaded_->contents.map.damaged() || absl::IsNotFound(status)) {
    Unload();
    if (const absl::Status loaded = Load(); !loaded.ok()) health_.StopWrites(loaded);
  }
  if (status.ok() || IsOutOfSpace(status)) return status;
  health_.WriteFailed(status);
  return Error(Code::kUnavailable, "{}", Message(status));
}

}  // namespace warmset::store
