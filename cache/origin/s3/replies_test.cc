// Tests of replies that a real server cannot produce on demand.

#include <catch2/catch.hpp>

#include "absl/time/clock.h"
#include "base/net/http.h"
#include "cache/origin/s3/bucket.h"
#include "cache/origin/s3/scheme.h"
#include "cache/origin/s3/testing/scripted_s3.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/staged.h"
#include "test/environment.h"
#include "test/refusal.h"

namespace warmset::origin::scripted_s3 {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;

TEST_CASE_METHOD(Scripted, "Read asks for one range of one version, and accepts any valid reply") {
  replies = {GENERATE(Range(), Range({{"content-length", ""}}), Range({{"etag", "v1"}}),
                      Range({{"content-encoding", "gzip"}}))};
  CHECK(Ok(ReadString(*Open(), object, 2, 4)) == "2345");
  CHECK(requests.at(0).url == "http://s3.test/b/p/k");
  CHECK(HeaderOf(requests[0], "range") == "bytes=2-5");
  CHECK(HeaderOf(requests[0], "if-match") == R"("v1")");
}

TEST_CASE_METHOD(Scripted, "A 200 is accepted only when the whole object was requested") {
  replies = {Range({{"content-range", ""}, {"content-length", "10"}}, "0123456789", 200)};
  CHECK(Ok(ReadString(*Open(), object, 0, 10)) == "0123456789");
  CHECK_THAT(Refusal(ReadString(*Open(), object, 0, 4), Code::kUnavailable), Contains("not 206"));
}

TEST_CASE_METHOD(Scripted, "Read makes one attempt, and says what was wrong with the reply") {
  struct Case {
    absl::StatusOr<HttpResponse> reply;
    Code code;
    std::string cause;
  };
  const std::vector<Case> cases = {
      {Range({{"content-range", "bytes 0-3/10"}}), Code::kUnavailable, "content-range"},
      {Range({{"content-range", "bytes 2-5/11"}}), Code::kUnavailable, "content-range"},
      {Range({{"content-range", ""}}), Code::kUnavailable, "content-range"},
      {Range({{"content-length", "5"}}), Code::kUnavailable, "content-length"},
      {Range({{"content-length", ""}}, "234"), Code::kUnavailable, "only 3 bytes"},
      {Range({{"content-length", ""}}, "23456"), Code::kUnavailable, "longer"},
      {Range({}, ""), Code::kUnavailable, "only 0 bytes"},
      {Range({{"content-length", ""}, {"content-encoding", "gzip"}}), Code::kUnavailable, "gzip"},
      {Range({{"etag", ""}}), Code::kUnavailable, "etag"},
      {Range({{"etag", R"(W/"v1")"}}), Code::kUnavailable, "etag"},
      {HttpResponse{200, {{"etag", "page"}}, "<html>"}, Code::kUnavailable, "not 206"},
      {Range({{"etag", R"("v2")"}}), Code::kFailedPrecondition, "replaced"},
      {S3Error(412, "PreconditionFailed"), Code::kFailedPrecondition, "replaced"},
      {S3Error(416, "InvalidRange"), Code::kFailedPrecondition, "replaced"},
      {S3Error(404, "NoSuchKey"), Code::kNotFound, "deleted"},
      {S3Error(404, "NoSuchBucket"), Code::kUnavailable, R"(no bucket "b")"},
      {HttpResponse{404, {}, "<html>Not Found</html>"}, Code::kUnavailable, "not send an S3 reply"},
      {HttpResponse{403, {}, "Forbidden by proxy"}, Code::kUnavailable, "not send an S3 reply"},
      {HttpResponse{302}, Code::kUnavailable, "HTTP 302"},
      {HttpResponse{502}, Code::kUnavailable, "http://s3.test is failing"},
      {HttpResponse{400, {}, "HTTP request to an HTTPS server"}, Code::kUnavailable, "https://"},
      {S3Error(500, "InternalError", {{"x-amz-request-id", "R7"}}), Code::kUnavailable, "R7"},
      {S3Error(400, "RequestTimeout"), Code::kUnavailable, "RequestTimeout"},
      {absl::OutOfRangeError("endless page"), Code::kUnavailable, "endless page"},
      {S3Error(503, "SlowDown"), Code::kResourceExhausted, "slow down"},
      {HttpResponse{429}, Code::kResourceExhausted, "slow down"},
      {S3Error(400, "ExpiredToken"), Code::kUnauthenticated, "AWS_SESSION_TOKEN"},
      {S3Error(403, "RequestTimeTooSkewed"), Code::kUnauthenticated, "clock"},
      {S3Error(301, "PermanentRedirect", {{"x-amz-bucket-region", "evil.test/"}}),
       Code::kUnauthenticated, R"(region "us-east-1" is wrong)"},
      {S3Error(403, "AccessDenied"), Code::kPermissionDenied, "denied to these credentials"},
      {S3Error(403, "InvalidObjectState"), Code::kUnimplemented, "archived"},
      {S3Error(400, "InvalidRequest"), Code::kFailedPrecondition, "InvalidRequest"},
      {S3Error(451, "NeverHeardOf"), Code::kFailedPrecondition, "NeverHeardOf"},
      {S3Error(409, "OperationAborted"), Code::kUnavailable, "OperationAborted"},
      {S3Error(400, "KMS.ThrottlingException"), Code::kResourceExhausted, "slow down"},
      {S3Error(400, "PublicEndpointForbidden"), Code::kPermissionDenied, "-internal.aliyuncs.com"},
      {S3Error(403, "PathStyleDomainForbidden"), Code::kUnauthenticated, "pathStyle: false"},
  };
  for (const auto& [reply, code, cause] : cases) {
    replies = {reply};
    CHECK_THAT(Refusal(ReadString(*Open(), object, 2, 4), code),
               Contains("s3://b/p/k") && Contains(cause) && !Contains("hunter2"));
  }
  CHECK(requests.size() == cases.size());
}

TEST_CASE_METHOD(Scripted, "S3's errors have a reason") {
  const std::vector<std::pair<HttpResponse, Reason>> cases = {
      {S3Error(403, "InvalidAccessKeyId"), Reason::kWrongSecret},
      {S3Error(403, "SignatureDoesNotMatch"), Reason::kWrongSecret},
      {S3Error(400, "ExpiredToken"), Reason::kWrongSecret},
      {S3Error(403, "AccessDenied"), Reason::kWrongSecret},
      {S3Error(404, "NoSuchBucket"), Reason::kMissingSource},
      {S3Error(503, "SlowDown"), Reason::kThrottled},
      {S3Error(412, "PreconditionFailed"), Reason::kStaleVersion},
      {S3Error(403, "InvalidObjectState"), Reason::kArchived},
      {S3Error(400, "NeverHeardOf"), Reason::kRefused},
      {S3Error(404, "NoSuchUpload"), Reason::kUploadGone},
      {S3Error(400, "InvalidPart"), Reason::kUploadGone},
      {S3Error(403, "RequestTimeTooSkewed"), Reason::kOriginFault},
      {HttpResponse{502}, Reason::kOriginFault},
  };
  for (const auto& [reply, reason] : cases) {
    replies = {reply};
    CHECK(ReasonName(ReasonOf(ReadString(*Open(), object, 2, 4).status())) == ReasonName(reason));
  }
}

TEST_CASE_METHOD(Scripted, "Stat is one HEAD") {
  replies = {Head()};
  const Entry entry = Ok(Open()->Stat("k", {}));
  CHECK(entry.object.version == "h");
  CHECK(entry.object.size == 7);
  CHECK(entry.modified == absl::FromUnixSeconds(1'369'353'600));
  REQUIRE(requests.size() == 1);
  CHECK(requests[0].method == "HEAD");
}

TEST_CASE_METHOD(Scripted, "Stat falls back to a listing if the HEAD reply is ambiguous") {
  for (const HttpResponse& head :
       {HttpResponse{404}, HttpResponse{403}, With(Head(), "etag", R"(W/"h")"),
        With(Head(), "content-encoding", "gzip"), With(Head(), "content-length", "0"),
        With(Head(), "x-amz-request-id", "")}) {
    replies = {head, Listing({"p/k"})};
    CHECK(Ok(Open()->Stat("k", {})).object.version == "e");
    replies = {head, Listing({"p/k2"})};
    CHECK_THAT(Refusal(Open()->Stat("k", {}), Code::kNotFound), Contains("s3://b/p/k"));
    replies = {head, HttpResponse{404, {}, "<html/>"}};
    CHECK(absl::IsUnavailable(Open()->Stat("k", {}).status()));
    replies = {head, S3Error(403, "AccessDenied")};
    CHECK(absl::IsPermissionDenied(Open()->Stat("k", {}).status()));
  }
}

TEST_CASE_METHOD(Scripted, "Stat reports a missing bucket as Unavailable, not as a missing file") {
  replies = {HttpResponse{404}, S3Error(404, "NoSuchBucket")};
  CHECK_THAT(Refusal(Open()->Stat("k", {}), Code::kUnavailable), Contains("no bucket"));
}

TEST_CASE_METHOD(Scripted, "A wrong clock is corrected once, for all requests") {
  const absl::Time there = absl::Now() + absl::Hours(GENERATE(-9000, 9000));
  replies = {S3Error(403, "RequestTimeTooSkewed", {{"date", FormatHttpDate(there)}}), Range()};
  const std::unique_ptr<Origin> origin = Open();
  for (int i = 0; i < 2; ++i) CHECK(Ok(ReadString(*origin, object, 2, 4)) == "2345");
  REQUIRE(requests.size() == 3);
  absl::Time signed_at;
  REQUIRE(absl::ParseTime("%E4Y%m%dT%H%M%SZ", HeaderOf(requests[2], "x-amz-date"), &signed_at,
                          nullptr));
  CHECK(absl::AbsDuration(signed_at - there) < absl::Hours(1));
}

TEST_CASE_METHOD(Scripted, "The identity of this process is no fallback for a claim without one") {
  const test::ScopedEnvironment environment(
      {{"AWS_WEB_IDENTITY_TOKEN_FILE", "/nonexistent"}, {"AWS_ROLE_ARN", "arn:aws:iam::1:role/r"}});
  credentials = {};
  replies = {Range()};
  Ok(ReadString(*Open(), object, 2, 4));
  CHECK(HeaderOf(requests.at(0), "authorization").empty());
}

TEST_CASE_METHOD(Scripted, "A requester who pays says so in the signed headers") {
  config.Mutable<S3Settings>().requester_pays = true;
  replies = {Listing({"p/k"})};
  Ok(ListKeys(*Open()));
  CHECK(HeaderOf(requests.at(0), "x-amz-request-payer") == "requester");
  CHECK_THAT(HeaderOf(requests[0], "authorization"), Contains("x-amz-request-payer"));
}

TEST_CASE("An upload has at most 1,000 parts, unless they would be over 5 GiB") {
  for (const std::uint64_t size : {17 * kMiB, 16'000 * kMiB, 100 * kGiB, 4999 * kGiB}) {
    CHECK(PartBytesFor(size, kUploadPartBytes) * 1000 >= size);
  }
  CHECK(PartBytesFor(40'000 * kGiB, kUploadPartBytes) == 5 * kGiB);
}

TEST_CASE_METHOD(Scripted, "Uploads carry a checksum once Object Lock has asked for one") {
  config.writable = true;
  replies = {
      HttpResponse{400,
                   {},
                   "<Error><Code>InvalidRequest</Code><Message>Content-MD5 OR x-amz-checksum- "
                   "HTTP header is required with Object Lock</Message></Error>"},
      HttpResponse{200, {{"etag", "e"}}}};
  const std::unique_ptr<Origin> origin = Open();
  for (int i = 0; i < 2; ++i) Ok(origin->mutator()->Put(Staged("k", "abc"), FirstAttempt()));
  REQUIRE(requests.size() == 3);
  CHECK(HeaderOf(requests[0], "content-md5").empty());
  CHECK(HeaderOf(requests[2], "content-md5") == "kAFQmDzST7DWlj99KOF/cg==");
}

}  // namespace
}  // namespace warmset::origin::scripted_s3
