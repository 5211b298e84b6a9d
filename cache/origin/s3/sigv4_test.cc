#include "cache/origin/s3/sigv4.h"

#include <catch2/catch.hpp>

#include "cache/origin/testing/scripted_http.h"

namespace warmset::origin {
namespace {

using Catch::Contains;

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

TEST_CASE("Repeated spaces in a header do not change its signature") {
  const auto signature = [](const std::string& value) {
    const S3Request request{.path = "/", .headers = {{"x-amz-meta-note", value}}};
    return HeaderOf(Sign(request, {"id", "key"}, "r", absl::UnixEpoch()), "authorization");
  };
  CHECK(signature(" a   b ") == signature("a b"));
  CHECK(signature("ab") != signature("a b"));
}

}  // namespace
}  // namespace warmset::origin
