#include "cache/volume/volume.h"

#include <sys/stat.h>

#include <random>

#include "base/text.h"
#include "cache/volume/read.h"
#include "cache/volume/source.h"

namespace warmset::volume {
namespace {

// Any other cookie is a child's inode number, whose row has the name to resume after.
constexpr std::uint64_t kAfterDot = 1;
constexpr std::uint64_t kAfterDotDot = 2;

absl::StatusOr<index::Node> Require(const index::Tree& tree, Inode inode) {
  ASSIGN_OR_RETURN(std::optional<index::Node> node, tree.Get(inode));
  if (!node) return Error(Code::kNotFound, "inode {} is not in the index", inode);
  return *std::move(node);
}

absl::Status CheckReadable(const index::Tree& tree, Inode directory) {
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.Get(directory));
  if (!node || !node->access || node->access->mode != origin::Access::kUnreadable)
    return absl::OkStatus();
  return Error(Code::kPermissionDenied, "warmset may not read the directory {}", Quote(node->name));
}

std::uint64_t RandomNumber() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>()(random);
}

}  // namespace

Volume::Volume(const DatasetOptions& dataset, bool writable, const Dependencies& dependencies)
    : index_(dependencies.index),
      origin_(dependencies.origin),
      store_(dependencies.store),
      memory_(dependencies.memory),
      fetcher_(dependencies.fetcher),
      revalidator_(dependencies.revalidator),
      lister_(dependencies.lister),
      small_files_(dependencies.small_files),
      large_files_(dependencies.large_files),
      writable_(writable),
      recent_base_(RandomNumber()),
      view_options_(dataset, index_, dependencies.kernel) {
  SetReadOptions(dataset);
}

void Volume::Reconfigure(const DatasetOptions& dataset) {
  SetReadOptions(dataset);
  view_options_.Change(dataset);
  lister_.SetPin(dataset.pin);
}

void Volume::SetReadOptions(const DatasetOptions& dataset) {
  prefetch_ = dataset.prefetch;
  revalidates_stale_names_ = !writable_ && dataset.pin.empty() && !dataset.refresh.never();
}

absl::StatusOr<Attributes> Volume::Stat(Inode inode) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  if (index::IsDirectory(inode)) {
    // A directory keeps its inode while the index is rebuilt, and may be a process's working
    // directory, so it must not fail.
    ASSIGN_OR_RETURN(const std::optional<index::Node> directory, tree.Get(inode));
    View view = view_options_.ViewOf(tree);
    return directory ? view.Of(*directory) : view.OfLostDirectory(inode);
  }
  ASSIGN_OR_RETURN(const index::Node file, Require(tree, inode));
  return view_options_.ViewOf(tree).Of(file);
}

void Volume::WhenListed(Inode directory, const std::function<void(const absl::Status&)>& done) {
  if (listed_) return done(absl::OkStatus());
  const absl::StatusOr<bool> listed = [&]() -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
    ASSIGN_OR_RETURN(const index::State state, tree.GetState());
    if (state.listed) listed_ = true;
    return tree.IsListed(directory);
  }();
  if (listed.ok() && !*listed) return lister_.WhenListed(directory, done);
  done(listed.status());
}

absl::StatusOr<std::optional<Attributes>> Volume::Lookup(Inode directory, std::string_view name) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.FindVerified(directory, name));
  if (node) return view_options_.ViewOf(tree).Of(*node);
  RETURN_IF_ERROR(CheckReadable(tree, directory));
  return std::nullopt;
}

void Volume::LookupAndRevalidate(Inode directory, const std::string& name,
                                 const OnAttributes& done) {
  const auto lookup = [this, directory](const std::string& child) -> absl::StatusOr<Attributes> {
    ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.FindVerified(directory, child));
    if (!node) RETURN_IF_ERROR(CheckReadable(tree, directory));
    View view = view_options_.ViewOf(tree);
    return node ? view.Of(*node) : view.OfMissing(directory, child);
  };
  const absl::StatusOr<Attributes> cached = lookup(name);
  if (!cached.ok() || !cached->always_fresh) return done(cached);
  revalidator_.Check(directory, name, [lookup, name, done] { done(lookup(name)); });
}

absl::StatusOr<index::Node> Volume::NodeOf(Inode inode) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  return Require(tree, inode);
}

absl::StatusOr<bool> Volume::IsStale(Inode directory, const std::string& name) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  return tree.IsStale(directory, name);
}

absl::StatusOr<std::string> Volume::ReadLink(Inode link) {
  ASSIGN_OR_RETURN(index::Node node, NodeOf(link));
  return std::move(node.link_target);
}

absl::Status Volume::List(Inode directory, std::uint64_t cookie, const OnName& on_name,
                          std::string after) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  if (cookie > kAfterDotDot && after.empty()) {
    ASSIGN_OR_RETURN(index::Node last, Require(tree, cookie));
    after = std::move(last.name);
  } else if (cookie <= kAfterDotDot) {
    after.clear();
    small_files_.NoteListed(directory);
    large_files_.NoteListed(directory);
    RETURN_IF_ERROR(CheckReadable(tree, directory));
    // For "." and "..", the kernel uses only the inode number and the type.
    ASSIGN_OR_RETURN(const index::Node self, Require(tree, directory));
    if (cookie < kAfterDot && !on_name(".", {.inode = directory, .mode = S_IFDIR}, kAfterDot)) {
      return absl::OkStatus();
    }
    if (cookie < kAfterDotDot &&
        !on_name("..", {.inode = self.parent, .mode = S_IFDIR}, kAfterDotDot)) {
      return absl::OkStatus();
    }
  }
  View view = view_options_.ViewOf(tree);
  absl::StatusOr<Attributes> child = Attributes();
  RETURN_IF_ERROR(tree.VisitChildren(directory, after, [&](const index::Node& node) {
    child = view.Of(node);
    return child.ok() && on_name(node.name, *child, node.inode);
  }));
  return child.status();
}

void Volume::Read(Inode file, std::uint64_t offset, std::size_t size, OnRead done) {
  const ReadMeter::Time began = ReadMeter::Now();
  const std::optional<fetch::SourceObject> recent = memory_.recent_files.Find(recent_base_ + file);
  absl::StatusOr<fetch::SourceObject> source = recent ? *recent : Resolve(file);
  if (!source.ok()) return done(source.status());
  if (size > store::kBlockBytes) return done(absl::InvalidArgumentError("the read is too large"));
  if (offset >= source->object.size || size == 0) return done(Pieces());
  size = std::min<std::uint64_t>(size, source->object.size - offset);

  const std::uint64_t recent_key = KeyForRecentPages(file, *source);
  if (const ReadRequest request{*source, recent_key, offset, size};
      ReadFromStore(store_, memory_, request, done)) {
    hit_bytes_.fetch_add(size, std::memory_order_relaxed);
    meter_.NoteHit(began);
    if (offset == 0) small_files_.NoteHit(file, source->object.size);
    const fetch::ReadAhead::Advice advice = Observe(file, request, /*missed=*/false);
    FetchAhead(file, *source, advice);
    if (advice.load) LoadAhead(store_, memory_, *source, *advice.load);
    return;
  }
  // RecentFiles does not keep the path and the version, which the origin needs.
  if (recent) source = Resolve(file);
  if (!source.ok()) return done(source.status());
  const ReadRequest request{*source, recent_key, offset, size};
  const fetch::ReadAhead::Advice advice = Observe(file, request, /*missed=*/true);
  const bool may_start_epoch = offset == 0 && prefetch_ == Prefetch::kAuto;
  const bool requested =
      may_start_epoch && (fetcher_.IsOnItsWay(source->Key(0)) || store_.Contains(source->Key(0)));
  ReadThroughFetcher(
      fetcher_, request, advice.whole_blocks,
      [this, file, began, done = std::move(done)](const absl::StatusOr<Pieces>& read) {
        meter_.NoteMiss(began);
        if (!origin::IsVersionGone(read.status()) || !revalidates_stale_names_) return done(read);
        RevalidateName(file, [done, error = read.status()] { done(error); });
      });
  if (may_start_epoch) small_files_.NoteMiss(file, source->object, requested);
  FetchAhead(file, *source, advice);
  if (advice.needed_soon.end > 0) fetcher_.Expedite(*source, advice.needed_soon);
}

void Volume::ReadUpTo(Inode file, std::uint64_t offset, std::size_t size, std::uint64_t end,
                      OnRead done) {
  const absl::StatusOr<fetch::SourceObject> source = Resolve(file);
  if (!source.ok()) return done(source.status());
  end = std::min(end, source->object.size);
  if (offset >= end) return done(Pieces());
  const ReadRequest request{*source, KeyForRecentPages(file, *source), offset,
                            std::min<std::uint64_t>(size, end - offset)};
  if (ReadFromStore(store_, memory_, request, done)) return;
  ReadThroughFetcher(fetcher_, request, /*whole_blocks=*/true, std::move(done));
  const auto block_after = [](std::uint64_t at) {
    return static_cast<std::uint32_t>(at / store::kBlockBytes + 1);
  };
  FetchAhead(file, *source, {.prefetch = {{{block_after(offset), block_after(end - 1)}}}});
}

bool Volume::IsCached(Inode file) {
  const absl::StatusOr<fetch::SourceObject> source = Resolve(file);
  return source.ok() && fetch::MissingIn(store_, *source, source->AllBlocks()).empty();
}

// On a writable volume an inode outlives a version of its file, so there it is the object id.
std::uint64_t Volume::KeyForRecentPages(Inode file, const fetch::SourceObject& source) const {
  return writable_ ? fetch::HashOfStripe(source.Key(0)) : recent_base_ + file;
}

// The kernel must forget the name before `done`, because the reader may open it again at once.
void Volume::RevalidateName(Inode file, const std::function<void()>& done) {
  const absl::StatusOr<index::Node> node = NodeOf(file);
  if (!node.ok()) return done();
  if (node->retired) return lister_.ScheduleInvalidation(done);
  revalidator_.Check(node->parent, node->name,
                     [this, done] { lister_.ScheduleInvalidation(done); });
}

absl::StatusOr<Volume::Totals> Volume::GetTotals() {
  ASSIGN_OR_RETURN(const index::State state, index_.GetState());
  return Totals{.files = state.files, .bytes = state.bytes};
}

absl::StatusOr<fetch::SourceObject> Volume::Resolve(Inode file) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  index::File found;
  ASSIGN_OR_RETURN(found.node, Require(tree, file));
  ASSIGN_OR_RETURN(found.path, tree.PathOf(found.node));
  fetch::SourceObject source = SourceObjectOf(origin_, std::move(found));
  if (!writable_) memory_.recent_files.Add(recent_base_ + file, source);
  return source;
}

fetch::ReadAhead::Advice Volume::Observe(Inode file, const ReadRequest& request, bool missed) {
  const std::uint64_t file_bytes = request.source.object.size;
  if (file_bytes <= store::kBlockBytes) return {};
  const fetch::Fetcher::Conditions conditions = fetcher_.GetConditions();
  const bool unrequested =
      missed && !fetcher_.IsOnItsWay(request.source.Key(request.offset / store::kBlockBytes));
  const MutexLock lock(read_ahead_mutex_);
  return read_ahead_.Observe(
      {file, file_bytes, request.offset, request.size, missed, Clock::Real().Now(), unrequested},
      conditions);
}

void Volume::FetchAhead(Inode file, const fetch::SourceObject& source,
                        const fetch::ReadAhead::Advice& advice) {
  if (prefetch_ == Prefetch::kOff) return;
  std::vector<fetch::BlockRange> missing;
  for (const fetch::BlockRange run : advice.prefetch)
    std::ranges::copy(fetch::MissingIn(store_, source, run), std::back_inserter(missing));
  if (advice.finishes_file && !advice.file_missed) large_files_.NoteHit(file, source.object.size);
  const bool finishes_cold_file = advice.finishes_file && advice.file_missed;
  if (missing.empty() && !finishes_cold_file) return;

  absl::StatusOr<fetch::SourceObject> resolved = Resolve(file);
  if (!resolved.ok() || resolved->id != source.id) return;  // A writer may have replaced it.
  const auto shared = std::make_shared<const fetch::SourceObject>(*std::move(resolved));
  for (const fetch::BlockRange run : missing)
    fetcher_.Prefetch(shared, run, fetch::Priority::kReadAhead);
  if (finishes_cold_file && prefetch_ == Prefetch::kAuto)
    large_files_.NoteMiss(file, shared->object);
}

}  // namespace warmset::volume
