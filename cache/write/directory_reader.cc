#include "cache/write/directory_reader.h"

#include <sys/stat.h>

#include <climits>
#include <vector>

#include "cache/write/await.h"

namespace warmset::writing {
namespace {

// A directory with more entries than this is not listed again on each open.
constexpr std::size_t kMaxNamesToListAgain = 10'000;
constexpr std::size_t kNamesToInspectAhead = 24;

}  // namespace

absl::StatusOr<Attributes> DirectoryReader::WithStagedChanges(const Attributes& saved) {
  return index::IsDirectory(saved.inode) ? saved : staged_files_.Stat(saved.inode);
}

bool DirectoryReader::IsWritable(Inode directory) const {
  const origin::Mutator* const mutator = origin_.raw().mutator();
  const absl::StatusOr<index::File> file = index_.FileOf(directory);
  if (mutator == nullptr || !file.ok()) return mutator != nullptr;
  return mutator->IsInWritableSource(file->path.empty() ? "" : file->path + '/');
}

bool DirectoryReader::NeedsOrigin(const Attributes& attributes) const {
  return is_close_to_open() || !attributes.changed;
}

Attributes DirectoryReader::WithNameLifetime(Attributes attributes) const {
  if (NeedsOrigin(attributes)) attributes.name_lifetime = lifetimes_.Of(attributes.inode);
  return attributes;
}

Attributes DirectoryReader::NoteMade(const Attributes& made) {
  lifetimes_.NoteMade(made.inode);
  return WithNameLifetime(made);
}

std::optional<Attributes> DirectoryReader::TryLookup(const DirEntry& dir_entry) {
  const auto saved = volume_.Lookup(dir_entry.inode, dir_entry.name);
  if (!saved.ok() || !*saved || (*saved)->always_fresh) return std::nullopt;
  if (NeedsOrigin(**saved) && IsWritable(dir_entry.inode)) return std::nullopt;
  const absl::StatusOr<Attributes> attributes = WithStagedChanges(**saved);
  return attributes.ok() ? std::optional(*attributes) : std::nullopt;
}

absl::StatusOr<Attributes> DirectoryReader::Lookup(const DirEntry& dir_entry,
                                                   const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const bool fresh, AwaitListed(dir_entry.inode, stop));
  ASSIGN_OR_RETURN(std::optional<Attributes> saved,
                   volume_.Lookup(dir_entry.inode, dir_entry.name));
  const bool writable = IsWritable(dir_entry.inode);
  if (writable && is_close_to_open() && (!saved || !S_ISDIR(saved->mode))) {
    const absl::StatusOr<Inode> inode = names_.Revalidate(dir_entry, stop);
    // ESTALE: the directory has been removed, so it has no names.
    if (origin::ErrnoOf(inode.status()) == ESTALE || (inode.ok() && *inode == 0))
      return Attributes();
    RETURN_IF_ERROR(inode.status());
    ASSIGN_OR_RETURN(const Attributes found, staged_files_.Stat(*inode));
    return WithNameLifetime(found);
  }
  if (writable && saved && !saved->changed) InspectNextNames(dir_entry);
  if (saved || !fresh) index_.TryRevalidate(dir_entry, stop);
  ASSIGN_OR_RETURN(saved, volume_.Lookup(dir_entry.inode, dir_entry.name));
  if (!saved) return Attributes();
  ASSIGN_OR_RETURN(const Attributes found, WithStagedChanges(*saved));
  return writable ? WithNameLifetime(found) : found;
}

// A program that examines one name of a directory usually goes on to the next, as `ls -l` and rsync
// do. Their attributes are then fetched side by side.
void DirectoryReader::InspectNextNames(const DirEntry& dir_entry) {
  if (is_close_to_open()) return;
  std::vector<std::string> names;
  if (const absl::StatusOr<index::Tree> tree = index_.raw().Read(); tree.ok()) {
    std::size_t visited = 0;
    const auto visit = [&](const index::Node& node) {
      if (!node.changed) names.push_back(node.name);
      return ++visited < kNamesToInspectAhead;
    };
    tree->VisitChildren(dir_entry.inode, dir_entry.name, visit).IgnoreError();
  }
  for (const std::string& name : names) index_.revalidator().Check(dir_entry.inode, name, [] {});
}

absl::StatusOr<Attributes> DirectoryReader::Stat(Inode inode, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Attributes attributes, staged_files_.Stat(inode));
  if (attributes.provisional) RETURN_IF_ERROR(AwaitListed(inode, stop).status());
  return staged_files_.Stat(inode);
}

// Whether the directory was discovered after the last full listing, and has not been listed itself.
absl::StatusOr<bool> DirectoryReader::IsUnlisted(Inode directory) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.raw().Read());
  ASSIGN_OR_RETURN(const index::State state, tree.GetState());
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.Get(directory));
  return node && !node->retired && !node->listed && node->serial >= state.next_serial_at_listing;
}

absl::StatusOr<bool> DirectoryReader::AwaitListed(Inode directory, const std::stop_token& stop) {
  const absl::Status listed = AwaitListing(volume_, directory, stop);
  if (!listed.ok()) return absl::UnavailableError(listed.message());

  // An unlisted directory must not look empty while the origin is unreachable, so wait and retry.
  const absl::Time deadline = clock_.Now() + origin_.timeout();
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(2));
  for (bool revalidated = false;; revalidated = true) {
    ASSIGN_OR_RETURN(const bool unlisted, IsUnlisted(directory));
    if (!unlisted) return revalidated;
    if (revalidated && (clock_.Now() > deadline || !clock_.SleepFor(backoff.Next(), stop))) {
      return absl::UnavailableError(
          "cannot list a directory that another node created: the origin did not return its "
          "entries");
    }
    index_.TryRevalidate({directory}, stop);
  }
}

absl::Status DirectoryReader::OpenDirectory(Inode directory, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const bool fresh, AwaitListed(directory, stop));
  std::size_t names = 0;
  {
    ASSIGN_OR_RETURN(const index::Tree tree, index_.raw().Read());
    RETURN_IF_ERROR(tree.VisitChildren(
        directory, "", [&](const index::Node&) { return ++names <= kMaxNamesToListAgain; }));
  }
  if (names > kMaxNamesToListAgain) return absl::OkStatus();
  if (!is_close_to_open() || !IsWritable(directory)) {
    if (!fresh) index_.TryRevalidate({directory}, stop);
    return absl::OkStatus();
  }
  const PathLocks::Guard guard = listing_locks_.Lock({std::to_string(directory)}, stop);
  if (!guard) return absl::CancelledError("stopped");
  return origin_.WithRetries({.stop = stop}, [&](auto&, auto&) {
    return index_.revalidator().RelistDirectory(directory, origin_.timeout(), stop);
  });
}

absl::Status DirectoryReader::List(Inode directory, Handle handle, std::uint64_t cookie,
                                   const volume::Volume::OnName& visit) {
  Page page;
  {
    const MutexLock lock(mutex_);
    page[cookie] = pages_[handle][cookie];
  }
  const bool writable = IsWritable(directory);
  absl::Status status;
  const auto visit_entry = [&](const std::string& name, const Attributes& saved,
                               std::uint64_t next) {
    absl::StatusOr<Attributes> attributes = WithStagedChanges(saved);
    status = attributes.status();
    if (!attributes.ok()) return false;
    if (writable && NeedsOrigin(saved)) {
      attributes->name_lifetime = absl::ZeroDuration();
      // A bucket's listing shows a symbolic link as a small file.
      attributes->type_unknown =
          !saved.changed && S_ISREG(saved.mode) && saved.size > 0 && saved.size < PATH_MAX;
    }
    if (!visit(name, *attributes, next)) return false;
    page[next] = name;
    return true;
  };
  RETURN_IF_ERROR(volume_.List(directory, cookie, visit_entry, page[cookie]));
  const MutexLock lock(mutex_);
  pages_[handle] = std::move(page);
  return status;
}

void DirectoryReader::CloseDirectory(Handle handle) {
  const MutexLock lock(mutex_);
  pages_.erase(handle);
}

}  // namespace warmset::writing
