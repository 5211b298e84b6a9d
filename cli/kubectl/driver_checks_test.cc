#include <catch2/catch.hpp>

#include "cli/kubectl/testing/test_cluster.h"

namespace warmset::kubectl {
namespace {

TEST_CASE("Doctor diagnoses problems with warmset itself") {
  CheckDiagnoses({
      {"not installed",
       [](TestCluster& c) {
         c.classes->clear();
         c.driver->clear();
       },
       "NotInstalled"},
      {"no controller", [](TestCluster& c) { c.Remove("controller"); }, "ControllerDown", "no pod"},
      {"a crashing controller",
       [](TestCluster& c) {
         c.driver->front().ready = false;
         c.driver->front().waiting_reason = "CrashLoopBackOff";
       },
       "ControllerDown", "controller-1 is not ready (CrashLoopBackOff)"},
      {"a frozen controller", [](TestCluster& c) { c.now += absl::Minutes(5); }, "ControllerDown",
       "has led"},
      {"no plugin under a pod",
       [](TestCluster& c) {
         c.Remove("plugin", "a");
         c.MountFails("not found in the list of registered CSI drivers");
       },
       "NoDriver node/a", "not running on a"},
      {"a plugin that has started since the failure",
       [](TestCluster& c) { c.MountFails("not found in the list of registered CSI drivers"); },
       "(Mounting pod/job)"},
      {"a node that is left out",
       [](TestCluster& c) {
         c.Remove("plugin", "b");
         c.Remove("sidecar", "b");
       },
       "(NoDriver node/b)"},
      {"no sidecar", [](TestCluster& c) { c.Remove("sidecar", "b"); }, "NoSidecar node/b"},
      {"a disk fault that both node and claim report",
       [](TestCluster& c) {
         c.nodes->front().fault = c.claim().detail.disk_faults["a"] = "/ssd: EIO";
       },
       "DiskFault node/a", "/ssd: EIO"},
      {"no cache where it matters", [](TestCluster& c) { c.nodes->front().capacity_bytes = 0; },
       "NoCache node/a"},
      {"no cache on an idle node", [](TestCluster& c) { c.nodes->back().capacity_bytes = 0; }, ""},
      {"no cache anywhere",
       [](TestCluster& c) {
         c.pods->clear();
         c.nodes->front().capacity_bytes = c.nodes->back().capacity_bytes = 0;
       },
       "NoCache node/a node/b"},
  });
}

TEST_CASE("Doctor diagnoses what a managed cluster does to warmset") {
  CheckDiagnoses({
      {"a firewall before the webhook", [](TestCluster& c) { c.webhook_answers = false; },
       "WebhookDown", "webhookPort"},
      {"a frozen controller",
       [](TestCluster& c) {
         c.webhook_answers = false;
         c.leases = {{c.now - absl::Seconds(30)}};
       },
       "ControllerDown", "has led since"},
      {"no CSIDriver", [](TestCluster& c) { c.csi_drivers.emplace(); }, "IncompleteInstall",
       "CSIDriver"},
      {"Pod Security",
       [](TestCluster& c) {
         c.Remove("plugin", "b");
         c.Remove("sidecar", "b");
         c.RefusePodsOf("warmset-plugin", "violates PodSecurity");
       },
       "PodsRefused node/b; (NoDriver node/b)", "enforce=privileged"},
      {"a new controller that a quota refuses",
       [](TestCluster& c) {
         c.RefusePodsOf("warmset-controller-7d4b9", "exceeded quota");
         c.workloads->front().lacks_pods = true;
       },
       "PodsRefused", "exceeded quota"},
      {"a refusal that is over", [](TestCluster& c) { c.RefusePodsOf("warmset-sidecar", "x"); },
       ""},
      {"a refusal that a newer pod has outdated",
       [](TestCluster& c) {
         c.RefusePodsOf("warmset-controller-7d4b9", "exceeded quota");
         c.workloads->front().lacks_pods = true;
         for (PodView& pod : *c.driver) pod.created = c.now + absl::Seconds(1);
       },
       ""},
      {"no DaemonSet", [](TestCluster& c) { c.workloads->pop_back(); }, "IncompleteInstall",
       "DaemonSet warmset-sidecar"},
      {"a start-up taint that nothing will remove",
       [](TestCluster& c) {
         c.Remove("plugin", "b");
         c.Remove("sidecar", "b");
         c.nodes->back().scheduling.taints = {{.key = "warmset.io/not-ready"}};
       },
       "StartupTaint node/b; (NoDriver node/b)", "remove the taint"},
      {"a new sidecar that does not fit",
       [](TestCluster& c) {
         c.driver->push_back({.waiting_reason = "Insufficient cpu", .component = "sidecar"});
       },
       "RolloutStuck", "Insufficient cpu"},
      {"a silent node", [](TestCluster& c) { c.nodes->front().disconnected_since = "then"; },
       "NotReporting node/a"},
      {"a node that is down", [](TestCluster& c) { c.nodes->front().down = true; },
       "NodeDown node/a"},
  });
}

}  // namespace
}  // namespace warmset::kubectl
