#include "cache/volume/volume.h"

#include <sys/stat.h>

#include <random>

#include "base/text.h"
#include "cache/volume/read.h"

namespace warmset::volume {
namespace {

// Any other cookie is a child's inode number, whose row has the name to go on from.
constexpr std::uint64_t kAfterDot = 1;
constexpr std::uint64_t kAfterDotDot = 2;

constexpr std::size_t kRetiredPerStep = 4096;

absl::StatusOr<index::Node> Require(const index::Tree& tree, Inode inode) {
  ASSIGN_OR_RETURN(std::optional<index::Node> node, tree.Get(inode));
  if (!node) return Error(Code::kNotFound, "inode {} is not in the index", inode);
  return *std::move(node);
}

absl::Status CheckNotClosed(const index::Tree& tree, Inode directory) {
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.Get(directory));
  if (!node || !node->access || node->access->mode != origin::Access::kClosed)
    return absl::OkStatus();
  return Error(Code::kPermissionDenied, "warmset may not read the directory {}", Quote(node->name));
}

std::string LastName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::uint64_t DrawNumber() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>()(random);
}

}  // namespace

Volume::Volume(Options options, std::shared_ptr<origin::Origin> origin,
               std::shared_ptr<Kernel> kernel, std::unique_ptr<index::Index> index,
               const Services& services)
    : options_(std::move(options)),
      origin_(std::move(origin)),
      kernel_(std::move(kernel)),
      index_(std::move(index)),
      store_(services.store),
      memory_(services.memory),
      recent_base_(DrawNumber()),
      read_ahead_(services.memory.read_ahead_bytes),
      appearance_(options_.dataset, *index_, *kernel_),
      fetcher_(*origin_, store_, services.memory, services.clock, options_.id,
               options_.peers.get()),
      checker_(*index_, *origin_,
               {.file_name = LastName(options_.dataset.sources[0].url.path),
                .on_change = [this] { lister_.Announce(); }}),
      lister_(*index_, *origin_, services.clock,
              {.file_name = LastName(options_.dataset.sources[0].url.path),
               .invalidate = std::bind_front(&Kernel::Invalidate, kernel_.get()),
               .memory = &services.memory.listing,
               .lenders = options_.lenders.get(),
               .saved_listing_will_do = options_.saved_listing_will_do}) {
  if (options_.writable) index_->SetAdditionsQuiet();
}

absl::StatusOr<Attributes> Volume::Stat(Inode inode) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
  if (index::IsDirectory(inode)) {
    // A directory is the same while its index is being rebuilt, and somebody may be standing in it.
    ASSIGN_OR_RETURN(const std::optional<index::Node> directory, tree.Get(inode));
    View view = appearance_.Now(tree);
    return directory ? view.Of(*directory) : view.OfLostDirectory(inode);
  }
  ASSIGN_OR_RETURN(const index::Node file, Require(tree, inode));
  return appearance_.Now(tree).Of(file);
}

void Volume::WhenListed(Inode directory, const std::function<void(const absl::Status&)>& done) {
  if (listed_) return done(absl::OkStatus());
  const absl::StatusOr<bool> listed = [&]() -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
    ASSIGN_OR_RETURN(const index::State state, tree.GetState());
    if (state.listed) listed_ = true;
    return tree.IsListed(directory);
  }();
  if (listed.ok() && !*listed) return lister_.WhenListed(directory, done);
  done(listed.status());
}

absl::StatusOr<std::optional<Attributes>> Volume::Lookup(Inode directory, std::string_view name) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.FindCarefully(directory, name));
  if (node) return appearance_.Now(tree).Of(*node);
  RETURN_IF_ERROR(CheckNotClosed(tree, directory));
  return std::nullopt;
}

void Volume::LookupAfresh(Inode directory, const std::string& name, const OnAttributes& done) {
  const auto look = [this, directory](const std::string& child) -> absl::StatusOr<Attributes> {
    ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.FindCarefully(directory, child));
    if (!node) RETURN_IF_ERROR(CheckNotClosed(tree, directory));
    View view = appearance_.Now(tree);
    return node ? view.Of(*node) : view.OfMissing(directory, child);
  };
  const absl::StatusOr<Attributes> saved = look(name);
  if (!saved.ok() || !saved->always_fresh) return done(saved);
  checker_.Check(directory, name, [look, name, done] { done(look(name)); });
}

absl::StatusOr<std::string> Volume::ReadLink(Inode link) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
  ASSIGN_OR_RETURN(index::Node node, Require(tree, link));
  return std::move(node.link_target);
}

absl::Status Volume::List(Inode directory, std::uint64_t cookie, const OnName& take,
                          std::string after) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
  if (cookie > kAfterDotDot && after.empty()) {
    ASSIGN_OR_RETURN(index::Node last, Require(tree, cookie));
    after = std::move(last.name);
  } else if (cookie <= kAfterDotDot) {
    after.clear();
    RETURN_IF_ERROR(CheckNotClosed(tree, directory));
    // Of these two the kernel takes only the number and the type.
    ASSIGN_OR_RETURN(const index::Node self, Require(tree, directory));
    if (cookie < kAfterDot && !take(".", {.inode = directory, .mode = S_IFDIR}, kAfterDot)) {
      return absl::OkStatus();
    }
    if (cookie < kAfterDotDot &&
        !take("..", {.inode = self.parent, .mode = S_IFDIR}, kAfterDotDot)) {
      return absl::OkStatus();
    }
  }
  View view = appearance_.Now(tree);
  absl::StatusOr<Attributes> child = Attributes();
  RETURN_IF_ERROR(tree.VisitChildren(directory, after, [&](const index::Node& node) {
    child = view.Of(node);
    return child.ok() && take(node.name, *child, node.inode);
  }));
  return child.status();
}

void Volume::Read(Inode file, std::uint64_t offset, std::size_t size, OnRead done) {
  const ReadMeter::Time began = ReadMeter::Now();
  const std::optional<fetch::Source> recent = memory_.recent_files.Find(recent_base_ + file);
  absl::StatusOr<fetch::Source> source = recent ? *recent : Resolve(file);
  if (!source.ok()) return done(source.status());
  if (size > store::kBlockBytes) return done(absl::InvalidArgumentError("the read is too large"));
  if (offset >= source->object.size || size == 0) return done(Pieces());
  size = std::min<std::uint64_t>(size, source->object.size - offset);

  const std::uint64_t number =
      options_.writable ? fetch::HashOfStripe(source->Key(0)) : recent_base_ + file;
  if (ReadFromStore(store_, memory_, {*source, number, offset, size}, done)) {
    hit_bytes_.fetch_add(size, std::memory_order_relaxed);
    meter_.NoteHit(began);
  } else {
    if (recent) source = Resolve(file);
    if (!source.ok()) return done(source.status());
    ReadThroughFetcher(fetcher_, *source, offset, size,
                       [this, began, done = std::move(done)](const absl::StatusOr<Pieces>& read) {
                         meter_.NoteMiss(began);
                         done(read);
                       });
    if (offset == 0) run_ahead_.NoteMiss(source->object);
  }
  if (source->object.size > store::kBlockBytes) FetchAhead(file, *source, offset, size);
}

absl::Status Volume::DropRetired(bool erase) {
  const bool mounted = kernel_->HasMounts();
  for (Inode last = 0;;) {
    std::vector<Inode> forgotten;
    std::vector<store::BlockKey> blocks;
    {
      ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
      ASSIGN_OR_RETURN(const auto stale, tree.StaleNames(1));
      if (!stale.empty()) return absl::OkStatus();  // A lookup in flight could still give one out.
      RETURN_IF_ERROR(tree.VisitRetired(last, [&](const index::File& file) {
        last = file.node.inode;
        if (kernel_->Knows(last)) return true;
        forgotten.push_back(last);
        // A file that was changed back has the same blocks as before.
        const auto heir = tree.Find(file.node.parent, file.node.name);
        if (erase && heir.ok() && (!*heir || (*heir)->version != file.node.version)) {
          const fetch::Source source = SourceOf(file);
          for (std::uint32_t block = 0; block < source.AllBlocks().end; ++block) {
            blocks.push_back(source.Key(block));
          }
        }
        return forgotten.size() < kRetiredPerStep;
      }));
    }
    if (forgotten.empty()) break;
    store_.Erase(std::move(blocks));
    RETURN_IF_ERROR(index_->Edit([&](index::Editor& editor) {
      for (const Inode file : forgotten) RETURN_IF_ERROR(editor.Release(file));
      return absl::OkStatus();
    }));
  }
  return mounted ? absl::OkStatus() : index_->PurgeRetired();
}

fetch::Source Volume::SourceOf(index::File file) const {
  fetch::Source source{.object = {.key = file.node.is_source ? std::string() : std::move(file.path),
                                  .version = std::move(file.node.version),
                                  .size = file.node.size}};
  source.id = fetch::Identify(origin_->Locate(source.object.key), source.object);
  return source;
}

absl::StatusOr<fetch::Source> Volume::Resolve(Inode file) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_->Read());
  index::File found;
  ASSIGN_OR_RETURN(found.node, Require(tree, file));
  ASSIGN_OR_RETURN(found.path, tree.PathOf(found.node));
  fetch::Source source = SourceOf(std::move(found));
  if (!options_.writable) memory_.recent_files.Add(recent_base_ + file, source);
  return source;
}

void Volume::FetchAhead(Inode file, const fetch::Source& source, std::uint64_t offset,
                        std::size_t size) {
  std::vector<fetch::BlockRange> runs;
  {
    const MutexLock lock(read_ahead_mutex_);
    runs = read_ahead_.Observe(file, source.object.size, offset, size);
  }
  for (const fetch::BlockRange run : runs) {
    for (const fetch::BlockRange missing : fetch::MissingIn(store_, source, run)) {
      absl::StatusOr<fetch::Source> whole = Resolve(file);
      if (!whole.ok() || whole->id != source.id) return;  // A writer may have replaced it.
      fetcher_.Prefetch(std::make_shared<fetch::Source>(*std::move(whole)), missing,
                        fetch::Urgency::kReadAhead);
    }
  }
}

}  // namespace warmset::volume
