#pragma once

// What WebHDFS replies mean. A reply that is not what was asked for is Unavailable, so that a fault
// never looks like a missing file or an empty directory.

#include <string>
#include <string_view>

#include "base/net/http.h"
#include "cache/origin/hdfs/walk.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// Whether a file or a directory could be called this.
bool IsHdfsName(std::string_view name);

// Whether `text` has the form of a delegation token. A NameNode answers one that has not with any
// exception at all, which would look like an outage.
bool IsDelegationToken(const std::string& text);

// The reply to LISTSTATUS_BATCH or LISTSTATUS. Symbolic links are left out.
absl::StatusOr<Batch> ParseBatch(std::string_view body, const BatchRequest& request);

// The reply to GETFILESTATUS. NotFound unless it is a file.
absl::StatusOr<Entry> ParseFileStatus(std::string_view body, const std::string& key);

// The same for a directory too, whose entry's key gains a slash.
struct HdfsStatus {
  Entry entry;
  std::uint32_t mode = 0;
  std::string id;  // A rename leaves it as it is.
};
absl::StatusOr<HdfsStatus> ParseStatus(std::string_view body, const std::string& name);

// The reply to a change, which may be empty, or a 200 that says "false".
absl::Status CheckVerdict(std::string_view body);

// The reply to GETDELEGATIONTOKEN. Empty if the server has no tokens to give.
absl::StatusOr<std::string> ParseDelegationToken(std::string_view body);

// Why `server` refused. That goes by the Java exception, since most of them are a 403. The message
// holds neither `token` nor any other that the server repeats from a URL.
absl::Status StatusOfHdfsReply(const HttpResponse& reply, const HttpEndpoint& server,
                               std::string_view token);

}  // namespace warmset::origin
