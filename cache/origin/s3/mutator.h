#pragma once

#include <memory>

#include "base/clock.h"
#include "cache/origin/mutator.h"
#include "cache/origin/s3/client.h"

namespace warmset::origin {

// A directory is an empty object whose key ends in a slash. Modes and times go into metadata, which
// no listing shows. There are no links, and no change of owner.
std::unique_ptr<Mutator> MakeS3Mutator(S3Client& client, Clock& clock);

}  // namespace warmset::origin
