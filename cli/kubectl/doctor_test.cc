#include "cli/kubectl/doctor.h"

#include <catch2/catch.hpp>

#include "base/config/units.h"
#include "cli/kubectl/testing/test_cluster.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::kubectl {
namespace {

using Catch::Contains;
using Stage = PodView::Stage;
using test::Ok;

TEST_CASE("Doctor diagnoses problems with a claim") {
  CheckDiagnoses({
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
  CheckDiagnoses({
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
  CheckDiagnoses({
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
  CheckDiagnoses({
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
  CheckDiagnoses({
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
