#pragma once

#include <memory>
#include <string>

#include "base/pool.h"
#include "cache/index/index.h"
#include "cache/index/lister.h"
#include "cache/index/revalidator.h"
#include "cache/origin/origin.h"
#include "cache/store/store.h"
#include "cache/volume/kernel.h"
#include "cache/volume/volume.h"

namespace warmset::writing {

// The components of one volume, and of its node, that the write path uses.
struct Dependencies {
  std::shared_ptr<volume::Volume> volume;  // The references below are valid while this is held.
  index::Index& index;
  index::Lister& lister;
  index::Revalidator& revalidator;
  origin::Origin& origin;
  volume::Kernel& kernel;
  store::Store& store;
  Pool& buffers;      // Memory for blocks that are being written to the store.
  std::string owner;  // The volume's name in the store.
};

}  // namespace warmset::writing
