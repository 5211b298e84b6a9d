// Tests against fake-gcs-server, and against replies in the shapes of Google's manual.

#include <catch2/catch.hpp>

#include "base/config/scheme.h"
#include "base/net/url.h"
#include "cache/origin/gcs/origin.h"
#include "cache/origin/gcs/reply.h"
#include "cache/origin/gcs/scheme.h"
#include "cache/origin/open.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/conformance.h"
#include "cache/origin/testing/mutator_conformance.h"
#include "cache/origin/testing/scripted_http.h"
#include "cache/origin/testing/staged.h"
#include "test/refusal.h"
#include "test/server_process.h"

namespace warmset::origin {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

struct FakeGcsServer {
  static FakeGcsServer& Shared() {
    static FakeGcsServer server;
    return server;
  }

  void Call(const std::string& method, const std::string& target, std::string body = "") const {
    const HttpResponse reply =
        Ok(http->Send({.method = method, .url = url + target, .body = std::move(body)}));
    if (reply.status / 100 != 2) throw std::runtime_error(target + ": " + reply.body);
  }

  std::string NewBucket() {
    std::string name = fmt::format("bucket-{}", ++buckets);
    Call("POST", "/storage/v1/b", fmt::format(R"({{"name": "{}"}})", name));
    return name;
  }

  const test::TempDir directory;
  const int port = test::FreePort();
  const std::string url = fmt::format("http://127.0.0.1:{}", port);
  const std::unique_ptr<HttpClient> http = MakeHttpClient({});
  const test::ServerProcess process{
      directory.path(),
      fmt::format("'{}' -scheme http -host 127.0.0.1 -port {} -backend memory -log-level error",
                  WARMSET_RUN_GCS, port),
      [this] { return http->Send({.url = url + "/_internal/healthcheck"}).ok(); }};
  int buckets = 0;
};

struct GcsBackend : Backend {
  Origin& origin() override { return *opened; }
  void Put(const std::string& key, const std::string& bytes) override { PutWith(key, bytes, ""); }
  void Remove(const std::string& key) override {
    server.Call("DELETE", fmt::format("/storage/v1/b/{}/o/{}", source.authority, NameOf(key)));
  }

  void PutWith(const std::string& key, const std::string& bytes, std::string_view parameters) {
    server.Call("POST",
                fmt::format("/upload/storage/v1/b/{}/o?uploadType=media&name={}{}",
                            source.authority, NameOf(key), parameters),
                bytes);
  }
  std::string NameOf(const std::string& key) const {
    return UrlEncode(key.empty() ? source.path : source.path + "/" + key);
  }

  FakeGcsServer& server = FakeGcsServer::Shared();
  const SourceUrl source{"gs", server.NewBucket(), "dt=2024/a set"};
  const OriginConfig config{.endpoint = server.url};
  const std::unique_ptr<Origin> opened = Ok(Open(source, config, {}, Clock::Real()));
};

TEST_CASE_METHOD(GcsBackend, "GCS conforms", "[real]") { CheckConformance(*this); }

TEST_CASE_METHOD(GcsBackend, "The GCS mutator conforms", "[real]") {
  CheckMutatorConformance(source, config, {});
}

TEST_CASE_METHOD(GcsBackend, "A long listing at GCS loses no key", "[real]") {
  CheckLongListing(*this);
}

TEST_CASE_METHOD(GcsBackend, "An object that is stored with gzip is read as it is stored",
                 "[real]") {
  const std::string gzipped(
      "\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\x4c\x4a\x06\0\xc2\x41\x24\x35\x03\0\0\0", 23);
  PutWith("a", gzipped, "&contentEncoding=gzip");
  CHECK(Ok(ReadString(origin(), Ok(origin().Stat("a", {})).object, 1, 20)) ==
        gzipped.substr(1, 20));
}

struct ScriptedGcs : ScriptedHttp {
  std::unique_ptr<Origin> Open() {
    return Ok(OpenGcs({"gs", "b"}, config, {}, NewClient(), clock));
  }

  static HttpResponse Failure(int status, std::string_view reason, std::string_view message = "m") {
    return {status,
            {},
            fmt::format(
                R"({{"error": {{"code": {}, "message": "{}", "errors": [{{"reason": "{}"}}]}}}})",
                status, message, reason)};
  }
  static HttpResponse Resource(std::string_view more = "") {
    return {200, {}, fmt::format(R"({{"name": "k", "size": "10", "generation": "7"{}}})", more)};
  }
  static HttpResponse Objects(std::string_view fields) {
    return {200, {}, fmt::format(R"({{"kind": "storage#objects", {}}})", fields)};
  }

  OriginConfig config{.writable = true};
  test::FakeClock clock;
  const Object object{"k", "7", 10};
};

TEST_CASE_METHOD(ScriptedGcs, "A read from GCS says what was wrong with the reply") {
  const Headers from_google = {{"x-guploader-uploadid", "U"}};
  const auto [reply, code, cause] = GENERATE_REF(table<HttpResponse, Code, std::string>({
      {Failure(429, "rateLimitExceeded"), Code::kResourceExhausted, "slow down"},
      {Failure(403, "userRateLimitExceeded"), Code::kResourceExhausted, "slow down"},
      {Failure(503, "backendError"), Code::kUnavailable, "backendError"},
      {Failure(401, "required"), Code::kPermissionDenied, "no credentials were given"},
      {Failure(400, "resourceIsEncryptedWithCustomerEncryptionKey"), Code::kFailedPrecondition,
       "Customer"},
      {{400, from_google, "Bucket is a requester pays bucket"},
       Code::kPermissionDenied,
       "billingProject"},
      {{403, {}, "Forbidden by proxy"}, Code::kUnavailable, "check its address"},
      {{404, {}, "<html/>"}, Code::kUnavailable, "check its address"},
      {{206, {{"x-goog-generation", "8"}}, "2345"}, Code::kUnavailable, "generation"},
      {{200, {{"x-goog-generation", "7"}}, "0123456789"}, Code::kUnavailable, "not 206"},
  }));
  replies = {reply};
  CHECK_THAT(Refusal(ReadString(*Open(), object, 2, 4), code),
             Contains("gs://b/k") && Contains(cause));
}

TEST_CASE_METHOD(ScriptedGcs, "Every request to GCS names the project that pays") {
  config.Mutable<GcsSettings>().billing_project = "corp:ml";
  replies = {Resource()};
  Ok(Open()->Stat("k", {}));
  CHECK(requests.at(0).url ==
        "https://storage.googleapis.com/storage/v1/b/b/o/k?userProject=corp%3Aml");
}

TEST_CASE_METHOD(ScriptedGcs, "A bad page from GCS is never accepted") {
  replies = {GENERATE_REF(HttpResponse{200}, HttpResponse{200, {}, "{}"}, Objects(R"("items": [)"),
                          Objects(R"("items": [{"name": "a", "size": "1"}])"),
                          Objects(R"("items": [7], "prefixes": [7])"),
                          Objects(R"("prefixes": [7])"), Objects(R"("nextPageToken": "again")"))};
  CHECK(absl::IsUnavailable(ListKeys(*Open()).status()));
  replies = {Failure(404, "notFound")};
  CHECK_THAT(Refusal(ListKeys(*Open()), Code::kNotFound), Contains(R"(no bucket "b")"));
}

TEST_CASE_METHOD(ScriptedGcs,
                 "Parts at GCS have the class and the key of the object they replace") {
  replies = {Resource(R"(, "storageClass": "NEARLINE", "kmsKeyName": "keys/a")"),
             Failure(404, "notFound"), Resource()};
  const auto origin = Open();
  Upload upload = Staged("k", "0123456789");
  upload.is_new = false;
  upload.multipart = Ok(origin->mutator()->BeginMultipart(upload, FirstAttempt()));
  Ok(origin->mutator()->PutPart(upload, 0, {0, 10}, {}));
  CHECK_THAT(requests.at(2).url, Contains("kmsKeyName=keys%2Fa"));
  CHECK_THAT(requests[2].body, Contains("NEARLINE"));
}

TEST_CASE_METHOD(ScriptedGcs, "A large upload to GCS resumes where the server says") {
  const std::string bytes = test::RandomBytes(kUploadPartBytes + 5, 1);
  const absl::Status broken = absl::UnavailableError("connection reset");
  replies = {HttpResponse{200, {{"location", "https://elsewhere.test/x?upload_id=ID"}}},
             broken,
             HttpResponse{308},
             broken,
             HttpResponse{308, {{"range", "bytes=0-262143"}}},
             Resource()};
  CHECK(Ok(Open()->mutator()->Put(Staged("k", bytes), FirstAttempt())).object.version == "7");
  Strings ranges;
  for (const HttpRequest& request : requests) {
    CHECK(request.url.starts_with("https://storage.googleapis.com/upload/"));
    ranges.push_back(HeaderOf(request, "content-range"));
  }
  CHECK(ranges == Strings{"", "bytes 0-16777220/16777221", "bytes */16777221",
                          "bytes 0-16777220/16777221", "bytes */16777221",
                          "bytes 262144-16777220/16777221"});
  CHECK((requests.back().body == bytes.substr(262144)));
}

TEST_CASE_METHOD(ScriptedGcs,
                 "A rename at GCS repeats its rewrite, and keeps the key and the class") {
  replies = {
      Resource(R"(, "storageClass": "NEARLINE", "kmsKeyName": "keys/a/cryptoKeyVersions/3")"),
      HttpResponse{200, {}, R"({"done": false, "rewriteToken": "more"})"},
      HttpResponse{200, {}, R"({"done": true, "resource": {"size": "10", "generation": "9"}})"},
      HttpResponse{204}};
  CHECK(Ok(Open()->mutator()->Rename("k", "to", true, FirstAttempt())).at(0).entry.object.version ==
        "9");
  CHECK_THAT(requests.at(2).url, Contains("rewriteToken=more") &&
                                     Contains("ifSourceGenerationMatch=7") &&
                                     Contains("destinationKmsKeyName=keys%2Fa&"));
  CHECK_THAT(requests[2].body, Contains("NEARLINE"));
  CHECK(requests.at(3).url.ends_with("/o/k?ifGenerationMatch=7"));
}

TEST_CASE(
    "A Secret for GCS holds a service account's key, and nothing that names a URL or a file") {
  const auto parse = [](const std::string& text) {
    return Credentials::FromSecret("gs", {{"GOOGLE_APPLICATION_CREDENTIALS_JSON", text}});
  };
  CHECK(Ok(parse(R"({"type": "service_account", "client_email": "a@b", "private_key": "PEM",
                     "private_key_id": "1", "token_uri": "http://elsewhere.test"})")) ==
        Credentials{.access_key_id = "1", .secret_access_key = "PEM", .principal = "a@b"});
  for (const char* text :
       {R"({"type": "external_account", "credential_source": {"file": "/hunter2"}})",
        R"({"type": "authorized_user", "refresh_token": "hunter2"})",
        R"({"type": "service_account", "private_key": "hunter2"})", "/keys/hunter2.json", ""}) {
    CHECK_THAT(Refusal(parse(text)), Contains("CREDENTIALS_JSON") && !Contains("hunter2"));
  }
}

TEST_CASE("The audience of a service account's token follows from the provider") {
  const auto audience = [](const std::string& provider) -> absl::StatusOr<std::string> {
    const OriginConfig origin{.scheme_settings =
                                  GcsSettings{.workload_identity_provider = provider}};
    ASSIGN_OR_RETURN(const Federation federation, FindScheme("gs")->federation(origin, {}));
    return federation.audience;
  };
  CHECK(Ok(audience("identitynamespace:p.svc.id.goog:https://container.test/c")) ==
        "p.svc.id.goog");
  CHECK(Ok(audience("//iam.googleapis.com/projects/1")) == "https://iam.googleapis.com/projects/1");
  CHECK_THAT(Refusal(audience("")), Contains("workloadIdentityProvider"));
}

}  // namespace
}  // namespace warmset::origin
