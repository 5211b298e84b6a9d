#include "csi/controller/placement/node_updater.h"

#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

TEST_CASE_METHOD(FakeCluster,
                 "In a large cluster, a rising label waits, and a complete one does not") {
  for (int n = 0; n < 97; ++n) {
    const std::string name = fmt::format("n{}", n);
    server.Put(NodePath(name), "{}");
    node_states.StreamOpened(name);
    reports[name];
  }
  const absl::Duration interval = 100 * NodeUpdater::kIntervalPerNode;
  Converge();
  clock.Advance(interval);
  ReportCached("a", 10, 100);
  CHECK(Warmth("a") == "10");
  ReportCached("a", 50, 100);
  CHECK(Warmth("a") == "10");

  std::string label;
  SECTION("until the interval has passed") {
    clock.Advance(interval);
    label = "50";
  }
  SECTION("or a prewarm completes") {
    ReportPrewarm("a", WarmReport::DONE);
    label = "100";
  }
  SECTION("or the data is gone") { ReportCached("a", 0, 100); }
  CHECK(Warmth("a") == label);
}

TEST_CASE_METHOD(FakeCluster,
                 "A start-up taint goes once the node reports and kubelet has the plugin") {
  server.Put(NodePath("new"), R"({"spec": {"taints": [
      {"key": "warmset.io/not-ready", "effect": "NoSchedule"}, {"key": "gpu", "effect": "NoSchedule"}]}})");
  const auto taints = [&] {
    Converge();
    return server.Text(NodePath("new"), "/spec/taints");
  };
  CHECK_THAT(taints(), Contains("not-ready"));
  node_states.StreamOpened("new");
  reports["new"];
  CHECK_THAT(taints(), Contains("not-ready"));
  server.Put(NodePath("new"), R"({"metadata": {"labels": {"topology.warmset.io/node": "new"}}})");
  CHECK(taints() == R"([{"effect":"NoSchedule","key":"gpu"}])");
}

TEST_CASE_METHOD(FakeCluster, "A node shows that it is disconnected, unless that is brief") {
  const auto since = [&] {
    Converge();
    return server.Text(NodePath("a"), "/metadata/annotations/status.warmset.io~1disconnected");
  };
  Converge();
  const node::NodeReport report = reports["a"];
  const std::string now = kube::FormatTimestamp(clock.Now());
  Disconnect("a");
  CHECK(since().empty());
  clock.Advance(absl::Seconds(10));
  CHECK(since() == now);
  node_states.StreamOpened("a");
  reports["a"] = report;
  CHECK(since().empty());
}

}  // namespace
}  // namespace warmset::csi
