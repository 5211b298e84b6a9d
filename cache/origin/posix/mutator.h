#pragma once

#include <memory>

#include "base/config/config.h"
#include "cache/origin/mutator.h"
#include "cache/origin/posix/tree.h"

namespace warmset::origin {

// Each change is made with the caller's own ids, so the file system judges it and new files are the
// caller's. Root is `readAs`, if the origin has one.
std::unique_ptr<Mutator> MakePosixMutator(std::shared_ptr<PosixTree> tree,
                                          const OriginConfig& config);

}  // namespace warmset::origin
