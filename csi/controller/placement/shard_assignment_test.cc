// Tests of sharded copies and of peer groups.

#include "csi/controller/placement/shard_assignment.h"

#include <random>

#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

using Candidate = ShardAssignment::Candidate;

// Updates `candidates` as if every node had loaded its shard of `sharding`.
void LoadShards(const ShardAssignment& sharding, std::vector<Candidate>& candidates) {
  for (Candidate& candidate : candidates) {
    candidate.done = sharding.shards.contains(candidate.node);
    candidate.slots = candidate.done ? sharding.shards.at(candidate.node) : Slots();
  }
}

TEST_CASE("Every slot gets its copies within each node's room, and stays where it is") {
  const int seed = GENERATE(range(0, 40));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::size_t copies = 1 + random() % 3;
  constexpr std::uint64_t kBytes = 1000;
  std::vector<Candidate> candidates(30);
  for (int node = 0; node < 30; ++node) {
    candidates[node] = {std::to_string(node), 200 + random() % 700};
  }

  std::optional<ShardAssignment> last;
  for (int round = 0; round < 5; ++round) {
    const std::optional<ShardAssignment> next =
        ShardAssignment::Make(kBytes, copies, candidates, last ? &*last : nullptr);
    REQUIRE(next);
    CHECK(next->copies == copies);
    std::vector<std::size_t> replicas(kSlots);
    for (const Candidate& candidate : candidates) {
      const Slots slots =
          next->shards.contains(candidate.node) ? next->shards.at(candidate.node) : Slots();
      CHECK(slots.count() * kBytes <= candidate.room_bytes * kSlots);
      CHECK((candidate.slots & ~slots).none());
      for (std::size_t slot = 0; slot < kSlots; ++slot) replicas[slot] += slots[slot] ? 1 : 0;
    }
    CHECK(std::ranges::count(replicas, copies) == kSlots);

    last = next;
    LoadShards(*last, candidates);
    candidates.insert(candidates.begin(), {fmt::format("new{}", round), 900});
    CHECK(ShardAssignment::Make(kBytes, copies, candidates, &*last)->shards == last->shards);
    candidates.erase(std::ranges::find(candidates, true, &Candidate::done));
  }
}

TEST_CASE("Copies are sharded only if that yields more copies") {
  const auto copies = [](std::uint64_t bytes, std::size_t wanted,
                         const std::vector<Candidate>& candidates) {
    const std::optional<ShardAssignment> sharding =
        ShardAssignment::Make(bytes, wanted, candidates, nullptr);
    return sharding ? sharding->copies : 0;
  };
  CHECK(copies(100, 1, {{"a", 60}, {"b", 100}}) == 0);
  CHECK(copies(100, 3, {{"a", 100}, {"b", 100}}) == 0);
  CHECK(copies(100, 2, {{"a", 200}, {"b", 60}}) == 0);
  CHECK(copies(100, 1, {{"a", 60}}) == 0);
  CHECK(copies(100, 1, {{"a", 60}, {"b", 60, /*serves_peers=*/false}}) == 0);
  CHECK(copies(100, 1, {{"a", 60}, {"b", 60}}) == 1);
  CHECK(copies(100, 2, {{"a", 60}, {"b", 60}}) == 1);
  CHECK(copies(100, 2, {{"a", 200}, {"b", 60}, {"c", 60}}) == 2);
}

TEST_CASE("A node that fills early loses slots, and gains none until its room grows") {
  std::vector<Candidate> candidates = {{"a", 100, true, AllSlots(), false, /*filled_fraction=*/0.5},
                                       {"b", 100}};
  std::optional<ShardAssignment> sharding = ShardAssignment::Make(80, 1, candidates, nullptr);
  const auto again = [&] {
    REQUIRE(sharding);
    const ShardAssignment last = *sharding;
    sharding = ShardAssignment::Make(80, 1, candidates, &last);
    for (Candidate& candidate : candidates) candidate.filled_fraction.reset();
    LoadShards(sharding.value_or(ShardAssignment()), candidates);
  };
  again();
  CHECK(candidates[0].slots.count() < kSlots / 2);
  CHECK(sharding->UnassignedSlots() == 0);

  candidates[1].done = false;
  candidates[1].filled_fraction = 0.5;
  again();
  const std::size_t unassigned = sharding->UnassignedSlots();
  CHECK(unassigned > 0);
  again();
  CHECK(sharding->UnassignedSlots() == unassigned);
  candidates[1].room_bytes = 120;
  again();
  CHECK(sharding->UnassignedSlots() == 0);
}

// The claim's size is 150 MiB, so its nodes have room for 150, 150 and 100.
struct PeerCluster : FakeCluster {
  PeerCluster() {
    for (auto& [name, report] : reports) report.set_peer_address(name + ":1");
  }

  std::string SlotsOn(const std::string& name) {
    Converge();
    return node_states.OrdersFor(name)->at("data").slots;
  }

  void ReportOnAllShards(WarmReport::State state, std::uint64_t bytes) {
    for (const std::string& name : Copies()) {
      const std::string slots = SlotsOn(name);
      const std::uint64_t own = bytes * DecodeSlots(slots).count() / kSlots;
      WarmReport& warm = ReportPrewarm(name, state, bytes);
      warm.set_slots(slots);
      warm.set_bytes_elsewhere(bytes - own);
      warm.set_cached_bytes(own);
      ReportCached(name, own, bytes).set_listed(true);
    }
  }

  Names Members() {
    Converge();
    Names names;
    for (const NodeStateTable::Member& member : node_states.PeerGroupOf("data")) {
      names.push_back(member.node + (member.fetches ? "+" : member.has_volume_open ? "" : "-"));
    }
    return names;
  }
};

TEST_CASE_METHOD(PeerCluster, "A sharded copy is Warm when all shards are done on one listing") {
  Annotate("prewarm", "all");
  ReportPrewarm("a", WarmReport::WARMING, 200 * kMiB);
  CHECK(Copies() == Names{"a", "b"});
  ReportPrewarm("a", WarmReport::DONE, 200 * kMiB).set_slots("another part");
  ReportPrewarm("b", WarmReport::DONE, 200 * kMiB).set_slots(SlotsOn("b"));
  CHECK(StatusOf("state") == "Warming");
  ReportOnAllShards(WarmReport::DONE, 200 * kMiB);
  CHECK(StatusOf("message") == "All 200 MiB are spread over a, b.");
  CHECK_THAT(StatusOf("detail"), Contains(R"("copies":1)") && Contains(R"("spreadOver":2)"));
  CHECK(Warmth("a") == "50");

  const std::string slots = SlotsOn("b");
  ElectNewLeader();
  CHECK(SlotsOn("b") == slots);
  node::VolumeReport& refreshed = *reports["b"].mutable_volumes(0);
  refreshed.set_listing_stamp(7);
  CHECK(StatusOf("state") == "Warm");
  refreshed.set_listing_digest(1);
  CHECK(StatusOf("state") == "Warming");
  CHECK(node_states.PeerGroupOf("data")[0].newest_stamp == 0);
  CHECK(node_states.PeerGroupOf("data")[1].newest_stamp == 7);
  reports["a"].mutable_volumes(0)->set_listing_stamp(7);
  CHECK(StatusOf("state") == "Warm");

  SECTION("a lost shard moves to a third node") {
    Disconnect("a");
    Converge();
    clock.Advance(kGrace);
    CHECK(Copies() == Names{"b", "c"});
    CHECK((DecodeSlots(slots) & ~DecodeSlots(SlotsOn("b"))).none());
  }
  SECTION("a second claim on the dataset gets the same shards") {
    server.Put(ClaimPath("again"), R"({"metadata": {"uid": "again", "annotations":
        {"warmset.io/source": "s3://open/data", "warmset.io/prewarm": "all"}},
        "spec": {"storageClassName": "warmset", "volumeName": "again"}})");
    server.Put("/api/v1/persistentvolumes/again", R"({"spec": {"capacity": {"storage": "150Mi"},
        "claimRef": {"namespace": "team", "name": "again", "uid": "again"},
        "csi": {"driver": "csi.warmset.io", "volumeAttributes":
            {"format": "1", "namespace": "team", "source": "s3://open/data"}}}})");
    // A new assignment would give b a smaller shard.
    reports["b"].mutable_disks(0)->set_capacity_bytes(130 * kMiB);
    CHECK(SlotsOn("b") == slots);
    CHECK(node_states.OrdersFor("b")->at("again").slots == slots);
  }
  SECTION("shards merge once a whole copy fits, and pods keep no extra copy") {
    Annotate("placement", "wait");
    reports["b"].mutable_volumes(0)->set_mounted(true);
    server.Put("/api/v1/persistentvolumes/data", R"({"spec": {"capacity": {"storage": "1Gi"}}})");
    CHECK(Copies() == Names{"b"});
    CHECK(SlotsOn("b").empty());
  }
}

TEST_CASE_METHOD(PeerCluster, "A copy that exceeds the room of all nodes is Partial") {
  Annotate("prewarm", "all");
  ReportPrewarm("a", WarmReport::NO_ROOM, 720 * kMiB).set_cached_bytes(150 * kMiB);
  ReportOnAllShards(WarmReport::DONE, 720 * kMiB);
  CHECK(Copies().size() == 3);
  CHECK(StatusOf("state") == "Partial");
  CHECK_THAT(StatusOf("message"), Contains("takes 720Mi") && Contains("only 360Mi fits"));
}

TEST_CASE_METHOD(PeerCluster, "A pod waits for all shards of a copy, and is pinned to no node") {
  Annotate("placement", "require");
  AddWaitingPod("job");
  ReportPrewarm("a", WarmReport::WARMING, 200 * kMiB);
  ReportOnAllShards(WarmReport::WARMING, 200 * kMiB);
  reports["a"].mutable_volumes(0)->mutable_warm()->set_state(WarmReport::DONE);
  CHECK(Waits("job"));
  ReportOnAllShards(WarmReport::DONE, 200 * kMiB);
  CHECK(!Waits("job"));
  CHECK(server.Text(PodPath("job"), kPinned).empty());
  CHECK(StatusOf("state") == "Warm");
}

TEST_CASE_METHOD(PeerCluster, "A pod waits for all shards although one reports a missing name") {
  Annotate("placement", "require");
  AddWaitingPod("job");
  ReportPrewarm("a", WarmReport::WARMING, 200 * kMiB);
  ReportOnAllShards(WarmReport::WARMING, 200 * kMiB);
  AddMissingName(*reports["a"].mutable_volumes(0)->mutable_warm());
  CHECK(Waits("job"));
  AddMissingName(*reports["b"].mutable_volumes(0)->mutable_warm());
  CHECK(!Waits("job"));
  CHECK(StatusOf("state") == "Failed");
  CHECK(std::ranges::none_of(server.Events(),
                             [](const std::string& line) { return line.starts_with("NotWarm"); }));
}

TEST_CASE_METHOD(PeerCluster, "A peer group lists active members by age, then passive members") {
  ReportCached("a", kMiB);
  CHECK(Members().empty());
  node_states.SetWanted("c", {"data"});
  node_states.SetWanted("b", {"data"});
  CHECK(node_states.PeerGroupOf("data").size() == 2);
  CHECK(Members() == Names{"c+", "b+", "a-"});
  Annotate("prewarm", "metadata");
  CHECK(Members() == Names{"c+", "b+", "a"});
  node_states.SetWanted("c", {});
  reports["b"].mutable_disks(0)->set_fault("EIO");
  CHECK(Members() == Names{"b", "a"});
  reports["a"].clear_peer_address();
  CHECK(Members() == Names{"b"});
}

}  // namespace
}  // namespace warmset::csi
