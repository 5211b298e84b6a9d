#pragma once

#include "cache/fetch/blocks.h"
#include "cache/index/node.h"
#include "cache/origin/origin.h"

namespace warmset::volume {

// Returns an indexed file's object at `origin`, and its id in the store. Does no I/O.
fetch::SourceObject SourceObjectOf(const origin::Origin& origin, index::File file);

}  // namespace warmset::volume
