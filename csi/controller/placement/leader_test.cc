#include "csi/controller/placement/leader.h"

#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

TEST_CASE_METHOD(FakeCluster, "A claim is Warm only while its nodes say so of this very request") {
  CHECK(Says("state") == "Cold");
  Annotate("prewarm", "all");
  CHECK(Copies() == Names{"a"});
  CHECK(Says("state") == "Warming");
  Answers("a", WarmReport::WARMING).set_bytes_per_second(8 * kMiB);
  CHECK_THAT(Says("detail"), Contains(R"("secondsLeft":11)"));
  Answers("a", WarmReport::DONE);
  CHECK(Says("state") == "Warm");
  CHECK(server.Events() == Names{"Warming: Loading on a.", "Warm: All 80 MiB are on a."});

  const std::size_t writes = server.Writes();
  clock.Advance(absl::Hours(1));
  Settle();
  Elect();
  CHECK(Copies() == Names{"a"});
  CHECK(server.Writes() == writes);

  SECTION("other globs") { Annotate("prewarm", "*.tar"); }
  SECTION("a refresh") { Annotate("refresh-now", "1"); }
  SECTION("another copy") { Annotate("prewarm-copies", "2"); }
  SECTION("lost bytes") { Answers("a", WarmReport::WARMING); }
  CHECK(Says("state") == "Warming");
  server.Put(ClaimPath("data"),
             R"({"metadata": {"annotations": {"status.warmset.io/state": "Warm"}}})");
  CHECK(Says("state") == "Warming");
}

TEST_CASE_METHOD(FakeCluster, "A request that cannot be met says what it would take") {
  Annotate("prewarm", "all");
  std::string state = "Partial";
  std::string reason = "NoRoom";
  std::string message;
  SECTION("a small claim") {
    Answers("a", WarmReport::NO_ROOM, 160 * kMiB);
    message = "takes 160Mi, but the claim's size is 150Mi";
    reason = "ClaimTooSmall";
  }
  SECTION("a small node") {
    Annotate("prewarm-nodes", "kubernetes.io/hostname=c");
    Answers("c", WarmReport::NO_ROOM, 120 * kMiB);
    message = "takes 120Mi, which c cannot hold";
  }
  SECTION("too few nodes") {
    Annotate("prewarm-copies", "4");
    for (const char* name : {"a", "b", "c"}) Answers(name, WarmReport::DONE);
    message = "Only 3 of 4 copies";
  }
  SECTION("no node") {
    Annotate("prewarm-nodes", "pool=none");
    message = "matches prewarm-nodes";
  }
  SECTION("an origin that refuses") {
    const std::string reported =
        GENERATE(as<std::string>(), "WrongSecret", "", "FromANewerRelease");
    Answers("a", WarmReport::FAILED).set_reason(reported);
    reason = reported == "WrongSecret" ? reported : "PrewarmFailed";
    state = "Failed";
    message = "on a, and will be tried again: the cause";
  }
  CHECK(Says("state") == state);
  CHECK_THAT(Says("message"), Contains(message));
  CHECK_THAT(server.Events().back(), Contains("Prewarm" + state) && Contains(message));
  CHECK_THAT(Says("detail"), Contains(fmt::format(R"("reason":"{}")", reason)));
  CHECK(server.LastEventAnnotation("reason") == reason);
}

TEST_CASE_METHOD(FakeCluster, "A claim that names a tier is judged by that tier") {
  const auto add_memory = [&](const char* name, std::uint64_t bytes) {
    node::DiskReport& disk = *reports[name].add_disks();
    disk.set_tier("memory");
    disk.set_only_when_named(true);
    disk.set_capacity_bytes(bytes);
  };
  add_memory("b", 100 * kMiB);
  add_memory("c", 1000 * kMiB);
  const auto prewarm = [&](const char* tier, const char* claim = "data") {
    Annotate("tier", tier, claim);
    Annotate("prewarm", "all", claim);
    return Copies(claim);
  };

  SECTION("memory counts only when named, and an edit moves the copy") {
    CHECK(prewarm("") == Names{"a"});
    Answers("a", WarmReport::DONE);
    CHECK(prewarm("memory") == Names{"c"});
    CHECK(server.Text(NodePath("c"), "/metadata/annotations/status.warmset.io~1room") ==
          std::to_string(100 * kMiB));
  }
  SECTION("nodes without the tier get no copy") {
    Annotate("prewarm-copies", "all");
    CHECK(prewarm("memory") == Names{"b", "c"});
    CHECK(prewarm("ssd").empty());
    CHECK(Says("state") == "Partial");
  }
  SECTION("what is promised in a tier is taken from it") {
    reports["c"].mutable_disks(1)->set_capacity_bytes(200 * kMiB);
    CHECK(prewarm("memory") == Names{"c"});
    AddClaim("other");
    Holds("a", 0, 80 * kMiB, "other");
    CHECK(prewarm("memory", "other") == Names{"b"});
  }
}

TEST_CASE_METHOD(FakeCluster,
                 "A copy goes where it fits, then where the pods are, then where the bytes are") {
  Annotate("prewarm", "all");
  std::string best = "b";
  SECTION("bytes") { Holds("b", kMiB); }
  SECTION("pods") {
    Holds("a", 2 * kMiB);
    Holds("b", kMiB).set_mounted(true);
  }
  SECTION("room") {
    Holds("c", kMiB, 120 * kMiB).set_mounted(true);
    best = "a";
  }
  SECTION("not to a cordoned node") {
    server.Put(NodePath("a"), R"({"spec": {"unschedulable": true}})");
  }
  SECTION("nor to a broken disk") { reports["a"].mutable_disks(0)->set_fault("EIO"); }
  CHECK(Copies() == Names{best});
  Holds("c", 50 * kMiB).set_mounted(true);
  CHECK(Copies() == Names{best});
}

TEST_CASE_METHOD(FakeCluster, "Copies of different claims leave each other room") {
  for (const char* claim : {"more", "most"}) AddClaim(claim);
  for (const char* claim : {"data", "more", "most"}) Annotate("prewarm", "all", claim);
  CHECK(Copies("data") == Names{"a"});
  CHECK(Copies("more") == Names{"b"});
  CHECK(Copies("most") == Names{"a"});
  const auto room = [&](const char* name) {
    Settle();
    return Ok(
        ParseBytes(server.Text(NodePath(name), "/metadata/annotations/status.warmset.io~1room")));
  };
  CHECK(room("a") == 0);
  CHECK(room("c") == 100 * kMiB);
  Answers("a", WarmReport::DONE, 10 * kMiB);
  CHECK(room("a") == 140 * kMiB);
  CHECK(catalog->RoomOn("a") == 140 * kMiB);
}

TEST_CASE_METHOD(FakeCluster, "Nodes and claims show a fault for as long as it lasts") {
  const auto node_says = [&](const std::string& key) {
    Settle();
    return server.Text(NodePath("a"), "/metadata/annotations/status.warmset.io~1" + key);
  };
  node::DiskReport& disk = *reports["a"].mutable_disks(0);
  disk.set_path("/mnt/ssd");
  disk.set_fault("EIO");
  Holds("b", kMiB).set_fault(std::string(5000, 'x'));
  CHECK(node_says("fault") == "/mnt/ssd: EIO");
  CHECK(node_says("capacity") == "0");
  CHECK_THAT(Says("detail"), Contains(R"("volumeFaults":{"b":"xxx)") && !Contains("diskFaults"));
  CHECK(Says("detail").size() < 1000);
  CHECK_THAT(Says("detail"), Contains(R"("volumeFaultReasons":{"b":"VolumeFault"})"));
  Holds("a", 0);
  CHECK_THAT(Says("detail"), Contains(R"("diskFaults":{"a":"/mnt/ssd: EIO"})"));

  SECTION("it is mended") {
    disk.clear_fault();
    Holds("b", kMiB).clear_fault();
    CHECK(node_says("capacity") == std::to_string(300 * kMiB));
    CHECK_THAT(Says("detail"), !Contains("Faults"));
  }
  SECTION("the node is lost") {
    FallSilent("a");
    clock.Advance(kGrace);
    CHECK(node_says("capacity").empty());
  }
  CHECK(node_says("fault").empty());
}

TEST_CASE_METHOD(FakeCluster, "A lost copy is made again elsewhere, after a grace") {
  Annotate("prewarm", "all");
  Answers("a", WarmReport::DONE);
  CHECK(Warmth("a") == "100");
  const node::NodeReport before = reports["a"];
  FallSilent("a");
  CHECK(Copies() == Names{"a"});
  CHECK(Says("state") == "Warm");

  SECTION("silence") { clock.Advance(kGrace); }
  SECTION("a new leader does not wait as long") {
    Elect();
    clock.Advance(Leader::kRollCall);
  }
  CHECK(Copies() == Names{"b"});
  CHECK(Says("state") == "Warming");
  clock.Advance(kGrace);
  CHECK(Warmth("a").empty());

  board.Join("a");
  reports["a"] = before;
  CHECK(Copies() == Names{"a"});
}

TEST_CASE_METHOD(FakeCluster, "Bandwidth is shared by the nodes that still fetch") {
  Annotate("prewarm", "all");
  Annotate("prewarm-copies", "all");
  Annotate("prewarm-bandwidth", "6Mi");
  CHECK(Copies().size() == 3);
  CHECK(board.OrdersFor("b")->at("data").bytes_per_second == 2 * kMiB);
  Answers("a", WarmReport::DONE);
  Settle();
  CHECK(board.OrdersFor("b")->at("data").bytes_per_second == 3 * kMiB);
}

TEST_CASE_METHOD(FakeCluster, "A node's label follows its bytes, in steps") {
  const auto [cached, label] = GENERATE(table<std::uint64_t, std::string>(
      {{0, ""}, {9, ""}, {10, "1"}, {199, "10"}, {500, "50"}, {999, "90"}, {1000, "100"}}));
  Holds("a", 700, 1000);
  CHECK(Warmth("a") == "70");
  Holds("a", cached, 1000);
  CHECK(Warmth("a") == label);
}

TEST_CASE_METHOD(FakeCluster,
                 "The controller binds a claim only where capacity would be in the way") {
  AddClaim("new", /*bound=*/false);
  server.Put(PodPath("job"), R"({"status": {"phase": "Pending"},
      "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "new"}}]}})");
  const auto selected = [&] {
    Settle();
    return server.Text(ClaimPath("new"),
                       "/metadata/annotations/volume.kubernetes.io~1selected-node");
  };
  CHECK(selected().empty());
  SECTION("prewarm") { Annotate("prewarm", "metadata", "new"); }
  SECTION("a pod that waits") { Annotate("placement", "wait", "new"); }
  SECTION("held data") { Holds("c", 1, 2, "new"); }
  SECTION("a stranded pod") {
    server.Put(PodPath("job"), R"({"status": {"conditions": [{"reason": "Unschedulable"}]}})");
  }
  SECTION("a pod that names its node") {
    server.Put(PodPath("job"), R"({"spec": {"nodeName": "c"}})");
  }
  CHECK(selected() == "a");
}

TEST_CASE_METHOD(FakeCluster, "A pod waits for a copy on a node that it could run on") {
  Annotate("placement", "require");
  server.Put(NodePath("a"), R"({"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}})");
  AddWaitingPod("job",
                R"("affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution":
      {"nodeSelectorTerms": [{"matchFields":
          [{"key": "metadata.name", "operator": "NotIn", "values": ["b"]}]}]}}},)");
  CHECK(Copies() == Names{"c"});
  CHECK(Waits("job"));

  std::string warning;
  SECTION("until it is warm") { Answers("c", WarmReport::DONE); }
  SECTION("or its time is up") {
    clock.Advance(absl::Hours(1));
    warning = "wait-timeout of 1h";
  }
  SECTION("or its own time is") {
    server.Put(PodPath("job"),
               R"({"metadata": {"annotations": {"warmset.io/wait-timeout": "2s"}}})");
    warning = "wait-timeout of 2s";
  }
  SECTION("or warming fails") {
    Answers("c", WarmReport::FAILED);
    warning = "the cause";
  }
  SECTION("or cannot finish") {
    Answers("c", WarmReport::NO_ROOM, 120 * kMiB);
    warning = "cannot hold";
  }
  SECTION("or no node fits") {
    server.Put(NodePath("c"), R"({"spec": {"unschedulable": true}})");
    warning = "no node that it could run on";
  }
  CHECK(!Waits("job"));
  const std::string terms = server.Text(PodPath("job"), kPinned);
  CHECK_THAT(terms, Contains("NotIn"));
  if (warning.empty()) {
    CHECK_THAT(terms, Contains(R"("key":"kubernetes.io/hostname","operator":"In","values":["c"])"));
    CHECK(Says("state") == "Warm");
    Holds("c", 80 * kMiB).set_mounted(true);
    server.Put(PodPath("job"), R"({"status": {"phase": "Running"}})");
    CHECK(Copies() == Names{"c"});
    Holds("c", 80 * kMiB).set_mounted(false);
    CHECK(Copies().empty());
  } else {
    CHECK_THAT(terms, !Contains("hostname"));
    CHECK_THAT(server.Events(), Catch::Predicate<Names>([&](const Names& lines) {
                 return std::ranges::any_of(lines, [&](const std::string& line) {
                   return line.starts_with("NotWarm: ") && line.find(warning) != std::string::npos;
                 });
               }));
  }
}

TEST_CASE_METHOD(FakeCluster, "Pods that cannot share a node get one each, and start together") {
  Annotate("placement", "require");
  for (const char* pod : {"one", "two"}) {
    AddWaitingPod(pod,
                  R"("containers": [{"resources": {"requests": {"gpu": "1", "cpu": "500m"}}}],)");
  }
  AddWaitingPod("small", R"("containers": [{"resources": {"requests": {"cpu": "1500m"}}}],)");
  CHECK(Copies() == Names{"a", "b"});
  Answers("a", WarmReport::DONE);
  CHECK(Waits("one"));
  Answers("b", WarmReport::DONE);
  for (const char* pod : {"one", "two"}) {
    CHECK(!Waits(pod));
    CHECK_THAT(server.Text(PodPath(pod), kPinned), Contains(R"(["a","b"])"));
  }
}

constexpr char kWholeNode[] = R"("containers": [{"resources": {"requests": {"gpu": "1"}}}],)";

TEST_CASE_METHOD(FakeCluster,
                 "A worker that comes later is not held to the node of an earlier one") {
  Annotate("placement", "require");
  Answers("a", WarmReport::DONE);
  AddWaitingPod("one", kWholeNode);
  CHECK(!Waits("one"));
  SECTION("that is still pending") {}
  SECTION("that runs") {
    Holds("a", 80 * kMiB).set_mounted(true);
    server.Put(PodPath("one"), R"({"status": {"phase": "Running"}})");
  }
  AddWaitingPod("two", kWholeNode);
  CHECK(Copies() == Names{"a", "b"});
  CHECK(Waits("two"));
}

TEST_CASE_METHOD(FakeCluster, "No pod is held to nodes that cannot take all of its job") {
  Annotate("placement", "require");
  for (const char* pod : {"p1", "p2", "p3", "p4"}) AddWaitingPod(pod, kWholeNode);
  CHECK(Waits("p1") + Waits("p2") + Waits("p3") + Waits("p4") == 3);
  Answers("a", WarmReport::DONE);
  Answers("b", WarmReport::DONE);
  Answers("c", WarmReport::FAILED);
  for (const char* pod : {"p1", "p2", "p3", "p4"}) {
    CHECK(!Waits(pod));
    CHECK(server.Text(PodPath(pod), kPinned).empty());
  }
}

TEST_CASE_METHOD(FakeCluster, "A pod is not let go on the word of a silent node") {
  Annotate("placement", "require");
  Annotate("prewarm", "all");
  Answers("a", WarmReport::DONE);
  Settle();
  FallSilent("a");
  AddWaitingPod("job");
  CHECK(Waits("job"));
}

TEST_CASE_METHOD(FakeCluster, "A claim that cannot be written holds up no other, and no pod") {
  AddClaim("broken");
  server.BreakWritesTo(ClaimPath("broken"));
  Annotate("placement", "wait");
  Answers("a", WarmReport::DONE);
  AddWaitingPod("job");
  CHECK(!Waits("job"));
  CHECK(Says("state") == "Warm");
  CHECK(Says("state", "broken").empty());
}

TEST_CASE_METHOD(FakeCluster, "A pod's datasets go to a node with room for them all") {
  AddClaim("more");
  for (const char* claim : {"data", "more"}) Annotate("placement", "wait", claim);
  Answers("b", WarmReport::DONE, 150 * kMiB);
  AddWaitingPod("job", "", {"data", "more"});
  CHECK(Copies("more") == Names{"a"});
}

TEST_CASE_METHOD(FakeCluster, "A pod with several datasets gets them on one node") {
  AddClaim("more");
  for (const char* claim : {"data", "more"}) Annotate("placement", "wait", claim);
  Holds("b", 10 * kMiB);
  Holds("c", kMiB, 40 * kMiB, "more");
  AddWaitingPod("job", "", {"data", "more"});
  CHECK(Copies("data") == Names{"b"});
  CHECK(Copies("more") == Names{"b"});
  Answers("b", WarmReport::DONE);
  CHECK(Waits("job"));
  Answers("b", WarmReport::DONE, 40 * kMiB, "more");
  CHECK(!Waits("job"));
  CHECK(server.Text(PodPath("job"), kPinned).empty());
}

}  // namespace
}  // namespace warmset::csi
