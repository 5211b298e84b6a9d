#include <catch2/catch.hpp>

#include "absl/strings/escaping.h"
#include "base/files.h"
#include "csi/controller/nodes/node_session_manager.h"
#include "csi/controller/provision/provisioner.h"
#include "csi/controller/provision/reviewer.h"
#include "csi/controller/provision/uninstall.h"
#include "csi/controller/webhook/authority.h"
#include "csi/kube/testing/fake_server.h"

namespace warmset::csi {
namespace {

using Catch::Contains;
using cluster::v1::NodeUpdate;
using cluster::v1::Orders;
using test::Eventually;
using test::Ok;
using Lines = std::vector<std::string>;

constexpr char kClaim[] = "/api/v1/namespaces/team/persistentvolumeclaims/data";
constexpr char kSecret[] = "/api/v1/namespaces/team/secrets/keys";
constexpr char kPod[] = "/api/v1/namespaces/team/pods/job";
constexpr char kVolume[] = "/api/v1/persistentvolumes/pv";
constexpr absl::Duration kSecretInterval = absl::Seconds(30);

// The claim team/data, bound to the volume "pv", with a Secret, and a pod on node1.
struct World {
  World() {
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
    catalog.emplace(server.api(), clock, events, Ok(ParseConfig(R"(
origins:
  - {prefix: "s3://open/"}
  - {prefix: "s3://theirs/", namespaces: [others]}
  - {prefix: "s3://lake/", namespaces: [team], credentials: {secret: lake}}
)")),
                    "system");
    REQUIRE(Eventually([&] { return catalog->synced(); }));
  }

  void SetKey(const std::string& path, const std::string& key) {
    server.Put(path, fmt::format(R"({{"data": {{"AWS_ACCESS_KEY_ID": "aWQ=",
                                                "AWS_SECRET_ACCESS_KEY": "{}"}}}})",
                                 absl::Base64Escape(key + "\n")));
  }

  // Returns once the catalog has seen it.
  void Change(const std::function<void()>& change) {
    const std::uint64_t before = catalog->generation();
    change();
    REQUIRE(Eventually([&] { return catalog->generation() > before; }));
  }

  void Annotate(const std::string& key, const std::string& value) {
    Change([&] {
      server.Put(kClaim,
                 fmt::format(R"({{"metadata": {{"annotations": {{"warmset.io/{}": "{}"}}}}}})", key,
                             value));
    });
  }

  NodeSession StewardOf(const std::string& node_name) {
    return {server.api(), *catalog, board, events, kSecretInterval, node_name};
  }

  kube::FakeServer server;
  test::FakeClock clock;
  kube::EventRecorder events{server.api(), clock, "test"};
  NodeStateTable board{clock};
  std::optional<Catalog> catalog;
};

NodeUpdate Wanting(const std::string& id, std::uint64_t asked_at = 1) {
  NodeUpdate update;
  update.set_sequence(asked_at);
  (*update.mutable_wanted())[id] = asked_at;
  return update;
}

std::string RefusalIn(const std::optional<Orders>& orders) {
  REQUIRE(orders);
  CHECK(orders->volumes().empty());
  return orders->answers().at("pv").refusal().message();
}

std::string KeyIn(const std::optional<Orders>& orders) {
  REQUIRE((orders && orders->volumes_size() == 1));
  return orders->volumes(0).keys().at("").secret_access_key();
}

TEST_CASE_METHOD(World, "A node is given a volume for the pod that uses it") {
  NodeSession steward = StewardOf("node1");
  CHECK(!steward.Step({}));
  const std::optional<Orders> orders = steward.Step(Wanting("pv", 7));
  CHECK(KeyIn(orders) == "first");
  CHECK(orders->volumes(0).budget_bytes() == 2048);
  CHECK(orders->volumes(0).claim_namespace() == "team");
  CHECK(orders->answers().at("pv").asked_at() == 7);
  CHECK(orders->answers().at("pv").pod_uids(0) == "pod-uid");
  CHECK(!steward.Step({}));
  CHECK(server.Events().empty());

  SetKey(kSecret, "second");
  SECTION("new keys follow within the interval") {
    CHECK(!steward.Step({}));
    clock.Advance(kSecretInterval);
    CHECK(KeyIn(steward.Step({})) == "second");
  }
  SECTION("or at once if the node asks again") {
    CHECK(KeyIn(steward.Step(Wanting("pv", 8))) == "second");
  }
  SECTION("even while a bad edit keeps new pods from starting") {
    Annotate("sekret", "x");
    clock.Advance(kSecretInterval);
    const std::optional<Orders> refused = steward.Step({});
    CHECK_THAT(RefusalIn(refused), Contains("sekret"));
    CHECK(refused->answers().at("pv").keys().at("").secret_access_key() == "second");
  }
  SECTION("but not once the pod has gone") {
    server.Delete(kPod);
    clock.Advance(kSecretInterval);
    CHECK_THAT(RefusalIn(steward.Step({})), Contains("no pod on node1"));
  }
}

TEST_CASE_METHOD(World,
                 "A node with no such pod gets no keys, and cannot put Events on the claim") {
  std::string node_name = "node1";
  SECTION("the pod is elsewhere") { node_name = "node2"; }
  SECTION("the pod has finished") { server.Put(kPod, R"({"status": {"phase": "Succeeded"}})"); }
  SECTION("the pod uses another claim") {
    server.Put(kPod, R"({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "x"}}]}})");
  }
  NodeUpdate update = Wanting("pv");
  update.add_notices()->set_volume_id("pv");
  CHECK_THAT(RefusalIn(StewardOf(node_name).Step(update)), Contains("no pod on " + node_name));
  CHECK(server.Events().empty());
}

TEST_CASE_METHOD(World, "A bad claim is refused to the node in the words of its Event") {
  std::string cause;
  SECTION("an edited source") {
    Annotate("source", "s3://open/other");
    cause = R"(set it back to "s3://open/set")";
  }
  SECTION("a misspelt key") {
    Annotate("sekret", "x");
    cause = "sekret";
  }
  SECTION("no Secret") {
    server.Delete(kSecret);
    cause = R"(there is no Secret "keys" in namespace "team")";
  }
  SECTION("half a Secret") {
    server.Put(kSecret, R"({"data": {"AWS_ACCESS_KEY_ID": null}})");
    cause = "AWS_ACCESS_KEY_ID is missing";
  }
  const std::string refusal = RefusalIn(StewardOf("node1").Step(Wanting("pv")));
  CHECK_THAT(refusal, Contains(cause));
  REQUIRE(server.Events().size() == 1);
  CHECK_THAT(server.Events()[0], Catch::EndsWith(refusal));
}

TEST_CASE_METHOD(World, "An outage of the API is not blamed on the claim, and heals") {
  NodeSession steward = StewardOf("node1");
  server.SetDown(true);
  const std::optional<Orders> orders = steward.Step(Wanting("pv"));
  CHECK(orders->answers().at("pv").refusal().code() == static_cast<int>(Code::kUnavailable));
  CHECK(orders->retained_ids(0) == "pv");
  server.SetDown(false);
  CHECK(KeyIn(steward.Step({})) == "first");
  CHECK(server.Events().empty());
}

TEST_CASE_METHOD(World, "A cache is retained while its claim exists, and not for a namesake") {
  NodeSession steward = StewardOf("node2");
  NodeUpdate update;
  update.set_sequence(1);
  update.mutable_report()->add_idle()->set_id("pv");
  update.mutable_report()->add_idle()->set_id("long-gone");
  const Orders orders = *steward.Step(update);
  CHECK(Lines(orders.retained_ids().begin(), orders.retained_ids().end()) == Lines{"pv"});
  Change([&] { server.Put(kClaim, R"({"metadata": {"uid": "another"}})"); });
  CHECK(steward.Step({})->retained_ids().empty());
}

TEST_CASE_METHOD(World, "What a node reports becomes Events on the claim, once") {
  NodeSession steward = StewardOf("node1");
  NodeUpdate update = Wanting("pv");
  node::VolumeReport& volume = *update.mutable_report()->add_volumes();
  node::DiskReport& disk = *update.mutable_report()->add_disks();
  volume.set_id("pv");
  volume.set_fault("origin away");
  disk.set_path("/ssd");
  disk.set_fault("EIO");
  steward.Step(update);
  steward.Step(update);
  volume.clear_fault();
  disk.clear_fault();
  disk.set_checksum_failures(1);
  steward.Step(update);

  NodeUpdate last;  // The node no longer wants the volume.
  last.set_sequence(2);
  cluster::v1::Notice& notice = *last.add_notices();
  notice.set_volume_id("pv");
  notice.set_kind(cluster::v1::Notice::MOUNT_FAILED);
  notice.set_message("no such bucket");
  steward.Step(last);

  CHECK(server.Events() ==
        Lines{"VolumeFault: on node1: origin away",
              "DiskFault: on node1: the cache at /ssd is set aside, so reads are slower: EIO",
              "VolumeRecovered: on node1: the volume is served again",
              "DiskRecovered: on node1: the cache at /ssd is in use again",
              "CacheDamaged: on node1: damaged data in the cache at /ssd was fetched again",
              "MountFailed: on node1: no such bucket"});
}

TEST_CASE_METHOD(World, "The fleet answers each node, and passes on a change to the claim") {
  std::array<std::atomic<int>, 20> options{};
  NodeSessionManager fleet(server.api(), *catalog, board, events, kSecretInterval);
  fleet.Lead();
  for (std::atomic<int>& seen : options) {
    const auto send = [&](const std::optional<Orders>& orders) {
      seen = orders->volumes(0).options_size();
    };
    fleet.Receive(fleet.Connect("node1", send), Wanting("pv"));
    const NodeSessionManager::SessionId brief =
        fleet.Connect("node2", [](const std::optional<Orders>&) {});
    fleet.Receive(brief, Wanting("pv"));
    fleet.Disconnect(brief);
  }
  const auto all_have = [&](int count) {
    return std::ranges::all_of(options, [&](const auto& seen) { return seen == count; });
  };
  CHECK(Eventually([&] { return all_have(2); }));
  Annotate("uid", "1000");
  CHECK(Eventually([&] { return all_have(3); }));
}

TEST_CASE_METHOD(World, "A replica that does not lead sends nodes to the one that does") {
  Mutex mutex;
  Lines heard;
  const auto send = [&](const std::optional<Orders>& orders) {
    const MutexLock lock(mutex);
    heard.push_back(!orders                     ? "end"
                    : orders->volumes().empty() ? orders->leader_address()
                                                : "spec");
  };
  const auto has_heard = [&](const Lines& lines) {
    return Eventually([&] {
      const MutexLock lock(mutex);
      return heard == lines;
    });
  };
  NodeSessionManager fleet(server.api(), *catalog, board, events, kSecretInterval);
  fleet.Receive(fleet.Connect("node1", send), Wanting("pv"));
  CHECK(has_heard({"end"}));
  fleet.Lead();
  fleet.Receive(fleet.Connect("node1", send), Wanting("pv"));
  CHECK(has_heard({"end", "spec"}));
  fleet.Follow("there:1");
  CHECK(has_heard({"end", "spec", "end", "there:1"}));
}

TEST_CASE_METHOD(World, "A claim is reviewed with no pod, against the origins") {
  Change([&] { server.Delete(kVolume); });
  Reviewer reviewer(*catalog, events, clock);
  reviewer.Review();
  CHECK(server.Events().empty());

  const auto [source, event] = GENERATE(table<std::string, std::string>({
      {"open/set", "InvalidClaim: source"},
      {"s3://unlisted/", "no origin covers s3://unlisted"},
      {"s3://theirs/", "not open to namespace \"team\""},
      {"s3://lake/", R"(InvalidSecret: there is no Secret "lake" in namespace "system")"},
  }));
  Annotate("source", source);
  reviewer.Review();
  REQUIRE(server.Events().size() == 1);
  CHECK_THAT(server.Events()[0], Contains(event));
}

TEST_CASE_METHOD(World, "Provisioning may be repeated, but not with other terms") {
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

TEST_CASE_METHOD(World, "Uninstalling waits for volumes that are going, and refuses the rest") {
  const auto wait = [&] { return WaitForNoVolumes(server.api(), clock, absl::Seconds(3)); };
  CHECK_THAT(wait().ToString(), Contains("FAILED_PRECONDITION") && Contains("team/data"));
  server.Put(kClaim, R"({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}})");
  CHECK_THAT(wait().ToString(), Contains("DEADLINE_EXCEEDED") && Contains("team/data"));
  server.Delete(kClaim);
  CHECK_THAT(wait().ToString(), Contains("DEADLINE_EXCEEDED") && Catch::EndsWith(": pv"));
  server.Put(kVolume, R"({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})");
  CHECK(wait().ok());
}

struct Replicas {
  static constexpr char kKept[] = "/api/v1/namespaces/system/secrets/authority";
  static constexpr char kPublished[] = "/api/v1/namespaces/system/configmaps/authority";

  Replicas() {
    server.Put(kKept, "{}");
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

TEST_CASE_METHOD(Replicas, "Replicas share one authority, and replace it if it is spoilt") {
  const std::string original = server.Text(kPublished, "/data/ca.crt");
  CHECK(Ok(ReadFile(first.roots_path())) == original);
  CHECK(Ok(ReadFile(second.roots_path())) == original);

  server.Put(kKept, GENERATE(R"({"data": null})", R"({"data": {"ca.key": "eA=="}})"));
  Ok(second.Refresh(now));
  Ok(first.Refresh(now));
  const std::string next = server.Text(kPublished, "/data/ca.crt");
  CHECK(next != original);
  CHECK(Ok(ReadFile(first.roots_path())) == next);
  CHECK(Ok(ReadFile(second.roots_path())) == next);
}

TEST_CASE_METHOD(Replicas, "The server's certificate is renewed early, and is no node's") {
  const auto facts = [&] { return Ok(ReadCertificate(Ok(ReadFile(first.certificate_path())))); };
  Ok(first.Refresh(now + absl::Minutes(59)));
  CHECK(facts().expires == now + absl::Hours(3));
  Ok(first.Refresh(now + absl::Hours(1)));
  CHECK(facts().expires == now + absl::Hours(4));
  CHECK(facts().name == "controller.system.svc");
  CHECK(NodeNamed(facts().name).status().code() == Code::kPermissionDenied);
}

TEST_CASE_METHOD(Replicas, "A certificate names the node of the plugin's pod") {
  const std::string node_name = std::string(60, 'a') + "." + std::string(60, 'b');
  server.Put(
      "/api/v1/namespaces/system/pods/plugin-1",
      fmt::format(R"({{"metadata": {{"uid": "u"}}, "spec": {{"nodeName": "{}"}}}})", node_name));
  const std::string key = Ok(MakeKeyPair()).public_key;
  CHECK(Ok(NodeNamed(Ok(ReadCertificate(Ok(Enroll("system:plugin", "u", key)))).name)) ==
        node_name);

  CHECK(Enroll("team:plugin", "u", key).status().code() == Code::kPermissionDenied);
  CHECK(Enroll("system:default", "u", key).status().code() == Code::kPermissionDenied);
  CHECK(Enroll("system:plugin", "earlier", key).status().code() == Code::kPermissionDenied);
  CHECK(Enroll("system:plugin", "u", "not a key").status().code() == Code::kInvalidArgument);
}

}  // namespace
}  // namespace warmset::csi
