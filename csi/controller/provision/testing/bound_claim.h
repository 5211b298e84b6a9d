#pragma once

#include <catch2/catch.hpp>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/strings/escaping.h"
#include "csi/controller/provision/catalog.h"
#include "csi/kube/testing/fake_server.h"

namespace warmset::csi {

// A Catalog with a fake API server. The claim team/data is bound to the volume "pv", has a Secret,
// and is used by a pod on node1.
struct BoundClaim {
  static constexpr char kClaim[] = "/api/v1/namespaces/team/persistentvolumeclaims/data";
  static constexpr char kSecret[] = "/api/v1/namespaces/team/secrets/keys";
  static constexpr char kPod[] = "/api/v1/namespaces/team/pods/job";
  static constexpr char kVolume[] = "/api/v1/persistentvolumes/pv";

  BoundClaim() {
    server.Put("/apis/storage.k8s.io/v1/storageclasses/warmset",
               R"({"provisioner": "csi.warmset.io"})");
    server.Put(kClaim, R"({"metadata": {"uid": "claim-uid", "annotations": {
        "warmset.io/source": "s3://open/set/", "warmset.io/secret": "keys"}},
        "spec": {"storageClassName": "warmset", "volumeName": "pv"}})");
    server.Put(kVolume, R"({"spec": {"capacity": {"storage": "2Ki"},
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": {"namespace": "team", "name": "data", "uid": "claim-uid"},
        "csi": {"driver": "csi.warmset.io", "volumeAttributes":
            {"format": "1", "namespace": "team", "source": "s3://open/set"}}}})");
    server.Put(kPod, R"({"metadata": {"uid": "pod-uid"}, "spec": {"nodeName": "node1",
        "volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}})");
    SetKey(kSecret, "first");
    catalog.emplace(server.api(), clock, events, test::Ok(ParseConfig(R"(
origins:
  - {prefix: "s3://open/"}
  - {prefix: "s3://theirs/", namespaces: [others]}
  - {prefix: "s3://lake/", namespaces: [team], credentials: {secret: lake}}
)")),
                    "system");
    REQUIRE(test::Eventually([&] { return catalog->synced(); }));
  }

  void SetKey(const std::string& path, const std::string& key) {
    server.Put(path, fmt::format(R"({{"data": {{"AWS_ACCESS_KEY_ID": "aWQ=",
                                                "AWS_SECRET_ACCESS_KEY": "{}"}}}})",
                                 absl::Base64Escape(key + "\n")));
  }

  // Runs `change`, and waits until the catalog has seen it.
  void Change(const std::function<void()>& change) {
    const std::uint64_t before = catalog->generation();
    change();
    REQUIRE(test::Eventually([&] { return catalog->generation() > before; }));
  }

  void Annotate(const std::string& key, const std::string& value) {
    Change([&] {
      server.Put(kClaim,
                 fmt::format(R"({{"metadata": {{"annotations": {{"warmset.io/{}": "{}"}}}}}})", key,
                             value));
    });
  }

  kube::FakeServer server;
  test::FakeClock clock;
  kube::EventRecorder events{server.api(), clock, "test"};
  std::optional<Catalog> catalog;
};

}  // namespace warmset::csi
