#include "cache/origin/s3/metadata.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/config/units.h"

namespace warmset::origin {
namespace {

constexpr char kMode[] = "x-amz-meta-mode";
constexpr char kUid[] = "x-amz-meta-uid";
constexpr char kGid[] = "x-amz-meta-gid";
constexpr char kTime[] = "x-amz-meta-mtime";

std::optional<std::uint32_t> NumberIn(const Headers& headers, const char* name) {
  const auto found = headers.find(name);
  return found == headers.end() ? std::nullopt : ParseCount(found->second, 10, UINT32_MAX - 1);
}

}  // namespace

void SetAccessIn(Headers& headers, const Access& access, bool directory) {
  headers[kMode] = std::to_string(access.mode | (directory ? S_IFDIR : S_IFREG));
  headers[kUid] = std::to_string(access.uid);
  headers[kGid] = std::to_string(access.gid);
}

void SetTimeIn(Headers& headers, absl::Time modified) {
  headers[kTime] = absl::FormatTime("%s.%E9f", modified, absl::UTCTimeZone());
}

std::optional<Access> AccessIn(const Headers& headers) {
  const auto mode = NumberIn(headers, kMode);
  const auto uid = NumberIn(headers, kUid);
  const auto gid = NumberIn(headers, kGid);
  // rclone writes the mode in octal, so its metadata fails this check and is ignored.
  if (!mode || !uid || !gid || *mode > 0xffff || (!S_ISREG(*mode) && !S_ISDIR(*mode))) {
    return std::nullopt;
  }
  return Access{*uid, *gid, *mode & ALLPERMS};
}

std::optional<absl::Time> TimeIn(const Headers& headers) {
  const auto found = headers.find(kTime);
  absl::Duration since;
  if (found == headers.end() || !absl::ParseDuration(found->second + "s", &since)) {
    return std::nullopt;
  }
  return absl::UnixEpoch() + since;
}

Headers HeadersToKeep(const HttpResponse& head) {
  static constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"x-amz-meta-", "x-amz-storage-class", "x-amz-server-side-encryption", "content-type",
       "content-encoding", "content-disposition", "content-language", "cache-control"});
  Headers kept = head.headers;
  std::erase_if(kept, [](const auto& header) {
    return std::ranges::none_of(kPrefixes,
                                [&](auto kind) { return header.first.starts_with(kind); });
  });
  return kept;
}

}  // namespace warmset::origin
