#pragma once

#include <memory>

#include "base/config/config.h"
#include "cache/origin/mutator.h"
#include "cache/origin/posix/tree.h"

namespace warmset::origin {

// Each change is made with the caller's ids, so the file system checks permissions and the caller
// owns new files. Root is mapped to `readAs`, if the origin sets it.
std::unique_ptr<Mutator> MakePosixMutator(std::shared_ptr<PosixTree> tree,
                                          const OriginConfig& config);

}  // namespace warmset::origin
