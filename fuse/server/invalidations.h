#pragma once

#include <span>

#include "cache/index/node.h"
#include "proto/handover.pb.h"

namespace warmset::fuse {

// Builds the message with which Invalidate drops `names` from the kernel's caches.
handover::Invalidations InvalidationsOf(std::span<const index::StaleName> names);

}  // namespace warmset::fuse
