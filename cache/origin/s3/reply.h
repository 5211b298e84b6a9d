#pragma once

// Parses and validates S3 replies. Nothing here does I/O.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/net/http.h"
#include "base/net/url.h"
#include "cache/origin/bucket/bucket.h"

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

// Whether `reply` refuses an upload for want of a checksum, as a bucket with Object Lock does.
bool AsksForChecksum(const HttpResponse& reply);

// Returns the text of `field` in the XML reply to a change. Even a 200 reply can contain an error.
absl::StatusOr<std::string> ResultOf(const absl::StatusOr<HttpResponse>& reply, const char* field);

// Returns the bucket's region, if `reply` names one and is an error that a wrong region can cause.
std::optional<std::string> RegionOfReply(const HttpResponse& reply);

// Detect the server implementations that need workarounds.
bool IsFromCeph(const HttpResponse& reply);
bool IsFromGoogle(const HttpResponse& reply);
bool IsFromSeaweed(const HttpResponse& reply);

// The part of a listing's query that picks the page, among keys that start with `prefix`.
Query PageQuery(const PageRequest& request, const std::string& prefix);

// Parses a page of a listing, and removes `prefix` from its keys.
//   Unavailable: the page is malformed, or is not the one that `request` asked for.
absl::StatusOr<Page> ParseListPage(HttpResponse reply, std::string_view prefix,
                                   const PageRequest& request);

// The same two for ListObjectVersions. The page has the objects that were current at `as_of`.
Query VersionsQuery(const PageRequest& request, const std::string& prefix);
absl::StatusOr<Page> ParseVersionsPage(HttpResponse reply, const ListQuery& query,
                                       absl::Time as_of);

// Whether a reply to GetBucketVersioning says that it is enabled.
absl::StatusOr<bool> ParseVersioning(const HttpResponse& reply);

ObjectHead ParseHead(const HttpResponse& head);

// Whether the header is about an object's encryption or its storage class.
bool IsStorageHeader(std::string_view name);

}  // namespace warmset::origin
