#include "csi/controller/webhook/authority.h"

#include <array>
#include <catch2/catch.hpp>

#include "base/files.h"
#include "csi/kube/testing/fake_server.h"

namespace warmset::csi {
namespace {

using test::Ok;

struct Replicas {
  static constexpr char kStored[] = "/api/v1/namespaces/system/secrets/authority";
  static constexpr char kPublished[] = "/api/v1/namespaces/system/configmaps/authority";

  Replicas() {
    server.Put(kStored, "{}");
    server.Put(kPublished, "{}");
    Ok(first.Refresh(now));
    Ok(second.Refresh(now));
  }

  AuthorityOptions Options(const test::TempDir& directory) const {
    return {"system",         "authority",   "plugin", "controller.system.svc",
            directory.path(), absl::Hours(3)};
  }

  absl::StatusOr<std::string> Enroll(std::string_view account, std::string_view pod_uid,
                                     const std::string& public_key) {
    server.SetReview("token",
                     fmt::format(R"({{"authenticated": true, "audiences": ["{}"], "user": {{
        "username": "system:serviceaccount:{}", "extra": {{
        "authentication.kubernetes.io/pod-name": ["plugin-1"],
        "authentication.kubernetes.io/pod-uid": ["{}"]}}}}}})",
                                 kTokenAudience, account, pod_uid));
    return second.Enroll("token", public_key, now);
  }

  const absl::Time now = absl::FromUnixSeconds(1'800'000'000);
  kube::FakeServer server;
  std::array<test::TempDir, 2> directories;
  Authority first{server.api(), Options(directories[0])};
  Authority second{server.api(), Options(directories[1])};
};

TEST_CASE_METHOD(Replicas, "Replicas share one authority, and replace it if it is damaged") {
  const std::string original = server.Text(kPublished, "/data/ca.crt");
  CHECK(Ok(ReadFile(first.roots_path())) == original);
  CHECK(Ok(ReadFile(second.roots_path())) == original);

  server.Put(kStored, GENERATE(R"({"data": null})", R"({"data": {"ca.key": "eA=="}})"));
  Ok(second.Refresh(now));
  Ok(first.Refresh(now));
  const std::string next = server.Text(kPublished, "/data/ca.crt");
  CHECK(next != original);
  CHECK(Ok(ReadFile(first.roots_path())) == next);
  CHECK(Ok(ReadFile(second.roots_path())) == next);
}

TEST_CASE_METHOD(Replicas, "The server's certificate is renewed early, and names no node") {
  const auto info = [&] { return Ok(ReadCertificate(Ok(ReadFile(first.certificate_path())))); };
  Ok(first.Refresh(now + absl::Minutes(59)));
  CHECK(info().expires == now + absl::Hours(3));
  Ok(first.Refresh(now + absl::Hours(1)));
  CHECK(info().expires == now + absl::Hours(4));
  CHECK(info().name == "controller.system.svc");
  CHECK(NodeFromDnsName(info().name).status().code() == Code::kPermissionDenied);
}

TEST_CASE_METHOD(Replicas, "A certificate names the node of the plugin's pod") {
  const std::string node_name = std::string(60, 'a') + "." + std::string(60, 'b');
  server.Put(
      "/api/v1/namespaces/system/pods/plugin-1",
      fmt::format(R"({{"metadata": {{"uid": "u"}}, "spec": {{"nodeName": "{}"}}}})", node_name));
  const std::string key = Ok(MakeKeyPair()).public_key;
  CHECK(Ok(NodeFromDnsName(Ok(ReadCertificate(Ok(Enroll("system:plugin", "u", key)))).name)) ==
        node_name);

  CHECK(Enroll("team:plugin", "u", key).status().code() == Code::kPermissionDenied);
  CHECK(Enroll("system:default", "u", key).status().code() == Code::kPermissionDenied);
  CHECK(Enroll("system:plugin", "earlier", key).status().code() == Code::kPermissionDenied);
  CHECK(Enroll("system:plugin", "u", "not a key").status().code() == Code::kInvalidArgument);
}

}  // namespace
}  // namespace warmset::csi
