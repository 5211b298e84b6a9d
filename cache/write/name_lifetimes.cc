#include "cache/write/name_lifetimes.h"

#include <optional>
#include <vector>

namespace warmset::writing {
namespace {

// A path's directories are looked up far more often than its file, and an outdated directory cannot
// make the file outdated. So the kernel may cache their names.
constexpr absl::Duration kDirectoryLifetime = absl::Seconds(1);
// A program that writes small files gets about 25 round trips a second. With the shorter lifetime,
// each directory in its path would take one of them.
constexpr absl::Duration kWrittenDirectoryLifetime = absl::Seconds(5);

// `inode`, if it is a directory, and the directories above it, except the root.
absl::StatusOr<std::vector<Inode>> DirectoriesOnPathTo(index::Index& index, Inode inode) {
  ASSIGN_OR_RETURN(const index::Tree tree, index.Read());
  std::vector<Inode> directories;
  while (inode != index::kRoot) {
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.Get(inode));
    if (!node || node->retired) break;
    if (index::IsDirectory(inode)) directories.push_back(inode);
    inode = node->parent;
  }
  return directories;
}

}  // namespace

void NameLifetimes::NoteMade(Inode made) {
  const absl::StatusOr<std::vector<Inode>> directories = DirectoriesOnPathTo(index_.raw(), made);
  if (!directories.ok()) return;
  const absl::Time now = clock_.Now();
  const MutexLock lock(mutex_);
  for (const Inode directory : *directories) written_[directory] = now;
  if (now < next_sweep_) return;
  next_sweep_ = now + kWrittenDirectoryLifetime;
  std::erase_if(written_,
                [&](const auto& entry) { return now - entry.second > kWrittenDirectoryLifetime; });
}

absl::Duration NameLifetimes::Of(Inode inode) const {
  if (!index::IsDirectory(inode)) return absl::ZeroDuration();
  const MutexLock lock(mutex_);
  const auto written = written_.find(inode);
  return written != written_.end() && clock_.Now() - written->second <= kWrittenDirectoryLifetime
             ? kWrittenDirectoryLifetime
             : kDirectoryLifetime;
}

}  // namespace warmset::writing
