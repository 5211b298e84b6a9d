#include "cache/origin/bucket/metadata.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <pugixml.hpp>

#include "absl/time/clock.h"
#include "base/config/units.h"
#include "base/log.h"
#include "base/net/url.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

constexpr char kMode[] = "mode";
constexpr char kUid[] = "uid";
constexpr char kGid[] = "gid";
constexpr char kModifiedTime[] = "mtime";
constexpr char kChangedTime[] = "ctime";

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

}  // namespace

void SetAccessIn(Metadata& metadata, const Access& access, mode_t file_type) {
  metadata.user[kMode] = std::to_string(access.mode | file_type);
  metadata.user[kUid] = std::to_string(access.uid);
  metadata.user[kGid] = std::to_string(access.gid);
}

void SetTimesIn(Metadata& metadata, std::optional<absl::Time> modified) {
  metadata.user[kChangedTime] = FormatSeconds(absl::Now());
  if (modified) metadata.user[kModifiedTime] = FormatSeconds(*modified);
}

std::optional<Access> AccessIn(const Metadata& metadata) {
  const auto mode = NumberIn(metadata.user, kMode);
  const auto uid = NumberIn(metadata.user, kUid);
  const auto gid = NumberIn(metadata.user, kGid);
  // rclone writes the mode in octal, so its metadata fails this check and is ignored.
  if (!mode || !uid || !gid || *mode > 0xffff ||
      (!S_ISREG(*mode) && !S_ISDIR(*mode) && !S_ISLNK(*mode))) {
    return std::nullopt;
  }
  return Access{*uid, *gid, *mode & ALLPERMS};
}

bool IsMarkedAsFile(const Metadata& metadata) {
  return AccessIn(metadata) && S_ISREG(NumberIn(metadata.user, kMode).value_or(0));
}

bool IsSymbolicLink(const Metadata& metadata) {
  return AccessIn(metadata) && S_ISLNK(NumberIn(metadata.user, kMode).value_or(0));
}

void ReadMetadata(const Metadata& metadata, Entry& entry) {
  entry.access = AccessIn(metadata);
  entry.changed =
      std::max(entry.modified, TimeIn(metadata.user, kChangedTime).value_or(entry.modified));
  entry.modified = TimeIn(metadata.user, kModifiedTime).value_or(entry.modified);
}

void EraseContentMetadata(Metadata& metadata) {
  for (const char* name : {"md5chksum", "s3cmd-attrs", "gcsfuse_mtime", "goog-reserved-file-mtime",
                           kCopyOf, kModifiedTime}) {
    metadata.user.erase(name);
  }
}

bool IsContentHeader(std::string_view name) {
  return name == "content-type" || name == "content-encoding" || name == "content-disposition" ||
         name == "content-language" || name == "cache-control";
}

Headers HeadersUnder(const Headers& headers, std::string_view prefix) {
  Headers under;
  for (const auto& [name, value] : headers) {
    if (name.starts_with(prefix)) under[name.substr(prefix.size())] = value;
  }
  return under;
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

absl::Status KeepTags(const std::string& name, const absl::StatusOr<HttpResponse>& reply,
                      const std::string& header, Metadata& metadata) {
  const absl::Status& status = reply.status();
  if (absl::IsPermissionDenied(status))
    LogWarning("cannot keep the tags of {}: {}", Quote(name), Message(status));
  // If the object has been deleted since the HEAD, it has no tags to lose.
  if (absl::IsNotFound(status) || absl::IsPermissionDenied(status)) return absl::OkStatus();
  RETURN_IF_ERROR(status);
  pugi::xml_document document;
  const bool whole = document.load_buffer(reply->body.data(), reply->body.size());
  const pugi::xml_node set = document.document_element().child("TagSet");
  if (!whole || !set) return Error(Code::kUnavailable, "the reply is not a list of tags");
  std::string& tags = metadata.properties[header];
  for (const pugi::xml_node tag : set.children("Tag")) {
    if (!tags.empty()) tags += '&';
    tags += UrlEncode(tag.child_value("Key")) + "=" + UrlEncode(tag.child_value("Value"));
  }
  return absl::OkStatus();
}

}  // namespace warmset::origin
