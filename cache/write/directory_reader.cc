#include "cache/write/directory_reader.h"

#include "cache/write/await.h"

namespace warmset::writing {
namespace {

// A directory with more entries than this is not listed again on each open.
constexpr std::size_t kMaxNamesToListAgain = 10'000;

}  // namespace

absl::StatusOr<Attributes> DirectoryReader::WithStagedChanges(const Attributes& saved) {
  return index::IsDirectory(saved.inode) ? saved : context_.Stat(saved.inode);
}

std::optional<Attributes> DirectoryReader::TryLookup(const DirEntry& dir_entry) {
  const auto saved = context_.volume.Lookup(dir_entry.inode, dir_entry.name);
  if (!saved.ok() || !*saved || (*saved)->always_fresh) return std::nullopt;
  const absl::StatusOr<Attributes> attributes = WithStagedChanges(**saved);
  return attributes.ok() ? std::optional(*attributes) : std::nullopt;
}

absl::StatusOr<Attributes> DirectoryReader::Lookup(const DirEntry& dir_entry,
                                                   const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const bool fresh, AwaitListed(dir_entry.inode, stop));
  if (!fresh) context_.Revalidate(dir_entry, stop);
  ASSIGN_OR_RETURN(const std::optional<Attributes> saved,
                   context_.volume.Lookup(dir_entry.inode, dir_entry.name));
  return saved ? WithStagedChanges(*saved) : Attributes();
}

absl::StatusOr<Attributes> DirectoryReader::Stat(Inode inode, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Attributes attributes, context_.Stat(inode));
  if (attributes.provisional) RETURN_IF_ERROR(AwaitListed(inode, stop).status());
  return context_.Stat(inode);
}

// Whether the directory was discovered after the last full listing, and has not been listed itself.
absl::StatusOr<bool> DirectoryReader::IsUnlisted(Inode directory) {
  ASSIGN_OR_RETURN(const index::Tree tree, context_.index.Read());
  ASSIGN_OR_RETURN(const index::State state, tree.GetState());
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.Get(directory));
  return node && !node->retired && !node->listed && node->serial >= state.next_serial_at_listing;
}

absl::StatusOr<bool> DirectoryReader::AwaitListed(Inode directory, const std::stop_token& stop) {
  const absl::Status listed =
      Await<bool>(stop, [&](const auto& deliver) {
        context_.volume.WhenListed(directory, [deliver](const absl::Status& status) {
          deliver(status.ok() ? absl::StatusOr<bool>(true) : status);
        });
      }).status();
  if (!listed.ok()) return absl::UnavailableError(listed.message());

  // An unlisted directory must not look empty while the origin is unreachable, so wait and retry.
  Clock& clock = Clock::Real();
  const absl::Time deadline = clock.Now() + context_.options.timeout;
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(2));
  for (bool revalidated = false;; revalidated = true) {
    ASSIGN_OR_RETURN(const bool unlisted, IsUnlisted(directory));
    if (!unlisted) return revalidated;
    if (revalidated && (clock.Now() > deadline || !clock.SleepFor(backoff.Next(), stop))) {
      return absl::UnavailableError(
          "cannot list a directory that another node created: the origin did not return its "
          "entries");
    }
    context_.Revalidate({directory}, stop);
  }
}

absl::Status DirectoryReader::OpenDirectory(Inode directory, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const bool fresh, AwaitListed(directory, stop));
  std::size_t names = 0;
  {
    ASSIGN_OR_RETURN(const index::Tree tree, context_.index.Read());
    RETURN_IF_ERROR(tree.VisitChildren(
        directory, "", [&](const index::Node&) { return ++names <= kMaxNamesToListAgain; }));
  }
  if (!fresh && names <= kMaxNamesToListAgain) context_.Revalidate({directory}, stop);
  return absl::OkStatus();
}

absl::Status DirectoryReader::List(Inode directory, Handle handle, std::uint64_t cookie,
                                   const volume::Volume::OnName& visit) {
  Page page;
  {
    const MutexLock lock(mutex_);
    page[cookie] = pages_[handle][cookie];
  }
  absl::Status status;
  const auto visit_entry = [&](const std::string& name, const Attributes& saved,
                               std::uint64_t next) {
    const absl::StatusOr<Attributes> attributes = WithStagedChanges(saved);
    status = attributes.status();
    if (!attributes.ok() || !visit(name, *attributes, next)) return false;
    page[next] = name;
    return true;
  };
  RETURN_IF_ERROR(context_.volume.List(directory, cookie, visit_entry, page[cookie]));
  const MutexLock lock(mutex_);
  pages_[handle] = std::move(page);
  return status;
}

void DirectoryReader::CloseDirectory(Handle handle) {
  const MutexLock lock(mutex_);
  pages_.erase(handle);
}

}  // namespace warmset::writing
