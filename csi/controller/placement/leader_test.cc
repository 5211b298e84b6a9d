#include "csi/controller/placement/leader.h"

#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

TEST_CASE_METHOD(FakeCluster,
                 "A claim is Warm only while its nodes report the current request done") {
  CHECK(StatusOf("state") == "Cold");
  Annotate("prewarm", "all");
  CHECK(Copies() == Names{"a"});
  CHECK(StatusOf("state") == "Warming");
  ReportPrewarm("a", WarmReport::WARMING).set_bytes_per_second(8 * kMiB);
  CHECK_THAT(StatusOf("detail"), Contains(R"("secondsLeft":11)"));
  ReportPrewarm("a", WarmReport::DONE);
  CHECK(StatusOf("state") == "Warm");
  CHECK(server.Events() == Names{"Warming: Loading on a.", "Warm: All 80 MiB are on a."});

  const std::size_t writes = server.Writes();
  clock.Advance(absl::Hours(1));
  Converge();
  ElectNewLeader();
  CHECK(Copies() == Names{"a"});
  CHECK(server.Writes() == writes);

  SECTION("other globs") { Annotate("prewarm", "*.tar"); }
  SECTION("a refresh") { Annotate("refresh-now", "1"); }
  SECTION("another copy") { Annotate("prewarm-copies", "2"); }
  SECTION("lost bytes") { ReportPrewarm("a", WarmReport::WARMING); }
  CHECK(StatusOf("state") == "Warming");
  server.Put(ClaimPath("data"),
             R"({"metadata": {"annotations": {"status.warmset.io/state": "Warm"}}})");
  CHECK(StatusOf("state") == "Warming");
}

TEST_CASE_METHOD(FakeCluster, "A prewarm that cannot complete reports the cause and the fix") {
  Annotate("prewarm", "all");
  std::string state = "Partial";
  std::string reason = "NoRoom";
  std::string message;
  SECTION("a small claim") {
    ReportPrewarm("a", WarmReport::NO_ROOM, 160 * kMiB);
    message = "takes 160Mi, but the claim's size is 150Mi";
    reason = "ClaimTooSmall";
  }
  SECTION("a small node") {
    Annotate("prewarm-nodes", "kubernetes.io/hostname=c");
    ReportPrewarm("c", WarmReport::NO_ROOM, 120 * kMiB);
    message = "takes 120Mi, which c cannot hold";
  }
  SECTION("too few nodes") {
    Annotate("prewarm-copies", "4");
    for (const char* name : {"a", "b", "c"}) ReportPrewarm(name, WarmReport::DONE);
    message = "Only 3 of 4 copies";
  }
  SECTION("no node") {
    Annotate("prewarm-nodes", "pool=none");
    message = "matches prewarm-nodes";
  }
  SECTION("an origin error") {
    const std::string reported =
        GENERATE(as<std::string>(), "WrongSecret", "", "FromANewerRelease");
    ReportPrewarm("a", WarmReport::FAILED).set_reason(reported);
    reason = reported == "WrongSecret" ? reported : "PrewarmFailed";
    state = "Failed";
    message = "on a, and will be tried again: the cause";
  }
  CHECK(StatusOf("state") == state);
  CHECK_THAT(StatusOf("message"), Contains(message));
  CHECK_THAT(server.Events().back(), Contains("Prewarm" + state) && Contains(message));
  CHECK_THAT(StatusOf("detail"), Contains(fmt::format(R"("reason":"{}")", reason)));
  CHECK(server.LastEventAnnotation("reason") == reason);
}

TEST_CASE_METHOD(FakeCluster, "A claim that names a tier is placed by the room in that tier") {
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
    ReportPrewarm("a", WarmReport::DONE);
    CHECK(prewarm("memory") == Names{"c"});
    CHECK(server.Text(NodePath("c"), "/metadata/annotations/status.warmset.io~1room") ==
          std::to_string(100 * kMiB));
  }
  SECTION("nodes without the tier get no copy") {
    Annotate("prewarm-copies", "all");
    CHECK(prewarm("memory") == Names{"b", "c"});
    CHECK(prewarm("ssd").empty());
    CHECK(StatusOf("state") == "Partial");
  }
  SECTION("a reservation reduces the room in its tier") {
    reports["c"].mutable_disks(1)->set_capacity_bytes(200 * kMiB);
    CHECK(prewarm("memory") == Names{"c"});
    AddClaim("other");
    ReportCached("a", 0, 80 * kMiB, "other");
    CHECK(prewarm("memory", "other") == Names{"b"});
  }
}

TEST_CASE_METHOD(FakeCluster,
                 "A copy goes where it fits, then where the pods are, then where the bytes are") {
  Annotate("prewarm", "all");
  std::string best = "b";
  SECTION("bytes") { ReportCached("b", kMiB); }
  SECTION("pods") {
    ReportCached("a", 2 * kMiB);
    ReportCached("b", kMiB).set_mounted(true);
  }
  SECTION("room") {
    ReportCached("c", kMiB, 120 * kMiB).set_mounted(true);
    best = "a";
  }
  SECTION("not to a cordoned node") {
    server.Put(NodePath("a"), R"({"spec": {"unschedulable": true}})");
  }
  SECTION("not to an offline disk") { reports["a"].mutable_disks(0)->set_fault("EIO"); }
  CHECK(Copies() == Names{best});
  ReportCached("c", 50 * kMiB).set_mounted(true);
  CHECK(Copies() == Names{best});
}

TEST_CASE_METHOD(FakeCluster, "Each copy reserves room that other claims cannot use") {
  for (const char* claim : {"more", "most"}) AddClaim(claim);
  for (const char* claim : {"data", "more", "most"}) Annotate("prewarm", "all", claim);
  CHECK(Copies("data") == Names{"a"});
  CHECK(Copies("more") == Names{"b"});
  CHECK(Copies("most") == Names{"a"});
  const auto room = [&](const char* name) {
    Converge();
    return Ok(
        ParseBytes(server.Text(NodePath(name), "/metadata/annotations/status.warmset.io~1room")));
  };
  CHECK(room("a") == 0);
  CHECK(room("c") == 100 * kMiB);
  ReportPrewarm("a", WarmReport::DONE, 10 * kMiB);
  CHECK(room("a") == 140 * kMiB);
  CHECK(catalog->RoomOn("a") == 140 * kMiB);
}

TEST_CASE_METHOD(FakeCluster, "Nodes and claims show a fault for as long as it lasts") {
  const auto node_status = [&](const std::string& key) {
    Converge();
    return server.Text(NodePath("a"), "/metadata/annotations/status.warmset.io~1" + key);
  };
  node::DiskReport& disk = *reports["a"].mutable_disks(0);
  disk.set_path("/mnt/ssd");
  disk.set_fault("EIO");
  ReportCached("b", kMiB).set_fault(std::string(5000, 'x'));
  CHECK(node_status("fault") == "/mnt/ssd: EIO");
  CHECK(node_status("capacity") == "0");
  CHECK_THAT(StatusOf("detail"),
             Contains(R"("volumeFaults":{"b":"xxx)") && !Contains("diskFaults"));
  CHECK(StatusOf("detail").size() < 1000);
  CHECK_THAT(StatusOf("detail"), Contains(R"("volumeFaultReasons":{"b":"VolumeFault"})"));
  ReportCached("a", 0);
  CHECK_THAT(StatusOf("detail"), Contains(R"("diskFaults":{"a":"/mnt/ssd: EIO"})"));

  SECTION("the faults clear") {
    disk.clear_fault();
    ReportCached("b", kMiB).clear_fault();
    CHECK(node_status("capacity") == std::to_string(300 * kMiB));
    CHECK_THAT(StatusOf("detail"), !Contains("Faults"));
  }
  SECTION("the node is lost") {
    Disconnect("a");
    clock.Advance(kGrace);
    CHECK(node_status("capacity").empty());
  }
  CHECK(node_status("fault").empty());
}

TEST_CASE_METHOD(FakeCluster, "A claim shows its unsent files, and a node those that are at risk") {
  const auto unsent_on = [&](const char* name) {
    Converge();
    return server.Text(NodePath(name), "/metadata/annotations/status.warmset.io~1unsent");
  };
  node::VolumeReport& writing = ReportCached("a", 0);
  writing.set_unsent_files(1);
  writing.set_unsent_bytes(10);
  writing.set_unsent_since_unix_seconds(1'800'000'060);
  node::VolumeReport& idle = *reports["b"].add_idle();
  idle.set_id("data");
  idle.set_unsent_files(2);
  idle.set_stalled_files(2);
  idle.set_unsent_bytes(20);
  idle.set_unsent_since_unix_seconds(1'800'000'000);
  const std::string both = R"("unsent":{"bytes":30,"files":3,"nodes":["a","b"],)"
                           R"("since":"2027-01-15T08:00:00Z","stalledNodes":["b"]})";
  CHECK_THAT(StatusOf("detail"), Contains(both));
  CHECK(unsent_on("a").empty());
  CHECK(unsent_on("b") == "data");

  SECTION("the passing of time causes no write") {
    const std::size_t writes = server.Writes();
    clock.Advance(absl::Hours(1));
    Converge();
    CHECK(server.Writes() == writes);
  }
  SECTION("the claim becomes invalid") {
    Annotate("sekret", "x");
    CHECK_THAT(StatusOf("detail"), Contains("InvalidClaim") && Contains(both));
  }
  SECTION("the claim is deleted") {
    server.Delete(ClaimPath("data"));
    CHECK(unsent_on("a") == "data");
  }
  SECTION("a node is lost") {
    Disconnect("b");
    clock.Advance(kGrace);
    CHECK(unsent_on("b") == "data");
    CHECK_THAT(StatusOf("detail"), Contains(R"("stalledNodes":["b"])"));
  }
  SECTION("the files are sent or set aside") {
    reports["b"].clear_idle();
    writing.set_unsent_files(0);
    writing.set_set_aside_files(1);
    writing.set_write_race(true);
    CHECK(unsent_on("b").empty());
    CHECK_THAT(StatusOf("detail"),
               Contains(R"("setAsideFiles":1,"writeRace":true)") && !Contains("unsent"));
  }
}

TEST_CASE_METHOD(FakeCluster, "A lost node's copy moves to another node after the grace period") {
  Annotate("prewarm", "all");
  ReportPrewarm("a", WarmReport::DONE);
  CHECK(Warmth("a") == "100");
  const node::NodeReport before = reports["a"];
  Disconnect("a");
  CHECK(Copies() == Names{"a"});
  CHECK(StatusOf("state") == "Warm");

  SECTION("the grace period passes") { clock.Advance(kGrace); }
  SECTION("a new leader does not wait as long") {
    ElectNewLeader();
    clock.Advance(Leader::kNodeReportTimeout);
  }
  CHECK(Copies() == Names{"b"});
  CHECK(StatusOf("state") == "Warming");
  clock.Advance(kGrace);
  CHECK(Warmth("a").empty());

  node_states.StreamOpened("a");
  reports["a"] = before;
  CHECK(Copies() == Names{"a"});
}

TEST_CASE_METHOD(FakeCluster, "Bandwidth is shared by the nodes that still fetch") {
  Annotate("prewarm", "all");
  Annotate("prewarm-copies", "all");
  Annotate("prewarm-bandwidth", "6Mi");
  CHECK(Copies().size() == 3);
  CHECK(node_states.OrdersFor("b")->at("data").bytes_per_second == 2 * kMiB);
  ReportPrewarm("a", WarmReport::DONE);
  Converge();
  CHECK(node_states.OrdersFor("b")->at("data").bytes_per_second == 3 * kMiB);
}

TEST_CASE_METHOD(FakeCluster, "A node's label follows its bytes, in steps") {
  const auto [cached, label] = GENERATE(table<std::uint64_t, std::string>(
      {{0, ""}, {9, ""}, {10, "1"}, {199, "10"}, {500, "50"}, {999, "90"}, {1000, "100"}}));
  ReportCached("a", 700, 1000);
  CHECK(Warmth("a") == "70");
  ReportCached("a", cached, 1000);
  CHECK(Warmth("a") == label);
}

TEST_CASE_METHOD(FakeCluster, "A copy reserves no more room than its quota lets it use") {
  Annotate("prewarm", "all");
  SetQuota("cachePerNode: 50Mi");
  REQUIRE(Copies() == Names{"a"});
  CHECK(Ok(ParseBytes(server.Text(NodePath("a"),
                                  "/metadata/annotations/status.warmset.io~1room"))) > 200 * kMiB);
}

TEST_CASE_METHOD(FakeCluster, "A quota bounds the number of copies, and their nodes") {
  Annotate("prewarm", "all");
  SetQuota("prewarmCopies: 1, prewarmNodes: kubernetes.io/hostname!=a");
  ReportPrewarm("b", WarmReport::DONE);
  SECTION("all means all that it allows") {
    Annotate("prewarm-copies", "all");
    CHECK(Copies() == Names{"b"});
    CHECK(StatusOf("state") == "Warm");
  }
  SECTION("a larger number is not met") {
    Annotate("prewarm-copies", "3");
    CHECK(Copies() == Names{"b"});
    CHECK_THAT(StatusOf("message"), Contains("quota allows only 1 of 3"));
  }
  SECTION("the claim cannot choose other nodes") {
    Annotate("prewarm-nodes", "kubernetes.io/hostname=a");
    CHECK(Copies().empty());
    CHECK_THAT(StatusOf("message"), Contains("prewarmNodes"));
  }
}

TEST_CASE_METHOD(FakeCluster, "A Cold claim says how much its reads have cached") {
  ReportCached("a", 45, 100);
  CHECK_THAT(StatusOf("message"), Contains("holds at least 40%"));
  ReportCached("b", 100, 100);
  CHECK_THAT(StatusOf("message"), Contains("holds all of the data"));
  CHECK(StatusOf("state") == "Cold");
}

}  // namespace
}  // namespace warmset::csi
