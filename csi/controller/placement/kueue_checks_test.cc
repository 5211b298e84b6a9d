#include "csi/controller/placement/kueue_checks.h"

#include <nlohmann/json.hpp>

#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

struct QueuedJob : FakeCluster {
  static constexpr char kCheck[] = "/apis/kueue.x-k8s.io/v1beta2/admissionchecks/warmset";
  static constexpr char kWorkload[] = "/apis/kueue.x-k8s.io/v1beta2/namespaces/team/workloads/job";

  QueuedJob() {
    server.Put(kCheck, R"({"spec": {"controllerName": "warmset.io/data-ready"}})");
    server.Put(kWorkload, fmt::format(R"({{"metadata": {{"creationTimestamp": "{}"}},
        "spec": {{"podSets": [{{"name": "main", "template": {{"spec": {{"volumes":
            [{{"persistentVolumeClaim": {{"claimName": "data"}}}}]}}}}}}]}}}})",
                                      kube::FormatTimestamp(clock.Now())));
    kueue = true;
    ElectNewLeader();
  }

  // Reserves quota as Kueue does, and returns the state that warmset gives its check.
  std::string Ask() {
    server.Put(kWorkload,
               R"({"status": {"conditions": [{"type": "QuotaReserved", "status": "True"}],
        "admissionChecks": [{"name": "warmset", "state": "Pending"}, {"name": "other", "state": "Pending"}]}})");
    Converge();
    CHECK(server.Text(kWorkload, "/status/admissionChecks/1/state") == "Pending");
    return server.Text(kWorkload, "/status/admissionChecks/0/state");
  }
};

TEST_CASE_METHOD(QueuedJob, "A job that waits for no data passes the check at once") {
  CHECK(Ask() == "Ready");
  CHECK(server.Text(kCheck, "/status/conditions/0/type") == "Active");
  CHECK(Copies().empty());
}

TEST_CASE_METHOD(QueuedJob, "A job gives its quota back for as long as its data is loading") {
  const auto [key, value] =
      GENERATE(table<std::string, std::string>({{"prewarm", "all"}, {"placement", "wait"}}));
  Annotate(key, value);
  CHECK(Ask() == "Retry");
  CHECK(Copies() == Names{"a"});
  CHECK(Ask() == "Retry");
  SECTION("until it is warm") { ReportPrewarm("a", WarmReport::DONE); }
  SECTION("or fails") { ReportPrewarm("a", WarmReport::FAILED); }
  SECTION("or its wait-timeout passes") { clock.Advance(absl::Hours(1)); }
  CHECK(Ask() == "Ready");
}

TEST_CASE_METHOD(QueuedJob, "A job that is sent back is evicted, and can then be queued again") {
  Annotate("prewarm", "all");
  REQUIRE(Ask() == "Retry");
  CHECK(server.Text(kWorkload, "/status/conditions/1/type") == "Evicted");
  server.Put(kWorkload,
             R"({"status": {"conditions": [{"type": "QuotaReserved", "status": "False"}]}})");
  Converge();
  CHECK(server.Text(kWorkload, "/status/admissionChecks/0/state") == "Pending");
}

TEST_CASE_METHOD(QueuedJob, "A queued job takes no node from the pods of an admitted one") {
  server.Put(kWorkload, fmt::format(R"({{"spec": {{"podSets": [{{"template": {{"spec": {{{}
      "volumes": [{{"persistentVolumeClaim": {{"claimName": "data"}}}}]}}}}}}]}}}})",
                                    kWholeNode));
  Annotate("placement", "wait");
  ReportCached("a", 0);
  REQUIRE(Ask() == "Retry");
  for (const char* pod : {"p1", "p2", "p3"}) AddWaitingPod(pod, kWholeNode);
  for (const char* pod : {"p1", "p2", "p3"}) CHECK(Waits(pod));
}

TEST_CASE("A workload's claims are those that exist before its pods") {
  const kube::Workload workload = kube::Workload::Parse(kube::Json::parse(R"({"spec": {"podSets":
      [{"template": {"metadata": {"name": "train"}, "spec": {"volumes": [
          {"name": "scratch", "ephemeral": {}},
          {"persistentVolumeClaim": {"claimName": "train-data"}}]}}}]}})"));
  REQUIRE(workload.pods.size() == 1);
  CHECK(workload.pods[0].claims == std::vector<std::string>{"train-data"});
}

}  // namespace
}  // namespace warmset::csi
