#include "csi/controller/leader.h"

#include <catch2/catch.hpp>

#include "base/units.h"
#include "csi/controller/steward.h"
#include "csi/kube/marks.h"
#include "csi/kube/testing/fake_server.h"

namespace warmset::csi {
namespace {

using Catch::Contains;
using node::WarmReport;
using test::Eventually;
using test::Ok;
using Names = std::vector<std::string>;

constexpr absl::Duration kGrace = absl::Minutes(2);
constexpr char kPinned[] =
    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

std::string NodePath(const std::string& name) { return "/api/v1/nodes/" + name; }
std::string PodPath(const std::string& name) { return "/api/v1/namespaces/team/pods/" + name; }
std::string ClaimPath(const std::string& name) {
  return "/api/v1/namespaces/team/persistentvolumeclaims/" + name;
}

// Nodes a, b and c, with 1 GPU and 300, 200 and 100 MiB of cache, and a claim "data" of 150 MiB.
struct Town {
  Town() {
    server.Put("/apis/storage.k8s.io/v1/storageclasses/warmset",
               R"({"provisioner": "csi.warmset.io"})");
    for (std::uint64_t size = 300; const char* name : {"a", "b", "c"}) {
      server.Put(NodePath(name), fmt::format(R"({{"metadata": {{"labels":
          {{"kubernetes.io/hostname": "{0}", "topology.warmset.io/node": "{0}"}}}},
          "status": {{"allocatable": {{"pods": "110", "cpu": "2", "gpu": "1"}}}}}})",
                                             name));
      reports[name].add_disks()->set_capacity_bytes(size * kMiB);
      board.Join(name);
      size -= 100;
    }
    AddClaim("data");
    catalog.emplace(server.api(), clock, events, config, "system");
    Elect();
  }

  void Elect() {
    leader.reset();
    leader.emplace(server.api(), *catalog, board, events, clock,
                   Leader::Options{kGrace, [](const auto&) {}});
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

  // `spec` holds further fields of it, each followed by a comma.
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

  // What a node says of a claim whose dataset is of `bytes`.
  node::VolumeReport& Holds(const std::string& name, std::uint64_t cached,
                            std::uint64_t bytes = 80 * kMiB, const std::string& claim = "data") {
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

  WarmReport& Answers(const std::string& name, WarmReport::State state,
                      std::uint64_t bytes = 80 * kMiB, const std::string& claim = "data") {
    const std::uint64_t cached = state == WarmReport::DONE ? bytes : 0;
    WarmReport& warm = *Holds(name, cached, bytes, claim).mutable_warm();
    warm.set_selection("all");
    warm.set_budget_bytes(150 * kMiB);
    warm.set_state(state);
    warm.set_cause("the cause");
    warm.set_files(1);
    warm.set_bytes(bytes);
    warm.set_cached_bytes(cached);
    return warm;
  }

  // Steps until the leader has seen all that was done to the API, its own writes included, and
  // finds nothing more to write.
  void Settle() {
    for (const auto& [name, report] : reports)
      board.Post(name, std::make_shared<node::NodeReport>(report));
    std::size_t writes = 0;
    int rounds = 0;
    do {
      REQUIRE(++rounds < 10);
      writes = server.Writes();
      REQUIRE(Eventually([&] { return server.CaughtUpWatches() == 5; }));
      clock.Advance(absl::Seconds(3));
      leader->Step();
    } while (server.Writes() != writes);
  }

  Names Copies(const std::string& claim = "data") {
    Settle();
    Names names;
    for (const char* name : {"a", "b", "c"}) {
      if (board.OrdersFor(name).value_or(Board::Orders()).contains(claim)) names.emplace_back(name);
    }
    return names;
  }

  std::string Says(const std::string& key, const std::string& claim = "data") {
    Settle();
    return server.Text(ClaimPath(claim), "/metadata/annotations/status.warmset.io~1" + key);
  }

  std::string Warmth(const std::string& name) {
    Settle();
    return server.Text(NodePath(name), "/metadata/labels/warm.warmset.io~1" + DatasetId("data"));
  }

  bool Waits(const std::string& pod) {
    Settle();
    const std::string gates = server.Text(PodPath(pod), "/spec/schedulingGates");
    CHECK_THAT(gates, Contains("theirs"));
    return gates.find(kube::kWaitGate) != std::string::npos;
  }

  void FallSilent(const std::string& name) {
    reports.erase(name);
    board.Leave(name);
  }

  const Config config = Ok(ParseConfig(R"(
tiers: [{name: memory, paths: /dev/shm/w}, {name: ssd, paths: /mnt/ssd}]
origins: [{prefix: "s3://open/"}])"));
  kube::FakeServer server;
  test::FakeClock clock;
  kube::EventRecorder events{server.api(), clock, "test"};
  Board board{clock};
  std::map<std::string, node::NodeReport> reports;
  std::optional<Catalog> catalog;
  std::optional<Leader> leader;
};

TEST_CASE_METHOD(Town, "A claim is Warm only while its nodes say so of this very request") {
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

TEST_CASE_METHOD(Town, "A request that cannot be met says what it would take") {
  Annotate("prewarm", "all");
  std::string state = "Partial";
  std::string message;
  SECTION("a small claim") {
    Answers("a", WarmReport::NO_ROOM, 160 * kMiB);
    message = "takes 160Mi, but the claim's size is 150Mi";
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
    Answers("a", WarmReport::FAILED);
    state = "Failed";
    message = "on a, and will be tried again: the cause";
  }
  CHECK(Says("state") == state);
  CHECK_THAT(Says("message"), Contains(message));
  CHECK_THAT(server.Events().back(), Contains("Prewarm" + state) && Contains(message));
}

TEST_CASE_METHOD(Town, "A claim that names a tier is judged by that tier") {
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

TEST_CASE_METHOD(Town,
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

TEST_CASE_METHOD(Town, "Copies of different claims leave each other room") {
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

TEST_CASE_METHOD(Town, "A lost copy is made again elsewhere, after a grace") {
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

TEST_CASE_METHOD(Town, "Bandwidth is shared by the nodes that still fetch") {
  Annotate("prewarm", "all");
  Annotate("prewarm-copies", "all");
  Annotate("prewarm-bandwidth", "6Mi");
  CHECK(Copies().size() == 3);
  CHECK(board.OrdersFor("b")->at("data").bytes_per_second == 2 * kMiB);
  Answers("a", WarmReport::DONE);
  Settle();
  CHECK(board.OrdersFor("b")->at("data").bytes_per_second == 3 * kMiB);
}

TEST_CASE_METHOD(Town, "A node's label follows its bytes, in steps") {
  const auto [cached, label] = GENERATE(table<std::uint64_t, std::string>(
      {{0, ""}, {9, ""}, {10, "1"}, {199, "10"}, {500, "50"}, {999, "90"}, {1000, "100"}}));
  Holds("a", 700, 1000);
  CHECK(Warmth("a") == "70");
  Holds("a", cached, 1000);
  CHECK(Warmth("a") == label);
}

TEST_CASE_METHOD(Town, "The controller binds a claim only where capacity would be in the way") {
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

TEST_CASE_METHOD(Town, "A pod waits for a copy on a node that it could run on") {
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

TEST_CASE_METHOD(Town, "Pods that cannot share a node get one each, and start together") {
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

TEST_CASE_METHOD(Town, "A worker that comes later is not held to the node of an earlier one") {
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

TEST_CASE_METHOD(Town, "No pod is held to nodes that cannot take all of its job") {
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

TEST_CASE_METHOD(Town, "A pod is not let go on the word of a silent node") {
  Annotate("placement", "require");
  Annotate("prewarm", "all");
  Answers("a", WarmReport::DONE);
  Settle();
  FallSilent("a");
  AddWaitingPod("job");
  CHECK(Waits("job"));
}

TEST_CASE_METHOD(Town, "A claim that cannot be written holds up no other, and no pod") {
  AddClaim("broken");
  server.BreakWritesTo(ClaimPath("broken"));
  Annotate("placement", "wait");
  Answers("a", WarmReport::DONE);
  AddWaitingPod("job");
  CHECK(!Waits("job"));
  CHECK(Says("state") == "Warm");
  CHECK(Says("state", "broken").empty());
}

TEST_CASE_METHOD(Town, "A pod's datasets go to a node with room for them all") {
  AddClaim("more");
  for (const char* claim : {"data", "more"}) Annotate("placement", "wait", claim);
  Answers("b", WarmReport::DONE, 150 * kMiB);
  AddWaitingPod("job", "", {"data", "more"});
  CHECK(Copies("more") == Names{"a"});
}

TEST_CASE_METHOD(Town, "A pod with several datasets gets them on one node") {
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

TEST_CASE_METHOD(Town,
                 "A node gets the keys of a copy with no pod, and a missing Secret fails it") {
  Annotate("prewarm", "all");
  Annotate("secret", "keys");
  Annotate("evict-now", "7");
  Steward steward(server.api(), *catalog, board, events, absl::ZeroDuration(), "a");
  cluster::v1::NodeUpdate update;
  update.set_sequence(1);
  update.mutable_report()->add_idle()->set_id("data");
  REQUIRE(Eventually([&] { return server.CaughtUpWatches() == 5; }));
  const cluster::v1::Orders first = *steward.Step(update);
  CHECK(first.unplanned());
  CHECK(first.evictions().empty());

  Settle();
  CHECK(steward.Step({})->volumes().empty());
  CHECK(Says("state") == "Failed");
  CHECK_THAT(Says("message"), Contains(R"(there is no Secret "keys")"));

  server.Put("/api/v1/namespaces/team/secrets/keys",
             R"({"data": {"AWS_ACCESS_KEY_ID": "aWQ=", "AWS_SECRET_ACCESS_KEY": "a2V5"}})");
  const cluster::v1::Orders orders = *steward.Step({});
  CHECK(!orders.unplanned());
  CHECK(orders.evictions().at("data") == "7");
  CHECK(orders.volumes(0).warm().selection() == "all");
  CHECK(orders.volumes(0).keys().at("").secret_access_key() == "key");
  CHECK(Says("state") == "Warming");

  server.SetDown(true);
  CHECK(steward.Step({})->unplanned());
}

}  // namespace
}  // namespace warmset::csi
