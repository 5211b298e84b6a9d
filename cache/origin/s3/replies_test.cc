// Tests of request signing, and of replies that a real server cannot produce on demand.

#include <catch2/catch.hpp>

#include "absl/time/clock.h"
#include "cache/origin/s3/bucket.h"
#include "cache/origin/s3/origin.h"
#include "cache/origin/s3/reply.h"
#include "cache/origin/s3/scheme.h"
#include "cache/origin/s3/sigv4.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/scripted_http.h"
#include "cache/origin/testing/staged.h"
#include "test/environment.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::origin {
namespace {

using Catch::Contains;
using Catch::StartsWith;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

TEST_CASE("Signatures are those of the examples in the S3 API reference") {
  const auto authorization = [](S3Request request) {
    request.server = {"https", "examplebucket.s3.amazonaws.com"};
    return HeaderOf(
        Sign(request, {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"},
             "us-east-1", absl::FromUnixSeconds(1'369'353'600)),
        "authorization");
  };
  CHECK(authorization({.path = "/test.txt", .headers = {{"range", "bytes=0-9"}}}) ==
        "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request,"
        "SignedHeaders=host;range;x-amz-content-sha256;x-amz-date,"
        "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
  CHECK_THAT(authorization({.path = "/", .query = {{"lifecycle", ""}}}),
             Contains("fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"));
  CHECK_THAT(authorization({.path = "/", .query = {{"prefix", "J"}, {"max-keys", "2"}}}),
             Contains("34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
  CHECK_THAT(authorization({.method = "PUT",
                            .path = "/test$file.text",
                            .headers = {{"date", "Fri, 24 May 2013 00:00:00 GMT"},
                                        {"x-amz-storage-class", "REDUCED_REDUNDANCY"}},
                            .body = "Welcome to Amazon S3."}),
             Contains("98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"));
}

struct Scripted : ScriptedHttp {
  std::unique_ptr<Origin> Open(const std::string& source = "s3://b/p") {
    return Ok(OpenS3(Ok(SourceUrl::Parse(source)), config, credentials, NewClient(), clock));
  }

  OriginConfig config{.endpoint = "http://s3.test"};
  test::FakeClock clock;
  Credentials credentials{"id", "key"};
  const Object object{.key = "k", .version = "v1", .size = 10};
};

HttpResponse S3Error(int status, std::string_view code, Headers headers = {}) {
  return {
      status, std::move(headers),
      fmt::format("<Error><Code>{}</Code><Message>m</Message><Token-0>hunter2</Token-0></Error>",
                  code)};
}

// A reply with bytes 2 to 5 of Scripted::object. An empty value removes a header.
HttpResponse Range(Headers headers = {}, std::string body = "2345", int status = 206) {
  headers.merge(
      Headers{{"etag", R"("v1")"}, {"content-range", "bytes 2-5/10"}, {"content-length", "4"}});
  std::erase_if(headers, [](const auto& header) { return header.second.empty(); });
  return {status, std::move(headers), std::move(body)};
}

HttpResponse RawListing(std::string_view inside) {
  return {200, {}, fmt::format("<ListBucketResult>{}</ListBucketResult>", inside)};
}

HttpResponse Listing(const Strings& keys, std::string_view token = "", std::string inside = "") {
  for (const std::string& key : keys) {
    inside += fmt::format("<Contents><Key>{}</Key><Size>1</Size><ETag>e</ETag></Contents>", key);
  }
  return RawListing(fmt::format(
      "<IsTruncated>{}</IsTruncated><NextContinuationToken>{}</NextContinuationToken>{}",
      !token.empty(), token, inside));
}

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

TEST_CASE_METHOD(Scripted, "At AWS a bucket's region is found once, and changes no object's name") {
  const test::ScopedEnvironment no_region(test::ScopedEnvironment::Variables{});
  config = {};
  replies = {S3Error(301, "PermanentRedirect", {{"x-amz-bucket-region", "eu-west-1"}}), Range()};
  const std::unique_ptr<Origin> origin = Open();
  Ok(ReadString(*origin, object, 2, 4));
  Ok(ReadString(*origin, object, 2, 4));

  REQUIRE(requests.size() == 3);
  CHECK(requests[0].url == "https://b.s3.us-east-1.amazonaws.com/p/k");
  CHECK(requests[2].url == "https://b.s3.eu-west-1.amazonaws.com/p/k");
  CHECK_THAT(HeaderOf(requests[2], "authorization"), Contains("/eu-west-1/s3/"));
  CHECK(origin->Locate("k") == Open("s3://b")->Locate("p/k"));
  CHECK(origin->Locate("k") == Open("s3://b/p/k")->Locate(""));

  config.Mutable<S3Settings>().region = "cn-north-1";
  Ok(ReadString(*Open("s3://b.c"), object, 2, 4));
  CHECK(requests.back().url == "https://s3.cn-north-1.amazonaws.com.cn/b.c/k");
  CHECK(origin->Locate("k") != Open()->Locate("k"));
}

TEST_CASE_METHOD(Scripted, "Keys are decoded only if the reply says that they are encoded") {
  replies = {Listing({"p/a+b%2B%0a"}, "", "<EncodingType>url</EncodingType>"),
             Listing({"p/a+b%2B&amp;"})};
  CHECK(Ok(ListKeys(*Open())) == Strings{"a b+\n"});
  CHECK(Ok(ListKeys(*Open())) == Strings{"a+b%2B&"});
}

TEST_CASE_METHOD(Scripted, "A short or empty page does not end a listing") {
  replies = {Listing({"p/a"}, "t+1"), Listing({}, "t2"), Listing({"p/b"})};
  CHECK(Ok(ListKeys(*Open())) == Strings{"a", "b"});
  CHECK_THAT(requests.at(1).url, Contains("continuation-token=t%2B1"));
}

TEST_CASE_METHOD(Scripted, "A bad page is retried, and never accepted") {
  HttpResponse cut = Listing({"p/c", "p/d"});
  cut.body.resize(cut.body.rfind("<Contents>"));
  const std::vector<absl::StatusOr<HttpResponse>> bad_pages = {
      absl::UnavailableError("connection reset"),
      S3Error(500, "InternalError"),
      S3Error(200, "InternalError"),
      HttpResponse{200},
      HttpResponse{404, {}, "<html/>"},
      cut,
      RawListing(""),
      RawListing("<IsTruncated>true</IsTruncated>"),
      Listing({"p/c"}, "t1"),
      Listing({"p/a", "p/b"}),
      Listing({"p/d", "p/c"}),
      Listing({"p2/c"}),
      Listing({"p/c"}, "", "<KeyCount>2</KeyCount>"),
      Listing({"p/c%4"}, "", "<EncodingType>url</EncodingType>"),
      Listing({}, "", "<Contents><Key>p/c</Key><Size>1</Size></Contents>"),
      Listing({}, "", "<Contents><Key>p/c</Key><Size>-1</Size><ETag>e</ETag></Contents>"),
  };
  for (const auto& bad : bad_pages) {
    INFO((bad.ok() ? bad->body : "no reply"));
    replies = {Listing({"p/a", "p/b"}, "t1"), bad, bad, Listing({"p/x"})};
    CHECK(Ok(ListKeys(*Open())) == Strings{"a", "b", "x"});

    replies = {Listing({"p/a", "p/b"}, "t1"), bad};
    const absl::Time start = clock.Now();
    CHECK_THAT(Refusal(ListKeys(*Open(), {.timeout = absl::Minutes(1)}), Code::kUnavailable),
               StartsWith("cannot list s3://b/p: "));
    CHECK(clock.Now() - start == absl::Minutes(1));
  }
  CHECK(requests.size() < bad_pages.size() * 40);  // It backs off.
}

TEST_CASE("A directory that a server repeats is listed once") {
  const std::string directories =
      "<CommonPrefixes><Prefix>p/a/</Prefix></CommonPrefixes>"
      "<CommonPrefixes><Prefix>p/b/</Prefix></CommonPrefixes>";
  const Page page = Ok(ParseListPage(Listing({"p/b/"}, "", directories), "p/", {.after = "a/5"}));
  REQUIRE(page.entries.size() == 1);
  CHECK(page.entries[0].object.key == "b/");
}

TEST_CASE_METHOD(Scripted, "A denied listing is not retried") {
  replies = {S3Error(403, "AccessDenied")};
  CHECK(absl::IsPermissionDenied(ListKeys(*Open()).status()));
  CHECK(requests.size() == 1);
}

HttpResponse With(HttpResponse reply, const std::string& header, const std::string& value) {
  reply.headers[header] = value;
  return reply;
}

HttpResponse Head() {
  return {200,
          {{"etag", R"("h")"},
           {"content-length", "7"},
           {"last-modified", "Fri, 24 May 2013 00:00:00 GMT"},
           {"x-amz-request-id", "R"}}};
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

HttpResponse OssElsewhere(std::string_view host) {
  return {403,
          {},
          fmt::format("<Error><Code>AccessDenied</Code><Endpoint>{}</Endpoint></Error>", host)};
}

TEST_CASE_METHOD(Scripted, "OSS is reached by the bucket's host, in the region that it names") {
  config = {};
  replies = {OssElsewhere("oss-cn-beijing.aliyuncs.com"), Range()};
  const std::unique_ptr<Origin> origin = Open("oss://b/p");
  CHECK(Ok(ReadString(*origin, object, 2, 4)) == "2345");
  CHECK(requests.at(0).url == "https://b.oss-cn-hangzhou.aliyuncs.com/p/k");
  CHECK(requests.at(1).url == "https://b.oss-cn-beijing.aliyuncs.com/p/k");
  CHECK(HeaderOf(requests[1], "x-oss-range-behavior") == "standard");
  CHECK(origin->Locate("k") != Open()->Locate("k"));

  config.Mutable<S3Settings>().region = GENERATE("eu-central-1", "oss-eu-central-1");
  Ok(ReadString(*Open("oss://b/p"), object, 2, 4));
  CHECK(requests.back().url == "https://b.oss-eu-central-1.aliyuncs.com/p/k");
  CHECK(origin->Locate("k") == Open("oss://b/p")->Locate("k"));
}

TEST_CASE_METHOD(Scripted, "An OSS redirect never overrides a configured endpoint") {
  replies = {OssElsewhere("oss-cn-beijing.aliyuncs.com")};
  CHECK_THAT(Refusal(ListKeys(*Open("oss://b/p")), Code::kUnauthenticated),
             Contains("is at the endpoint oss-cn-beijing.aliyuncs.com"));
  for (const HttpRequest& request : requests) CHECK(request.url.starts_with("http://b.s3.test/"));
}

TEST_CASE_METHOD(Scripted, "Ceph is asked for directories without encoding") {
  const std::string directory = "<CommonPrefixes><Prefix>p/a+b/</Prefix></CommonPrefixes>";
  const auto from_ceph = [](const HttpResponse& reply) {
    return With(reply, "x-amz-request-id", "tx000001-0065-default");
  };
  replies = {from_ceph(Listing({}, "", directory + "<EncodingType>url</EncodingType>")),
             from_ceph(Listing({}, "", directory))};
  const std::unique_ptr<Origin> origin = Open();
  for (int i = 0; i < 2; ++i) CHECK(Ok(ListKeys(*origin, {.directory = ""})) == Strings{"a+b/"});
  REQUIRE(requests.size() == 3);
  CHECK_THAT(requests[1].url + requests[2].url, !Contains("encoding-type"));
}

TEST_CASE_METHOD(Scripted, "A server with only ListObjects V1 is paged by markers") {
  const std::string more = "<Marker/><IsTruncated>true</IsTruncated>";
  replies = {RawListing(more + "<Contents><Key>p/a b</Key><Size>0</Size></Contents>"),
             RawListing(more + "<NextMarker>p/c</NextMarker>"), Listing({"p/d"})};
  CHECK(Ok(ListKeys(*Open())) == Strings{"a b", "d"});
  CHECK_THAT(requests.at(1).url, Contains("marker=p%2Fa%20b") && !Contains("list-type"));
  CHECK_THAT(requests.at(2).url, Contains("marker=p%2Fc"));
}

TEST_CASE("A listing in tree order is accepted only from SeaweedFS, and never split") {
  const Strings keys = {"p/a/z", "p/a.b"};
  const std::string layout = "<EncodingType>url</EncodingType><KeyCount>2</KeyCount>";
  CHECK_FALSE(ParseListPage(Listing(keys, "t"), "p/", {}).ok());
  for (const HttpResponse& reply :
       {With(Listing(keys, "t"), "server", "SeaweedFS 30GB 4.18"), Listing(keys, "t", layout)}) {
    CHECK_FALSE(Ok(ParseListPage(reply, "p/", {.after = "a/y"})).can_split);
    CHECK_FALSE(ParseListPage(reply, "p/", {.after = "b"}).ok());
  }
}

TEST_CASE_METHOD(Scripted, "Google is asked for an object as it is stored") {
  SECTION("known by its name") { config.endpoint = "https://storage.googleapis.com"; }
  const bool named = config.endpoint.ends_with(".com");
  SECTION("known by its reply") {
    replies = {HttpResponse{200, {{"x-guploader-uploadid", "U"}}, "unpacked bytes"}};
  }
  const std::unique_ptr<Origin> origin = Open();
  replies.emplace_back(Range({{"content-encoding", "gzip"}}));
  if (!named) CHECK(absl::IsUnavailable(ReadString(*origin, object, 2, 4).status()));
  CHECK(Ok(ReadString(*origin, object, 2, 4)) == "2345");
  CHECK(HeaderOf(requests.back(), "accept-encoding") == "gzip");
  CHECK_THAT(HeaderOf(requests.back(), "authorization"), !Contains("accept-encoding"));
}

TEST_CASE("Repeated spaces in a header do not change its signature") {
  const auto signature = [](const std::string& value) {
    const S3Request request{.path = "/", .headers = {{"x-amz-meta-note", value}}};
    return HeaderOf(Sign(request, {"id", "key"}, "r", absl::UnixEpoch()), "authorization");
  };
  CHECK(signature(" a   b ") == signature("a b"));
  CHECK(signature("ab") != signature("a b"));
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

TEST_CASE_METHOD(Scripted, "AWS_REGION chooses the partition of an origin that has no region") {
  const auto [region, host] = GENERATE(table<std::string, std::string>({
      {"cn-northwest-1", "b.s3.cn-northwest-1.amazonaws.com.cn"},
      {"us-gov-east-1", "b.s3.us-gov-east-1.amazonaws.com"},
      {"eusc-de-east-1", "b.s3.eusc-de-east-1.amazonaws.eu"},
  }));
  config = {};
  replies = {Range()};
  std::string location;
  {
    const test::ScopedEnvironment environment(
        test::ScopedEnvironment::Variables{{GENERATE("AWS_REGION", "AWS_DEFAULT_REGION"), region}});
    Ok(ReadString(*Open(), object, 2, 4));
    location = Open()->Locate("k");
  }
  CHECK(requests.at(0).url == "https://" + host + "/p/k");
  const test::ScopedEnvironment elsewhere(
      test::ScopedEnvironment::Variables{{"AWS_REGION", "eu-west-1"}});
  CHECK(Open()->Locate("k") != location);
}

TEST_CASE("A role is assumed in its own partition") {
  CHECK(RegionFor("arn:aws-cn:iam::1:role/r", "") == "cn-north-1");
  CHECK(RegionFor("arn:aws-cn:iam::1:role/r", "cn-northwest-1") == "cn-northwest-1");
  CHECK(RegionFor("arn:aws-us-gov:iam::1:role/r", "eu-west-1") == "us-gov-west-1");
  CHECK(RegionFor("arn:aws:iam::1:role/r", "") == "us-east-1");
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

TEST_CASE_METHOD(Scripted, "Ceph's 403 for a missing key is not taken for a denial") {
  const HttpResponse denied = S3Error(403, "AccessDenied", {{"server", "Ceph Object Gateway"}});
  config.writable = true;
  replies = {denied, HttpResponse{403}, Listing({"p/k2"})};
  CHECK(absl::IsNotFound(ReadString(*Open(), object, 2, 4).status()));
  replies = {HttpResponse{403}, Listing({})};
  CHECK(Ok(Open()->mutator()->FindCommit({"k", kNoFile}, "token", {})).kind ==
        CommitOutcome::kNotYetApplied);
  replies = {denied, HttpResponse{403}, Listing({"p/k"})};
  CHECK(absl::IsPermissionDenied(ReadString(*Open(), {"k", "e", 10}, 2, 4).status()));
}

TEST_CASE_METHOD(Scripted, "OSS and COS get the bucket in the host name, and OSS its page size") {
  replies = {Listing({"p/k"})};
  config.endpoint = "https://oss-cn-beijing.aliyuncs.com";
  Ok(ListKeys(*Open()));
  CHECK_THAT(requests.at(0).url, StartsWith("https://b.oss-cn") && Contains("max-keys=999&"));
  config.endpoint = "https://cos.ap-beijing.myqcloud.com";
  Ok(ListKeys(*Open()));
  CHECK_THAT(requests.at(1).url, StartsWith("https://b.cos.") && Contains("max-keys=1000&"));
}

TEST_CASE_METHOD(Scripted,
                 "An object that R2 has decompressed is asked for again as it is stored") {
  replies = {HttpResponse{200, {{"server", "cloudflare"}, {"etag", R"(W/"v1")"}}, "unpacked bytes"},
             Range({{"content-encoding", "gzip"}})};
  CHECK(Ok(ReadString(*Open(), object, 2, 4)) == "2345");
  CHECK(HeaderOf(requests.at(0), "accept-encoding") == "identity");
  CHECK(HeaderOf(requests.at(1), "accept-encoding") == "gzip");
}

TEST_CASE("An upload has at most 1,000 parts, unless they would be over 5 GiB") {
  for (const std::uint64_t size : {17 * kMiB, 16'000 * kMiB, 100 * kGiB, 4999 * kGiB}) {
    CHECK(PartBytesFor(size, kUploadPartBytes) * 1000 >= size);
  }
  CHECK(PartBytesFor(40'000 * kGiB, kUploadPartBytes) == 5 * kGiB);
}

TEST_CASE_METHOD(Scripted, "Google copies an object of any size in one request") {
  config = {.writable = true, .endpoint = "https://storage.googleapis.com"};
  const HttpResponse huge = RawListing(
      "<IsTruncated>false</IsTruncated>"
      "<Contents><Key>k</Key><Size>9000000000</Size><ETag>h</ETag></Contents>");
  HttpResponse head = Head();
  head.headers["content-length"] = "9000000000";
  replies = {head, HttpResponse{200, {}, "<CopyObjectResult><ETag>c</ETag></CopyObjectResult>"},
             huge, HttpResponse{204}};
  CHECK(Ok(Open("s3://b")->mutator()->Rename("k", "to", true, FirstAttempt())).size() == 1);
  CHECK(requests.at(1).url == "https://storage.googleapis.com/b/to");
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

TEST_CASE("A key's first version that is old enough decides, also across pages") {
  const auto element = [](const char* kind, const char* key, const char* id, int second) {
    return fmt::format(
        "<{0}><Key>p/{1}</Key><VersionId>{2}</VersionId><ETag>e</ETag><Size>1</Size>"
        "<LastModified>1970-01-01T00:00:{3}.000Z</LastModified></{0}>",
        kind, key, id, second);
  };
  ListQuery query{.base = "p/"};
  const auto parse = [&](const std::string& elements) {
    const std::string body =
        "<ListVersionsResult><IsTruncated>true</IsTruncated>" + elements + "</ListVersionsResult>";
    return ParseVersionsPage({200, {}, body}, query, absl::FromUnixSeconds(20));
  };
  Page page = Ok(parse(element("DeleteMarker", "a", "3", 20) + element("Version", "a", "2", 20) +
                       element("Version", "b", "3", 20) + element("DeleteMarker", "b", "2", 20) +
                       element("Version", "c", "3", 21)));
  REQUIRE(page.entries.size() == 1);
  CHECK(page.entries[0].object.key == "b");
  query.page.token = page.next_token;
  CHECK(VersionsQuery(query.page, "p/") ==
        Query{{"versions", ""}, {"key-marker", "p/c"}, {"version-id-marker", "3"}});

  page = Ok(parse(element("Version", "c", "null", 19)));
  CHECK(VersionParts::Of(page.entries.at(0).object.version).id == "null");
  query.page.token = page.next_token;
  CHECK(VersionsQuery(query.page, "p/") == Query{{"versions", ""}, {"key-marker", "p/c"}});
  CHECK(absl::IsUnavailable(parse(element("Version", "c", "1", 18)).status()));
  CHECK(absl::IsUnavailable(parse(element("Version", "b", "1", 18)).status()));
}

}  // namespace
}  // namespace warmset::origin
