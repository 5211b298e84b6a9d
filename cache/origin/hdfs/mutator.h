#pragma once

#include <memory>

#include "base/config/source.h"
#include "cache/origin/hdfs/client.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// Every change is made as the client's user, regardless of the caller. Changing the owner is not
// supported, because HDFS identifies owners by name and we use numeric ids. Symbolic links are not
// supported, because HDFS disables them.
std::unique_ptr<Mutator> MakeHdfsMutator(WebHdfsClient& client, const SourceUrl& source,
                                         bool join_parts);

}  // namespace warmset::origin
