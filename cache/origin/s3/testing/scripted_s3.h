#pragma once

// An S3 origin whose replies a test gives, and the usual replies.

#include <fmt/format.h>

#include "cache/origin/s3/origin.h"
#include "cache/origin/testing/scripted_http.h"
#include "test/support.h"

namespace warmset::origin::scripted_s3 {

using Strings = std::vector<std::string>;

struct Scripted : ScriptedHttp {
  std::unique_ptr<Origin> Open(const std::string& source = "s3://b/p") {
    return test::Ok(
        OpenS3(test::Ok(SourceUrl::Parse(source)), config, credentials, NewClient(), clock));
  }

  OriginConfig config{.endpoint = "http://s3.test"};
  test::FakeClock clock;
  Credentials credentials{"id", "key"};
  const Object object{.key = "k", .version = "v1", .size = 10};
};

inline HttpResponse S3Error(int status, std::string_view code, Headers headers = {}) {
  return {
      status, std::move(headers),
      fmt::format("<Error><Code>{}</Code><Message>m</Message><Token-0>hunter2</Token-0></Error>",
                  code)};
}

// A reply with bytes 2 to 5 of Scripted::object. An empty value removes a header.
inline HttpResponse Range(Headers headers = {}, std::string body = "2345", int status = 206) {
  headers.merge(
      Headers{{"etag", R"("v1")"}, {"content-range", "bytes 2-5/10"}, {"content-length", "4"}});
  std::erase_if(headers, [](const auto& header) { return header.second.empty(); });
  return {status, std::move(headers), std::move(body)};
}

inline HttpResponse RawListing(std::string_view inside) {
  return {200, {}, fmt::format("<ListBucketResult>{}</ListBucketResult>", inside)};
}

inline HttpResponse Listing(const Strings& keys, std::string_view token = "",
                            std::string inside = "") {
  for (const std::string& key : keys) {
    inside += fmt::format("<Contents><Key>{}</Key><Size>1</Size><ETag>e</ETag></Contents>", key);
  }
  return RawListing(fmt::format(
      "<IsTruncated>{}</IsTruncated><NextContinuationToken>{}</NextContinuationToken>{}",
      !token.empty(), token, inside));
}

inline HttpResponse With(HttpResponse reply, const std::string& header, const std::string& value) {
  reply.headers[header] = value;
  return reply;
}

inline HttpResponse Head() {
  return {200,
          {{"etag", R"("h")"},
           {"content-length", "7"},
           {"last-modified", "Fri, 24 May 2013 00:00:00 GMT"},
           {"x-amz-request-id", "R"}}};
}

}  // namespace warmset::origin::scripted_s3
