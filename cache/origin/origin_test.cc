// The conformance suite that every origin passes, and what only a real S3 server can show.

#include "cache/origin/origin.h"

#include <catch2/catch.hpp>
#include <future>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "cache/origin/open.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/memory_origin.h"
#include "cache/origin/testing/minio.h"
#include "test/certificate.h"
#include "test/refusal.h"

namespace warmset::origin {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

struct MemoryBackend {
  Origin& origin() { return memory; }
  Object Put(const std::string& key, const std::string& bytes) { return memory.Put(key, bytes); }
  void Remove(const std::string& key) { memory.Remove(key); }

  MemoryOrigin memory;
};

struct S3Backend {
  // The settings may be changed until the first call.
  Origin& origin() {
    if (!opened) opened = Ok(Open(source, config, credentials, Clock::Real()));
    return *opened;
  }

  Object Put(const std::string& key, const std::string& bytes) {
    const std::string etag = minio.Call("PUT", PathOf(key), bytes).headers.at("etag");
    return {.key = key, .version = etag.substr(1, etag.size() - 2), .size = bytes.size()};
  }
  void Remove(const std::string& key) { minio.Call("DELETE", PathOf(key)); }

  std::string PathOf(const std::string& key) const {
    return fmt::format("/{}/{}{}{}", source.authority, source.path, key.empty() ? "" : "/", key);
  }

  Minio& minio = Minio::Shared();
  SourceUrl source{"s3", minio.NewBucket(), "dt=2024/a set"};
  OriginConfig config = minio.config();
  Credentials credentials = minio.credentials();
  std::unique_ptr<Origin> opened;
};

#define CONFORMANCE_CASE(name) TEMPLATE_TEST_CASE(name, "", MemoryBackend, S3Backend)

CONFORMANCE_CASE("What is listed can be read, whatever its name") {
  TestType backend;
  const std::set<std::string> keys = {"a b",  "a+b", "a%20b",   "a&<b>\"'", "a?b#c=d",
                                      "a\nb", "a-b", "a.b",     "a/b",      "a_b",
                                      "a0",   " ",   "数据/集", "~*(!)"};
  for (const std::string& key : keys) backend.Put(key, "bytes of " + key);

  CHECK(Ok(ListKeys(backend.origin())) == Strings(keys.begin(), keys.end()));
  for (const auto& [object, modified] : Ok(ListAll(backend.origin()))) {
    CHECK(Ok(ReadString(backend.origin(), object, 0, object.size)) == "bytes of " + object.key);
    CHECK(modified > absl::UnixEpoch());
  }
}

CONFORMANCE_CASE("Read fills any range inside the object, and none beyond") {
  TestType backend;
  const std::string bytes = test::RandomBytes(1'000'000, 1);
  const Object object = backend.Put("big", bytes);
  for (const auto [offset, size] :
       {std::pair{0, 1}, {999'999, 1}, {4097, 900'000}, {1'000'000, 0}}) {
    CHECK((Ok(ReadString(backend.origin(), object, offset, size)) == bytes.substr(offset, size)));
  }
  CHECK(absl::IsOutOfRange(ReadString(backend.origin(), object, 999'999, 2).status()));
  CHECK(absl::IsOutOfRange(ReadString(backend.origin(), object, UINT64_MAX, 2).status()));
  CHECK(Ok(ReadString(backend.origin(), backend.Put("empty", ""), 0, 0)).empty());
}

CONFORMANCE_CASE("Read refuses an object that was replaced or deleted since it was listed") {
  TestType backend;
  const Object listed = backend.Put("train/0007.tar", "first cut");
  for (const char* bytes : {"other cut", "cut", ""}) {
    backend.Put("train/0007.tar", bytes);
    CHECK_THAT(Refusal(ReadString(backend.origin(), listed, 5, 4), Code::kFailedPrecondition),
               Contains("train/0007.tar"));
  }
  backend.Remove("train/0007.tar");
  CHECK_THAT(Refusal(ReadString(backend.origin(), listed, 5, 4), Code::kNotFound),
             Contains("train/0007.tar"));
}

CONFORMANCE_CASE("A folder's listing has what stands directly in it") {
  TestType backend;
  for (const char* key : {"a/", "a/b/c", "a/b/d", "a/b.x", "a/e/", "a2/f", "g"})
    backend.Put(key, "");
  CHECK(Ok(ListKeys(backend.origin(), {.folder = ""})) == Strings{"a/", "a2/", "g"});
  CHECK(Ok(ListKeys(backend.origin(), {.folder = "a/"})) == Strings{"a/b.x", "a/b/", "a/e/"});
  CHECK(Ok(ListKeys(backend.origin(), {.folder = "none/"})).empty());
  CHECK_THAT(Ok(ListKeys(backend.origin())), Catch::VectorContains(std::string("a/e/")));
}

CONFORMANCE_CASE("A source may be one file, but not nothing") {
  TestType backend;
  const ListOptions options = GENERATE(ListOptions(), ListOptions{.folder = ""});
  CHECK_THAT(Refusal(ListAll(backend.origin(), options), Code::kNotFound), Contains("nothing"));

  backend.Put("", "alone");
  const std::vector<Entry> entries = Ok(ListAll(backend.origin(), options));
  REQUIRE(entries.size() == 1);
  CHECK(entries[0].object.key.empty());
  CHECK(Ok(ReadString(backend.origin(), entries[0].object, 0, 5)) == "alone");
}

CONFORMANCE_CASE("A stop or the sink's error ends a call") {
  TestType backend;
  const Object object = backend.Put("a", "x");
  std::stop_source stop;
  stop.request_stop();
  char byte = 0;
  CHECK(absl::IsCancelled(backend.origin().Read(object, 0, {&byte, 1}, stop.get_token())));
  CHECK(absl::IsCancelled(ListAll(backend.origin(), {.stop = stop.get_token()}).status()));
  CHECK(backend.origin().List({}, [](auto&&) { return absl::DataLossError("full"); }) ==
        absl::DataLossError("full"));
}

CONFORMANCE_CASE("Many threads read at once") {
  TestType backend;
  const std::string bytes = test::RandomBytes(64 << 10, 2);
  const Object object = backend.Put("a", bytes);
  Origin& origin = backend.origin();
  std::vector<std::future<std::string>> pieces(64);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    pieces[i] = std::async(std::launch::async,
                           [&, i] { return Ok(ReadString(origin, object, i << 10, 1024)); });
  }
  std::string joined;
  for (auto& piece : pieces) joined += piece.get();
  CHECK((joined == bytes));
}

TEST_CASE_METHOD(S3Backend, "A source takes in neither its neighbours nor its own marker") {
  for (const char* rest : {"/", "2/x", ".tar"}) minio.Call("PUT", PathOf("") + rest);
  CHECK_THAT(Refusal(ListAll(origin()), Code::kNotFound), Contains("dt=2024/a set"));
  Put("x", "1");
  CHECK(Ok(ListKeys(origin())) == Strings{"x"});
}

TEST_CASE_METHOD(S3Backend, "A wrong setting is named") {
  Put("a", "x");
  const auto refusal = [&](Code code) {
    return Refusal(ListAll(origin(), {.patience = absl::ZeroDuration()}), code);
  };
  SECTION("access key") {
    credentials.access_key_id = "nobody";
    CHECK_THAT(refusal(Code::kUnauthenticated), Contains("AWS_ACCESS_KEY_ID"));
  }
  SECTION("secret key, until it is put right") {
    credentials.secret_access_key = "hunter2";
    CHECK_THAT(refusal(Code::kUnauthenticated),
               Contains("AWS_SECRET_ACCESS_KEY") && !Contains("hunter2"));
    origin().SetCredentials(minio.credentials());
    CHECK(Ok(ListKeys(origin())) == Strings{"a"});
  }
  SECTION("session token") {
    credentials.session_token = "hunter2";
    CHECK_THAT(refusal(Code::kUnauthenticated),
               Contains("AWS_SESSION_TOKEN") && !Contains("hunter2"));
  }
  SECTION("no credentials") {
    credentials = {};
    CHECK_THAT(refusal(Code::kPermissionDenied), Contains("no credentials were given"));
  }
  SECTION("bucket") {
    source.authority = "missing";
    CHECK_THAT(refusal(Code::kNotFound), Contains(R"(no bucket "missing")"));
  }
  SECTION("scheme") {
    config.endpoint = fmt::format("http://127.0.0.1:{}", minio.port());
    CHECK_THAT(refusal(Code::kUnavailable), Contains(config.endpoint));
  }
  SECTION("the system's roots") {
    config.ca_bundle.clear();
    CHECK_THAT(refusal(Code::kUnauthenticated), Contains("certificate is not trusted"));
  }
  SECTION("another CA") {
    config.ca_bundle = test::MakeTlsFiles(test::TempDir().path());
    CHECK_THAT(refusal(Code::kUnauthenticated), Contains("certificate is not trusted"));
  }
  SECTION("a host that the certificate does not name") {
    config.endpoint = fmt::format("https://other.localhost:{}", minio.port());
    CHECK_THAT(refusal(Code::kUnauthenticated), Contains("other.localhost"));
  }
}

TEST_CASE_METHOD(S3Backend, "A bucket is reached in each way that it can be") {
  SECTION("with no region") { config.region.clear(); }
  SECTION("with the wrong region") { config.region = "test-south-9"; }
  SECTION("as a host") {
    source.authority = "hosted";
    minio.Call("PUT", "/hosted");
    config.endpoint = fmt::format("https://localhost:{}", minio.port());
    config.path_style = false;
  }
  SECTION("anonymously") {
    credentials = {};
    minio.Call("PUT", "/" + source.authority,
               fmt::format(R"({{"Version": "2012-10-17", "Statement": [{{"Effect": "Allow",
                   "Principal": "*", "Action": ["s3:ListBucket", "s3:GetObject"],
                   "Resource": ["arn:aws:s3:::{0}", "arn:aws:s3:::{0}/*"]}}]}})",
                           source.authority),
               {{"policy", ""}});
  }
  CHECK(Ok(ReadString(origin(), Put("a", "xyz"), 1, 2)) == "yz");
  CHECK(Ok(ListKeys(origin())) == Strings{"a"});
}

// The local ends of the connections to `port`, those that were closed a moment ago included.
std::set<std::string> ConnectionsTo(int port) {
  const std::string table = Ok(ReadFile("/proc/net/tcp"));
  const std::string remote = fmt::format("0100007F:{:04X}", port);
  std::set<std::string> ends;
  for (const std::string_view line : Split(table, "\n")) {
    const std::vector<std::string_view> fields = Split(Trim(line), " ");
    if (fields.size() > 2 && fields[2] == remote) ends.emplace(fields[1]);
  }
  return ends;
}

TEST_CASE_METHOD(S3Backend, "Reads share one TLS connection") {
  const Object object = Put("a", "xyz");
  const std::set<std::string> before = ConnectionsTo(minio.port());
  for (int i = 0; i < 50; ++i) Ok(ReadString(origin(), object, 0, 3));
  const auto made = std::ranges::count_if(ConnectionsTo(minio.port()),
                                          [&](const auto& end) { return !before.contains(end); });
  // The kernel's table is no snapshot, so while other tests run it may be off by a few.
  CHECK(made < 10);
  CHECK_FALSE(before.empty());
}

}  // namespace
}  // namespace warmset::origin
