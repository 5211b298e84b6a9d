#pragma once

#include <memory>

#include "base/clock.h"
#include "cache/origin/mutator.h"
#include "cache/origin/s3/client.h"
#include "cache/origin/s3/scheme.h"

namespace warmset::origin {

// A directory is represented by a marker: an empty object whose key ends in a slash. Owners, modes
// and times are stored in object metadata, which listings do not include. A symbolic link is an
// object that holds its target.
std::unique_ptr<Mutator> MakeS3Mutator(S3Client& client, const S3Settings& settings, Clock& clock);

}  // namespace warmset::origin
