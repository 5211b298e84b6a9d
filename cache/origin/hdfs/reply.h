#pragma once

// Parses WebHDFS replies. A reply that does not match the request is Unavailable, so that a failure
// never looks like a missing file or an empty directory.

#include <string>
#include <string_view>

#include "base/net/http.h"
#include "base/net/url.h"
#include "cache/origin/origin.h"
#include "cache/origin/walk.h"

namespace warmset::origin {

// Whether `name` is a valid file or directory name in HDFS.
bool IsHdfsName(std::string_view name);

// Whether `text` is a well-formed delegation token. A NameNode replies to a malformed token with an
// arbitrary exception, which would look like an outage.
bool IsDelegationToken(const std::string& text);

// Parses the reply to LISTSTATUS_BATCH or LISTSTATUS. Omits symbolic links.
absl::StatusOr<Batch> ParseBatch(std::string_view body, const BatchRequest& request);

// Parses the reply to GETFILESTATUS. NotFound unless it describes a file.
absl::StatusOr<Entry> ParseFileStatus(std::string_view body, const std::string& key);

// Like ParseFileStatus, but also accepts a directory, and appends a slash to its key.
struct HdfsStatus {
  Entry entry;
  std::uint32_t mode = 0;
  std::string id;  // The file id, which a rename does not change.
};
absl::StatusOr<HdfsStatus> ParseStatus(std::string_view body, const std::string& name);

// Parses the reply to GETXATTRS with text encoding. Returns "" if `name` is not among them.
absl::StatusOr<std::string> ParseAttribute(std::string_view body, std::string_view name);

// Checks the body of a 200 reply to a change. It is empty or {"boolean": ...}; false is a failure.
absl::Status CheckBooleanReply(std::string_view body);

// Parses the reply to GETDELEGATIONTOKEN. Returns "" if the server issues no tokens.
absl::StatusOr<std::string> ParseDelegationToken(std::string_view body);

// Converts an error reply from `server` to a status. The Java exception determines the code,
// because most exceptions arrive as HTTP 403. `token`, and any other token that the server echoes
// from a URL, is removed from the message.
absl::Status StatusOfHdfsReply(const HttpResponse& reply, const HttpEndpoint& server,
                               std::string_view token);

}  // namespace warmset::origin
