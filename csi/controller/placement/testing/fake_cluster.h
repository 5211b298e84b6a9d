#pragma once

// A Leader with a fake API server, and node reports that the test writes.

#include <catch2/catch.hpp>

#include "base/config/units.h"
#include "csi/controller/placement/leader.h"
#include "csi/controller/provision/provisioner.h"
#include "csi/kube/testing/fake_server.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {

using Catch::Contains;
using node::WarmReport;
using test::Eventually;
using test::Ok;
using Names = std::vector<std::string>;

inline constexpr absl::Duration kGrace = absl::Minutes(2);
inline constexpr char kPinned[] =
    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

inline constexpr char kWholeNode[] =
    R"("containers": [{"resources": {"requests": {"gpu": "1"}}}],)";

inline std::string NodePath(const std::string& name) { return "/api/v1/nodes/" + name; }
inline std::string PodPath(const std::string& name) {
  return "/api/v1/namespaces/team/pods/" + name;
}
inline std::string ClaimPath(const std::string& name) {
  return "/api/v1/namespaces/team/persistentvolumeclaims/" + name;
}

// Nodes a, b and c, with 1 GPU and 300, 200 and 100 MiB of cache, and a claim "data" of 150 MiB.
struct FakeCluster {
  FakeCluster() {
    server.Put("/apis/storage.k8s.io/v1/storageclasses/warmset",
               R"({"provisioner": "csi.warmset.io"})");
    for (std::uint64_t size = 300; const char* name : {"a", "b", "c"}) {
      server.Put(NodePath(name), fmt::format(R"({{"metadata": {{"labels":
          {{"kubernetes.io/hostname": "{0}", "topology.warmset.io/node": "{0}"}}}},
          "status": {{"allocatable": {{"pods": "110", "cpu": "2", "gpu": "1"}}}}}})",
                                             name));
      reports[name].add_disks()->set_capacity_bytes(size * kMiB);
      node_states.StreamOpened(name);
      size -= 100;
    }
    AddClaim("data");
    catalog.emplace(server.api(), clock, events, config, "system");
    ElectNewLeader();
  }

  void SetQuota(const std::string& fields) {
    config.quotas = Ok(ParseConfig("quotas: [{namespaces: team, " + fields + "}]")).quotas;
    leader.reset();
    catalog.emplace(server.api(), clock, events, config, "system");
    ElectNewLeader();
  }

  void ElectNewLeader() {
    leader.reset();
    leader.emplace(
        server.api(), *catalog, node_states, events, clock,
        Leader::Options{.node_grace = kGrace,
                        .on_new_orders = [](const auto&) {},
                        .provision_without_node =
                            [this](const kube::ObjectRef& claim) {
                              return Provisioner(server.api(), *catalog).CreateWithoutNode(claim);
                            },
                        .answers_kueue = kueue});
  }

  void AddClaim(const std::string& name, bool bound = true) {
    server.Put(ClaimPath(name), fmt::format(R"({{"metadata": {{"uid": "{0}",
        "annotations": {{"warmset.io/source": "s3://open/{0}"}}}},
        "spec": {{"storageClassName": "warmset", "volumeName": "{1}"}}}})",
                                            name, bound ? name : ""));
    if (!bound) return;
    server.Put("/api/v1/persistentvolumes/" + name, fmt::format(R"({{"spec": {{
        "capacity": {{"storage": "150Mi"}},
        "claimRef": {{"namespace": "team", "name": "{0}", "uid": "{0}"}},
        "csi": {{"driver": "csi.warmset.io", "volumeAttributes":
            {{"format": "1", "namespace": "team", "source": "s3://open/{0}"}}}}}}}})",
                                                                name));
  }

  void Annotate(const std::string& key, const std::string& value,
                const std::string& claim = "data") {
    server.Put(
        ClaimPath(claim),
        fmt::format(R"({{"metadata": {{"annotations": {{"warmset.io/{}": "{}"}}}}}})", key, value));
  }

  // `spec` has additional fields of the pod's spec, each followed by a comma.
  void AddWaitingPod(const std::string& name, const std::string& spec = "",
                     const Names& claims = {"data"}) {
    std::string volumes;
    for (const std::string& claim : claims) {
      volumes += fmt::format(R"({{"persistentVolumeClaim": {{"claimName": "{}"}}}},)", claim);
    }
    server.Put(PodPath(name),
               fmt::format(R"({{"metadata": {{"creationTimestamp": "{}"}},
        "status": {{"phase": "Pending"}}, "spec": {{{} "volumes": [{} {{}}],
        "schedulingGates": [{{"name": "warmset.io/wait"}}, {{"name": "theirs"}}]}}}})",
                           absl::FormatTime(absl::RFC3339_sec, clock.Now(), absl::UTCTimeZone()),
                           spec, volumes));
  }

  std::string DatasetId(const std::string& claim) const {
    return Ok(ResolveDataset(config, "team", {{"source", "s3://open/" + claim}})).id;
  }

  // Makes node `name` report that it caches `cached` of the dataset's `bytes`.
  node::VolumeReport& ReportCached(const std::string& name, std::uint64_t cached,
                                   std::uint64_t bytes = 80 * kMiB,
                                   const std::string& claim = "data") {
    auto& volumes = *reports[name].mutable_volumes();
    const auto found = std::ranges::find(volumes, claim, &node::VolumeReport::id);
    node::VolumeReport& volume = found == volumes.end() ? *volumes.Add() : *found;
    volume.set_id(claim);
    volume.set_dataset_id(DatasetId(claim));
    volume.set_open(true);
    volume.set_listed_at_unix_seconds(1);
    volume.set_bytes(bytes);
    volume.set_cached_bytes(cached);
    return volume;
  }

  WarmReport& ReportPrewarm(const std::string& name, WarmReport::State state,
                            std::uint64_t bytes = 80 * kMiB, const std::string& claim = "data") {
    const std::uint64_t cached = state == WarmReport::DONE ? bytes : 0;
    WarmReport& warm = *ReportCached(name, cached, bytes, claim).mutable_warm();
    warm.set_selection("all");
    warm.set_budget_bytes(150 * kMiB);
    warm.set_state(state);
    warm.set_cause("the cause");
    warm.set_files(1);
    warm.set_bytes(bytes);
    warm.set_cached_bytes(cached);
    return warm;
  }

  // Turns a report of DONE into one for a selection that also names a missing file.
  static void AddMissingName(WarmReport& warm) {
    warm.set_state(WarmReport::FAILED);
    warm.set_reason(ReasonName(Reason::kNoMatch));
  }

  // Steps the leader until it has seen every change in the API server, its own writes included, and
  // has nothing more to write.
  void Converge() {
    for (const auto& [name, report] : reports) {
      node_states.SetReport(name, std::make_shared<node::NodeReport>(report));
    }
    std::size_t writes = 0;
    int rounds = 0;
    do {
      REQUIRE(++rounds < 10);
      writes = server.Writes();
      REQUIRE(Eventually([&] { return server.CaughtUpWatches() == (kueue ? 7 : 5); }));
      clock.Advance(absl::Seconds(3));
      leader->Step();
    } while (server.Writes() != writes);
  }

  Names Copies(const std::string& claim = "data") {
    Converge();
    Names names;
    for (const char* name : {"a", "b", "c"}) {
      if (node_states.OrdersFor(name).value_or(NodeStateTable::Orders()).contains(claim)) {
        names.emplace_back(name);
      }
    }
    return names;
  }

  std::string StatusOf(const std::string& key, const std::string& claim = "data") {
    Converge();
    return server.Text(ClaimPath(claim), "/metadata/annotations/status.warmset.io~1" + key);
  }

  std::string Warmth(const std::string& name) {
    Converge();
    return server.Text(NodePath(name), "/metadata/labels/warm.warmset.io~1" + DatasetId("data"));
  }

  bool Waits(const std::string& pod) {
    Converge();
    const std::string gates = server.Text(PodPath(pod), "/spec/schedulingGates");
    CHECK_THAT(gates, Contains("theirs"));
    return gates.find(kube::kWaitGate) != std::string::npos;
  }

  void Disconnect(const std::string& name) {
    reports.erase(name);
    node_states.StreamClosed(name);
  }

  bool kueue = false;  // For the next leader.
  Config config = Ok(ParseConfig(R"(
tiers: [{name: memory, paths: /dev/shm/w}, {name: ssd, paths: /mnt/ssd}]
origins: [{prefix: "s3://open/"}])"));
  kube::FakeServer server;
  test::FakeClock clock;
  kube::EventRecorder events{server.api(), clock, "test"};
  NodeStateTable node_states{clock};
  std::map<std::string, node::NodeReport> reports;
  std::optional<Catalog> catalog;
  std::optional<Leader> leader;
};

}  // namespace warmset::csi
