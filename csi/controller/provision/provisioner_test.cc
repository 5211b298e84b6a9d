#include "csi/controller/provision/provisioner.h"

#include <catch2/catch.hpp>

#include "csi/controller/provision/testing/bound_claim.h"
#include "csi/kube/testing/fake_server.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using test::Ok;

// Three nodes, of which one has not reported; and the claim team/data.
struct ThreeNodes {
  ThreeNodes() {
    for (const auto& [name, room] : {std::pair("roomy", 3000), std::pair("tight", 5)}) {
      server.Put(fmt::format("/api/v1/nodes/{}", name), fmt::format(R"({{"metadata": {{
          "labels": {{"topology.warmset.io/node": "{}"}},
          "annotations": {{"status.warmset.io/room": "{}"}}}}}})",
                                                                    name, room));
    }
    server.Put("/api/v1/nodes/silent",
               R"({"metadata": {"labels": {"topology.warmset.io/node": "silent"}}})");
    server.Put("/api/v1/namespaces/team/persistentvolumeclaims/data",
               R"({"metadata": {"annotations": {"warmset.io/source": "s3://open/set/"}}})");
    catalog.emplace(server.api(), clock, events, Ok(ParseConfig("origins: [{prefix: 's3://'}]")),
                    "system");
    REQUIRE(test::Eventually([&] { return catalog->synced(); }));
  }

  kube::FakeServer server;
  test::FakeClock clock;
  kube::EventRecorder events{server.api(), clock, kDriverName};
  std::optional<Catalog> catalog;
};

spec::CreateVolumeRequest RequestFor(std::int64_t bytes) {
  spec::CreateVolumeRequest request;
  request.set_name("pv");
  request.mutable_capacity_range()->set_required_bytes(bytes);
  (*request.mutable_parameters())["csi.storage.k8s.io/pvc/namespace"] = "team";
  (*request.mutable_parameters())["csi.storage.k8s.io/pvc/name"] = "data";
  spec::VolumeCapability& capability = *request.add_volume_capabilities();
  capability.mutable_mount();
  capability.mutable_access_mode()->set_mode(
      spec::VolumeCapability::AccessMode::MULTI_NODE_READER_ONLY);
  return request;
}

TEST_CASE("A topology segment fits in a label, and differs between nodes") {
  const std::string longest(63, 'a');
  CHECK(TopologySegment(longest) == longest);
  const std::string segment = TopologySegment(longest + ".one");
  CHECK_THAT(segment, Catch::Matches("a{46}_[0-9a-f]{16}"));
  CHECK(segment != TopologySegment(longest + ".two"));
}

TEST_CASE_METHOD(ThreeNodes, "Capacity is the room on the node that is asked about") {
  const Provisioner provisioner(server.api(), *catalog);
  spec::GetCapacityRequest request;
  CHECK(provisioner.Capacity(request).available_capacity() == 3005);
  const auto on = [&](const std::string& node) {
    (*request.mutable_accessible_topology()->mutable_segments())[kube::kTopologyKey] = node;
    return provisioner.Capacity(request).available_capacity();
  };
  CHECK(on("roomy") == 3000);
  CHECK(on("tight") == 5);
  CHECK(on("silent") == 0);
  CHECK(on("unknown") == 0);
  request.add_volume_capabilities()->mutable_block();
  CHECK(on("roomy") == 0);
}

TEST_CASE_METHOD(ThreeNodes, "A volume may be larger than every cache, and is tied to no node") {
  const auto volume =
      Ok(Provisioner(server.api(), *catalog).Create(RequestFor(1'000'000))).volume();
  CHECK(volume.capacity_bytes() == 1'000'000);
  CHECK(volume.accessible_topology().empty());
}

TEST_CASE_METHOD(ThreeNodes, "A driver on only some nodes ties its volumes to their labels") {
  const kube::TextMap labels = {{"pool", "gpu"}, {"example.com/disk", "nvme"}};
  const auto volume =
      Ok(Provisioner(server.api(), *catalog, labels).Create(RequestFor(1))).volume();
  REQUIRE(volume.accessible_topology_size() == 1);
  const auto& segments = volume.accessible_topology(0).segments();
  CHECK(kube::TextMap(segments.begin(), segments.end()) == labels);
}

TEST_CASE_METHOD(ThreeNodes, "A volume grows, and never shrinks") {
  Provisioner provisioner(server.api(), *catalog);
  Ok(provisioner.Create(RequestFor(100)));
  const auto expand = [&](const std::string& id, std::int64_t required, std::int64_t limit) {
    spec::ControllerExpandVolumeRequest request;
    request.set_volume_id(id);
    request.mutable_capacity_range()->set_required_bytes(required);
    request.mutable_capacity_range()->set_limit_bytes(limit);
    return provisioner.Expand(request);
  };
  CHECK(Ok(expand("pv", 50, 0)).capacity_bytes() == 100);
  CHECK(Ok(expand("pv", 1'000'000, 0)).capacity_bytes() == 1'000'000);
  CHECK(expand("pv", 50, 60).status().code() == Code::kOutOfRange);
  CHECK(expand("pv", -1, 0).status().code() == Code::kOutOfRange);
  CHECK(expand("other", 200, 0).status().code() == Code::kNotFound);
  CHECK(expand("", 200, 0).status().code() == Code::kInvalidArgument);
}

TEST_CASE_METHOD(BoundClaim,
                 "CreateVolume is idempotent, and rejects invalid or conflicting requests") {
  Provisioner provisioner(server.api(), *catalog);
  spec::CreateVolumeRequest request;
  request.set_name(GENERATE("pv", "not-yet-seen"));
  request.mutable_capacity_range()->set_required_bytes(2048);
  (*request.mutable_parameters())["csi.storage.k8s.io/pvc/namespace"] = "team";
  (*request.mutable_parameters())["csi.storage.k8s.io/pvc/name"] = "data";
  spec::VolumeCapability& capability = *request.add_volume_capabilities();
  capability.mutable_mount()->add_mount_flags("ro");
  capability.mutable_access_mode()->set_mode(
      spec::VolumeCapability::AccessMode::SINGLE_NODE_WRITER);
  for (int i = 0; i < 2; ++i) {
    const auto volume = Ok(provisioner.Create(request)).volume();
    CHECK(volume.volume_id() == request.name());
    CHECK(volume.capacity_bytes() == 2048);
    CHECK(volume.volume_context().at("source") == "s3://open/set");
  }
  spec::ValidateVolumeCapabilitiesRequest validate;
  validate.set_volume_id(request.name());
  *validate.add_volume_capabilities() = capability;
  CHECK(Ok(provisioner.Validate(validate)).has_confirmed());
  validate.mutable_volume_capabilities(0)->mutable_block();
  CHECK(!Ok(provisioner.Validate(validate)).has_confirmed());
  validate.set_volume_id("unknown");
  CHECK(provisioner.Validate(validate).status().code() == Code::kNotFound);

  Code code = Code::kInvalidArgument;
  SECTION("larger") {
    request.mutable_capacity_range()->set_required_bytes(4096);
    code = Code::kAlreadyExists;
  }
  SECTION("no size fits") {
    request.mutable_capacity_range()->set_limit_bytes(1);
    code = Code::kOutOfRange;
  }
  SECTION("a mount option") { capability.mutable_mount()->add_mount_flags("password=x"); }
  SECTION("a class parameter") { (*request.mutable_parameters())["source"] = "s3://open/"; }
  SECTION("no claim") { request.clear_parameters(); }
  SECTION("a clone") { request.mutable_volume_content_source(); }
  CHECK(provisioner.Create(request).status().code() == code);
}

}  // namespace
}  // namespace warmset::csi
