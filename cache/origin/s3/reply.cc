#include "cache/origin/s3/reply.h"

#include <algorithm>
#include <pugixml.hpp>

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "cache/origin/history.h"
#include "cache/origin/http_reads.h"

namespace warmset::origin {
namespace {

// The prefix of a page token for a server that supports only ListObjects V1. A key follows it.
constexpr std::string_view kMarkerToken = "\nmarker ";

// The other elements of an error are not read, because they may echo the request and its session
// token.
struct S3Error {
  std::string code;  // Empty if the body is not S3's.
  std::string message;
  std::string region;
  std::string endpoint;  // The endpoint at which OSS serves the bucket.
};

S3Error ParseError(const HttpResponse& reply) {
  pugi::xml_document document;
  if (!document.load_buffer(reply.body.data(), reply.body.size())) return {};
  const pugi::xml_node error = document.child("Error");
  return {error.child_value("Code"), error.child_value("Message"), error.child_value("Region"),
          error.child_value("Endpoint")};
}

// Extracts the region from a host such as "oss-cn-beijing.aliyuncs.com". Empty for any other host.
std::string_view RegionOfOssHost(std::string_view host) {
  constexpr std::string_view kDomain = ".aliyuncs.com";
  if (!host.starts_with("oss-") || !host.ends_with(kDomain)) return "";
  host.remove_suffix(kDomain.size());
  return host.substr(4);
}

std::string_view RequestId(const HttpResponse& reply) {
  for (const char* name : {"x-amz-request-id", "x-oss-request-id", "x-guploader-uploadid"}) {
    if (reply.headers.contains(name)) return reply.Header(name);
  }
  return "";
}

// These come with a 400, and yet the same request may succeed later.
bool IsTransientCode(std::string_view code) {
  return code == "RequestTimeout" || code == "PriorRequestNotComplete" ||
         code == "IncompleteBody" || code == "BadDigest" || code == "XAmzContentSHA256Mismatch" ||
         code == "InvalidPart";
}

absl::Status StatusOfError(const HttpResponse& reply, const S3Error& error,
                           const RequestContext& context) {
  const std::string& code = error.code;
  if (reply.status == 429 || code.starts_with("SlowDown") || code.ends_with("LimitExceeded") ||
      code.find("Throttl") != std::string::npos) {
    return ThrottledError();
  }
  if (context.for_object) {
    // We never request a range beyond the listed size, so InvalidRange means that the object
    // shrank.
    if (reply.status == 412 || code == "InvalidRange") return ReplacedError();
    if (code == "NoSuchUpload") {
      return Error(Code::kUnavailable, Reason::kUploadGone,
                   "the multipart upload was already completed or aborted");
    }
    if (code == "InvalidPart" || code == "EntityTooSmall") {
      return Error(Code::kUnavailable, Reason::kUploadGone,
                   "the origin refuses the parts of the multipart upload: {}",
                   Excerpt(error.message));
    }
    if (code == "NoSuchKey" || code == "NoSuchVersion") return DeletedError();
  }
  if (code.empty()) return ForeignReplyError(reply, context.endpoint, "an S3");
  if (code == "NoSuchBucket" || code == "InvalidBucketName") {
    // If a bucket disappears during a read, the server has more likely lost its disks than had the
    // bucket deleted, so the error is transient.
    return Error(context.for_object ? Code::kUnavailable : Code::kNotFound, Reason::kMissingSource,
                 "there is no bucket {} at {}", Quote(context.bucket), context.endpoint);
  }
  if (code == "InvalidAccessKeyId") {
    return Error(Code::kUnauthenticated, Reason::kWrongSecret,
                 "the access key (AWS_ACCESS_KEY_ID) is not known at {}", context.endpoint);
  }
  if (code == "SignatureDoesNotMatch") {
    return Error(Code::kUnauthenticated, Reason::kWrongSecret,
                 "the secret key (AWS_SECRET_ACCESS_KEY) is wrong");
  }
  if (code == "ExpiredToken" || code.starts_with("InvalidToken") ||
      code == "SecurityTokenExpired" || code == "InvalidSecurityToken") {
    return Error(Code::kUnauthenticated, Reason::kWrongSecret,
                 "the session token (AWS_SESSION_TOKEN) is wrong or has expired");
  }
  if (code == "RequestTimeTooSkewed") {
    return Error(Code::kUnauthenticated, "this machine's clock is too far from the origin's, {}",
                 Quote(Excerpt(reply.Header("date"))));
  }
  if (code == "AuthorizationHeaderMalformed" || code == "PermanentRedirect" ||
      code == "InvalidRegion" || code == "IllegalLocationConstraintException") {
    return Error(Code::kUnauthenticated, "the region {} is wrong for this bucket at {}: {}",
                 Quote(context.region), context.endpoint, Excerpt(error.message));
  }
  if (code == "PublicEndpointForbidden") {
    return Error(Code::kPermissionDenied,
                 "OSS does not serve this bucket at its public endpoint; inside Alibaba Cloud, set "
                 "the origin's endpoint to https://oss-{}-internal.aliyuncs.com",
                 context.region);
  }
  if (!RegionOfOssHost(error.endpoint).empty()) {
    return Error(Code::kUnauthenticated, "the bucket is at the endpoint {}, not at {}",
                 Excerpt(error.endpoint), context.endpoint);
  }
  if (code == "SecondLevelDomainForbidden" || code == "PathStyleDomainForbidden") {
    return Error(Code::kUnauthenticated, "the endpoint {} needs pathStyle: false",
                 context.endpoint);
  }
  if (code == "InvalidObjectState") return ArchivedError();
  if (reply.status == 401 || reply.status == 403)
    return DeniedError(context.anonymous, error.message);
  return OtherServiceError(IsTransientCode(code) ? 408 : reply.status, context.endpoint,
                           error.message);
}

// `node` is a Contents, a CommonPrefixes, a Version or a DeleteMarker.
absl::StatusOr<Entry> ParseEntry(pugi::xml_node node, bool encoded, std::string_view prefix) {
  const std::string_view kind = node.name();
  const bool is_object = kind == "Contents" || kind == "Version";
  const std::string text = node.child_value(kind == "CommonPrefixes" ? "Prefix" : "Key");
  const std::optional<std::string> key = encoded ? UrlDecode(text) : text;
  if (!key || key->empty() || !key->starts_with(prefix)) {
    return BrokenListing(
        fmt::format("the key {} is invalid or outside the requested prefix", Quote(Excerpt(text))));
  }
  Entry entry{.object = {.key = key->substr(prefix.size())}};
  if (!is_object) return entry;

  entry.object.version = Unquote(node.child_value("ETag"));
  const auto size = ParseNumber<std::uint64_t>(node.child_value("Size"), 10);
  if (!size || (*size > 0 && entry.object.version.empty())) {
    return BrokenListing(fmt::format("the key {} lacks a size or an ETag", Quote(Excerpt(text))));
  }
  entry.object.size = *size;
  // The time is informational, so a listing without it is accepted. It is truncated to whole
  // seconds to match a HEAD.
  absl::Time time;
  if (absl::ParseTime(absl::RFC3339_full, node.child_value("LastModified"), &time, nullptr)) {
    entry.modified = absl::FromUnixSeconds(absl::ToUnixSeconds(time));
  }
  return entry;
}

// SeaweedFS walks its directories, so "a/z" comes before "a.b", and a range of keys is not
// contiguous in its listing. Proxies hide the Server header, so SeaweedFS is also detected by the
// order of its XML elements.
bool MayListInTreeOrder(const HttpResponse& reply, pugi::xml_node root) {
  return IsFromSeaweed(reply) ||
         std::string_view(root.child("KeyCount").previous_sibling().name()) == "EncodingType";
}

bool InByteOrder(std::string_view a, std::string_view b) { return a < b; }

bool InTreeOrder(std::string_view a, std::string_view b) {
  const auto rank = [](char c) { return c == '/' ? -1 : static_cast<unsigned char>(c); };
  return std::ranges::lexicographical_compare(a, b, {}, rank, rank);
}

// Returns the page's files and directories as one sequence, which must start after `after`.
absl::StatusOr<std::vector<Entry>> ParseEntries(pugi::xml_node root, std::string_view prefix,
                                                std::string_view after, bool tree_order) {
  const auto before = tree_order ? InTreeOrder : InByteOrder;
  const bool encoded = std::string_view(root.child_value("EncodingType")) == "url";
  const auto key = [](const Entry& entry) -> std::string_view { return entry.object.key; };
  std::vector<Entry> entries;
  for (const char* kind : {"Contents", "CommonPrefixes"}) {  // Each is in order.
    const std::size_t start = entries.size();
    for (const pugi::xml_node node : root.children(kind)) {
      ASSIGN_OR_RETURN(entries.emplace_back(), ParseEntry(node, encoded, prefix));
    }
    const std::span<const Entry> added = std::span(entries).subspan(start);
    if (!std::ranges::is_sorted(added, InByteOrder, key) &&
        !std::ranges::is_sorted(added, before, key)) {
      return BrokenListing("its keys are out of order");
    }
  }
  if (root.child("CommonPrefixes")) std::ranges::sort(entries, before, key);
  if (root.child("KeyCount").text().as_ullong() > entries.size()) {
    return BrokenListing("it has fewer keys than its KeyCount");
  }
  // Servers differ on whether a directory appears in both Contents and CommonPrefixes, and on
  // whether they repeat the directory that contains `start-after`.
  const auto repeats = std::ranges::unique(entries, {}, key);
  entries.erase(repeats.begin(), repeats.end());
  if (!entries.empty() && key(entries[0]).ends_with('/') && after.starts_with(key(entries[0]))) {
    entries.erase(entries.begin());
  }
  if (!entries.empty() && !after.empty() && !InByteOrder(after, key(entries[0])) &&
      !before(after, key(entries[0]))) {
    return BrokenListing("a page overlaps the previous page");
  }
  return entries;
}

// Parses the body in place, and returns its root element.
absl::StatusOr<pugi::xml_node> LoadListing(HttpResponse& reply, const char* root_name,
                                           pugi::xml_document& document) {
  const bool whole = document.load_buffer_inplace(
      reply.body.data(), reply.body.size(),
      pugi::parse_cdata | pugi::parse_escapes | pugi::parse_ws_pcdata_single, pugi::encoding_utf8);
  const pugi::xml_node root = document.child(root_name);
  if (!root) {
    return Error(Code::kUnavailable,
                 "the endpoint sent no S3 listing; check its address and port, and pathStyle");
  }
  if (!whole) return BrokenListing("its XML is cut short or malformed");
  const std::string_view truncated = root.child_value("IsTruncated");
  if (truncated != "true" && truncated != "false")
    return BrokenListing("it does not say whether it is complete");
  return root;
}

bool IsLastPage(pugi::xml_node root) { return !root.child("IsTruncated").text().as_bool(); }

// Where a listing of versions goes on. With no `version_id`, that is at the next key.
struct VersionMarker {
  static VersionMarker Of(const PageRequest& request) {
    if (request.token.empty()) {
      return {request.after.empty() ? std::nullopt : std::optional(request.after)};
    }
    const std::size_t end = request.token.find('\n');
    return {request.token.substr(end + 1), request.token.substr(0, end)};
  }
  std::string ToToken() const { return version_id + '\n' + key.value_or(""); }

  std::optional<std::string> key;
  std::string version_id;
};

}  // namespace

absl::Status StatusOfReply(const HttpResponse& reply, const RequestContext& context) {
  const S3Error error = ParseError(reply);
  return WithReplyDetails(StatusOfError(reply, error, context), reply.status, error.code,
                          RequestId(reply));
}

absl::Status PermanentWriteError(const HttpResponse& reply) {
  const S3Error error = ParseError(reply);
  const auto has = [&](std::string_view word) { return error.code.find(word) != error.code.npos; };
  int number = 0;
  if (reply.status == 507 || has("StorageFull")) number = ENOSPC;
  if (has("Quota")) number = EDQUOT;
  if (has("KeyTooLong")) number = ENAMETOOLONG;
  if (has("EntityTooLarge")) number = EFBIG;
  if (has("InvalidObjectName") || has("InvalidArgument") || has("InvalidRequest")) number = EINVAL;
  if (has("MetadataTooLarge") || has("InvalidStorageClass") || has("InvalidTag")) number = EINVAL;
  if (error.code.starts_with("KMS.") && !has("Throttl") && !has("Internal")) number = EACCES;
  if (has("ParentIsObject")) number = ENOTDIR;
  if (has("ExistsAsDirectory") || has("IsDirectory")) number = EISDIR;
  if (has("NotImplemented") || has("MethodNotAllowed")) number = EOPNOTSUPP;
  if (number == 0) return absl::OkStatus();
  return FileError(number, "the origin says {}: {}", Excerpt(error.code), Excerpt(error.message));
}

bool AsksForChecksum(const HttpResponse& reply) {
  if (reply.status != 400) return false;
  const S3Error error = ParseError(reply);
  return error.code == "MissingContentMD5" ||
         (error.code == "InvalidRequest" &&
          ToLower(error.message).find("content-md5") != std::string::npos);
}

absl::StatusOr<std::string> ResultOf(const absl::StatusOr<HttpResponse>& reply, const char* field) {
  RETURN_IF_ERROR(reply.status());
  // The server may have sent white space first, to keep the connection alive.
  const std::string_view body = Trim(reply->body);
  pugi::xml_document document;
  const bool whole = document.load_buffer(body.data(), body.size());
  const std::string_view text = Unquote(document.document_element().child_value(field));
  if (whole && !text.empty() && !document.child("Error")) return std::string(text);
  RETURN_IF_ERROR(PermanentWriteError(*reply));
  return Error(Code::kUnavailable, "the reply has no {}: {}", field,
               Excerpt(document.child("Error").child_value("Code")));
}

std::optional<std::string> RegionOfReply(const HttpResponse& reply) {
  std::string region;
  if (reply.status == 403) {
    region = RegionOfOssHost(ParseError(reply).endpoint);
  } else if (reply.status == 301 || reply.status == 307 || reply.status == 400) {
    region = reply.Header("x-amz-bucket-region");
    if (region.empty()) region = ParseError(reply).region;
  }
  // Validate the region, because it becomes part of a host name.
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  if (region.empty() || region.size() > 63 || !std::ranges::all_of(region, plain)) {
    return std::nullopt;
  }
  return region;
}

bool IsFromCeph(const HttpResponse& reply) {
  return reply.Header("server").starts_with("Ceph") || RequestId(reply).starts_with("tx0");
}

bool IsFromGoogle(const HttpResponse& reply) {
  return reply.headers.contains("x-guploader-uploadid");
}

bool IsFromSeaweed(const HttpResponse& reply) {
  return reply.Header("server").starts_with("SeaweedFS");
}

Query PageQuery(const PageRequest& request, const std::string& prefix) {
  if (request.token.starts_with(kMarkerToken)) {
    return {{"marker", request.token.substr(kMarkerToken.size())}};
  }
  Query query = {{"list-type", "2"}};
  if (!request.token.empty()) {
    query["continuation-token"] = request.token;
  } else if (!request.after.empty()) {
    query["start-after"] = prefix + request.after;
  }
  return query;
}

absl::StatusOr<Page> ParseListPage(HttpResponse reply, std::string_view prefix,
                                   const PageRequest& request) {
  pugi::xml_document document;
  ASSIGN_OR_RETURN(const pugi::xml_node root, LoadListing(reply, "ListBucketResult", document));
  const bool tree_order = MayListInTreeOrder(reply, root);
  Page page{.can_split = !tree_order};
  ASSIGN_OR_RETURN(page.entries, ParseEntries(root, prefix, request.after, tree_order));

  if (IsLastPage(root)) return page;
  page.next_token = root.child_value("NextContinuationToken");
  if (page.next_token.empty() && root.child("Marker")) {
    // Old releases of Ceph reply to every listing in the V1 format. They differ on whether
    // NextMarker is encoded, so it is used only if the page has no keys.
    const std::string marker = page.entries.empty()
                                   ? root.child_value("NextMarker")
                                   : std::string(prefix) + page.entries.back().object.key;
    if (!marker.empty()) page.next_token = std::string(kMarkerToken) + marker;
    page.can_split = false;
  }
  if (page.next_token.empty() || page.next_token == request.token) {
    return BrokenListing("it is not complete, but has no new continuation token");
  }
  return page;
}

Query VersionsQuery(const PageRequest& request, const std::string& prefix) {
  const VersionMarker marker = VersionMarker::Of(request);
  Query query = {{"versions", ""}};
  if (marker.key) query["key-marker"] = prefix + *marker.key;
  if (!marker.version_id.empty()) query["version-id-marker"] = marker.version_id;
  return query;
}

absl::StatusOr<Page> ParseVersionsPage(HttpResponse reply, const ListQuery& query,
                                       absl::Time as_of) {
  pugi::xml_document document;
  ASSIGN_OR_RETURN(const pugi::xml_node root, LoadListing(reply, "ListVersionsResult", document));
  if (IsFromSeaweed(reply) || IsFromGoogle(reply))
    return NoHistoryError("this server does not list versions in the order that S3 does");
  const bool encoded = std::string_view(root.child_value("EncodingType")) == "url";

  // A key's versions come newest first, so its first that is old enough decides. Times may tie.
  Page page;
  VersionMarker at = VersionMarker::Of(query.page);
  for (const pugi::xml_node node : root.children()) {
    const std::string_view kind = node.name();
    if (kind != "Version" && kind != "DeleteMarker") continue;
    ASSIGN_OR_RETURN(Entry entry, ParseEntry(node, encoded, query.base));
    if (at.key && entry.object.key < *at.key) return BrokenListing("its keys are out of order");
    if (entry.object.key == at.key && at.version_id.empty()) continue;

    const std::string_view id = node.child_value("VersionId");
    absl::Time time;
    if (id.empty() || id.find('\n') != std::string_view::npos ||
        !absl::ParseTime(absl::RFC3339_full, node.child_value("LastModified"), &time, nullptr)) {
      return BrokenListing("a version lacks its id or its time");
    }
    if (time > as_of && id == "null") {
      return NoHistoryError(fmt::format("{} was changed later, while versioning was off",
                                        Quote(Excerpt(entry.object.key))));
    }
    at = {entry.object.key, std::string(time > as_of ? id : "")};
    if (time > as_of || kind == "DeleteMarker") continue;
    entry.object.version = VersionParts{entry.object.version, id}.Join();
    page.entries.push_back(std::move(entry));
  }
  if (IsLastPage(root)) return page;
  page.last_seen = at.key.value_or("");
  page.next_token = at.ToToken();
  if (page.next_token == VersionMarker::Of(query.page).ToToken())
    return BrokenListing("it is not complete, but has no further version");
  return page;
}

absl::StatusOr<bool> ParseVersioning(const HttpResponse& reply) {
  pugi::xml_document document;
  const bool whole = document.load_buffer(reply.body.data(), reply.body.size());
  const pugi::xml_node root = document.child("VersioningConfiguration");
  if (!whole || !root) return Error(Code::kUnavailable, "the endpoint sent no versioning setting");
  return std::string_view(root.child_value("Status")) == "Enabled";
}

bool IsStorageHeader(std::string_view name) {
  return name.starts_with("x-amz-server-side-encryption") || name == "x-amz-storage-class";
}

ObjectHead ParseHead(const HttpResponse& head) {
  ObjectHead parsed{.version = std::string(Unquote(head.Header("etag"))),
                    .size = ParseNumber<std::uint64_t>(head.Header("content-length")),
                    .modified = ParseHttpDate(head.Header("last-modified")),
                    .metadata = {.user = HeadersUnder(head.headers, "x-amz-meta-")},
                    .has_tags = ParseNumber<int>(head.Header("x-amz-tagging-count")) > 0};
  // Some servers present a directory as an empty object.
  const bool may_be_directory = parsed.size == 0U && !IsMarkedAsFile(parsed.metadata);
  // With a Content-Encoding, the length may differ from the object's size.
  if (RequestId(head).empty() || parsed.version.starts_with("W/") || may_be_directory ||
      head.headers.contains("content-encoding")) {
    parsed.size.reset();
  }
  for (const auto& [name, value] : head.headers) {
    // An object in these classes cannot be read back.
    if (name == "x-amz-storage-class" && (value == "GLACIER" || value == "DEEP_ARCHIVE")) continue;
    if (IsContentHeader(name) || IsStorageHeader(name) || name == "expires" ||
        name == "x-amz-website-redirect-location") {
      parsed.metadata.properties[name] = value;
    }
  }
  return parsed;
}

}  // namespace warmset::origin
