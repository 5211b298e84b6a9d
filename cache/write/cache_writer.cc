#include "cache/write/cache_writer.h"

#include "cache/volume/source.h"

namespace warmset::writing {

CacheWriter::CacheWriter(const Dependencies& volume, const VolumeIndex& index,
                         StagedFiles& staged_files, ChangeLocks& locks, Clock& clock,
                         Options options)
    : origin_(volume.origin),
      kernel_(volume.kernel),
      store_(volume.store),
      buffers_(volume.buffers),
      owner_(volume.owner),
      index_(index),
      staged_files_(staged_files),
      locks_(locks),
      clock_(clock),
      options_(std::move(options)) {}

void CacheWriter::Add(Job job) {
  const MutexLock lock(mutex_);
  jobs_.push_back(std::move(job));
}

void CacheWriter::Rekey(const index::File& before, const index::File& after) {
  Add(std::bind_front(&CacheWriter::MoveBlocks, this, volume::SourceObjectOf(origin_, before),
                      volume::SourceObjectOf(origin_, after)));
}

void CacheWriter::RekeyDirectory(Inode directory, std::string from, std::string to,
                                 std::map<std::string, origin::Changed> versions) {
  Add([this, directory, from = std::move(from), to = std::move(to),
       versions = std::move(versions)](const std::stop_token& stop) {
    // If the directory has been renamed again, a later job moves the blocks on from `to`.
    const absl::StatusOr<index::File> now = index_.FileOf(directory);
    if (!now.ok()) return;
    const auto move = [&](const index::File& file) {
      const std::string rest = file.path.substr(now->path.size());
      index::File before{file.node, from + rest};
      index::File after{file.node, to + rest};
      if (const auto changed = versions.find(after.path); changed != versions.end()) {
        before.node.version = changed->second.old_version;
        after.node.version = changed->second.entry.object.version;
      }
      MoveBlocks(volume::SourceObjectOf(origin_, before), volume::SourceObjectOf(origin_, after),
                 stop);
      return stop.stop_requested() ? absl::CancelledError("stopped") : absl::OkStatus();
    };
    index_.raw().WalkBelow(now->path + "/", "", move).IgnoreError();
  });
}

void CacheWriter::EraseBlocks(const index::File& before) {
  if (before.node.size == 0 || options_.shares_files()) return;
  const fetch::SourceObject source = volume::SourceObjectOf(origin_, before);
  std::vector<store::BlockKey> blocks;
  blocks.reserve(source.AllBlocks().end);
  for (std::uint32_t block = 0; block < source.AllBlocks().end; ++block)
    blocks.push_back(source.Key(block));
  store_.Erase(std::move(blocks));
}

void CacheWriter::MoveBlocks(const fetch::SourceObject& from, const fetch::SourceObject& to,
                             const std::stop_token& stop) {
  if (from.id == to.id) return;
  const bool shared = options_.shares_files();
  WriteBlocks(
      to,
      [&](std::uint32_t block, std::span<char> buffer) {
        const auto bytes =
            store_.Read(from.Key(block), 0, from.BytesIn({block, block + 1}), buffer);
        if (bytes && !shared) store_.Erase({from.Key(block)});
        return bytes;
      },
      stop);
}

void CacheWriter::WriteBlocks(const fetch::SourceObject& source, const ReadBlock& read,
                              const std::stop_token& stop) {
  const fetch::Scratch scratch(
      store::Store::ScratchBytes(std::min(source.object.size, store::kBlockBytes)));
  const auto full = std::make_shared<std::atomic<bool>>();
  for (std::uint32_t block = 0; block < source.AllBlocks().end && !*full; ++block) {
    const std::optional<std::span<const char>> bytes = read(block, scratch.span());
    if (!bytes) continue;
    const std::optional<Pool::Buffer> buffer =
        buffers_.Allocate(owner_, bytes->size(), /*urgent=*/false, stop);
    if (!buffer) return;
    std::ranges::copy(*bytes, buffer->bytes.begin());
    store_.Write(source.Key(block), {buffer->backing, buffer->bytes}, owner_,
                 [full](const absl::Status& status) { *full = *full || !status.ok(); });
  }
}

void CacheWriter::CacheStagedFile(StagedFile& staged, const std::stop_token& stop) {
  const StagedFile::State state = staged.GetState();
  const absl::StatusOr<index::File> file = index_.FileOf(staged.inode());
  if (!file.ok() || file->node.retired || !state.filled || state.rebased ||
      file->node.version != state.base.version || file->node.size != state.size) {
    return;
  }
  WriteBlocks(
      volume::SourceObjectOf(origin_, *file),
      [&](std::uint32_t block, std::span<char> buffer) -> std::optional<std::span<const char>> {
        const std::uint64_t offset = block * store::kBlockBytes;
        buffer = buffer.first(std::min(store::kBlockBytes, state.size - offset));
        const auto read = staged.Read(offset, buffer).value_or(std::nullopt);
        // The bytes belong to the uploaded version only if nothing has been written since.
        if (!read || read->count != buffer.size() || !read->holes.empty() || state.dirty ||
            staged.GetState().changes != state.changes)
          return std::nullopt;
        return buffer;
      },
      stop);
}

void CacheWriter::RunOnce(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    Job job;
    {
      const MutexLock lock(mutex_);
      if (jobs_.empty()) break;
      job = std::move(jobs_.front());
    }
    job(stop);
    store_.Flush();  // The next job may move the same blocks again.
    const MutexLock lock(mutex_);
    jobs_.pop_front();
  }

  std::vector<std::pair<std::shared_ptr<StagedFile>, absl::Time>> cached;
  for (const std::shared_ptr<StagedFile>& staged : staged_files_.All()) {
    const StagedFile::State state = staged->GetState();
    if (stop.stop_requested() || !state.handles.empty() || IsClosedAndDirty(state) ||
        clock_.Now() < state.used_at + options_.linger) {
      continue;
    }
    // If an unlinked or replaced file is still open, the staged file is its readers' only copy.
    const absl::StatusOr<index::File> file = index_.FileOf(staged->inode());
    if (file.ok() && file->node.retired && kernel_.HasInode(staged->inode())) continue;
    CacheStagedFile(*staged, stop);
    cached.emplace_back(staged, state.used_at);
  }
  if (!cached.empty()) store_.Flush();
  for (const auto& [staged, used_at] : cached) {
    const auto locked = locks_.Lock(*staged, stop, /*hold=*/false);
    const StagedFile::State state = staged->GetState();
    if (locked.ok() && state.used_at == used_at && state.handles.empty() && !state.IsUnsent())
      staged_files_.Drop(*staged);
  }
}

bool CacheWriter::HasWork() const {
  const MutexLock lock(mutex_);
  return !jobs_.empty();
}

}  // namespace warmset::writing
