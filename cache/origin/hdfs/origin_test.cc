// Tests against a real HDFS and a real KDC.

#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>
#include <future>

#include "absl/time/clock.h"
#include "cache/origin/hdfs/kerberos.h"
#include "cache/origin/hdfs/origin.h"
#include "cache/origin/hdfs/reply.h"
#include "cache/origin/hdfs/scheme.h"
#include "cache/origin/hdfs/testing/test_hdfs.h"
#include "cache/origin/open.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/conformance.h"
#include "cache/origin/testing/mutator_conformance.h"
#include "test/refusal.h"

namespace warmset::origin {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

struct HdfsBackend : Backend {
  explicit HdfsBackend(TestHdfs& server = TestHdfs::Simple()) : hdfs(server) {}

  // The settings may be changed until the first call.
  Origin& origin() override {
    if (!opened) opened = OpenAs(credentials);
    return *opened;
  }

  void Put(const std::string& key, const std::string& bytes) override {
    if (key.ends_with('/')) {
      hdfs.Command({"put", test::TempDir().path(), PathOf(key)});
    } else {
      hdfs.Put(PathOf(key), bytes);
    }
  }
  void Remove(const std::string& key) override { hdfs.Command({"delete", PathOf(key)}); }
  bool CanHold(std::string_view key) const override { return key.find(':') == key.npos; }

  std::unique_ptr<Origin> OpenAs(const Credentials& who) const {
    return Ok(Open(source, config, who, Clock::Real()));
  }
  std::string PathOf(const std::string& key) const {
    return "/" + source.path + (key.empty() ? "" : "/") + key;
  }

  TestHdfs& hdfs;
  SourceUrl source = hdfs.NewSource();
  OriginConfig config = hdfs.config();
  Credentials credentials;
  std::unique_ptr<Origin> opened;
};

absl::StatusOr<std::string> ReadWhole(Origin& origin, const std::string& key) {
  ASSIGN_OR_RETURN(const Entry entry, origin.Stat(key, {}));
  return ReadString(origin, entry.object, 0, entry.object.size);
}

// The body of the active NameNode's reply to a request by `who`.
std::string RequestAs(const TestHdfs& hdfs, const Credentials& who, const std::string& query,
                      const std::string& method = "GET") {
  KerberosLogin login(who.principal, who.keytab, {"127.0.0.1"});
  for (const std::string& namenode : hdfs.config().Get<HdfsSettings>().namenodes) {
    const HttpResponse reply = Ok(MakeHttpClient({})->Send(
        {.method = method,
         .url = fmt::format("{}/webhdfs/v1/?{}", namenode, query),
         .headers = {{"authorization", "Negotiate " + Ok(login.Negotiate("127.0.0.1", {}))}}}));
    if (reply.status == 200) return reply.body;
  }
  throw std::runtime_error("no NameNode took the request");
}

TEST_CASE("HDFS conforms", "[real]") {
  HdfsBackend backend;
  CheckConformance(backend);
}

TEST_CASE("HDFS lists a directory of many batches, whatever name each ends on", "[real]") {
  const test::TempDir local;
  Strings keys(230);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = fmt::format("{:03} +%41&=;数/", i);
  for (const std::string& key : keys) std::filesystem::create_directory(local / key);
  std::ofstream(local / (keys[150] + "deep")) << "x";
  HdfsBackend backend;
  backend.hdfs.Command({"put", local.path(), backend.PathOf("")});

  REQUIRE(Ok(ListKeys(backend.origin(), {.directory = "", .timeout = absl::Seconds(30)})) == keys);
  keys.insert(keys.begin() + 151, keys[150] + "deep");
  CHECK(Ok(ListKeys(backend.origin())) == keys);
}

TEST_CASE("HDFS keeps apart names that differ only in their Unicode form", "[real]") {
  HdfsBackend backend;
  backend.Put("caf\u00e9", "composed");
  backend.Put("cafe\u0301", "in parts");
  CHECK(Ok(ReadWhole(backend.origin(), "caf\u00e9")) == "composed");
  CHECK(Ok(ReadWhole(backend.origin(), "cafe\u0301")) == "in parts");
}

TEST_CASE("HDFS reads continue after a failover, and span HDFS blocks", "[real]") {
  HdfsBackend backend;
  const std::string bytes = test::RandomBytes(5 << 20, 1);
  backend.Put("a", bytes);
  const Object object = Ok(backend.origin().Stat("a", {})).object;
  for (int round = 0; round < 2; ++round) {
    backend.hdfs.Command({"failover"});
    std::string read;
    REQUIRE(test::Eventually([&] {  // The DataNode takes a moment to notice the failover.
      const auto result = ReadString(backend.origin(), object, 3 << 20, 2 << 20);
      if (!IsTransient(result.status())) read = Ok(result);
      return result.ok();
    }));
    CHECK((read == bytes.substr(3 << 20)));
  }
}

TEST_CASE("HDFS is read as the configured user", "[real]") {
  HdfsBackend backend;
  backend.Put("private/a", "x");
  backend.hdfs.Command({"reserve", backend.PathOf("private"), "alice"});
  CHECK_THAT(Refusal(ListAll(backend.origin()), Code::kPermissionDenied),
             Contains("user=training") && Contains("private"));
  backend.config.user = "alice";
  CHECK(Ok(ReadWhole(*backend.OpenAs({}), "private/a")) == "x");
}

TEST_CASE("Secured HDFS tells principals apart within one process", "[real]") {
  HdfsBackend backend(TestHdfs::Secured());
  const Strings names = {"alice", "bob"};
  std::vector<Credentials> logins;
  for (const std::string& name : names) {
    backend.Put(name + "/a b+%", name);
    backend.hdfs.Command({"reserve", backend.PathOf(name), name});
    logins.push_back(backend.hdfs.AddPrincipal(name));
  }
  const auto alice = backend.OpenAs(logins[0]);
  const auto bob = backend.OpenAs(logins[1]);
  std::vector<std::future<std::string>> reads(16);
  for (std::size_t i = 0; i < reads.size(); ++i) {
    reads[i] = std::async(std::launch::async, [&, i] {
      return Ok(ReadWhole(i % 2 == 0 ? *alice : *bob, names[i % 2] + "/a b+%"));
    });
  }
  for (std::size_t i = 0; i < reads.size(); ++i) CHECK(reads[i].get() == names[i % 2]);
  CHECK_THAT(Refusal(ReadWhole(*alice, "bob/a b+%"), Code::kPermissionDenied),
             Contains("user=alice"));

  // Reads leave no tokens behind at the NameNode.
  const std::string tokens = backend.hdfs.Command({"tokens"});
  CHECK(tokens != "0");
  CHECK(Ok(ReadWhole(*alice, "alice/a b+%")) == "alice");
  CHECK(backend.hdfs.Command({"tokens"}) == tokens);

  alice->SetCredentials(logins[1]);
  CHECK(Ok(ReadWhole(*alice, "bob/a b+%")) == "bob");
  CHECK(absl::IsPermissionDenied(ReadWhole(*alice, "alice/a b+%").status()));
}

TEST_CASE("Secured HDFS refuses a wrong login, and says why", "[real]") {
  HdfsBackend backend(TestHdfs::Secured());
  backend.Put("a", "x");
  const auto refusal = [&](const Credentials& who) {
    return Refusal(backend.OpenAs(who)->Stat("a", {}), Code::kUnauthenticated);
  };
  const Credentials carol = backend.hdfs.AddPrincipal("carol");
  CHECK_THAT(refusal({}), Contains("keytab"));
  CHECK_THAT(refusal({.principal = carol.principal, .keytab = "no keytab"}),
             Contains("cannot log in as \"carol@WARMSET.TEST\""));
  CHECK_THAT(refusal({.principal = "dave", .keytab = carol.keytab}), Contains("dave"));
  CHECK_THAT(refusal({.delegation_token = "A2FiYwNkZWYBawFz"}),
             Contains("hdfs://test/") && !Contains("A2FiYwNkZWYBawFz"));
  backend.config.user = "hdfs";
  CHECK_THAT(refusal({}), Contains("keytab"));
}

TEST_CASE("Secured HDFS accepts a delegation token until it is cancelled", "[real]") {
  HdfsBackend backend(TestHdfs::Secured());
  backend.Put("a", "x");
  backend.hdfs.Command({"reserve", backend.PathOf(""), "erin"});
  const Credentials erin = backend.hdfs.AddPrincipal("erin");
  const std::string token =
      Ok(ParseDelegationToken(RequestAs(backend.hdfs, erin, "op=GETDELEGATIONTOKEN")));
  backend.credentials = {.delegation_token = token};
  CHECK(Ok(ReadWhole(backend.origin(), "a")) == "x");
  backend.hdfs.Command({"failover"});
  CHECK(test::Eventually([&] { return ReadWhole(backend.origin(), "a").value_or("") == "x"; }));

  RequestAs(backend.hdfs, erin, "op=CANCELDELEGATIONTOKEN&token=" + token, "PUT");
  CHECK_THAT(Refusal(ReadWhole(backend.origin(), "a"), Code::kUnauthenticated),
             Contains("found in cache") && !Contains(token));
}

TEST_CASE("Secured HDFS reads continue when the shared read token is cancelled", "[real]") {
  // Records the delegation token that the origin receives.
  struct TokenRecorder : HttpClient {
    explicit TokenRecorder(std::string& seen) : token(seen) {}
    absl::StatusOr<HttpResponse> Send(const HttpRequest& request) override {
      ASSIGN_OR_RETURN(HttpResponse reply, http->Send(request));
      token = ParseDelegationToken(reply.body).value_or(token);
      return reply;
    }
    std::string& token;
    const std::unique_ptr<HttpClient> http = MakeHttpClient({});
  };
  HdfsBackend backend(TestHdfs::Secured());
  backend.Put("a", "x");
  const Credentials frank = backend.hdfs.AddPrincipal("frank");
  std::string token;
  test::FakeClock clock;
  const auto origin = Ok(OpenHdfs(backend.source, backend.config, frank,
                                  std::make_unique<TokenRecorder>(token), clock));
  CHECK(Ok(ReadWhole(*origin, "a")) == "x");
  RequestAs(backend.hdfs, frank, "op=CANCELDELEGATIONTOKEN&token=" + token, "PUT");
  CHECK(Ok(ReadWhole(*origin, "a")) == "x");

  const std::string second = token;
  clock.Advance(absl::Hours(2));
  CHECK(Ok(ReadWhole(*origin, "a")) == "x");
  CHECK(token != second);
}

TEST_CASE("Secured HDFS is read across an outage of the KDC", "[real]") {
  HdfsBackend backend(TestHdfs::Secured());
  backend.Put("a", "x");
  const absl::Duration life = absl::Seconds(8);
  const auto lasting = backend.OpenAs(backend.hdfs.AddPrincipal("grace"));
  const auto brief = backend.OpenAs(backend.hdfs.AddPrincipal("heidi", life));
  const auto late = backend.OpenAs(backend.hdfs.AddPrincipal("ivan"));
  const auto reads = [](Origin& origin) { return ReadWhole(origin, "a").value_or("") == "x"; };
  REQUIRE(reads(*lasting));
  const absl::Time start = absl::Now();
  REQUIRE(reads(*brief));

  backend.hdfs.Command({"stop-kdc"});
  CHECK_THAT(Refusal(late->Stat("a", {}), Code::kUnavailable), Contains("KDC"));
  // A ticket works until it expires, although its renewal fails at half of its lifetime. Load can
  // only lengthen the measured time, and rounding shortens it by up to two seconds.
  CHECK(test::Eventually([&] { return !brief->Stat("a", {}).ok(); }));
  CHECK(absl::Now() - start >= life - absl::Seconds(2));
  CHECK_THAT(Refusal(brief->Stat("a", {}), Code::kUnavailable), Contains("KDC"));
  CHECK(reads(*lasting));

  backend.hdfs.Command({"start-kdc"});
  CHECK(test::Eventually([&] { return reads(*brief) && reads(*late); }));
}

TEST_CASE("Kerberos tickets are renewed while the origin is idle", "[real]") {
  TestHdfs& hdfs = TestHdfs::Secured();
  const Credentials judy = hdfs.AddPrincipal("judy", absl::Seconds(4));
  KerberosLogin login(judy.principal, judy.keytab, {"127.0.0.1"});
  Ok(login.Negotiate("127.0.0.1", {}));
  const std::string tickets = hdfs.Command({"tickets", "judy"});
  CHECK(test::Eventually([&] { return hdfs.Command({"tickets", "judy"}) != tickets; }));
}

TEST_CASE("The HDFS mutator conforms, with Kerberos", "[real]") {
  TestHdfs& hdfs = TestHdfs::Secured();
  const SourceUrl source = hdfs.NewSource();
  hdfs.Command({"put", test::TempDir().path(), "/" + source.path});
  hdfs.Command({"reserve", "/" + source.path, "writer"});
  CheckMutatorConformance(source, hdfs.config(), hdfs.AddPrincipal("writer"));
}

}  // namespace
}  // namespace warmset::origin
