#pragma once

#include "cache/index/index.h"
#include "cache/origin/origin.h"
#include "cache/store/store.h"
#include "cache/volume/kernel.h"

namespace warmset::volume {

// Removes from the index the replaced and deleted files that the kernel has forgotten. With
// `erase`, also erases their cached blocks. Pass false if another volume may be reading those
// blocks.
absl::Status DropRetiredFiles(index::Index& index, const origin::Origin& origin,
                              const Kernel& kernel, store::Store& store, bool erase);

}  // namespace warmset::volume
