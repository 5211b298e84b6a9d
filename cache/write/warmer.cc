#include "cache/write/warmer.h"

#include "cache/volume/source.h"

namespace warmset::writing {

void Warmer::Add(Job job) {
  const MutexLock lock(mutex_);
  jobs_.push_back(std::move(job));
}

void Warmer::Refile(const index::File& before, const index::File& after) {
  Add(std::bind_front(&Warmer::Move, this, volume::SourceOf(context_.origin, before),
                      volume::SourceOf(context_.origin, after)));
}

void Warmer::RefileBelow(Inode directory, std::string from, std::string to,
                         std::map<std::string, origin::Changed> versions) {
  Add([this, directory, from = std::move(from), to = std::move(to),
       versions = std::move(versions)](const std::stop_token& stop) {
    // It may have been renamed again, and then a later job takes the blocks on from `to`.
    const absl::StatusOr<index::File> now = context_.FileOf(directory);
    if (!now.ok()) return;
    const auto move = [&](const index::File& file) {
      const std::string rest = file.path.substr(now->path.size());
      index::File before{file.node, from + rest};
      index::File after{file.node, to + rest};
      if (const auto changed = versions.find(after.path); changed != versions.end()) {
        before.node.version = changed->second.old_version;
        after.node.version = changed->second.entry.object.version;
      }
      Move(volume::SourceOf(context_.origin, before), volume::SourceOf(context_.origin, after),
           stop);
      return stop.stop_requested() ? absl::CancelledError("stopped") : absl::OkStatus();
    };
    context_.index.WalkBelow(now->path + "/", "", move).IgnoreError();
  });
}

void Warmer::Forget(const index::File& before) {
  if (before.node.size == 0 || context_.options.overlaps()) return;
  const fetch::Source source = volume::SourceOf(context_.origin, before);
  std::vector<store::BlockKey> blocks;
  blocks.reserve(source.AllBlocks().end);
  for (std::uint32_t block = 0; block < source.AllBlocks().end; ++block)
    blocks.push_back(source.Key(block));
  context_.store.Erase(std::move(blocks));
}

void Warmer::Move(const fetch::Source& from, const fetch::Source& to, const std::stop_token& stop) {
  store::Store& store = context_.store;
  if (from.id == to.id) return;
  const bool shared = context_.options.overlaps();
  Store(
      to,
      [&](std::uint32_t block, std::span<char> buffer) {
        const auto bytes = store.Read(from.Key(block), 0, from.BytesIn({block, block + 1}), buffer);
        if (bytes && !shared) store.Erase({from.Key(block)});
        return bytes;
      },
      stop);
}

void Warmer::Store(const fetch::Source& source, const ReadBlock& read,
                   const std::stop_token& stop) {
  const fetch::Scratch scratch(
      store::Store::ScratchBytes(std::min(source.object.size, store::kBlockBytes)));
  const auto full = std::make_shared<std::atomic<bool>>();
  for (std::uint32_t block = 0; block < source.AllBlocks().end && !*full; ++block) {
    const std::optional<std::span<const char>> bytes = read(block, scratch.span());
    if (!bytes) continue;
    const std::optional<Pool::Buffer> buffer =
        context_.buffers.Allocate(context_.owner, bytes->size(), /*urgent=*/false, stop);
    if (!buffer) return;
    std::ranges::copy(*bytes, buffer->bytes.begin());
    context_.store.Write(source.Key(block), {buffer->backing, buffer->bytes}, context_.owner,
                         [full](const absl::Status& status) { *full = *full || !status.ok(); });
  }
}

void Warmer::Settle(StagedFile& draft, const std::stop_token& stop) {
  const StagedFile::State state = draft.Look();
  const absl::StatusOr<index::File> file = context_.FileOf(draft.inode());
  if (!file.ok() || file->node.retired || !state.filled || file->node.size != state.size) return;
  Store(
      volume::SourceOf(context_.origin, *file),
      [&](std::uint32_t block, std::span<char> buffer) -> std::optional<std::span<const char>> {
        const std::uint64_t offset = block * store::kBlockBytes;
        buffer = buffer.first(std::min(store::kBlockBytes, state.size - offset));
        const auto count = draft.Read(offset, buffer);
        // Only if nothing has been written since are these the version's bytes.
        if (!count.ok() || *count != buffer.size() || state.dirty ||
            draft.Look().changes != state.changes)
          return std::nullopt;
        return buffer;
      },
      stop);
}

void Warmer::Work(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    Job job;
    {
      const MutexLock lock(mutex_);
      if (jobs_.empty()) break;
      job = std::move(jobs_.front());
    }
    job(stop);
    context_.store.Flush();  // The next may move the same blocks on.
    const MutexLock lock(mutex_);
    jobs_.pop_front();
  }

  std::vector<std::pair<std::shared_ptr<StagedFile>, absl::Time>> settled;
  for (const std::shared_ptr<StagedFile>& draft : context_.Drafts()) {
    const StagedFile::State state = draft->Look();
    if (stop.stop_requested() || !state.handles.empty() || IsStranded(state) ||
        Clock::Real().Now() < state.used_at + context_.options.linger) {
      continue;
    }
    // Whoever still reads a file that has lost its name has nothing else to read it from.
    const absl::StatusOr<index::File> file = context_.FileOf(draft->inode());
    if (file.ok() && file->node.retired && context_.kernel.HasInode(draft->inode())) continue;
    Settle(*draft, stop);
    settled.emplace_back(draft, state.used_at);
  }
  if (!settled.empty()) context_.store.Flush();
  for (const auto& [draft, used_at] : settled) {
    const auto claim = context_.Lock({{draft->inode()}}, stop, /*hold=*/false);
    const bool locked = claim.ok() || absl::IsNotFound(claim.status());  // Or its row is gone.
    if (locked && draft->Look().used_at == used_at) context_.DropDraft(*draft);
  }
}

bool Warmer::HasWork() const {
  const MutexLock lock(mutex_);
  return !jobs_.empty();
}

}  // namespace warmset::writing
