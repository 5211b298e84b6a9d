#include "cache/write/directory_reader.h"

#include "cache/write/await.h"

namespace warmset::writing {
namespace {

// A directory with more is not listed again each time that it is opened.
constexpr std::size_t kMaxNamesToListAgain = 10'000;

}  // namespace

absl::StatusOr<Attributes> Browser::Show(const Attributes& saved) {
  return index::IsDirectory(saved.inode) ? saved : context_.Stat(saved.inode);
}

std::optional<Attributes> Browser::TryLookup(const DirEntry& spot) {
  const auto saved = context_.volume.Lookup(spot.inode, spot.name);
  if (!saved.ok() || !*saved || (*saved)->always_fresh) return std::nullopt;
  const absl::StatusOr<Attributes> shown = Show(**saved);
  return shown.ok() ? std::optional(*shown) : std::nullopt;
}

absl::StatusOr<Attributes> Browser::Lookup(const DirEntry& spot, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const bool fresh, AwaitListed(spot.inode, stop));
  if (!fresh) context_.Check(spot, stop);
  ASSIGN_OR_RETURN(const std::optional<Attributes> saved,
                   context_.volume.Lookup(spot.inode, spot.name));
  return saved ? Show(*saved) : Attributes();
}

absl::StatusOr<Attributes> Browser::Stat(Inode inode, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Attributes attributes, context_.Stat(inode));
  if (attributes.provisional) RETURN_IF_ERROR(AwaitListed(inode, stop).status());
  return context_.Stat(inode);
}

// One that we have heard of since the last whole listing, but not looked into.
absl::StatusOr<bool> Browser::IsUnknown(Inode directory) {
  ASSIGN_OR_RETURN(const index::Tree tree, context_.index.Read());
  ASSIGN_OR_RETURN(const index::State state, tree.GetState());
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.Get(directory));
  return node && !node->retired && !node->listed && node->serial >= state.next_serial_at_listing;
}

absl::StatusOr<bool> Browser::AwaitListed(Inode directory, const std::stop_token& stop) {
  const absl::Status listed =
      Await<bool>(stop, [&](const auto& give) {
        context_.volume.WhenListed(directory, [give](const absl::Status& status) {
          give(status.ok() ? absl::StatusOr<bool>(true) : status);
        });
      }).status();
  if (!listed.ok()) return absl::UnavailableError(listed.message());

  // With the origin away, such a directory must not look empty.
  Clock& clock = Clock::Real();
  const absl::Time deadline = clock.Now() + context_.options.timeout;
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(2));
  for (bool asked = false;; asked = true) {
    ASSIGN_OR_RETURN(const bool unknown, IsUnknown(directory));
    if (!unknown) return asked;
    if (asked && (clock.Now() > deadline || !clock.SleepFor(backoff.Next(), stop))) {
      return absl::UnavailableError("a directory that another node has made cannot be listed");
    }
    context_.Check({directory}, stop);
  }
}

absl::Status Browser::OpenDirectory(Inode directory, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const bool fresh, AwaitListed(directory, stop));
  std::size_t names = 0;
  {
    ASSIGN_OR_RETURN(const index::Tree tree, context_.index.Read());
    RETURN_IF_ERROR(tree.VisitChildren(
        directory, "", [&](const index::Node&) { return ++names <= kMaxNamesToListAgain; }));
  }
  if (!fresh && names <= kMaxNamesToListAgain) context_.Check({directory}, stop);
  return absl::OkStatus();
}

absl::Status Browser::List(Inode directory, Handle handle, std::uint64_t cookie,
                           const volume::Volume::OnName& take) {
  Page page;
  {
    const MutexLock lock(mutex_);
    page[cookie] = pages_[handle][cookie];
  }
  absl::Status status;
  const auto show = [&](const std::string& name, const Attributes& saved, std::uint64_t next) {
    const absl::StatusOr<Attributes> shown = Show(saved);
    status = shown.status();
    if (!shown.ok() || !take(name, *shown, next)) return false;
    page[next] = name;
    return true;
  };
  RETURN_IF_ERROR(context_.volume.List(directory, cookie, show, page[cookie]));
  const MutexLock lock(mutex_);
  pages_[handle] = std::move(page);
  return status;
}

void Browser::CloseDirectory(Handle handle) {
  const MutexLock lock(mutex_);
  pages_.erase(handle);
}

}  // namespace warmset::writing
