#include "csi/controller/webhook/webhook.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/files.h"
#include "csi/controller/provision/uninstall.h"
#include "csi/controller/webhook/admission.h"
#include "csi/kube/affinity.h"
#include "csi/kube/testing/fake_server.h"
#include "test/refusal.h"

namespace warmset::csi {
namespace {

using Catch::Contains;
using kube::At;
using kube::Json;
using kube::TextAt;
using kube::TextMap;
using test::Eventually;
using test::Ok;
using Weights = std::vector<int>;

constexpr char kClaims[] = "/api/v1/namespaces/team/persistentvolumeclaims/";
constexpr char kPreferred[] =
    "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
constexpr char kState[] = "/metadata/annotations/status.warmset.io~1state";

// Sets annotations. An empty value removes the key.
Json With(Json object, const TextMap& values, const std::string& prefix = "warmset.io/") {
  Json& annotations = object["metadata"]["annotations"];
  for (const auto& [key, value] : values) {
    annotations[prefix + key] = value;
    if (value.empty()) annotations.erase(prefix + key);
  }
  return object;
}

Json WithStatus(Json object, const TextMap& values) {
  return With(std::move(object), values, "status.warmset.io/");
}

Json ClaimOn(const std::string& source, const std::string& size = "1Gi") {
  Json claim;
  claim["spec"]["storageClassName"] = "warmset";
  claim["spec"]["resources"]["requests"]["storage"] = size;
  return With(claim, {{"source", source}});
}

Json PodOf(const std::vector<std::string>& claims) {
  Json pod;
  for (const std::string& name : claims) {
    pod["spec"]["volumes"].push_back(
        {{"name", name}, {"persistentVolumeClaim", {{"claimName", name}}}});
  }
  return pod;
}

// Returns the weight of each dataset's ten terms, in ascending order.
Weights WeightsIn(const Json& pod) {
  Weights weights;
  for (const Json& term : At(pod, kPreferred)) {
    if (TextAt(term, "/preference/matchExpressions/0/values/0") == "90") {
      weights.push_back(term.at("weight"));
    }
  }
  std::ranges::sort(weights);
  return weights;
}

struct AdmissionFixture {
  AdmissionFixture() {
    server.Put("/apis/storage.k8s.io/v1/storageclasses/warmset",
               R"({"provisioner": "csi.warmset.io"})");
    Store("data", data);
    catalog.emplace(server.api(), clock, events, Ok(ParseConfig(R"(
origins:
  - {prefix: "s3://open/"}
  - {prefix: "s3://out/", writable: true}
  - {prefix: "s3://theirs/", namespaces: [others]}
)")),
                    "system");
    REQUIRE(Eventually([&] { return catalog->synced(); }));
  }

  void Store(const std::string& name, const Json& claim) {
    server.Put(kClaims + name, claim.dump());
  }

  Json Ask(const Json& object, const Json& old = nullptr) {
    const bool pod = At(object, "/spec").contains("volumes");
    const Json request = {{"uid", "7"},
                          {"kind", {{"kind", pod ? "Pod" : "PersistentVolumeClaim"}}},
                          {"operation", old.is_null() ? "CREATE" : "UPDATE"},
                          {"namespace", "team"},
                          {"object", object},
                          {"oldObject", old}};
    const Json reply =
        Json::parse(Ok(Admit(server.api(), *catalog, Json{{"request", request}}.dump())));
    CHECK(TextAt(reply, "/response/uid") == "7");
    return reply.at("response");
  }

  Json Admitted(const Json& object, const Json& old = nullptr) {
    const Json response = Ask(object, old);
    INFO(response.dump());
    REQUIRE(response.at("allowed").get<bool>());
    std::string patch;
    REQUIRE(absl::Base64Unescape(TextAt(response, "/patch"), &patch));
    return patch.empty() ? object : object.patch(Json::parse(patch));
  }

  bool Untouched(const Json& object, const Json& old = nullptr) {
    return Admitted(object, old) == object;
  }

  std::string Refused(const Json& object, const Json& old = nullptr) {
    const Json response = Ask(object, old);
    CHECK(!response.at("allowed").get<bool>());
    return TextAt(response, "/status/message");
  }

  const Json data = ClaimOn("s3://open/set/");
  kube::FakeServer server;
  test::FakeClock clock;
  kube::EventRecorder events{server.api(), clock, "test"};
  std::optional<Catalog> catalog;
};

TEST_CASE_METHOD(AdmissionFixture,
                 "Admission adds ten affinity terms for a dataset's label, once") {
  const Json pod = Admitted(PodOf({"data"}));
  const std::string id = Ok(catalog->Resolve(*catalog->FindClaim("team", "data"))).id;
  REQUIRE(At(pod, kPreferred).size() == 10);
  for (int step = 0; step < 10; ++step) {
    const Json& test = At(At(pod, kPreferred)[step], "/preference/matchExpressions/0");
    CHECK(TextAt(test, "/key") == "warm.warmset.io/" + id);
    CHECK(TextAt(test, "/operator") == "Gt");
    CHECK(TextAt(test, "/values/0") == std::to_string(step * 10));
  }
  CHECK(!pod.at("spec").contains("schedulingGates"));
  CHECK(Untouched(pod));
  CHECK(Untouched(PodOf({"data"}), PodOf({"data"})));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission weighs datasets by their bytes") {
  Store("thrice", ClaimOn("s3://open/thrice/", "3Gi"));
  Store("listed", WithStatus(ClaimOn("s3://open/listed/", "9Ti"), {{"detail", R"({"bytes": 5})"}}));
  Store("garbled", WithStatus(ClaimOn("s3://open/garbled/"), {{"detail", R"({"bytes": -1)"}}));
  Store("same", data);
  CHECK(WeightsIn(Admitted(PodOf({"data", "thrice"}))) == Weights{25, 75});
  CHECK(WeightsIn(Admitted(PodOf({"data", "listed"}))) == Weights{1, 100});
  CHECK(WeightsIn(Admitted(PodOf({"data", "garbled"}))) == Weights{50, 50});
  CHECK(WeightsIn(Admitted(PodOf({"data", "same"}))) == Weights{100});

  Json with_affinity = PodOf({"data"});
  with_affinity[Json::json_pointer(kPreferred)].push_back({{"weight", 100}});
  const Json admitted = Admitted(with_affinity);
  CHECK(WeightsIn(admitted) == Weights{10});
  CHECK(At(admitted, kPreferred)[0].dump() == R"({"weight":100})");
}

TEST_CASE_METHOD(AdmissionFixture, "Admission lets the pod's placement override the claim's") {
  const auto gates = [&](const Json& pod) {
    return At(Admitted(Admitted(pod)), "/spec/schedulingGates").dump();
  };
  Store("waits", With(data, {{"placement", "wait"}}));
  Store("anywhere", With(data, {{"placement", "none"}}));
  CHECK(gates(PodOf({"waits", "data"})) == R"([{"name":"warmset.io/wait"}])");
  CHECK(gates(With(PodOf({"waits"}), {{"placement", "prefer"}})) == "null");
  CHECK(Untouched(PodOf({"anywhere"})));
  CHECK(Untouched(With(PodOf({"waits"}), {{"placement", "none"}})));

  Json pod = With(PodOf({"anywhere"}), {{"placement", "require"}, {"wait-timeout", "5m"}});
  pod["spec"]["schedulingGates"].push_back({{"name", "quota"}});
  CHECK(gates(pod) == R"([{"name":"quota"},{"name":"warmset.io/wait"}])");
  pod["spec"]["nodeName"] = "node1";
  CHECK(Untouched(pod));
}

TEST_CASE_METHOD(AdmissionFixture,
                 "Admission rejects a pod for its own errors, not for its claim's") {
  const Json pod = PodOf({"data"});
  CHECK_THAT(Refused(With(pod, {{"placment", "wait"}})), Contains(R"(mean "placement"?)"));
  CHECK_THAT(Refused(With(pod, {{"placement", "wiat"}})), Contains(R"(mean "wait"?)"));
  CHECK_THAT(Refused(With(pod, {{"wait-timeout", "soon"}})), Contains("wait-timeout"));
  CHECK_THAT(Refused(With(pod, {{"prewarm", "all"}})), Contains("placement, wait-timeout"));

  Json ephemeral;
  ephemeral["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"] = ClaimOn("s3:/oops");
  CHECK_THAT(Refused(ephemeral), Contains("s3:/oops"));

  Store("broken", ClaimOn("s3:/oops"));
  CHECK_THAT(TextAt(Ask(PodOf({"broken"})), "/warnings/0"), Contains("s3:/oops"));
  CHECK(WeightsIn(Admitted(PodOf({"broken", "absent", "data"}))) == Weights{100});
  CHECK(!Ask(PodOf({"absent"})).contains("warnings"));
  CHECK_THAT(TextAt(Ask(With(PodOf({"absent"}), {{"placement", "wait"}})), "/warnings/0"),
             Contains("absent"));

  server.SetDown(true);
  CHECK(WeightsIn(Admitted(PodOf({"absent", "data"}))) == Weights{100});
}

TEST_CASE_METHOD(AdmissionFixture, "Admission gates a pod whose claim does not exist yet") {
  CHECK(At(Admitted(PodOf({"absent"})), "/spec/schedulingGates").size() == 1);
  CHECK(Untouched(With(PodOf({"absent"}), {{"placement", "none"}})));
  server.SetDown(true);
  CHECK(Untouched(PodOf({"absent"})));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission restores its terms when a pod is applied again") {
  Json applied = PodOf({"data"});
  applied["spec"]["affinity"]["nodeAffinity"] = Json::parse(R"({
      "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}],
      "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
          {"matchFields": [{"key": "metadata.name"}]}, {"matchExpressions": [{"key": "zone"}]}]}})");
  Json stored = Admitted(applied);
  kube::ExcludeHosts({"cold"}, stored);
  CHECK(Admitted(applied, stored) == stored);

  Json edited = applied;
  edited[Json::json_pointer(kPreferred)][0]["weight"] = 2;
  CHECK(At(Admitted(edited, stored), kPreferred) == At(edited, kPreferred));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission treats an inline volume like a claim") {
  const auto pod_on = [](const char* source) {
    Json pod;
    pod["spec"]["volumes"][0]["csi"] = {{"driver", "csi.warmset.io"},
                                        {"volumeAttributes", {{"source", source}}}};
    return pod;
  };
  CHECK(At(Admitted(pod_on("s3://open/set")), kPreferred) ==
        At(Admitted(PodOf({"data"})), kPreferred));
  CHECK_THAT(Refused(pod_on("s3://theirs/set")), Contains("not open to namespace"));
  Json writer = pod_on("s3://open/set");
  writer["spec"]["volumes"][0]["csi"]["readOnly"] = false;
  CHECK_THAT(Refused(writer), Contains("to write, use a claim"));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission marks read-only mounts in a user namespace") {
  Store("layered", With(data, {{"scratch", "1Mi"}}));
  Json out = ClaimOn("s3://out/run/");
  out["spec"]["accessModes"] = {"ReadWriteMany"};
  Store("out", out);
  Json pod = With(PodOf({"data", "layered", "out"}), {{"placement", "none"}});
  pod["spec"]["containers"] = pod["spec"]["initContainers"] = Json::parse(R"([{"name": "bare"},
      {"volumeMounts": [{"name": "layered"}, {"name": "data"}, {"name": "out"}]}])");
  CHECK(Untouched(pod));

  pod["spec"]["hostUsers"] = false;
  Json expected = pod;
  for (const char* field : {"containers", "initContainers"})
    expected["spec"][field][1]["volumeMounts"][1]["readOnly"] = true;
  CHECK(Admitted(pod) == expected);
}

TEST_CASE_METHOD(AdmissionFixture, "Admission refuses a claim that could not work") {
  CHECK(Untouched(data));
  CHECK_THAT(Refused(With(data, {{"prewram", "all"}})), Contains(R"(mean "prewarm"?)"));
  CHECK_THAT(Refused(With(data, {{"prewarm-copies", "0"}}), data), Contains("prewarm-copies"));
  CHECK_THAT(Refused(ClaimOn("s3://elsewhere/")), Contains("s3://elsewhere"));
  CHECK_THAT(Refused(ClaimOn("s3://theirs/")), Contains("team"));
  CHECK_THAT(Refused(ClaimOn("s3://open/other/"), data), Contains("cannot be changed"));
  CHECK(Untouched(ClaimOn("s3://open/set"), data));

  Json foreign = ClaimOn("s3:/oops");
  foreign["spec"]["storageClassName"] = "other";
  CHECK(Untouched(foreign));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission lets an invalid claim be used, fixed and deleted") {
  Json bad = With(data, {{"sekret", "x"}, {"prewram", "all"}});
  CHECK(Untouched(With(bad, {{"owner", "me"}}, "example.com/"), bad));
  CHECK(Untouched(With(bad, {{"sekret", ""}}), bad));
  CHECK(Untouched(data, bad));
  CHECK(Untouched(data, ClaimOn("s3:/oops")));
  CHECK_THAT(Refused(ClaimOn("s3://open/other/"), bad), Contains("cannot be changed"));
  CHECK_THAT(Refused(With(bad, {{"uid", "1"}}), bad), Contains("prewram"));
  bad["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z";
  CHECK(Untouched(With(bad, {{"uid", "1"}}), bad));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission resets the state along with a new request") {
  const Json warm = WithStatus(With(data, {{"prewarm", "all"}}),
                               {{"state", "Warm"}, {"message", "old"}, {"detail", "{}"}});
  const auto [key, value, state] = GENERATE(table<std::string, std::string, std::string>({
      {"prewarm", "train/", "Warming"},
      {"prewarm", "metadata", "Listing"},
      {"prewarm", "", "Cold"},
      {"prewarm", "none", "Cold"},
      {"prewarm-copies", "2", "Warming"},
      {"prewarm-nodes", "gpu=yes", "Warming"},
      {"refresh-now", "1", "Warming"},
      {"prewarm", "true", "Warm"},
      {"prewarm-copies", "1", "Warm"},
      {"prewarm-bandwidth", "1Mi", "Warm"},
  }));
  CAPTURE(key, value);
  const Json admitted = Admitted(With(warm, {{key, value}}), warm);
  CHECK(TextAt(admitted, kState) == state);
  CHECK((kube::Claim::Parse(admitted).status["message"] == "old") == (state == "Warm"));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission drops the status of a copied claim") {
  const Json copy = WithStatus(data, {{"state", "Warm"}, {"detail", "{}"}});
  CHECK(Admitted(copy).dump() == data.dump());
  const Json prewarmed = Admitted(With(copy, {{"prewarm", "all"}}));
  CHECK(TextAt(prewarmed, kState) == "Warming");
  CHECK(!kube::Claim::Parse(prewarmed).status.contains("detail"));
  CHECK(Untouched(With(data, {{"refresh-now", "1"}}), data));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission rejects a body that is not an AdmissionReview") {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const std::string& body : {std::string("{"), std::string("[]"),
                                  R"({"request": {"uid": "7", "object": )" + deep + "}}"}) {
    CHECK_THAT(test::Refusal(Admit(server.api(), *catalog, body)), Contains("AdmissionReview"));
  }
}

TEST_CASE("The webhook's caBundle is written only when it differs") {
  const std::string path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/w";
  kube::FakeServer server;
  const test::TempDir directory;
  const auto publish = [&](const std::string& roots) {
    Ok(ReplaceFile(directory / "ca.crt", roots));
    Ok(PublishCaBundle(server.api(), "w", directory / "ca.crt"));
    CHECK(server.Text(path, "/webhooks/0/clientConfig/url") == "kept");
    CHECK(server.Text(path, "/webhooks/1/clientConfig/caBundle") == absl::Base64Escape(roots));
    return server.Text(path, "/metadata/resourceVersion");
  };
  server.Put(path, R"({"webhooks": [{"clientConfig": {"url": "kept"}}, {"name": "b"}]})");
  const std::string version = publish("first");
  CHECK(publish("first") == version);
  CHECK(publish("second") != version);
}

// A server on loopback that replies with the size of the request's body.
struct LoopbackServer {
  static constexpr std::size_t kLimit = 1 << 20;

  LoopbackServer() {
    const Fd probe(socket(AF_INET, SOCK_STREAM, 0));
    socklen_t size = sizeof address;
    REQUIRE(bind(probe.get(), generic(), size) == 0);
    REQUIRE(getsockname(probe.get(), generic(), &size) == 0);
  }

  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&address); }

  absl::StatusOr<std::unique_ptr<http::Server>> Start() const {
    return ServePosts({fmt::format("127.0.0.1:{}", ntohs(address.sin_port)), directory / "tls.crt",
                       directory / "tls.key", kLimit},
                      [](std::string_view body) -> absl::StatusOr<std::string> {
                        if (body == "bad") return Error(Code::kInvalidArgument, "no good");
                        return std::to_string(body.size());
                      });
  }

  // Writes a new key and certificate, and returns a client that trusts only those.
  std::unique_ptr<HttpClient> RotateCertificate() const {
    const CertificateAuthority authority = Ok(MakeAuthority(absl::Now(), absl::Hours(1)));
    const KeyPair keys = Ok(MakeKeyPair());
    Ok(ReplaceFile(directory / "tls.key", keys.private_key));
    Ok(ReplaceFile(directory / "tls.crt",
                   Ok(IssueCertificate(authority, keys.public_key, "localhost", absl::Now(),
                                       absl::Hours(1)))));
    return MakeHttpClient({.ca_bundle = authority.certificate});
  }

  std::string Post(HttpClient& client, std::string body) const {
    const HttpResponse response =
        Ok(client.Send({.method = "POST",
                        .url = fmt::format("https://localhost:{}/", ntohs(address.sin_port)),
                        .body = std::move(body)}));
    return fmt::format("{} {}", response.status, response.body);
  }

  test::TempDir directory;
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

TEST_CASE_METHOD(LoopbackServer,
                 "The webhook's server reloads its certificate, and limits body size") {
  const auto first = RotateCertificate();
  const auto listener = Ok(Start());
  CHECK(Post(*first, std::string(kLimit, 'x')) == fmt::format("200 {}", kLimit));
  CHECK_THAT(Post(*first, std::string(kLimit + 1, 'x')), Contains("413") && Contains("MiB"));
  CHECK(Post(*first, "bad") == "400 no good");
  CHECK(Post(*RotateCertificate(), "abc") == "200 3");
  CHECK(Post(*first, "on the same connection") == "200 22");
  CHECK_THAT(Start().status().ToString(), Contains("cannot listen"));
}

TEST_CASE_METHOD(LoopbackServer,
                 "The webhook's server is not blocked by idle or silent connections") {
  std::vector<std::unique_ptr<HttpClient>> idle;
  std::vector<Fd> silent;
  RotateCertificate();
  auto listener = Ok(Start());
  for (int count = 0; count < 40; ++count) {
    const Fd& fd = silent.emplace_back(socket(AF_INET, SOCK_STREAM, 0));
    REQUIRE(connect(fd.get(), generic(), sizeof address) == 0);
    REQUIRE(Post(*idle.emplace_back(RotateCertificate()), "x") == "200 1");
  }
  listener.reset();
  char byte = 0;
  while (read(silent.back().get(), &byte, 1) > 0) {  // A TLS alert may come before the end.
  }
  CHECK_THROWS(Post(*idle.back(), "x"));
}

TEST_CASE("Cleanup removes only warmset's gates, labels and annotations") {
  const std::string pod = "/api/v1/namespaces/team/pods/job";
  const std::string node = "/api/v1/nodes/marked";
  kube::FakeServer server;
  server.Put(pod, R"({"spec": {"schedulingGates": [{"name": "warmset.io/wait"}, {"name": "b"}]}})");
  server.Put(node, R"({"metadata": {"annotations": {"status.warmset.io/room": "1", "a": "1"},
      "labels": {"warm.warmset.io/x": "50", "topology.warmset.io/node": "n", "b": "2"}}})");
  server.Put("/api/v1/nodes/plain", "{}");
  const std::string version = server.Text("/api/v1/nodes/plain", "/metadata/resourceVersion");

  server.SetDown(true);
  CHECK_THAT(test::Refusal(CleanUpPodsAndNodes(server.api()), Code::kUnavailable),
             Contains("clean up"));
  server.SetDown(false);
  Ok(CleanUpPodsAndNodes(server.api()));
  CHECK(At(Ok(server.api().Get(pod)), "/spec/schedulingGates").dump() == R"([{"name":"b"}])");
  const Json cleaned = Ok(server.api().Get(node));
  CHECK(At(cleaned, "/metadata/annotations").dump() == R"({"a":"1"})");
  CHECK(At(cleaned, "/metadata/labels").dump() == R"({"b":"2"})");
  CHECK(server.Text("/api/v1/nodes/plain", "/metadata/resourceVersion") == version);
}

}  // namespace
}  // namespace warmset::csi
