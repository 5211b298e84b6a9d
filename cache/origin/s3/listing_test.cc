// Tests of listing pages that a real server cannot produce on demand.

#include <catch2/catch.hpp>

#include "base/net/url.h"
#include "cache/origin/s3/reply.h"
#include "cache/origin/s3/testing/scripted_s3.h"
#include "cache/origin/testing/calls.h"
#include "test/refusal.h"

namespace warmset::origin::scripted_s3 {
namespace {

using Catch::Contains;
using Catch::StartsWith;
using test::Ok;
using test::Refusal;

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

TEST_CASE_METHOD(Scripted, "A server with only ListObjects V1 is paged by markers") {
  const std::string more = "<Marker/><IsTruncated>true</IsTruncated>";
  replies = {RawListing(more + "<Contents><Key>p/a b</Key><Size>0</Size></Contents>"),
             RawListing(more + "<NextMarker>p/c</NextMarker>"), Listing({"p/d"})};
  CHECK(Ok(ListKeys(*Open())) == Strings{"a b", "d"});
  CHECK_THAT(requests.at(1).url, Contains("marker=p%2Fa%20b") && !Contains("list-type"));
  CHECK_THAT(requests.at(2).url, Contains("marker=p%2Fc"));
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
}  // namespace warmset::origin::scripted_s3
