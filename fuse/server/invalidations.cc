#include "fuse/server/invalidations.h"

#include <set>
#include <string>

namespace warmset::fuse {

handover::Invalidations InvalidationsOf(std::span<const index::StaleName> names) {
  handover::Invalidations invalidations;
  const auto add = [&](index::Inode inode, const std::string& name) {
    handover::Invalidations::Name& added = *invalidations.add_names();
    added.set_folder(inode);
    added.set_name(name);
  };
  std::set<index::Inode> drained;
  for (const index::StaleName& stale : names) {
    if (stale.child == 0) {
      add(stale.directory, stale.name);
      continue;
    }
    // Only the child's attributes changed. Invalidating its name would detach anything mounted on
    // it, and make it look deleted to processes that have it as their working directory. But a
    // lookup in flight may still carry the old attributes. Invalidating ".", which is never cached,
    // waits for such lookups.
    if (drained.insert(stale.directory).second) add(stale.directory, ".");
    add(stale.child, "");
  }
  return invalidations;
}

}  // namespace warmset::fuse
