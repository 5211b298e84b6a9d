#include "cache/write/file_contents.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/config/units.h"
#include "base/files.h"
#include "cache/write/await.h"

namespace warmset::writing {
namespace {

// A smaller file is copied whole before it is changed. That is quick, and it can then be read
// although it is removed or replaced, and be set aside whole.
constexpr std::uint64_t kMinBytesToPatchInPlace = 64 * kMiB;

// After so many bytes of a file's holes have been filled, its writer is taken to change much more.
constexpr std::uint64_t kMaxBytesWithoutReadAhead = 4 * ChangeMap::kChunkBytes;

// For AwaitRead. It reads no further ahead than `end`.
struct BoundedReader {
  void Read(Inode file, std::uint64_t offset, std::size_t size, volume::Volume::OnRead done) const {
    volume.ReadUpTo(file, offset, size, end, std::move(done));
  }

  volume::Volume& volume;
  std::uint64_t end;
};

}  // namespace

absl::Status FileContents::CopyFrom(auto& from, Inode file, ByteRange range, const Fd& data,
                                    const std::stop_token& stop) {
  for (std::uint64_t at = range.offset; at < range.end(); at += store::kBlockBytes) {
    const std::size_t wanted = std::min(store::kBlockBytes, range.end() - at);
    RETURN_IF_ERROR(staging_.WaitForSpace(wanted, stop));
    ASSIGN_OR_RETURN(const std::string bytes, AwaitRead(from, file, at, wanted, stop));
    if (bytes.size() != wanted)
      return origin::FileError(ESTALE, "inode {} shrank while it was being copied", file);
    RETURN_IF_ERROR(staging_.TranslateError(WriteAt(data.get(), at, bytes)));
  }
  return absl::OkStatus();
}

absl::Status FileContents::Copy(Inode file, std::uint64_t size, const Fd& data,
                                const std::stop_token& stop) {
  return CopyFrom(*this, file, {0, size}, data, stop);
}

absl::Status FileContents::Fill(StagedFile& staged, std::uint64_t max_bytes,
                                const std::stop_token& stop) {
  const std::uint64_t size = std::min(staged.GetState().sent_size, max_bytes);
  ASSIGN_OR_RETURN(const Fd data, staged.BeginFill());
  RETURN_IF_ERROR(CopyFrom(volume_, staged.inode(), {0, size}, data, stop));
  return staged.EndFill(size);
}

// Where the origin can copy any range, only the chunks that are written need their old contents.
absl::Status FileContents::FillForChange(StagedFile& staged, ByteRange range,
                                         std::uint64_t max_bytes, const std::stop_token& stop) {
  const StagedFile::State before = staged.GetState();
  const origin::WriteFeatures features = origin_.FeaturesOf(before.base.key);
  const bool in_place = features.copies_ranges && !features.copies_only_whole &&
                        std::min(before.sent_size, max_bytes) >= kMinBytesToPatchInPlace;
  if (!before.filled) {
    // A copy from the cache fetches nothing either, and keeps the file cached after its upload.
    if (!in_place || before.unlinked || volume_.IsCached(staged.inode()))
      return Fill(staged, max_bytes, stop);
    RETURN_IF_ERROR(staged.EndFillWithHole(/*are_gone=*/false));
  }
  // While an upload is in doubt, so is the version that has the holes' bytes.
  if (before.commit && !before.holes.empty())
    RETURN_IF_ERROR(uploader_.UploadNow(staged.inode(), stop));
  const StagedFile::State state = staged.GetState();
  if (state.rebased) return absl::OkStatus();
  const bool reads_ahead =
      !in_place ||
      state.holes.end() - origin::TotalBytes(state.holes.ranges()) >= kMaxBytesWithoutReadAhead;
  const ByteRange needed = in_place ? ChangeMap::ChunksAround(range) : ByteRange{0, max_bytes};
  absl::Status status =
      staged.FillHoles(state.holes.Within(needed), [&](ByteRange hole, const Fd& data) {
        const BoundedReader bounded{volume_, hole.end()};
        return reads_ahead ? CopyFrom(volume_, staged.inode(), hole, data, stop)
                           : CopyFrom(bounded, staged.inode(), hole, data, stop);
      });
  if (!origin::IsVersionGone(status) || !before.filled) return status;
  // The file was removed or replaced after its first change. Later ones are kept all the same,
  // because a mapping's writer would not learn of an error.
  return staged.FillHoles(state.holes.Within(range),
                          [](ByteRange, const Fd&) { return absl::OkStatus(); });
}

// An append does not need the old contents, if the origin can copy them. Nor does it fail if they
// are gone, because it is then rebased.
absl::Status FileContents::FillForAppend(StagedFile& staged, const std::stop_token& stop) {
  const StagedFile::State state = staged.GetState();
  if (state.filled) return absl::OkStatus();
  if (!state.unlinked &&
      !staged.RangesToCopy(state.sent_size, origin_.FeaturesOf(state.base.key)).empty()) {
    return staged.EndFillWithHole(/*are_gone=*/false);
  }
  const absl::Status filled = Fill(staged, UINT64_MAX, stop);
  return origin::IsVersionGone(filled) ? staged.EndFillWithHole(/*are_gone=*/true) : filled;
}

void FileContents::Read(Inode file, std::uint64_t offset, std::size_t size,
                        volume::Volume::OnRead done) {
  using Pieces = volume::Volume::Pieces;
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return volume_.Read(file, offset, size, std::move(done));
  const std::shared_ptr<char[]> buffer = std::make_unique_for_overwrite<char[]>(size);
  const auto read = staged->Read(offset, {buffer.get(), size});
  if (!read.ok()) return done(read.status());
  if (!*read) return volume_.Read(file, offset, size, std::move(done));
  const std::span<const char> bytes(buffer.get(), (*read)->count);
  Holes holes = (*read)->holes.Within({offset, bytes.size()});
  if (holes.empty()) return done(Pieces(&bytes, 1));
  const std::uint64_t first = holes.ranges().front().offset;
  const std::uint64_t base_bytes = holes.end() - first;
  volume_.Read(
      file, first, base_bytes,
      [=, holes = std::move(holes), done = std::move(done)](const absl::StatusOr<Pieces>& base) {
        if (!base.ok()) return done(base);
        std::uint64_t at = first;
        for (const std::span<const char> piece : *base) {
          const Holes within = holes.Within({at, piece.size()});
          for (const ByteRange& hole : within.ranges())
            std::ranges::copy(piece.subspan(hole.offset - at, hole.size),
                              buffer.get() + (hole.offset - offset));
          at += piece.size();
        }
        // The base is shorter only if the file has been truncated since.
        const std::span<const char> merged = at < holes.end() ? bytes.first(at - offset) : bytes;
        done(Pieces(&merged, 1));
      });
}

}  // namespace warmset::writing
