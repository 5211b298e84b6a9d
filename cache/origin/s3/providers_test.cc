// Tests of what is particular to one provider of the S3 API.

#include <catch2/catch.hpp>

#include "cache/origin/s3/reply.h"
#include "cache/origin/s3/scheme.h"
#include "cache/origin/s3/service.h"
#include "cache/origin/s3/testing/scripted_s3.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/staged.h"
#include "test/environment.h"
#include "test/refusal.h"

namespace warmset::origin::scripted_s3 {
namespace {

using Catch::Contains;
using Catch::StartsWith;
using test::Ok;
using test::Refusal;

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

}  // namespace
}  // namespace warmset::origin::scripted_s3
