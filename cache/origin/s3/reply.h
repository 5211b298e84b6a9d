#pragma once

// What S3's replies mean. Nothing here does I/O, and nothing takes a reply on trust.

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

// What was asked, as far as it bears on the meaning of a refusal.
struct Asked {
  bool for_object = false;  // Rather than for a listing.
  bool anonymous = false;
  std::string_view endpoint;
  std::string_view bucket;
  std::string_view region;
};

// For any reply but a 2xx: the status that Origin promises, and which setting is wrong. Only S3's
// own word for it makes an object NotFound; an error page from something in between is Unavailable.
absl::Status StatusOfReply(const HttpResponse& reply, const Asked& asked);

// For a reply to a change that is no 2xx: an error if trying again is no use, and there is an errno
// for the reason. Otherwise StatusOfReply has the word.
absl::Status RefusalOfWrite(const HttpResponse& reply);

// Whether StatusOfReply said that a multipart upload has been finished or aborted.
bool IsUploadGone(const absl::Status& status);

// The text of `field` in the result of a change. A 200 can hold an error too.
absl::StatusOr<std::string> ResultOf(const HttpResponse& reply, const char* field);

// The ETag in a reply's header, without its quotes.
absl::StatusOr<std::string> EtagOf(const HttpResponse& reply);

// The ids of the unfinished multipart uploads of just this key.
absl::StatusOr<std::vector<std::string>> ParseUploads(const HttpResponse& reply,
                                                      std::string_view key);

// The bucket's region, if `reply` is a refusal that may be due to the region and that names one.
std::optional<std::string> RegionOfReply(const HttpResponse& reply);

// Who answers, for the servers whose habits we must allow for.
bool IsFromCeph(const HttpResponse& reply);
bool IsFromGoogle(const HttpResponse& reply);
bool IsFromSeaweed(const HttpResponse& reply);

// The part of a listing's query that picks the page, among keys that start with `prefix`.
std::map<std::string, std::string> PageQuery(const PageRequest& request, const std::string& prefix);

// A page of a listing, with `prefix` taken off its keys.
//   Unavailable: it is broken, or is not the page that `request` asked for.
absl::StatusOr<Page> ParseListPage(HttpResponse reply, std::string_view prefix,
                                   const PageRequest& request);

// What a listing would say of the object, if the reply to a HEAD leaves no doubt of that.
std::optional<Entry> EntryOfHead(const HttpResponse& head, const std::string& key);

// Whether the head of a 2xx reply announces just these bytes of just this version.
absl::Status CheckRangeReply(const HttpResponse& head, const Object& object, std::uint64_t offset,
                             std::uint64_t size);

}  // namespace warmset::origin
