#pragma once

#include "cache/fetch/blocks.h"
#include "cache/index/node.h"
#include "cache/origin/origin.h"

namespace warmset::volume {

// The names that a file of the index has at `origin` and in the store. It does no I/O.
fetch::Source SourceOf(const origin::Origin& origin, index::File file);

}  // namespace warmset::volume
