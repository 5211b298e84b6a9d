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

struct SessionFixture : BoundClaim {
  NodeSession SessionOf(const std::string& node_name) {
    return {server.api(), *catalog, node_states, events, kSecretInterval, node_name};
  }

  void MakeWritable() {
    Change([&] { server.Put(kClaim, R"({"spec": {"accessModes": ["ReadWriteMany"]}})"); });
  }

  NodeStateTable node_states{clock};
};

NodeUpdate Wanting(const std::string& id, std::uint64_t asked_at = 1) {
  NodeUpdate update;
  update.set_sequence(asked_at);
  (*update.mutable_wanted())[id] = asked_at;
  return update;
}

std::string RefusalIn(const std::optional<NodeAssignment>& assignment) {
  REQUIRE(assignment);
  CHECK(assignment->volumes().empty());
  return assignment->answers().at("pv").refusal().message();
}

std::string KeyIn(const std::optional<NodeAssignment>& assignment) {
  REQUIRE((assignment && assignment->volumes_size() == 1));
  return assignment->volumes(0).keys().at("").secret_access_key();
}

TEST_CASE_METHOD(SessionFixture, "A node is given a volume for the pod that uses it") {
  NodeSession session = SessionOf("node1");
  CHECK(!session.Step({}));
  const std::optional<NodeAssignment> assignment = session.Step(Wanting("pv", 7));
  CHECK(KeyIn(assignment) == "first");
  CHECK(assignment->volumes(0).budget_bytes() == 2048);
  CHECK(assignment->volumes(0).claim_namespace() == "team");
  CHECK(assignment->answers().at("pv").asked_at() == 7);
  CHECK(assignment->answers().at("pv").pod_uids(0) == "pod-uid");
  CHECK(!session.Step({}));
  CHECK(server.Events().empty());

  SetKey(kSecret, "second");
  SECTION("new credentials are sent within the interval") {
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

TEST_CASE_METHOD(SessionFixture,
                 "A node without a pod of the claim gets no credentials, and causes no Events") {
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

TEST_CASE_METHOD(SessionFixture,
                 "Unsent files get a node credentials only while they hold up a pod's deletion") {
  const bool writable = GENERATE(true, false);
  if (writable) MakeWritable();
  server.Put(kPod, R"({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"},
                       "status": {"phase": "Failed"}})");
  NodeUpdate update = Wanting("pv");
  node::VolumeReport& volume = *update.mutable_report()->add_idle();
  volume.set_id("pv");
  volume.set_unsent_files(1);

  std::string node_name = "node1";
  bool granted = false;
  SECTION("the pod is being deleted") { granted = writable; }
  SECTION("nothing is unsent") { volume.set_unsent_files(0); }
  SECTION("the files are another volume's") { volume.set_id("other"); }
  SECTION("the pod has merely finished") {
    server.Put(kPod, R"({"metadata": {"deletionTimestamp": null}})");
  }
  SECTION("the pod is gone") { server.Delete(kPod); }
  SECTION("the pod is elsewhere") { node_name = "node2"; }
  const std::optional<NodeAssignment> assignment = SessionOf(node_name).Step(update);
  if (granted) {
    CHECK(KeyIn(assignment) == "first");
  } else {
    CHECK_THAT(RefusalIn(assignment), Contains("no pod on " + node_name));
  }
}

TEST_CASE_METHOD(SessionFixture,
                 "Stalled and set-aside files become Events, with or without a pod") {
  MakeWritable();
  NodeSession session = SessionOf("node2");
  NodeUpdate update = Wanting("pv");
  const bool idle = GENERATE(true, false);
  node::VolumeReport& volume =
      idle ? *update.mutable_report()->add_idle() : *update.mutable_report()->add_volumes();
  volume.set_id("pv");
  volume.set_open(!idle);
  volume.set_unsent_files(3);
  session.Step(update);
  CHECK(server.Events().empty());

  volume.set_stalled_files(2);
  session.Step(update);
  REQUIRE(server.Events().size() == 1);
  CHECK_THAT(server.Events()[0], Contains("UnsentFiles: on node2: 2 written files") &&
                                     Contains(idle ? "run a pod" : "keeps trying"));

  volume.set_set_aside_files(1);
  volume.add_set_aside_examples(".warmset-recovered/x/model.pt");
  session.Step(update);
  REQUIRE(server.Events().size() == 2);
  CHECK_THAT(server.Events()[1], Contains("FileSetAside: on node2") && Contains("x/model.pt"));
  CHECK(server.LastEventAnnotation("reason") == "SetAside");
}

TEST_CASE_METHOD(SessionFixture, "The node gets the same error for an invalid claim as its Event") {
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
  SECTION("an incomplete Secret") {
    server.Put(kSecret, R"({"data": {"AWS_ACCESS_KEY_ID": null}})");
    cause = "AWS_ACCESS_KEY_ID is missing";
    reason = "WrongSecret";
  }
  const std::optional<NodeAssignment> assignment = SessionOf("node1").Step(Wanting("pv"));
  const std::string refusal = RefusalIn(assignment);
  CHECK_THAT(refusal, Contains(cause));
  REQUIRE(server.Events().size() == 1);
  CHECK_THAT(server.Events()[0], Catch::EndsWith(refusal));
  CHECK(assignment->answers().at("pv").refusal().reason() == reason);
  CHECK(server.LastEventAnnotation("reason") == reason);
}

TEST_CASE_METHOD(SessionFixture, "An API server outage causes no Event, and the session recovers") {
  NodeSession session = SessionOf("node1");
  server.SetDown(true);
  const std::optional<NodeAssignment> assignment = session.Step(Wanting("pv"));
  CHECK(assignment->answers().at("pv").refusal().code() == static_cast<int>(Code::kUnavailable));
  CHECK(assignment->retained_ids(0) == "pv");
  server.SetDown(false);
  CHECK(KeyIn(session.Step({})) == "first");
  CHECK(server.Events().empty());
}

TEST_CASE_METHOD(SessionFixture,
                 "A cache is retained for its claim, not for a new one of that name") {
  NodeSession session = SessionOf("node2");
  NodeUpdate update;
  update.set_sequence(1);
  update.mutable_report()->add_idle()->set_id("pv");
  update.mutable_report()->add_idle()->set_id("long-gone");
  const NodeAssignment assignment = *session.Step(update);
  CHECK(Lines(assignment.retained_ids().begin(), assignment.retained_ids().end()) == Lines{"pv"});
  Change([&] { server.Put(kClaim, R"({"metadata": {"uid": "another"}})"); });
  CHECK(session.Step({})->retained_ids().empty());
}

TEST_CASE_METHOD(SessionFixture, "What a node reports becomes Events on the claim, once") {
  NodeSession session = SessionOf("node1");
  NodeUpdate update = Wanting("pv");
  node::VolumeReport& volume = *update.mutable_report()->add_volumes();
  node::DiskReport& disk = *update.mutable_report()->add_disks();
  volume.set_id("pv");
  volume.set_fault("origin unreachable");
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
        Lines{"VolumeFault: on node1: origin unreachable",
              "DiskFault: on node1: the cache at /ssd is offline, so reads are slower: EIO",
              "VolumeRecovered: on node1: the volume is served again",
              "DiskRecovered: on node1: the cache at /ssd is in use again",
              "CacheDamaged: on node1: damaged data in the cache at /ssd was fetched again",
              "MountFailed: on node1: no such bucket"});
  CHECK(server.LastEventAnnotation("reason") == "MissingSource");
  CHECK(server.LastEventAnnotation("node") == "node1");
}

TEST_CASE_METHOD(SessionFixture, "Damage that is found between two streams becomes an Event") {
  NodeUpdate update = Wanting("pv");
  update.set_report_is_current(true);
  update.mutable_report()->add_volumes()->set_id("pv");
  node::DiskReport& disk = *update.mutable_report()->add_disks();
  SessionOf("node1").Step(update);
  disk.set_checksum_failures(1);
  SessionOf("node1").Step(update);
  CHECK(server.Events() ==
        Lines{"CacheDamaged: on node1: damaged data in the cache was fetched again"});
}

TEST_CASE_METHOD(
    FakeCluster,
    "A node gets credentials for a copy without a pod; a missing Secret fails the copy") {
  Annotate("prewarm", "all");
  Annotate("secret", "keys");
  Annotate("evict-now", "7");
  NodeSession session(server.api(), *catalog, node_states, events, absl::ZeroDuration(), "a");
  NodeUpdate update;
  update.set_sequence(1);
  update.mutable_report()->add_idle()->set_id("data");
  REQUIRE(Eventually([&] { return server.CaughtUpWatches() == 5; }));
  const NodeAssignment first = *session.Step(update);
  CHECK(first.unplanned());
  CHECK(first.evictions().empty());

  Converge();
  CHECK(session.Step({})->volumes().empty());
  CHECK(StatusOf("state") == "Failed");
  CHECK_THAT(StatusOf("message"), Contains(R"(there is no Secret "keys")"));

  server.Put("/api/v1/namespaces/team/secrets/keys",
             R"({"data": {"AWS_ACCESS_KEY_ID": "aWQ=", "AWS_SECRET_ACCESS_KEY": "a2V5"}})");
  const NodeAssignment assignment = *session.Step({});
  CHECK(!assignment.unplanned());
  CHECK(assignment.evictions().at("data") == "7");
  CHECK(assignment.volumes(0).warm().selection() == "all");
  CHECK(assignment.volumes(0).keys().at("").secret_access_key() == "key");
  CHECK(StatusOf("state") == "Warming");

  server.SetDown(true);
  CHECK(session.Step({})->unplanned());
}

TEST_CASE_METHOD(SessionFixture,
                 "The session manager replies to each node, and forwards a change to the claim") {
  std::array<std::atomic<int>, 20> options{};
  NodeSessionManager manager(server.api(), *catalog, node_states, events, kSecretInterval);
  manager.Lead();
  for (std::atomic<int>& seen : options) {
    const auto send = [&](const std::optional<NodeAssignment>& assignment) {
      seen = assignment->volumes(0).options_size();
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

TEST_CASE_METHOD(SessionFixture, "A follower redirects nodes to the leader") {
  Mutex mutex;
  Lines received;
  const auto send = [&](const std::optional<NodeAssignment>& assignment) {
    const MutexLock lock(mutex);
    received.push_back(!assignment                     ? "end"
                       : assignment->volumes().empty() ? assignment->leader_address()
                                                       : "spec");
  };
  const auto has_received = [&](const Lines& lines) {
    return Eventually([&] {
      const MutexLock lock(mutex);
      return received == lines;
    });
  };
  NodeSessionManager manager(server.api(), *catalog, node_states, events, kSecretInterval);
  manager.Receive(manager.Connect("node1", send), Wanting("pv"));
  CHECK(has_received({"end"}));
  manager.Lead();
  manager.Receive(manager.Connect("node1", send), Wanting("pv"));
  CHECK(has_received({"end", "spec"}));
  manager.Follow("there:1");
  CHECK(has_received({"end", "spec", "end", "there:1"}));
}

}  // namespace
}  // namespace warmset::csi
