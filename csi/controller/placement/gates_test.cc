// Tests of when the leader releases a waiting pod, and to which nodes.

#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

TEST_CASE_METHOD(FakeCluster,
                 "The leader binds a claim only if the capacity check could block it") {
  AddClaim("new", /*bound=*/false);
  server.Put(PodPath("job"), R"({"status": {"phase": "Pending"},
      "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "new"}}]}})");
  const auto selected = [&] {
    Converge();
    return server.Text(ClaimPath("new"),
                       "/metadata/annotations/volume.kubernetes.io~1selected-node");
  };
  CHECK(selected().empty());
  SECTION("prewarm") { Annotate("prewarm", "metadata", "new"); }
  SECTION("a pod that waits") { Annotate("placement", "wait", "new"); }
  SECTION("cached data") { ReportCached("c", 1, 2, "new"); }
  SECTION("an unschedulable pod") {
    server.Put(PodPath("job"), R"({"status": {"conditions": [{"reason": "Unschedulable"}]}})");
  }
  SECTION("a pod that names its node") {
    server.Put(PodPath("job"), R"({"spec": {"nodeName": "c"}})");
  }
  CHECK(selected() == "a");
}

TEST_CASE_METHOD(FakeCluster, "A new pod keeps waiting while its nodes reconnect") {
  Annotate("placement", "wait");
  Converge();
  const auto last_reports = std::exchange(reports, {});
  for (const auto& [name, report] : last_reports) node_states.SetReport(name, nullptr);
  AddWaitingPod("job");
  CHECK(Waits("job"));

  SECTION("and then gets a copy") {
    reports = last_reports;
    CHECK(Copies() == Names{"a"});
    CHECK(Waits("job"));
  }
  SECTION("but not once they are lost") {
    clock.Advance(kGrace);
    CHECK(!Waits("job"));
  }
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
  SECTION("until it is warm") { ReportPrewarm("c", WarmReport::DONE); }
  SECTION("or the claim's wait-timeout passes") {
    clock.Advance(absl::Hours(1));
    warning = "wait-timeout of 1h";
  }
  SECTION("or the pod's wait-timeout passes") {
    server.Put(PodPath("job"),
               R"({"metadata": {"annotations": {"warmset.io/wait-timeout": "2s"}}})");
    warning = "wait-timeout of 2s";
  }
  SECTION("or warming fails") {
    ReportPrewarm("c", WarmReport::FAILED);
    warning = "the cause";
  }
  SECTION("or cannot finish") {
    ReportPrewarm("c", WarmReport::NO_ROOM, 120 * kMiB);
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
    CHECK_THAT(terms,
               Contains(R"("key":"kubernetes.io/hostname","operator":"NotIn","values":["a"])"));
    CHECK(StatusOf("state") == "Warm");
    ReportCached("c", 80 * kMiB).set_mounted(true);
    server.Put(PodPath("job"), R"({"status": {"phase": "Running"}})");
    CHECK(Copies() == Names{"c"});
    ReportCached("c", 80 * kMiB).set_mounted(false);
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

TEST_CASE_METHOD(FakeCluster, "A missing name in a list does not change where a pod runs") {
  Annotate("placement", "require");
  AddWaitingPod("job");
  CHECK(Copies() == Names{"a"});
  WarmReport& warm = ReportPrewarm("a", WarmReport::DONE, kMiB);
  ReportCached("a", kMiB, 500 * kMiB);
  AddMissingName(warm);
  CHECK(!Waits("job"));
  CHECK_THAT(server.Text(PodPath("job"), kPinned), Contains(R"("values":["b","c"])"));
  CHECK(Warmth("a") == "1");
  CHECK(StatusOf("state") == "Failed");
}

TEST_CASE_METHOD(FakeCluster, "Pods that cannot share a node get one each, and start together") {
  Annotate("placement", "require");
  for (const char* pod : {"one", "two"}) {
    AddWaitingPod(pod,
                  R"("containers": [{"resources": {"requests": {"gpu": "1", "cpu": "500m"}}}],)");
  }
  AddWaitingPod("small", R"("containers": [{"resources": {"requests": {"cpu": "1500m"}}}],)");
  CHECK(Copies() == Names{"a", "b"});
  ReportPrewarm("a", WarmReport::DONE);
  CHECK(Waits("one"));
  ReportPrewarm("b", WarmReport::DONE);
  for (const char* pod : {"one", "two"}) {
    CHECK(!Waits(pod));
    CHECK_THAT(server.Text(PodPath(pod), kPinned), Contains(R"("NotIn","values":["c"])"));
  }
}

TEST_CASE_METHOD(FakeCluster, "A later pod is not pinned to the node that an earlier pod fills") {
  Annotate("placement", "require");
  ReportPrewarm("a", WarmReport::DONE);
  AddWaitingPod("one", kWholeNode);
  CHECK(!Waits("one"));
  SECTION("that is still pending") {}
  SECTION("that runs") {
    ReportCached("a", 80 * kMiB).set_mounted(true);
    server.Put(PodPath("one"), R"({"status": {"phase": "Running"}})");
  }
  AddWaitingPod("two", kWholeNode);
  CHECK(Copies() == Names{"a", "b"});
  CHECK(Waits("two"));
}

TEST_CASE_METHOD(FakeCluster, "No pod is pinned to nodes that cannot run all pods of its job") {
  Annotate("placement", "require");
  for (const char* pod : {"p1", "p2", "p3", "p4"}) AddWaitingPod(pod, kWholeNode);
  CHECK(Waits("p1") + Waits("p2") + Waits("p3") + Waits("p4") == 3);
  ReportPrewarm("a", WarmReport::DONE);
  ReportPrewarm("b", WarmReport::DONE);
  ReportPrewarm("c", WarmReport::FAILED);
  for (const char* pod : {"p1", "p2", "p3", "p4"}) {
    CHECK(!Waits(pod));
    CHECK(server.Text(PodPath(pod), kPinned).empty());
  }
}

TEST_CASE_METHOD(FakeCluster, "A pod is not released on the last report of a disconnected node") {
  Annotate("placement", "require");
  Annotate("prewarm", "all");
  ReportPrewarm("a", WarmReport::DONE);
  Converge();
  Disconnect("a");
  AddWaitingPod("job");
  CHECK(Waits("job"));
}

TEST_CASE_METHOD(FakeCluster, "A claim that cannot be updated blocks no other claim or pod") {
  AddClaim("broken");
  server.BreakWritesTo(ClaimPath("broken"));
  Annotate("placement", "wait");
  ReportPrewarm("a", WarmReport::DONE);
  AddWaitingPod("job");
  CHECK(!Waits("job"));
  CHECK(StatusOf("state") == "Warm");
  CHECK(StatusOf("state", "broken").empty());
}

TEST_CASE_METHOD(FakeCluster, "A pod's datasets go to a node with room for them all") {
  AddClaim("more");
  for (const char* claim : {"data", "more"}) Annotate("placement", "wait", claim);
  ReportPrewarm("b", WarmReport::DONE, 150 * kMiB);
  AddWaitingPod("job", "", {"data", "more"});
  CHECK(Copies("more") == Names{"a"});
}

TEST_CASE_METHOD(FakeCluster, "A pod with several datasets gets them on one node") {
  AddClaim("more");
  for (const char* claim : {"data", "more"}) Annotate("placement", "wait", claim);
  ReportCached("b", 10 * kMiB);
  ReportCached("c", kMiB, 40 * kMiB, "more");
  AddWaitingPod("job", "", {"data", "more"});
  CHECK(Copies("data") == Names{"b"});
  CHECK(Copies("more") == Names{"b"});
  ReportPrewarm("b", WarmReport::DONE);
  CHECK(Waits("job"));
  ReportPrewarm("b", WarmReport::DONE, 40 * kMiB, "more");
  CHECK(!Waits("job"));
  CHECK(server.Text(PodPath("job"), kPinned).empty());
}

TEST_CASE_METHOD(FakeCluster, "A pod is not restricted to a warm node that another job fills") {
  Annotate("placement", "require");
  ReportPrewarm("a", WarmReport::DONE);
  server.Put(PodPath("stranger"), fmt::format(R"({{"spec": {{{} "nodeName": "a"}}}})", kWholeNode));
  const bool leaving = GENERATE(false, true);
  if (leaving) server.Put(PodPath("stranger"), R"({"metadata": {"deletionTimestamp": "now"}})");
  AddWaitingPod("job", kWholeNode);
  CHECK(!Waits("job"));
  CHECK(server.Text(PodPath("job"), kPinned).empty() == !leaving);
  CHECK(server.Events().back().starts_with("NotWarm: The pod is not restricted") == !leaving);
}

TEST_CASE_METHOD(FakeCluster, "A pod that was made before its claim is placed by that claim") {
  AddWaitingPod("job", "", {"late"});
  CHECK(Waits("job"));
  SECTION("if it is warmset's") {
    AddClaim("late");
    Annotate("placement", "require", "late");
    CHECK(Waits("job"));
    ReportPrewarm("a", WarmReport::DONE, kMiB, "late");
    CHECK(!Waits("job"));
    CHECK_THAT(server.Text(PodPath("job"), "/spec/affinity"),
               Contains(DatasetId("late")) && Contains(R"("NotIn","values":["b","c"])"));
    return;
  }
  SECTION("and is left alone if it is another driver's") {
    server.Put(ClaimPath("late"), R"({"spec": {"storageClassName": "other"}})");
  }
  SECTION("or does not come") { clock.Advance(kMissingClaimTimeout); }
  CHECK(!Waits("job"));
  CHECK(server.Text(PodPath("job"), "/spec/affinity").empty());
  CHECK(server.Events().empty());
}

TEST_CASE_METHOD(FakeCluster, "With no node, the leader makes the volume and releases the pod") {
  for (const char* name : {"a", "b", "c"}) {
    Disconnect(name);
    server.Delete(NodePath(name));
  }
  AddClaim("new", /*bound=*/false);
  Annotate("placement", "require", "new");
  AddWaitingPod("job", "", {"new"});
  clock.Advance(Leader::kNodeReportTimeout);
  REQUIRE(Eventually([&] {
    clock.Advance(absl::Seconds(3));
    leader->Step();
    return catalog->FindVolume("pvc-new").has_value();
  }));
  CHECK(catalog->FindVolume("pvc-new")->source == "s3://open/new");
  server.Put(ClaimPath("new"), R"({"spec": {"volumeName": "pvc-new"}})");
  CHECK(!Waits("job"));
}

}  // namespace
}  // namespace warmset::csi
