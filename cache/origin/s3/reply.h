#pragma once

// Parses and validates S3 replies. Nothing here does I/O.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/net/http.h"
#include "cache/origin/origin.h"
#include "cache/origin/parallel_listing.h"

namespace warmset::origin {

// The details of a request that are needed to interpret an error reply.
struct RequestContext {
  bool for_object = false;  // False for a request to the bucket, such as a listing.
  bool anonymous = false;
  std::string_view endpoint;
  std::string_view bucket;
  std::string_view region;
};

// Converts a non-2xx reply to the status that Origin documents, naming the setting that is wrong.
// An object is NotFound only if S3's own error code says so; an error page from a proxy is
// Unavailable.
absl::Status StatusOfReply(const HttpResponse& reply, const RequestContext& context);

// For a non-2xx reply to a change: returns an error with an errno if the failure is permanent and
// an errno describes it. Otherwise returns OK, and the caller should use StatusOfReply.
absl::Status PermanentWriteError(const HttpResponse& reply);

// Whether StatusOfReply said that a multipart upload has been finished or aborted.
bool IsUploadGone(const absl::Status& status);

// Returns the text of `field` in the XML reply to a change. Even a 200 reply can contain an error.
absl::StatusOr<std::string> ResultOf(const HttpResponse& reply, const char* field);

// The ETag in a reply's header, without its quotes.
absl::StatusOr<std::string> EtagOf(const HttpResponse& reply);

std::optional<absl::Time> LastModifiedOf(const HttpResponse& head);

// Converts the reply to GetObjectTagging to the value of an x-amz-tagging header.
absl::StatusOr<std::string> ParseTags(const HttpResponse& reply);

// Returns the bucket's region, if `reply` names one and is an error that a wrong region can cause.
std::optional<std::string> RegionOfReply(const HttpResponse& reply);

// Detect the server implementations that need workarounds.
bool IsFromCeph(const HttpResponse& reply);
bool IsFromGoogle(const HttpResponse& reply);
bool IsFromSeaweed(const HttpResponse& reply);

// The part of a listing's query that picks the page, among keys that start with `prefix`.
std::map<std::string, std::string> PageQuery(const PageRequest& request, const std::string& prefix);

// Parses a page of a listing, and removes `prefix` from its keys.
//   Unavailable: the page is malformed, or is not the one that `request` asked for.
absl::StatusOr<Page> ParseListPage(HttpResponse reply, std::string_view prefix,
                                   const PageRequest& request);

// Returns the entry that a listing would have for the object, or nullopt if the HEAD reply is
// ambiguous.
std::optional<Entry> EntryOfHead(const HttpResponse& head, const std::string& key);

// Checks that the headers of a 2xx reply describe exactly this range of exactly this version.
absl::Status CheckRangeReply(const HttpResponse& head, const Object& object, std::uint64_t offset,
                             std::uint64_t size);

}  // namespace warmset::origin
