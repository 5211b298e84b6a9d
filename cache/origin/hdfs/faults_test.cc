// Tests against a fake server, for failures that a real one cannot produce on demand.

#include <atomic>
#include <catch2/catch.hpp>

#include "cache/origin/hdfs/origin.h"
#include "cache/origin/hdfs/scheme.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/staged.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::origin {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;
using Reply = absl::StatusOr<HttpResponse>;

bool Has(const std::string& url, std::string_view part) { return url.find(part) != url.npos; }

std::string Status(std::string_view name, std::string_view type = "FILE", int id = 7) {
  return fmt::format(
      R"({{"pathSuffix":"{}","type":"{}","length":5,"modificationTime":1000,"fileId":{}}})", name,
      type, id);
}

HttpResponse Found(int id = 7) {
  return {.status = 200, .body = R"({"FileStatus":)" + Status("", "FILE", id) + "}"};
}

HttpResponse HdfsListing(const std::string& statuses, int remaining = 0) {
  return {.status = 200,
          .body = R"({"DirectoryListing":{"partialListing":{"FileStatuses":{"FileStatus":[)" +
                  statuses + R"(]}},"remainingEntries":)" + std::to_string(remaining) + "}}"};
}

HttpResponse Exception(std::string_view name, std::string_view message = "no", int status = 403) {
  return {.status = status,
          .body = fmt::format(R"({{"RemoteException":{{"exception":"{}","message":"{}"}}}})", name,
                              message)};
}

HttpResponse Redirect(const std::string& server = "https://dn.test:9865") {
  return {.status = 307,
          .headers = {{"location", server + "/webhdfs/v1/data/a?op=OPEN&delegation=MINTED"}}};
}

HttpResponse Bytes(std::string bytes, std::string type = "application/octet-stream") {
  return {.status = 200, .headers = {{"content-type", std::move(type)}}, .body = std::move(bytes)};
}

struct FakeHdfs {
  struct Client : HttpClient {
    explicit Client(FakeHdfs& owner) : fake(owner) {}
    Reply Send(const HttpRequest& request) override {
      {
        const MutexLock lock(fake.mutex);
        fake.urls.push_back(request.url);
      }
      ASSIGN_OR_RETURN(HttpResponse reply, fake.handler(request.url));
      if (request.on_body && reply.status == 200) {
        RETURN_IF_ERROR(request.on_body(reply, std::exchange(reply.body, "")));
      }
      return reply;
    }
    FakeHdfs& fake;
  };

  // A healthy NameNode, which sends readers to a DataNode that replies with `data`.
  void Serve(const Reply& data, const HttpResponse& status = Found()) {
    handler = [=](const std::string& url) -> Reply {
      if (url.starts_with("https://dn.test")) return data;
      return Has(url, "op=OPEN") ? Redirect() : status;
    };
  }
  void Always(const Reply& reply) {
    handler = [=](const std::string&) { return reply; };
  }
  absl::StatusOr<std::string> Read() const {
    return ReadString(*origin, {.key = "a", .version = "7-5-3e8", .size = 5}, 0, 5);
  }
  absl::StatusOr<Strings> List() const { return ListKeys(*origin, {.timeout = absl::Seconds(10)}); }

  std::unique_ptr<Origin> Open(bool writable) {
    return Ok(OpenHdfs(
        {"hdfs", "prod", "data"},
        {.writable = writable,
         .user = "a&doas=b",
         .scheme_settings = HdfsSettings{.namenodes = {"https://nn1.test", "https://nn2.test"}}},
        {}, std::make_unique<Client>(*this), clock));
  }

  std::function<Reply(const std::string& url)> handler;
  Mutex mutex;
  Strings urls;
  test::FakeClock clock;
  const std::unique_ptr<Origin> origin = Open(/*writable=*/false);
};

TEST_CASE_METHOD(FakeHdfs, "The exception determines the code of a WebHDFS error") {
  const auto [reply, code] = GENERATE(table<HttpResponse, Code>({
      {Exception("FileNotFoundException", "no", 404), Code::kNotFound},
      {Exception("AccessControlException"), Code::kPermissionDenied},
      {Exception("SecurityException", "InvalidToken: expired"), Code::kUnauthenticated},
      {Exception("SecurityException", "InvalidToken: StandbyException"), Code::kUnavailable},
      {Exception("StandbyException"), Code::kUnavailable},
      {Exception("SafeModeException"), Code::kUnavailable},
      {Exception("RetriableException"), Code::kUnavailable},
      {Exception("NullPointerException", "", 500), Code::kUnavailable},
      {{.status = 401, .body = "<html>"}, Code::kUnauthenticated},
      {{.status = 404, .body = "<html>"}, Code::kUnavailable},
      {{.status = 429}, Code::kResourceExhausted},
      {{.status = 200, .body = "{}"}, Code::kUnavailable},
  }));
  Always(reply);
  CHECK_THAT(Refusal(origin->Stat("a", {}), code), Contains("hdfs://prod/data/a"));
  CHECK_THAT(Refusal(Read(), code), Contains("hdfs://prod/data/a"));
  CHECK_THAT(Refusal(List(), code), Contains("hdfs://prod/data"));
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS errors have a reason") {
  const auto [reply, reason] = GENERATE(table<HttpResponse, Reason>({
      {Exception("SecurityException", "InvalidToken: expired"), Reason::kWrongSecret},
      {{.status = 401, .body = "<html>"}, Reason::kWrongSecret},
      {{.status = 429}, Reason::kThrottled},
      {Exception("SafeModeException"), Reason::kOriginFault},
  }));
  Always(reply);
  CHECK(ReasonOf(origin->Stat("a", {}).status()) == reason);
  CHECK(ReasonOf(Read().status()) == reason);
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS calls keep using the NameNode that replied") {
  const Reply first = GENERATE(Reply(Exception("StandbyException")),
                               Reply(absl::UnavailableError("connection refused")),
                               Reply(absl::UnauthenticatedError("bad certificate")));
  handler = [&](const std::string& url) { return Has(url, "nn1") ? first : Found(); };
  Ok(origin->Stat("a", {}));
  Ok(origin->Stat("a", {}));
  const std::string rest = ".test/webhdfs/v1/data/a?op=GETFILESTATUS&user.name=a%26doas%3Db";
  CHECK(urls == Strings{"https://nn1" + rest, "https://nn2" + rest, "https://nn2" + rest});

  Always(Exception("StandbyException"));
  CHECK_THAT(Refusal(origin->Stat("a", {}), Code::kUnavailable),
             Contains("nn1.test") && Contains("nn2.test"));
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS reads give the whole range of one version, or fail") {
  Serve(Bytes("hello"));
  CHECK(Ok(Read()) == "hello");
  Serve(Bytes("other"), Found(8));
  CHECK(absl::IsFailedPrecondition(Read().status()));
  Serve(Bytes("hello"), Exception("StandbyException"));
  CHECK(absl::IsUnavailable(Read().status()));
  for (const Reply& data :
       {Reply(Bytes("hell")), Reply(Bytes("hello!")), Reply(Bytes("<br/>", "text/html")),
        Reply(Exception("FileNotFoundException")), Reply(absl::OutOfRangeError("endless"))}) {
    Serve(data);
    CHECK(absl::IsUnavailable(Read().status()));
  }
}

TEST_CASE_METHOD(FakeHdfs,
                 "WebHDFS reads from a gateway, but follows no redirect from HTTPS to HTTP") {
  HttpResponse opened = Bytes("hello");
  handler = [&](const std::string& url) { return Has(url, "op=OPEN") ? opened : Found(); };
  CHECK(Ok(Read()) == "hello");
  opened = Redirect("http://dn.test");
  CHECK_THAT(Refusal(Read(), Code::kUnauthenticated), Contains("no TLS"));
  opened = Redirect("");
  CHECK_THAT(Refusal(Read(), Code::kUnavailable), Contains("names no DataNode"));
  for (const std::string& url : urls) CHECK(url.starts_with("https://nn1.test"));
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS tokens stay out of errors") {
  const std::string token = "A2FiYwNkZWYBawFz";
  origin->SetCredentials({.delegation_token = token});
  Always(Exception("IOException", "bad " + token + " in /a?delegation=OTHER&op=OPEN"));
  CHECK_THAT(Refusal(List(), Code::kUnavailable),
             Contains("op=OPEN") && !Contains(token) && !Contains("OTHER"));
  CHECK_THAT(urls.at(0), Contains("delegation=" + token) && !Contains("user.name"));
  Serve(Exception("IOException", "bad MINTED"));
  CHECK_THAT(Refusal(Read(), Code::kUnavailable), Contains("bad") && !Contains("MINTED"));
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS is not sent a token that is malformed or truncated") {
  const std::string token = GENERATE("n0t-a-t0ken", "A2FiYwNkZWYB", "A2FiYwNkZWYBawFzAAAA", "a&b");
  origin->SetCredentials({.delegation_token = token});
  CHECK_THAT(Refusal(List(), Code::kUnauthenticated), Contains("not a token") && !Contains(token));
  CHECK(urls.empty());
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS is asked for nothing outside the source") {
  Always(Found());
  CHECK(absl::IsNotFound(origin->Stat("../x", {}).status()));
  CHECK(absl::IsNotFound(ReadString(*origin, {.key = "a/../../x", .size = 1}, 0, 1).status()));
  CHECK(Ok(ListKeys(*origin, {.directory = "../"})).empty());
  CHECK(urls.empty());
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS without batches is listed by whole directories") {
  handler = [](const std::string& url) {
    if (Has(url, "_BATCH")) return Exception("IllegalArgumentException", "no such op", 400);
    const std::string statuses =
        Has(url, "/d?") ? Status("a") : Status("d", "DIRECTORY") + "," + Status("l", "SYMLINK");
    return HttpResponse{.status = 200,
                        .body = R"({"FileStatuses":{"FileStatus":[)" + statuses + "]}}"};
  };
  CHECK(Ok(List()) == Strings{"d/", "d/a"});
  CHECK(urls.size() == 3);
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS listings that are malformed or endless fail") {
  Always(GENERATE(
      HdfsListing("", 1), HdfsListing(Status("a"), 1), HdfsListing(Status("..", "DIRECTORY")),
      HdfsListing(Status("a/b")), HdfsListing("{}"), HdfsListing(Status("", "DIRECTORY")),
      HttpResponse{.status = 200, .body = HdfsListing(Status("a")).body.substr(0, 90)}));
  CHECK_THAT(Refusal(List(), Code::kUnavailable), Contains("not a listing"));
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS listings resume after an error, and skip a deleted directory") {
  int failures = 6;
  HttpResponse source = Found();
  handler = [&](const std::string& url) {
    if (Has(url, "GETFILESTATUS")) return source;
    if (Has(url, "/gone?")) return Exception("FileNotFoundException");
    if (!Has(url, "startafter=a%2B")) return HdfsListing(Status("a+"), 1);
    return failures-- > 0 ? Exception("StandbyException")
                          : HdfsListing(Status("gone", "DIRECTORY"));
  };
  CHECK(Ok(List()) == Strings{"a+", "gone/"});
  source = Exception("FileNotFoundException");
  CHECK(absl::IsNotFound(List().status()));
}

TEST_CASE_METHOD(FakeHdfs, "WebHDFS directories are listed eight at a time") {
  std::string directories = Status("f", "DIRECTORY");
  for (int i = 1; i < 40; ++i) directories += "," + Status(fmt::format("f{}", i), "DIRECTORY");
  std::atomic<int> begun = 0;
  std::atomic<int> running = 0;
  std::atomic<bool> eight = true;
  handler = [&](const std::string& url) {
    if (Has(url, "/data?")) return HdfsListing(directories);
    ++begun;
    if (++running > 8 || !test::Eventually([&] { return begun >= 8 || !eight; })) eight = false;
    --running;
    return HdfsListing(Status("a"));
  };
  CHECK(Ok(List()).size() == 80);
  CHECK(eight);
}

TEST_CASE_METHOD(FakeHdfs, "No part of a file in an encryption zone is written outside it") {
  handler = [](const std::string& url) -> Reply {
    const bool in_zone = Has(url, "/secret?op=GETFILESTATUS");
    return HttpResponse{
        200, {}, in_zone ? R"({"FileStatus":{"encBit":true}})" : R"({"boolean":true})"};
  };
  const auto writable = Open(/*writable=*/true);
  const auto begin = [&](const char* key) {
    return writable->mutator()->BeginMultipart({.key = key}, FirstAttempt()).status();
  };
  CHECK(begin("plain/file").ok());
  CHECK_THAT(begin("secret/file").ToString(), Contains("encryption zone"));
}

TEST_CASE("WebHDFS needs NameNodes") {
  test::FakeClock clock;
  CHECK_THAT(Refusal(OpenHdfs({"hdfs", "prod", "a"}, {}, {}, nullptr, clock)),
             Contains("namenodes"));
}

TEST_CASE_METHOD(FakeHdfs, "A NameNode named in a URL is contacted on its HTTP port") {
  const auto [authority, address] = GENERATE(table<std::string, std::string>({
      {"nn.test", "http://nn.test:9870/"},
      {"nn.test:8020", "http://nn.test:9870/"},
      {"nn.test:50070", "http://nn.test:50070/"},
  }));
  Always(Found());
  const auto opened = Ok(OpenHdfs({"hdfs", authority, "data"},
                                  {.scheme_settings = HdfsSettings{.namenode_from_url = true}}, {},
                                  std::make_unique<Client>(*this), clock));
  Ok(opened->Stat("a", {}));
  CHECK(urls.at(0).starts_with(address));
}

TEST_CASE_METHOD(FakeHdfs, "A DataNode that has failed is avoided, unless there is no other") {
  bool has_other = true;
  handler = [&](const std::string& url) -> Reply {
    if (url.starts_with("https://dead.test")) return absl::UnavailableError("no route");
    if (url.starts_with("https://dn.test")) return Bytes("hello");
    if (!Has(url, "op=OPEN")) return Found();
    if (!Has(url, "&excludedatanodes=dead.test"))
      return Redirect(has_other ? "https://dead.test:1" : "https://dn.test");
    return has_other ? Redirect() : Exception("IOException", "No active nodes contain this block");
  };
  CHECK(absl::IsUnavailable(Read().status()));
  CHECK(Ok(Read()) == "hello");
  has_other = false;
  CHECK(Ok(Read()) == "hello");
}

}  // namespace
}  // namespace warmset::origin
