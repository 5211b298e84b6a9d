#include "csi/controller/nodes/node_session.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <catch2/catch.hpp>

#include "csi/controller/nodes/node_session_manager.h"
#include "csi/controller/placement/testing/fake_cluster.h"
#include "csi/controller/provision/testing/bound_claim.h"

namespace warmset::csi {
namespace {

using cluster::v1::NodeAssignment;
using cluster::v1::NodeUpdate;
using Lines = std::vector<std::string>;

constexpr absl::Duration kSecretInterval = absl::Seconds(30);

struct Sessions : BoundClaim {
  NodeSession SessionOf(const std::string& node_name) {
    return {server.api(), *catalog, board, events, kSecretInterval, node_name};
  }

  NodeStateTable board{clock};
};

NodeUpdate Wanting(const std::string& id, std::uint64_t asked_at = 1) {
  NodeUpdate update;
  update.set_sequence(asked_at);
  (*update.mutable_wanted())[id] = asked_at;
  return update;
}

std::string RefusalIn(const std::optional<NodeAssignment>& orders) {
  REQUIRE(orders);
  CHECK(orders->volumes().empty());
  return orders->answers().at("pv").refusal().message();
}

std::string KeyIn(const std::optional<NodeAssignment>& orders) {
  REQUIRE((orders && orders->volumes_size() == 1));
  return orders->volumes(0).keys().at("").secret_access_key();
}

TEST_CASE_METHOD(Sessions, "A node is given a volume for the pod that uses it") {
  NodeSession session = SessionOf("node1");
  CHECK(!session.Step({}));
  const std::optional<NodeAssignment> orders = session.Step(Wanting("pv", 7));
  CHECK(KeyIn(orders) == "first");
  CHECK(orders->volumes(0).budget_bytes() == 2048);
  CHECK(orders->volumes(0).claim_namespace() == "team");
  CHECK(orders->answers().at("pv").asked_at() == 7);
  CHECK(orders->answers().at("pv").pod_uids(0) == "pod-uid");
  CHECK(!session.Step({}));
  CHECK(server.Events().empty());

  SetKey(kSecret, "second");
  SECTION("new keys follow within the interval") {
    CHECK(!session.Step({}));
    clock.Advance(kSecretInterval);
    CHECK(KeyIn(session.Step({})) == "second");
  }
  SECTION("or at once if the node asks again") {
    CHECK(KeyIn(session.Step(Wanting("pv", 8))) == "second");
  }
  SECTION("even while a bad edit keeps new pods from starting") {
    Annotate("sekret", "x");
    clock.Advance(kSecretInterval);
    const std::optional<NodeAssignment> refused = session.Step({});
    CHECK_THAT(RefusalIn(refused), Contains("sekret"));
    CHECK(refused->answers().at("pv").keys().at("").secret_access_key() == "second");
  }
  SECTION("but not once the pod has gone") {
    server.Delete(kPod);
    clock.Advance(kSecretInterval);
    CHECK_THAT(RefusalIn(session.Step({})), Contains("no pod on node1"));
  }
}

TEST_CASE_METHOD(Sessions,
                 "A node with no such pod gets no keys, and cannot put Events on the claim") {
  std::string node_name = "node1";
  SECTION("the pod is elsewhere") { node_name = "node2"; }
  SECTION("the pod has finished") { server.Put(kPod, R"({"status": {"phase": "Succeeded"}})"); }
  SECTION("the pod uses another claim") {
    server.Put(kPod, R"({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "x"}}]}})");
  }
  NodeUpdate update = Wanting("pv");
  update.add_notices()->set_volume_id("pv");
  CHECK_THAT(RefusalIn(SessionOf(node_name).Step(update)), Contains("no pod on " + node_name));
  CHECK(server.Events().empty());
}

TEST_CASE_METHOD(Sessions, "A bad claim is refused to the node in the words of its Event") {
  std::string cause;
  std::string reason = "InvalidClaim";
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
    reason = "WrongSecret";
  }
  SECTION("half a Secret") {
    server.Put(kSecret, R"({"data": {"AWS_ACCESS_KEY_ID": null}})");
    cause = "AWS_ACCESS_KEY_ID is missing";
    reason = "WrongSecret";
  }
  const std::optional<NodeAssignment> orders = SessionOf("node1").Step(Wanting("pv"));
  const std::string refusal = RefusalIn(orders);
  CHECK_THAT(refusal, Contains(cause));
  REQUIRE(server.Events().size() == 1);
  CHECK_THAT(server.Events()[0], Catch::EndsWith(refusal));
  CHECK(orders->answers().at("pv").refusal().reason() == reason);
  CHECK(server.LastEventAnnotation("reason") == reason);
}

TEST_CASE_METHOD(Sessions, "An outage of the API is not blamed on the claim, and heals") {
  NodeSession session = SessionOf("node1");
  server.SetDown(true);
  const std::optional<NodeAssignment> orders = session.Step(Wanting("pv"));
  CHECK(orders->answers().at("pv").refusal().code() == static_cast<int>(Code::kUnavailable));
  CHECK(orders->retained_ids(0) == "pv");
  server.SetDown(false);
  CHECK(KeyIn(session.Step({})) == "first");
  CHECK(server.Events().empty());
}

TEST_CASE_METHOD(Sessions, "A cache is retained while its claim exists, and not for a namesake") {
  NodeSession session = SessionOf("node2");
  NodeUpdate update;
  update.set_sequence(1);
  update.mutable_report()->add_idle()->set_id("pv");
  update.mutable_report()->add_idle()->set_id("long-gone");
  const NodeAssignment orders = *session.Step(update);
  CHECK(Lines(orders.retained_ids().begin(), orders.retained_ids().end()) == Lines{"pv"});
  Change([&] { server.Put(kClaim, R"({"metadata": {"uid": "another"}})"); });
  CHECK(session.Step({})->retained_ids().empty());
}

TEST_CASE_METHOD(Sessions, "What a node reports becomes Events on the claim, once") {
  NodeSession session = SessionOf("node1");
  NodeUpdate update = Wanting("pv");
  node::VolumeReport& volume = *update.mutable_report()->add_volumes();
  node::DiskReport& disk = *update.mutable_report()->add_disks();
  volume.set_id("pv");
  volume.set_fault("origin away");
  disk.set_path("/ssd");
  disk.set_fault("EIO");
  session.Step(update);
  session.Step(update);
  volume.clear_fault();
  disk.clear_fault();
  disk.set_checksum_failures(1);
  session.Step(update);

  NodeUpdate last;  // The node no longer wants the volume.
  last.set_sequence(2);
  cluster::v1::Notice& notice = *last.add_notices();
  notice.set_volume_id("pv");
  notice.set_kind(cluster::v1::Notice::MOUNT_FAILED);
  notice.set_message("no such bucket");
  notice.set_reason("MissingSource");
  session.Step(last);

  CHECK(server.Events() ==
        Lines{"VolumeFault: on node1: origin away",
              "DiskFault: on node1: the cache at /ssd is set aside, so reads are slower: EIO",
              "VolumeRecovered: on node1: the volume is served again",
              "DiskRecovered: on node1: the cache at /ssd is in use again",
              "CacheDamaged: on node1: damaged data in the cache at /ssd was fetched again",
              "MountFailed: on node1: no such bucket"});
  CHECK(server.LastEventAnnotation("reason") == "MissingSource");
  CHECK(server.LastEventAnnotation("node") == "node1");
}

TEST_CASE_METHOD(FakeCluster,
                 "A node gets the keys of a copy with no pod, and a missing Secret fails it") {
  Annotate("prewarm", "all");
  Annotate("secret", "keys");
  Annotate("evict-now", "7");
  NodeSession session(server.api(), *catalog, board, events, absl::ZeroDuration(), "a");
  NodeUpdate update;
  update.set_sequence(1);
  update.mutable_report()->add_idle()->set_id("data");
  REQUIRE(Eventually([&] { return server.CaughtUpWatches() == 5; }));
  const NodeAssignment first = *session.Step(update);
  CHECK(first.unplanned());
  CHECK(first.evictions().empty());

  Settle();
  CHECK(session.Step({})->volumes().empty());
  CHECK(Says("state") == "Failed");
  CHECK_THAT(Says("message"), Contains(R"(there is no Secret "keys")"));

  server.Put("/api/v1/namespaces/team/secrets/keys",
             R"({"data": {"AWS_ACCESS_KEY_ID": "aWQ=", "AWS_SECRET_ACCESS_KEY": "a2V5"}})");
  const NodeAssignment orders = *session.Step({});
  CHECK(!orders.unplanned());
  CHECK(orders.evictions().at("data") == "7");
  CHECK(orders.volumes(0).warm().selection() == "all");
  CHECK(orders.volumes(0).keys().at("").secret_access_key() == "key");
  CHECK(Says("state") == "Warming");

  server.SetDown(true);
  CHECK(session.Step({})->unplanned());
}

TEST_CASE_METHOD(Sessions,
                 "The session manager answers each node, and passes on a change to the claim") {
  std::array<std::atomic<int>, 20> options{};
  NodeSessionManager manager(server.api(), *catalog, board, events, kSecretInterval);
  manager.Lead();
  for (std::atomic<int>& seen : options) {
    const auto send = [&](const std::optional<NodeAssignment>& orders) {
      seen = orders->volumes(0).options_size();
    };
    manager.Receive(manager.Connect("node1", send), Wanting("pv"));
    const NodeSessionManager::SessionId brief =
        manager.Connect("node2", [](const std::optional<NodeAssignment>&) {});
    manager.Receive(brief, Wanting("pv"));
    manager.Disconnect(brief);
  }
  const auto all_have = [&](int count) {
    return std::ranges::all_of(options, [&](const auto& seen) { return seen == count; });
  };
  CHECK(Eventually([&] { return all_have(2); }));
  Annotate("uid", "1000");
  CHECK(Eventually([&] { return all_have(3); }));
}

TEST_CASE_METHOD(Sessions, "A replica that does not lead sends nodes to the one that does") {
  Mutex mutex;
  Lines heard;
  const auto send = [&](const std::optional<NodeAssignment>& orders) {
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
  NodeSessionManager manager(server.api(), *catalog, board, events, kSecretInterval);
  manager.Receive(manager.Connect("node1", send), Wanting("pv"));
  CHECK(has_heard({"end"}));
  manager.Lead();
  manager.Receive(manager.Connect("node1", send), Wanting("pv"));
  CHECK(has_heard({"end", "spec"}));
  manager.Follow("there:1");
  CHECK(has_heard({"end", "spec", "end", "there:1"}));
}

}  // namespace
}  // namespace warmset::csi
