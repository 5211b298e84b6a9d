#pragma once

#include <span>

#include "cache/index/node.h"
#include "proto/handover.pb.h"

namespace warmset::fuse {

// What to hand to Invalidate, so that the kernel forgets what is stale.
handover::Invalidations InvalidationsOf(std::span<const index::StaleName> names);

}  // namespace warmset::fuse
