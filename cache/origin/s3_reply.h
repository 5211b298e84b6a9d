#pragma once

// What S3's replies mean. Nothing here does I/O, and nothing takes a reply on trust.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/http.h"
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
