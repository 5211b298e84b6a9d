#include "cache/origin/s3/metadata.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "absl/time/clock.h"
#include "base/config/units.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

constexpr char kMode[] = "x-amz-meta-mode";
constexpr char kUid[] = "x-amz-meta-uid";
constexpr char kGid[] = "x-amz-meta-gid";
constexpr char kModifiedTime[] = "x-amz-meta-mtime";
constexpr char kChangedTime[] = "x-amz-meta-ctime";
constexpr char kEncryption[] = "x-amz-server-side-encryption";
constexpr char kKmsKeyId[] = "x-amz-server-side-encryption-aws-kms-key-id";
constexpr char kStorageClass[] = "x-amz-storage-class";

std::optional<std::uint32_t> NumberIn(const Headers& headers, const char* name) {
  const auto found = headers.find(name);
  return found == headers.end() ? std::nullopt : ParseCount(found->second, 10, UINT32_MAX - 1);
}

std::optional<absl::Time> TimeIn(const Headers& headers, const char* name) {
  const auto found = headers.find(name);
  absl::Duration since;
  if (found == headers.end() || !absl::ParseDuration(found->second + "s", &since)) {
    return std::nullopt;
  }
  return absl::UnixEpoch() + since;
}

std::string FormatSeconds(absl::Time time) {
  return absl::FormatTime("%s.%E9f", time, absl::UTCTimeZone());
}

Headers HeadersWithPrefixes(Headers headers, std::initializer_list<std::string_view> prefixes) {
  std::erase_if(headers, [&](const auto& header) {
    return std::ranges::none_of(prefixes,
                                [&](auto kind) { return header.first.starts_with(kind); });
  });
  return headers;
}

}  // namespace

void SetAccessIn(Headers& headers, const Access& access, mode_t file_type) {
  headers[kMode] = std::to_string(access.mode | file_type);
  headers[kUid] = std::to_string(access.uid);
  headers[kGid] = std::to_string(access.gid);
}

void SetTimesIn(Headers& headers, std::optional<absl::Time> modified) {
  headers[kChangedTime] = FormatSeconds(absl::Now());
  if (modified) headers[kModifiedTime] = FormatSeconds(*modified);
}

std::optional<Access> AccessIn(const Headers& headers) {
  const auto mode = NumberIn(headers, kMode);
  const auto uid = NumberIn(headers, kUid);
  const auto gid = NumberIn(headers, kGid);
  // rclone writes the mode in octal, so its metadata fails this check and is ignored.
  if (!mode || !uid || !gid || *mode > 0xffff ||
      (!S_ISREG(*mode) && !S_ISDIR(*mode) && !S_ISLNK(*mode))) {
    return std::nullopt;
  }
  return Access{*uid, *gid, *mode & ALLPERMS};
}

bool IsSymbolicLink(const Headers& headers) {
  return AccessIn(headers) && S_ISLNK(NumberIn(headers, kMode).value_or(0));
}

void ReadMetadata(const Headers& headers, Entry& entry) {
  entry.access = AccessIn(headers);
  entry.changed = std::max(entry.modified, TimeIn(headers, kChangedTime).value_or(entry.modified));
  entry.modified = TimeIn(headers, kModifiedTime).value_or(entry.modified);
}

Headers HeadersToKeep(const HttpResponse& head) {
  Headers kept = HeadersWithPrefixes(
      head.headers, {"x-amz-meta-", "content-type", "content-encoding", "content-disposition",
                     "content-language", "cache-control", "expires", "x-amz-website-redirect-"});
  kept.merge(StorageHeadersOf(head));
  return kept;
}

Headers StorageHeadersOf(const HttpResponse& head) {
  Headers kept = HeadersWithPrefixes(head.headers, {kEncryption, kStorageClass});
  // An object in these classes cannot be read back.
  const std::string_view storage_class = head.Header(kStorageClass);
  if (storage_class == "GLACIER" || storage_class == "DEEP_ARCHIVE") kept.erase(kStorageClass);
  return kept;
}

void EraseContentMetadata(Headers& headers) {
  for (const char* name : {"x-amz-meta-md5chksum", "x-amz-meta-s3cmd-attrs",
                           "x-amz-meta-warmset-copy-of", kModifiedTime}) {
    headers.erase(name);
  }
}

void SetEncryptionIn(Headers& headers, const S3Settings& settings) {
  if (settings.kms_key_id.empty() || headers.contains(kKmsKeyId)) return;
  headers[kEncryption] = "aws:kms";
  headers[kKmsKeyId] = settings.kms_key_id;
}

std::string ContentTypeOf(std::string_view key) {
  static constexpr auto kTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
      {".css", "text/css"},          {".csv", "text/csv"},
      {".gif", "image/gif"},         {".gz", "application/gzip"},
      {".html", "text/html"},        {".jpeg", "image/jpeg"},
      {".jpg", "image/jpeg"},        {".js", "text/javascript"},
      {".json", "application/json"}, {".log", "text/plain"},
      {".md", "text/markdown"},      {".mp3", "audio/mpeg"},
      {".mp4", "video/mp4"},         {".parquet", "application/vnd.apache.parquet"},
      {".pdf", "application/pdf"},   {".png", "image/png"},
      {".svg", "image/svg+xml"},     {".tar", "application/x-tar"},
      {".txt", "text/plain"},        {".wav", "audio/wav"},
      {".webp", "image/webp"},       {".xml", "application/xml"},
      {".yaml", "application/yaml"}, {".yml", "application/yaml"},
      {".zip", "application/zip"},
  });
  const std::string name = ToLower(key);
  for (const auto& [extension, type] : kTypes) {
    if (name.ends_with(extension)) return std::string(type);
  }
  return "application/octet-stream";
}

}  // namespace warmset::origin
