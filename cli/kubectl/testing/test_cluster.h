#pragma once

#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "base/config/units.h"
#include "cli/kubectl/doctor.h"
#include "test/support.h"

namespace warmset::kubectl {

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
    pod().stage = PodView::Stage::kMounting;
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
    for (const Finding& finding : test::Ok(Diagnose(*this, target))) {
      std::string one = finding.reason;
      for (const std::string& subject : finding.subjects) one += " " + subject;
      all.push_back(finding.severity == Finding::Severity::kNote ? "(" + one + ")" : one);
    }
    return fmt::to_string(fmt::join(all, "; "));
  }
};

struct DoctorCase {
  const char* name;
  void (*inject)(TestCluster&);
  const char* expected;
  const char* fragment = "";  // In the first finding's cause or fix.
};

inline void CheckDiagnoses(const std::vector<DoctorCase>& cases) {
  for (const DoctorCase& one : cases) {
    INFO(one.name);
    TestCluster cluster;
    one.inject(cluster);
    CHECK(cluster.Summarize() == one.expected);
    const std::vector<Finding> findings = test::Ok(Diagnose(cluster, ""));
    if (!findings.empty())
      CHECK_THAT(findings[0].cause + findings[0].FixWithCommand(), Catch::Contains(one.fragment));
  }
}

}  // namespace warmset::kubectl
