#include "cache/origin/gcs/reply.h"

#include <algorithm>
#include <array>

#include "base/json_fields.h"
#include "base/text.h"
#include "cache/origin/http_reads.h"

namespace warmset::origin {
namespace {

using nlohmann::json;

// The names of properties in Metadata, and in an object resource.
constexpr auto kProperties = std::to_array<std::pair<const char*, const char*>>({
    {"content-type", "contentType"},
    {"content-encoding", "contentEncoding"},
    {"content-disposition", "contentDisposition"},
    {"content-language", "contentLanguage"},
    {"cache-control", "cacheControl"},
    {"storage-class", "storageClass"},
});

absl::Status StatusOfGcsError(int status, std::string_view reason, std::string_view message,
                              const Call& call, std::string_view endpoint, bool anonymous) {
  if (status == 429 || reason.ends_with("ateLimitExceeded")) return ThrottledError();
  if (status == 404) return Error(Code::kNotFound, "it was not found");
  if (status == 412 && call.is_write()) return ConflictError();
  if (status == 410 && call.is_write())
    return Error(Code::kUnavailable, Reason::kUploadGone, "the upload has expired");
  if (status == 400 && ToLower(message).find("requester pays") != std::string::npos)
    return Error(Code::kPermissionDenied, "the requester pays; set the origin's billingProject");
  if (status == 401 && !anonymous) {
    return Error(Code::kUnauthenticated, Reason::kWrongSecret,
                 "the credentials are wrong or have expired: {}", Excerpt(message));
  }
  if (status == 401 || status == 403) return DeniedError(anonymous, message);
  if (call.is_write() && (status == 400 || status == 413))
    return FileError(status == 400 ? EINVAL : EFBIG, "the origin says: {}", Excerpt(message));
  return OtherServiceError(status, endpoint, message);
}

// Returns the generation's entry if it was the live one at `as_of`. `entry` is its plain entry.
absl::StatusOr<std::optional<Entry>> IfLiveAt(absl::Time as_of, const json& resource, Entry entry) {
  const auto parse = [&](const char* field, absl::Time& time) {
    return absl::ParseTime(absl::RFC3339_full, JsonText(resource, field), &time, nullptr);
  };
  absl::Time created;
  absl::Time deleted = absl::InfiniteFuture();
  if (!parse("timeCreated", created) ||
      (resource.contains("timeDeleted") && !parse("timeDeleted", deleted))) {
    return BrokenListing("a generation lacks its times");
  }
  if (as_of < created || as_of >= deleted) return std::nullopt;
  entry.object.version = VersionParts{entry.object.version, entry.object.version}.Join();
  entry.modified = absl::FromUnixSeconds(absl::ToUnixSeconds(created));
  return entry;
}

}  // namespace

absl::Status StatusOfGcsReply(const HttpResponse& reply, const Call& call,
                              std::string_view endpoint, bool anonymous) {
  const json body = ParseJson(reply.body);
  const json& error = JsonMember(body, "error");
  const json& details = JsonMember(error, "errors");
  const std::string reason =
      details.is_array() && !details.empty() ? JsonText(details[0], "reason") : "";
  // The errors of a download are plain text. Its 404 is confirmed by a listing.
  const std::string_view id = reply.Header("x-guploader-uploadid");
  const bool from_google = error.is_object() || !id.empty() || reply.status == 429 ||
                           (reply.status == 404 && call.on_body);
  const absl::Status status =
      from_google ? StatusOfGcsError(reply.status, reason,
                                     error.is_object() ? JsonText(error, "message") : reply.body,
                                     call, endpoint, anonymous)
                  : ForeignReplyError(reply, endpoint, "a Cloud Storage");
  // That id is also the secret address of a resumable upload.
  return WithReplyDetails(status, reply.status, reason, call.is_write() ? "" : id);
}

absl::StatusOr<ObjectHead> ParseGcsObject(const json& resource) {
  ObjectHead head{.version = JsonText(resource, "generation"),
                  .size = ParseNumber<std::uint64_t>(JsonText(resource, "size"))};
  if (!head.size || !ParseNumber<std::uint64_t>(head.version))
    return Error(Code::kUnavailable, "an object in the reply lacks its size or its generation");
  absl::Time time = absl::UnixEpoch();
  absl::ParseTime(absl::RFC3339_full, JsonText(resource, "updated"), &time, nullptr);
  head.modified = absl::FromUnixSeconds(absl::ToUnixSeconds(time));

  for (const auto& [name, value] : JsonMember(resource, "metadata").items()) {
    if (value.is_string()) head.metadata.user[name] = value;
  }
  Headers& properties = head.metadata.properties;
  const auto keep = [&](const char* name, std::string value) {
    if (!value.empty()) properties[name] = std::move(value);
  };
  for (const auto& [name, field] : kProperties) keep(name, JsonText(resource, field));
  keep(kGcsMetageneration, JsonText(resource, kGcsMetageneration));
  // A reply names a version of the key, and a request must not.
  const std::string key = JsonText(resource, kGcsKmsKey);
  keep(kGcsKmsKey, key.substr(0, key.find("/cryptoKeyVersions/")));
  return head;
}

json ToGcsObject(const Metadata& metadata) {
  json resource = {{"metadata", metadata.user}};
  for (const auto& [name, field] : kProperties) {
    if (metadata.properties.contains(name)) resource[field] = metadata.properties.at(name);
  }
  return resource;
}

absl::StatusOr<Page> ParseGcsPage(std::string_view body, const ListQuery& query) {
  const json listing = ParseJson(body);
  if (JsonText(listing, "kind") != "storage#objects")
    return BrokenListing("it is cut short, or is not from Cloud Storage");
  Page page{.next_token = JsonText(listing, "nextPageToken")};
  if (!page.next_token.empty() && page.next_token == query.page.token)
    return BrokenListing("it repeats its page token");

  const auto add = [&](const std::string& name, Entry entry) {
    if (name.empty() || !name.starts_with(query.base))
      return BrokenListing(fmt::format("{} is outside the requested prefix", Quote(Excerpt(name))));
    entry.object.key = name.substr(query.base.size());
    // startOffset is inclusive, and a directory or a name's generations may span two pages.
    const std::string& after = query.page.after;
    const bool may_go_back = query.page.token.empty() || name.ends_with('/') || query.as_of;
    const bool repeated = may_go_back ? entry.object.key <= after : entry.object.key == after;
    if (after.empty() || !repeated) page.entries.push_back(std::move(entry));
    return absl::OkStatus();
  };
  for (const json& item : JsonMember(listing, "items")) {
    ASSIGN_OR_RETURN(const ObjectHead head, ParseGcsObject(item));
    std::optional<Entry> entry = head.ToEntry("");
    if (const std::string name = JsonText(item, "name"); entry && query.as_of) {
      if (name.starts_with(query.base)) page.last_seen = name.substr(query.base.size());
      ASSIGN_OR_RETURN(entry, IfLiveAt(*query.as_of, item, *entry));
    }
    if (entry) RETURN_IF_ERROR(add(JsonText(item, "name"), *std::move(entry)));
  }
  for (const json& prefix : JsonMember(listing, "prefixes"))
    RETURN_IF_ERROR(add(prefix.is_string() ? prefix.get<std::string>() : "", {}));
  SortByKey(page.entries);
  return page;
}

}  // namespace warmset::origin
