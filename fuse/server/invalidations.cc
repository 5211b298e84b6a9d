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
    // Dropping the child's own name would detach what is mounted on it, and make it look deleted to
    // those who stand in it. But a lookup in flight may carry the old attributes, and dropping a
    // name that is never cached waits for those.
    if (drained.insert(stale.directory).second) add(stale.directory, ".");
    add(stale.child, "");
  }
  return invalidations;
}

}  // namespace warmset::fuse
