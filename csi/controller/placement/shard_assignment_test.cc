// Copies that are spread over several nodes, and the circles in which nodes help each other.

#include "csi/controller/placement/shard_assignment.h"

#include <random>

#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

using Offer = ShardAssignment::Offer;

// As the nodes would offer once they have carried `division` out.
void CarryOut(const ShardAssignment& division, std::vector<Offer>& offers) {
  for (Offer& offer : offers) {
    offer.done = division.shares.contains(offer.node);
    offer.slots = offer.done ? division.shares.at(offer.node) : Slots();
  }
}

TEST_CASE("Every slot gets its copies within each node's room, and stays where it is") {
  const int seed = GENERATE(range(0, 40));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::size_t copies = 1 + random() % 3;
  constexpr std::uint64_t kBytes = 1000;
  std::vector<Offer> offers(30);
  for (int node = 0; node < 30; ++node) offers[node] = {std::to_string(node), 200 + random() % 700};

  std::optional<ShardAssignment> last;
  for (int round = 0; round < 5; ++round) {
    const std::optional<ShardAssignment> next =
        ShardAssignment::Make(kBytes, copies, offers, last ? &*last : nullptr);
    REQUIRE(next);
    CHECK(next->copies == copies);
    std::vector<std::size_t> holders(kSlots);
    for (const Offer& offer : offers) {
      const Slots slots = next->shares.contains(offer.node) ? next->shares.at(offer.node) : Slots();
      CHECK(slots.count() * kBytes <= offer.room_bytes * kSlots);
      CHECK((offer.slots & ~slots).none());
      for (std::size_t slot = 0; slot < kSlots; ++slot) holders[slot] += slots[slot] ? 1 : 0;
    }
    CHECK(std::ranges::count(holders, copies) == kSlots);

    last = next;
    CarryOut(*last, offers);
    offers.insert(offers.begin(), {fmt::format("new{}", round), 900});
    CHECK(ShardAssignment::Make(kBytes, copies, offers, &*last)->shares == last->shares);
    offers.erase(std::ranges::find(offers, true, &Offer::done));
  }
}

TEST_CASE("Copies are divided only if that gains something") {
  const auto copies = [](std::uint64_t bytes, std::size_t wanted,
                         const std::vector<Offer>& offers) {
    const std::optional<ShardAssignment> division =
        ShardAssignment::Make(bytes, wanted, offers, nullptr);
    return division ? division->copies : 0;
  };
  CHECK(copies(100, 1, {{"a", 60}, {"b", 100}}) == 0);
  CHECK(copies(100, 3, {{"a", 100}, {"b", 100}}) == 0);
  CHECK(copies(100, 2, {{"a", 200}, {"b", 60}}) == 0);
  CHECK(copies(100, 1, {{"a", 60}}) == 0);
  CHECK(copies(100, 1, {{"a", 60}, {"b", 60, /*serves=*/false}}) == 0);
  CHECK(copies(100, 1, {{"a", 60}, {"b", 60}}) == 1);
  CHECK(copies(100, 2, {{"a", 60}, {"b", 60}}) == 1);
  CHECK(copies(100, 2, {{"a", 200}, {"b", 60}, {"c", 60}}) == 2);
}

TEST_CASE("A node that fills early hands slots on, and takes none back until its room grows") {
  std::vector<Offer> offers = {{"a", 100, true, AllSlots(), false, /*filled_at=*/0.5}, {"b", 100}};
  std::optional<ShardAssignment> division = ShardAssignment::Make(80, 1, offers, nullptr);
  const auto again = [&] {
    REQUIRE(division);
    const ShardAssignment last = *division;
    division = ShardAssignment::Make(80, 1, offers, &last);
    for (Offer& offer : offers) offer.filled_at.reset();
    CarryOut(division.value_or(ShardAssignment()), offers);
  };
  again();
  CHECK(offers[0].slots.count() < kSlots / 2);
  CHECK(division->Orphans() == 0);

  offers[1].done = false;
  offers[1].filled_at = 0.5;
  again();
  const std::size_t orphans = division->Orphans();
  CHECK(orphans > 0);
  again();
  CHECK(division->Orphans() == orphans);
  offers[1].room_bytes = 120;
  again();
  CHECK(division->Orphans() == 0);
}

// The claim's size is 150 MiB, so its nodes have room for 150, 150 and 100.
struct Village : FakeCluster {
  Village() {
    for (auto& [name, report] : reports) report.set_peer_address(name + ":1");
  }

  std::string SlotsOn(const std::string& name) {
    Settle();
    return board.OrdersFor(name)->at("data").slots;
  }

  void AllAnswer(WarmReport::State state, std::uint64_t bytes) {
    for (const std::string& name : Copies()) {
      const std::string slots = SlotsOn(name);
      const std::uint64_t own = bytes * DecodeSlots(slots).count() / kSlots;
      WarmReport& warm = Answers(name, state, bytes);
      warm.set_slots(slots);
      warm.set_bytes_elsewhere(bytes - own);
      warm.set_cached_bytes(own);
      Holds(name, own, bytes).set_listed(true);
    }
  }

  Names Members() {
    Settle();
    Names names;
    for (const NodeStateTable::Member& member : board.CircleOf("data")) {
      names.push_back(member.node + (member.fetches ? "+" : member.attends ? "" : "-"));
    }
    return names;
  }
};

TEST_CASE_METHOD(Village, "A spread copy is Warm when all its parts are, of one listing") {
  Annotate("prewarm", "all");
  Answers("a", WarmReport::WARMING, 200 * kMiB);
  CHECK(Copies() == Names{"a", "b"});
  Answers("a", WarmReport::DONE, 200 * kMiB).set_slots("another part");
  Answers("b", WarmReport::DONE, 200 * kMiB).set_slots(SlotsOn("b"));
  CHECK(Says("state") == "Warming");
  AllAnswer(WarmReport::DONE, 200 * kMiB);
  CHECK(Says("message") == "All 200 MiB are spread over a, b.");
  CHECK_THAT(Says("detail"), Contains(R"("copies":1)") && Contains(R"("spreadOver":2)"));
  CHECK(Warmth("a") == "50");

  const std::string slots = SlotsOn("b");
  Elect();
  CHECK(SlotsOn("b") == slots);
  node::VolumeReport& refreshed = *reports["b"].mutable_volumes(0);
  refreshed.set_listing_stamp(7);
  CHECK(Says("state") == "Warm");
  refreshed.set_listing_digest(1);
  CHECK(Says("state") == "Warming");
  CHECK(board.CircleOf("data")[0].newest_stamp == 0);
  CHECK(board.CircleOf("data")[1].newest_stamp == 7);
  reports["a"].mutable_volumes(0)->set_listing_stamp(7);
  CHECK(Says("state") == "Warm");

  SECTION("a lost part goes to a third node") {
    FallSilent("a");
    Settle();
    clock.Advance(kGrace);
    CHECK(Copies() == Names{"b", "c"});
    CHECK((DecodeSlots(slots) & ~DecodeSlots(SlotsOn("b"))).none());
  }
  SECTION("a second claim on the dataset is divided alike") {
    server.Put(ClaimPath("again"), R"({"metadata": {"uid": "again", "annotations":
        {"warmset.io/source": "s3://open/data", "warmset.io/prewarm": "all"}},
        "spec": {"storageClassName": "warmset", "volumeName": "again"}})");
    server.Put("/api/v1/persistentvolumes/again", R"({"spec": {"capacity": {"storage": "150Mi"},
        "claimRef": {"namespace": "team", "name": "again", "uid": "again"},
        "csi": {"driver": "csi.warmset.io", "volumeAttributes":
            {"format": "1", "namespace": "team", "source": "s3://open/data"}}}})");
    reports["b"].mutable_disks(0)->set_capacity_bytes(130 * kMiB);  // Afresh, it would get less.
    CHECK(SlotsOn("b") == slots);
    CHECK(board.OrdersFor("b")->at("again").slots == slots);
  }
  SECTION("a copy that fits again is joined, and its pods keep no other") {
    Annotate("placement", "wait");
    reports["b"].mutable_volumes(0)->set_mounted(true);
    server.Put("/api/v1/persistentvolumes/data", R"({"spec": {"capacity": {"storage": "1Gi"}}})");
    CHECK(Copies() == Names{"b"});
    CHECK(SlotsOn("b").empty());
  }
}

TEST_CASE_METHOD(Village, "What all nodes together cannot hold is Partial") {
  Annotate("prewarm", "all");
  Answers("a", WarmReport::NO_ROOM, 720 * kMiB).set_cached_bytes(150 * kMiB);
  AllAnswer(WarmReport::DONE, 720 * kMiB);
  CHECK(Copies().size() == 3);
  CHECK(Says("state") == "Partial");
  CHECK_THAT(Says("message"), Contains("takes 720Mi") && Contains("only 360Mi fits"));
}

TEST_CASE_METHOD(Village, "A pod waits for all parts of a spread copy, and is held to no node") {
  Annotate("placement", "require");
  AddWaitingPod("job");
  Answers("a", WarmReport::WARMING, 200 * kMiB);
  AllAnswer(WarmReport::WARMING, 200 * kMiB);
  reports["a"].mutable_volumes(0)->mutable_warm()->set_state(WarmReport::DONE);
  CHECK(Waits("job"));
  AllAnswer(WarmReport::DONE, 200 * kMiB);
  CHECK(!Waits("job"));
  CHECK(server.Text(PodPath("job"), kPinned).empty());
  CHECK(Says("state") == "Warm");
}

TEST_CASE_METHOD(Village, "A circle has its oldest members first, and then those that only hold") {
  Holds("a", kMiB);
  CHECK(Members().empty());
  board.PostWanted("c", {"data"});
  board.PostWanted("b", {"data"});
  CHECK(board.CircleOf("data").size() == 2);
  CHECK(Members() == Names{"c+", "b+", "a-"});
  Annotate("prewarm", "metadata");
  CHECK(Members() == Names{"c+", "b+", "a"});
  board.PostWanted("c", {});
  reports["b"].mutable_disks(0)->set_fault("EIO");
  CHECK(Members() == Names{"b", "a"});
  reports["a"].clear_peer_address();
  CHECK(Members() == Names{"b"});
}

}  // namespace
}  // namespace warmset::csi
