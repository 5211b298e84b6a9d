#include "cli/kubectl/doctor.h"

#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "base/config/units.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::kubectl {
namespace {

using Catch::Contains;
using Stage = PodView::Stage;
using test::Ok;

// A healthy cluster: the pod "job" runs on node a, which has all of the claim "data" cached.
struct TestCluster : ClusterView {
  TestCluster() {
    now = absl::FromUnixSeconds(1'800'000'000);
    claims.push_back({kube::Claim{.ref = {"team", "data", "claim-uid"},
                                  .options = {{"source", "s3://bucket/"}, {"secret", "keys"}},
                                  .storage_class = "warmset",
                                  .requested_bytes = 200 * kMiB,
                                  .volume_name = "pvc-1"}});
    claim().ours = true;
    claim().state = "Cold";
    claim().detail = {.node_label = "label",
                      .bytes = 100 * kMiB,
                      .nodes = 1,
                      .cached_bytes = {{"a", 100 * kMiB}}};
    pods.emplace().push_back(
        {kube::Pod{.ref = {"team", "job", "pod-uid"}, .node = "a", .claims = {"data"}}});
    driver.emplace();
    AddDriverPod("controller").ref.name = "controller-1";
    nodes.emplace();
    for (const char* name : {"a", "b"}) {
      NodeView& node = nodes->emplace_back();
      node.name = name;
      node.room_bytes = node.capacity_bytes = kGiB;
      for (const char* part : {"plugin", "sidecar"}) AddDriverPod(part).node = name;
    }
    warnings.emplace();
    classes = {{"warmset", "csi.warmset.io"}, {"standard", "example.com/disk"}};
    leases = {{now}};
    workloads = {{"warmset-controller"}, {"warmset-plugin"}, {"warmset-sidecar"}};
  }

  ClaimView& claim() { return claims.front(); }
  PodView& pod() { return pods->front(); }

  PodView& AddDriverPod(const char* component) {
    return driver->emplace_back(PodView{.ready = true, .component = component});
  }
  void SetState(const char* state, const char* message) {
    claim().state = state;
    claim().message = message;
  }
  void Fails(Reason reason, const char* message) {
    SetState("Failed", message);
    claim().detail.reason = reason;
  }
  void NodeFails(Reason reason, const char* fault) {
    claim().detail.volume_faults["a"] = fault;
    claim().detail.volume_fault_reasons["a"] = reason;
  }
  void MountFails(const std::string& fragment) {
    pod().stage = Stage::kMounting;
    warnings->push_back({"pod-uid", "FailedMount",
                         "MountDevice failed for volume \"pvc-1\" : code = X desc = " + fragment,
                         now});
  }
  void Remove(std::string_view component, std::string_view node = "") {
    std::erase_if(*driver,
                  [&](const PodView& p) { return p.component == component && p.node == node; });
  }
  void RefusePodsOf(const char* owner, const char* why) {
    refused_pods = {
        {.reason = "FailedCreate", .message = why, .last_seen = now, .object_name = owner}};
  }
  // The pods "job" and "twin" then share a volume, and the Events are on "twin".
  void UseInlineVolume(const char* event, Reason reason = Reason::kNone) {
    claims.clear();
    pod().claims.clear();
    pod().inline_volumes = {{"data", "csi.warmset.io", {{"source", "s3://bucket/"}}}};
    pods->push_back(pod());
    pods->back().ref = {"team", "twin", "twin-uid"};
    pods->back().node = "b";
    warnings = {{"twin-uid", event, "on a: it failed", now, "a", "twin", reason}};
  }
  void SeeOnlyTheNamespace() {
    workloads.reset();
    nodes.reset();
    driver.reset();
    classes.reset();
    leases.reset();
  }

  // Such as "NoDriver node/a; (ColdNode pod/job)". Notes are in brackets.
  std::string Summarize(std::string_view target = "") const {
    std::vector<std::string> all;
    for (const Finding& finding : Ok(Diagnose(*this, target))) {
      std::string one = finding.reason;
      for (const std::string& subject : finding.subjects) one += " " + subject;
      all.push_back(finding.severity == Finding::Severity::kNote ? "(" + one + ")" : one);
    }
    return fmt::to_string(fmt::join(all, "; "));
  }
};

struct Case {
  const char* name;
  void (*inject)(TestCluster&);
  const char* expected;
  const char* fragment = "";  // In the first finding's cause or fix.
};

void Run(const std::vector<Case>& cases) {
  for (const Case& one : cases) {
    INFO(one.name);
    TestCluster cluster;
    one.inject(cluster);
    CHECK(cluster.Summarize() == one.expected);
    const std::vector<Finding> findings = Ok(Diagnose(cluster, ""));
    if (!findings.empty())
      CHECK_THAT(findings[0].cause + findings[0].FixWithCommand(), Contains(one.fragment));
  }
}

TEST_CASE("Doctor diagnoses problems with a claim") {
  Run({
      {"none", [](TestCluster&) {}, ""},
      {"wrong credentials",
       [](TestCluster& c) {
         c.Fails(Reason::kWrongSecret, "the key (AWS_SECRET_ACCESS_KEY) is wrong");
       },
       "WrongSecret pvc/data", "in the Secret keys, in namespace team"},
      {"no credentials",
       [](TestCluster& c) {
         c.claim().options.erase("secret");
         c.Fails(Reason::kWrongSecret, "cannot list s3://bucket: access is denied");
       },
       "WrongSecret pvc/data", "names no Secret"},
      {"a cloud identity that is refused",
       [](TestCluster& c) {
         c.claim().options = {{"source", "s3://bucket/"}, {"service-account", "trainer"}};
         c.Fails(Reason::kWrongSecret, "access is denied");
       },
       "WrongSecret pvc/data", "the service account trainer"},
      {"the credentials of a static volume",
       [](TestCluster& c) {
         c.claim().options.clear();
         c.Fails(Reason::kWrongSecret, "access is denied");
       },
       "WrongSecret pvc/data", "the PersistentVolume pvc-1"},
      {"no bucket",
       [](TestCluster& c) {
         c.Fails(Reason::kMissingSource, "cannot list x: there is no bucket \"x\"");
       },
       "MissingSource pvc/data", "make a new one"},
      {"no directory",
       [](TestCluster& c) { c.Fails(Reason::kMissingSource, "there is nothing at \"/mnt/x\""); },
       "MissingSource pvc/data"},
      {"no share",
       [](TestCluster& c) {
         c.Fails(Reason::kShareNotMounted,
                 "there is nothing at \"/mnt\"; is the share mounted on this node?");
       },
       "OriginFault pvc/data", "Mount the share"},
      {"globs", [](TestCluster& c) { c.Fails(Reason::kNoMatch, "no file matches \"x\""); },
       "NoMatch pvc/data"},
      {"an outage",
       [](TestCluster& c) { c.NodeFails(Reason::kOriginFault, "cannot read 9 bytes"); },
       "OriginFault pvc/data", "On a: cannot read"},
      {"a misspelt annotation",
       [](TestCluster& c) {
         c.claim().options["prewram"] = "all";
         c.claim().state = "";
       },
       "InvalidClaim pvc/data", "did you mean \"prewarm\""},
      {"an option of a newer release", [](TestCluster& c) { c.claim().options["new"] = "1"; }, ""},
      {"an origin that is not granted",
       [](TestCluster& c) {
         c.SetState("Failed", "no origin covers it");
         c.claim().detail = {};
       },
       "InvalidClaim pvc/data", "no origin covers it"},
      {"another class", [](TestCluster& c) { c.claim().storage_class = "standard"; },
       "WrongClass pvc/data", "standard"},
      {"too small", [](TestCluster& c) { c.claim().requested_bytes = 50 * kMiB; },
       "ClaimTooSmall pvc/data", R"("storage":"111Mi")"},
      {"large enough for its globs",
       [](TestCluster& c) {
         c.claim().requested_bytes = 50 * kMiB;
         c.claim().detail.prewarm.bytes_per_copy = 10 * kMiB;
       },
       ""},
      {"small, but spread",
       [](TestCluster& c) {
         c.claim().requested_bytes = 60 * kMiB;
         c.claim().detail.prewarm.spread_over = 2;
       },
       "(ClaimTooSmall pvc/data)"},
      {"a small quota", [](TestCluster& c) { c.claim().detail.quota_bytes = 50 * kMiB; },
       "ClaimTooSmall pvc/data", "raise the quota's cachePerNode"},
      {"full nodes",
       [](TestCluster& c) {
         c.SetState("Partial", "a cannot hold it");
         c.claim().detail.prewarm = {.copies = 1, .bytes_per_copy = 9, .loaded_bytes = 5};
       },
       "NoRoom pvc/data", "evict --all"},
      {"too few nodes",
       [](TestCluster& c) {
         c.SetState("Partial", "Only 2 of 3 copies");
         c.claim().detail.prewarm = {.copies = 2, .bytes_per_copy = 9, .loaded_bytes = 18};
       },
       "NoRoom pvc/data", "as the message says"},
      {"never used",
       [](TestCluster& c) {
         c.pods->clear();
         c.claim().detail = {};
       },
       "(Untried pvc/data)", "kubectl warmset prewarm data -n team metadata --wait"},
      {"a Secret that was missing recently",
       [](TestCluster& c) {
         c.warnings = {{"claim-uid", "InvalidSecret", "no Secret \"keys\"", c.now}};
       },
       "(WrongSecret pvc/data)"},
      {"a Secret that was missing long ago",
       [](TestCluster& c) {
         c.warnings = {{"claim-uid", "InvalidSecret", "", c.now - absl::Hours(1)}};
       },
       ""},
  });
}

TEST_CASE("Doctor diagnoses why a pod is slow or pending") {
  Run({
      {"a cold node", [](TestCluster& c) { c.pod().node = "b"; }, "(ColdNode pod/job)",
       "b holds 0% of data. The rest comes from other nodes"},
      {"a node that can never be warm",
       [](TestCluster& c) {
         c.pod().node = "b";
         c.claim().requested_bytes = kMiB;
       },
       "ClaimTooSmall pvc/data"},
      {"a refused mount",
       [](TestCluster& c) { c.MountFails("WrongSecret: there is no Secret \"keys\""); },
       "WrongSecret pod/job", "there is no Secret"},
      {"the latest refusal counts",
       [](TestCluster& c) {
         c.MountFails("MissingSource: there is no bucket");
         c.now -= absl::Seconds(1);
         c.MountFails("WrongSecret: access is denied");
       },
       "MissingSource pod/job"},
      {"one problem that two Events report",
       [](TestCluster& c) {
         c.warnings = {{"claim-uid", "InvalidSecret", "no Secret \"keys\"", c.now}};
         c.MountFails("WrongSecret: access is denied (request 2)");
       },
       "WrongSecret pvc/data pod/job", "request 2"},
      {"a refusal that is over",
       [](TestCluster& c) {
         c.MountFails("WrongSecret: access is denied");
         c.pod().stage = Stage::kRunning;
       },
       ""},
      {"another volume's refusal",
       [](TestCluster& c) {
         c.MountFails("WrongSecret: access is denied");
         c.claim().volume_name = "pvc-2";
       },
       "(Mounting pod/job)"},
      {"an unknown message", [](TestCluster& c) { c.MountFails("oops"); }, "MountFailed pod/job",
       "oops"},
      {"a gate", [](TestCluster& c) { c.pod().stage = Stage::kGated; }, "(Waiting pod/job)"},
      {"no node",
       [](TestCluster& c) {
         c.pod().stage = Stage::kUnscheduled;
         c.pod().waiting_reason = "Insufficient cpu";
       },
       "Unschedulable pod/job", "Insufficient cpu"},
      {"a queue's gate",
       [](TestCluster& c) {
         c.pod().stage = Stage::kUnscheduled;
         c.pod().waiting_reason = "Scheduling is blocked due to non-empty scheduling gates";
         c.pod().other_gate = "kueue.x-k8s.io/admission";
       },
       "(NotWarmset pod/job)", "kueue.x-k8s.io/admission"},
      {"an image that cannot be pulled",
       [](TestCluster& c) {
         c.pod().stage = Stage::kStarting;
         c.pod().waiting_reason = "ErrImagePull";
       },
       "NotWarmset pod/job", "ErrImagePull"},
      {"a second claim", [](TestCluster& c) { c.pod().claims.emplace_back("absent"); },
       "MissingClaim pod/job", "no claim absent"},
      {"an aborted mount",
       [](TestCluster& c) { c.warnings = {{"claim-uid", "MountAborted", "aborted", c.now, "a"}}; },
       "MountAborted pod/job", "Delete the pod"},
      {"an aborted mount whose Event has no node",
       [](TestCluster& c) { c.warnings = {{"claim-uid", "MountAborted", "aborted", c.now, ""}}; },
       "MountAborted pod/job", "If the pod runs on that node"},
      {"an aborted mount on another node",
       [](TestCluster& c) {
         c.warnings = {{"claim-uid", "MountAborted", "on a: aborted", c.now, "b"}};
       },
       ""},
      {"no node with the driver",
       [](TestCluster& c) {
         c.pod().stage = Stage::kUnscheduled;
         c.pod().waiting_reason = "2 node(s) didn't match PersistentVolume's node affinity";
       },
       "NoDriver pod/job"},
      {"a note that pods share appears once, after the problems",
       [](TestCluster& c) {
         c.pod().node = "b";
         c.pods->push_back(c.pod());
         c.pod().ref.name = "twin";
         c.nodes->front().fault = "EIO";
       },
       "DiskFault node/a; (ColdNode pod/twin pod/job)"},
  });
}

TEST_CASE("Doctor knows an inline volume by the Events of any pod that shares it") {
  Run({
      {"an aborted mount", [](TestCluster& c) { c.UseInlineVolume("MountAborted"); },
       "MountAborted pod/job", "Delete the pod"},
      {"no credentials",
       [](TestCluster& c) { c.UseInlineVolume("VolumeFault", Reason::kWrongSecret); },
       "WrongSecret pod/job", "nodePublishSecretRef"},
      {"no bucket",
       [](TestCluster& c) { c.UseInlineVolume("VolumeFault", Reason::kMissingSource); },
       "MissingSource pod/job", "in the pod's volume"},
      {"a fault that is over",
       [](TestCluster& c) {
         c.UseInlineVolume("VolumeFault");
         c.recoveries = {{"pod-uid", "VolumeRecovered", "", c.now, "a"}};
       },
       ""},
      {"a fault that came back",
       [](TestCluster& c) {
         c.UseInlineVolume("VolumeFault");
         c.recoveries = {{"pod-uid", "VolumeRecovered", "", c.now - absl::Seconds(1), "a"}};
       },
       "VolumeFault pod/job"},
      {"another volume's fault",
       [](TestCluster& c) {
         c.UseInlineVolume("VolumeFault");
         c.pod().inline_volumes[0].secret = "other";
       },
       ""},
  });
}

TEST_CASE("Doctor names unsent and set-aside files") {
  Run({
      {"an open log",
       [](TestCluster& c) {
         c.claim().detail.unsent = {
             .files = 2, .bytes = kMiB, .since = c.now - absl::Minutes(5), .nodes = {"a"}};
       },
       "(UnsentFiles pvc/data)", "1 MiB in 2 files on a, waiting for up to 5m"},
      {"stalled files that hold up a pod, and that their node reports too",
       [](TestCluster& c) {
         c.claim().detail.unsent = {.files = 2, .nodes = {"a"}, .stalled_nodes = {"a"}};
         c.nodes->front().unsent_volumes = {"pvc-1"};
         c.pod().stage = Stage::kFinished;
         c.pod().deleting = true;
       },
       "UnsentFiles pvc/data pod/job", "run a pod that uses the claim on that node"},
      {"files of a deleted claim",
       [](TestCluster& c) { c.nodes->back().unsent_volumes = {"pvc-2"}; }, "UnsentFiles node/b",
       "pvc-2"},
      {"a count of set-aside files", [](TestCluster& c) { c.claim().detail.set_aside_files = 3; },
       "(SetAside pvc/data)", ".warmset-recovered/"},
      {"their Event",
       [](TestCluster& c) { c.warnings = {{"claim-uid", "FileSetAside", "x/model.pt", c.now}}; },
       "(SetAside pvc/data)", "x/model.pt"},
  });
}

TEST_CASE("Doctor diagnoses problems with warmset itself") {
  Run({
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
  Run({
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

TEST_CASE_METHOD(TestCluster, "Doctor works with access to only one namespace") {
  SeeOnlyTheNamespace();
  CHECK(Summarize().empty());
  std::string expected;
  SECTION("a disk") {
    claim().detail.disk_faults["a"] = "EIO";
    expected = "DiskFault node/a";
  }
  SECTION("no plugin") {
    MountFails("not found in the list of registered CSI drivers");
    expected = "NoDriver pod/job";
  }
  SECTION("no controller") {
    claim().state = "";
    claim().created = now;
    CHECK(Summarize().empty());
    now += absl::Minutes(1);
    expected = "ControllerDown pvc/data";
  }
  CHECK(Summarize() == expected);
}

TEST_CASE_METHOD(TestCluster, "A finding depends on the reason, whatever the message says") {
  SeeOnlyTheNamespace();
  const char* text =
      GENERATE(as<const char*>(), "x", "access is denied", "there is no bucket", "NoMatch: x");
  const auto row = GENERATE(table<Reason, std::string>({
      {Reason::kWrongSecret, "WrongSecret"},
      {Reason::kMissingSource, "MissingSource"},
      {Reason::kShareNotMounted, "OriginFault"},
      {Reason::kThrottled, "OriginFault"},
      {Reason::kNoSidecar, "NoSidecar"},
      {Reason::kControllerDown, "ControllerDown"},
  }));
  const Reason reason = std::get<Reason>(row);
  std::string subject = "pvc/data";
  SECTION("of a prewarm") { Fails(reason, text); }
  SECTION("of a node") { NodeFails(reason, text); }
  SECTION("of a mount") {
    MountFails(ReasonedMessage{reason, text}.ToString());
    subject = "pod/job";
    CHECK(Ok(Diagnose(*this, "")).at(0).cause == text);
  }
  CHECK(Summarize() == std::get<std::string>(row) + " " + subject);
}

TEST_CASE("For an unknown reason, doctor names the operation that failed") {
  Run({
      {"a prewarm", [](TestCluster& c) { c.SetState("Failed", "access is denied"); },
       "PrewarmFailed pvc/data", "access is denied"},
      {"a node", [](TestCluster& c) { c.claim().detail.volume_faults["a"] = "access is denied"; },
       "VolumeFault pvc/data"},
      {"a mount", [](TestCluster& c) { c.MountFails("FromANewerRelease: access is denied"); },
       "MountFailed pod/job", "FromANewerRelease: access is denied"},
      {"a claim that is not accepted",
       [](TestCluster& c) {
         c.claim().detail = {};
         c.Fails(Reason::kInvalidClaim, "x");
       },
       "InvalidClaim pvc/data"},
  });
}

TEST_CASE_METHOD(TestCluster, "A target limits the diagnosis to related objects") {
  pods->push_back({kube::Pod{.ref = {"team", "web"}, .node = "b"}});
  nodes->back().fault = "EIO";
  claim().requested_bytes = kMiB;
  CHECK(Summarize() == "ClaimTooSmall pvc/data; DiskFault node/b");
  for (const char* target : {"job", "pod/job", "data", "pvc/data"}) {
    CHECK(Summarize(target) == "ClaimTooSmall pvc/data");
  }
  CHECK(Summarize("web") == "(NotWarmset pod/web)");
  CHECK_THAT(test::Refusal(Diagnose(*this, "pod/data"), Code::kNotFound), Contains("pod/data"));
}

}  // namespace
}  // namespace warmset::kubectl
