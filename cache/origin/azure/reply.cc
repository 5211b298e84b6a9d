#include "cache/origin/azure/reply.h"

#include <algorithm>
#include <pugixml.hpp>

#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/http_reads.h"

namespace warmset::origin {
namespace {

// A name in Azure's metadata cannot have a dash, so ours are stored with underscores.
std::string WithSeparator(std::string name, char from, char to) {
  if (name.starts_with(fmt::format("warmset{}", from))) std::ranges::replace(name, from, to);
  return name;
}

// Only its first line. The other elements of an error may echo the request and its signature.
std::string MessageOf(const HttpResponse& reply) {
  pugi::xml_document document;
  document.load_buffer(reply.body.data(), reply.body.size());
  return std::string(Split(document.child("Error").child_value("Message"), "\n")[0]);
}

int ErrnoOfAzureCode(std::string_view code) {
  if (code.starts_with("Lease") || code == "SnapshotsPresent") return EBUSY;
  if (code.starts_with("BlobImmutable")) return EPERM;
  if (code == "DirectoryIsNotEmpty") return ENOTEMPTY;
  if (code == "RequestBodyTooLarge" || code == "BlockCountExceedsLimit") return EFBIG;
  if (code == "InvalidResourceName" || code == "InvalidUri" || code == "OutOfRangeInput" ||
      code == "InvalidMetadata" || code == "InvalidBlobType" || code == "InvalidBlobOrBlock") {
    return EINVAL;
  }
  return 0;
}

absl::Status StatusOfAzureError(const HttpResponse& reply, const Call& call,
                                const AzureContainer& container, bool anonymous) {
  const std::string_view code = reply.Header("x-ms-error-code");
  const std::string message = MessageOf(reply);
  if (reply.status == 429 || code == "ServerBusy") return ThrottledError();
  if (!reply.headers.contains("x-ms-request-id"))
    return ForeignReplyError(reply, container.server, "an Azure Blob Storage");
  if (code == "ContainerNotFound") {
    // A container that disappears during a read must not make its files look deleted.
    return Error(call.name.empty() ? Code::kNotFound : Code::kUnavailable, Reason::kMissingSource,
                 "there is no container {} in the account {}", Quote(container.name),
                 container.account);
  }
  if (code == "BlobArchived") return ArchivedError();
  if (const int number = call.is_write() ? ErrnoOfAzureCode(code) : 0; number != 0)
    return FileError(number, "the origin says: {}", Excerpt(message));
  if (code == "InvalidBlockList") {
    return Error(Code::kUnavailable, Reason::kUploadGone,
                 "another write of the blob has discarded the blocks that were sent");
  }
  if (reply.status == 412 || code == "BlobAlreadyExists" || code == "InvalidRange")
    return call.is_write() ? ConflictError() : ReplacedError();
  // Without credentials, a private container is said not to exist.
  const bool hidden = code == "ResourceNotFound" || code == "PublicAccessNotPermitted";
  if (anonymous && (hidden || reply.status == 401)) return DeniedError(anonymous, message);
  if (reply.status == 404 && !call.name.empty()) return DeletedError();
  if (!anonymous && (reply.status == 401 || code == "AuthenticationFailed")) {
    return Error(Code::kUnauthenticated, Reason::kWrongSecret,
                 "the key, the SAS or the token is wrong or has expired");
  }
  if (reply.status == 403) return DeniedError(anonymous, message);
  // Here a 409 is no race, but a lasting state of the blob.
  return OtherServiceError(reply.status == 409 ? 400 : reply.status, container.server, message);
}

// Azure sorts by UTF-16, which agrees with the order of the bytes below U+E000.
bool SortsAsBytes(std::string_view name) {
  return std::ranges::all_of(name, [](unsigned char byte) { return byte < 0xee; });
}

}  // namespace

absl::Status StatusOfAzureReply(const HttpResponse& reply, const Call& call,
                                const AzureContainer& container, bool anonymous) {
  return WithReplyDetails(StatusOfAzureError(reply, call, container, anonymous), reply.status,
                          reply.Header("x-ms-error-code"), reply.Header("x-ms-request-id"));
}

bool RefusesApiVersion(const HttpResponse& reply) {
  return reply.Header("x-ms-error-code") == "InvalidHeaderValue" &&
         (reply.body.empty() || reply.body.find("version") != std::string::npos);
}

absl::StatusOr<Page> ParseAzurePage(HttpResponse reply, const ListQuery& query) {
  pugi::xml_document document;
  const bool whole = document.load_buffer_inplace(
      reply.body.data(), reply.body.size(),
      pugi::parse_cdata | pugi::parse_escapes | pugi::parse_ws_pcdata_single, pugi::encoding_utf8);
  const pugi::xml_node root = document.child("EnumerationResults");
  if (!whole || !root.child("Blobs"))
    return BrokenListing("it is cut short, or is not from Azure Blob Storage");
  Page page{.next_token = root.child_value("NextMarker")};
  if (!page.next_token.empty() && page.next_token == query.page.token)
    return BrokenListing("it repeats its marker");

  for (const pugi::xml_node node : root.child("Blobs").children()) {
    if (node.type() != pugi::node_element) continue;
    const std::string text = node.child_value("Name");
    const std::string name =
        node.child("Name").attribute("Encoded").as_bool() ? UrlDecode(text).value_or("") : text;
    if (name.empty() || !name.starts_with(query.base))
      return BrokenListing(fmt::format("{} is outside the requested prefix", Quote(Excerpt(text))));
    const pugi::xml_node properties = node.child("Properties");
    const std::string_view type = properties.child_value("ResourceType");
    // Only a hierarchical namespace has types. It lists "a/z" before "a.b", so it has no ranges.
    page.can_walk |= !type.empty();
    page.can_split &= type.empty() && SortsAsBytes(name);

    Entry entry{
        .object = {name.substr(query.base.size())},
        .modified =
            ParseHttpDate(properties.child_value("Last-Modified")).value_or(absl::UnixEpoch())};
    const bool is_folder = type == "directory" || node.child("Metadata").find_child([](auto field) {
      return ToLower(field.name()) == kIsFolder && ToLower(field.child_value()) == "true";
    });
    if (is_folder && !name.ends_with('/')) {
      entry.object.key += '/';
      page.unordered.push_back(std::move(entry));
      continue;
    }
    if (std::string_view(node.name()) == "Blob") {
      const auto size = ParseNumber<std::uint64_t>(properties.child_value("Content-Length"));
      entry.object.version = Unquote(properties.child_value("Etag"));
      if (!size || entry.object.version.empty())
        return BrokenListing(fmt::format("{} lacks a size or an ETag", Quote(Excerpt(text))));
      entry.object.size = *size;
    }
    // startFrom is inclusive, and a server may ignore it.
    const std::string& after = query.page.after;
    const bool repeated = !after.empty() && entry.object.key <= after && type.empty() &&
                          SortsAsBytes(name) && SortsAsBytes(after);
    if (!repeated) page.entries.push_back(std::move(entry));
  }
  SortByKey(page.entries);
  std::erase_if(page.unordered, [&](const Entry& folder) {
    return std::ranges::binary_search(
        page.entries, folder.object.key, {},
        [](const Entry& entry) -> const std::string& { return entry.object.key; });
  });
  return page;
}

ObjectHead ParseBlobProperties(const HttpResponse& head) {
  ObjectHead parsed{.version = std::string(Unquote(head.Header("etag"))),
                    .size = ParseNumber<std::uint64_t>(head.Header("content-length")),
                    .modified = ParseHttpDate(head.Header("last-modified")),
                    .has_tags = ParseNumber<int>(head.Header("x-ms-tag-count")) > 0,
                    .is_real_directory = head.Header("x-ms-resource-type") == "directory"};
  Metadata& metadata = parsed.metadata;
  for (const auto& [name, value] : HeadersUnder(head.headers, "x-ms-meta-"))
    metadata.user[WithSeparator(name, '_', '-')] = value;
  if (ToLower(head.Header(std::string("x-ms-meta-") + kIsFolder)) == "true") parsed.size.reset();
  for (const auto& [name, value] : head.headers) {
    // A blob in the archive tier cannot be read back.
    const bool own_tier = name == "x-ms-access-tier" && value != "Archive" &&
                          head.Header("x-ms-access-tier-inferred") != "true";
    if (IsContentHeader(name) || own_tier || name == "x-ms-encryption-scope")
      metadata.properties[name] = value;
  }
  return parsed;
}

Headers ToBlobHeaders(const Metadata& metadata) {
  Headers headers;
  for (const auto& [name, value] : metadata.properties)
    headers[IsContentHeader(name) ? "x-ms-blob-" + name : name] = value;
  for (const auto& [name, value] : metadata.user)
    headers["x-ms-meta-" + WithSeparator(name, '-', '_')] = value;
  return headers;
}

}  // namespace warmset::origin
