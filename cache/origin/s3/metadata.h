#pragma once

// Stores an owner, a mode and an mtime in an object's metadata, under the names that s3fs uses.

#include <map>
#include <optional>
#include <string>

#include "base/net/http.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

using Headers = std::map<std::string, std::string>;

void SetAccessIn(Headers& headers, const Access& access, bool directory);
void SetTimeIn(Headers& headers, absl::Time modified);

std::optional<Access> AccessIn(const Headers& headers);
std::optional<absl::Time> TimeIn(const Headers& headers);

// Returns the headers of a HEAD reply that a copy must send again, unless the server copies all of
// the metadata itself.
Headers HeadersToKeep(const HttpResponse& head);

}  // namespace warmset::origin
