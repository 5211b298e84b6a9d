#pragma once

#include <memory>

#include "base/config/source.h"
#include "cache/origin/hdfs/client.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// All is done as the client's user, whoever the caller is. HDFS names its owners and we number
// ours, so there is no change of owner; and its links are switched off.
std::unique_ptr<Mutator> MakeHdfsMutator(WebHdfsClient& client, const SourceUrl& source);

}  // namespace warmset::origin
