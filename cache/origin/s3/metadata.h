#pragma once

// An owner, a mode and a time, kept in an object's metadata under the names that s3fs uses.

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

// Those of a HEAD's that a copy must repeat, unless it leaves all to the server.
Headers HeadersToKeep(const HttpResponse& head);

}  // namespace warmset::origin
