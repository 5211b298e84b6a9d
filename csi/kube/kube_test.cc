#include <catch2/catch.hpp>

#include "csi/kube/events.h"
#include "csi/kube/informer.h"
#include "csi/kube/lease.h"
#include "csi/kube/testing/fake_server.h"

namespace warmset::kube {
namespace {

using test::Eventually;
using test::Ok;

std::string ClaimPath(int number) {
  return PathOf("/api/v1", "team", "persistentvolumeclaims", fmt::format("c{}", number));
}

TEST_CASE("An informer follows changes, and lists again when its resource version expires") {
  FakeServer server;
  for (int i = 0; i < 5; ++i) server.Put(ClaimPath(i), "{}");
  const Informer<Claim> informer(server.api());
  REQUIRE(Eventually([&] { return informer.generation() > 0; }));
  CHECK(informer.All().size() == 5);

  const std::uint64_t listed = informer.generation();
  server.Put(ClaimPath(1), R"({"metadata": {"annotations": {"warmset.io/uid": "7"}}})");
  server.Delete(ClaimPath(2));
  REQUIRE(Eventually([&] { return !informer.Find("team/c2"); }));
  CHECK(informer.Find("team/c1")->options == TextMap{{"uid", "7"}});
  CHECK(informer.generation() == listed + 2);

  server.SetDown(true);
  server.Delete(ClaimPath(3));
  server.Put(ClaimPath(5), "{}");
  server.Compact();
  CHECK(informer.All().size() == 4);
  server.SetDown(false);
  REQUIRE(Eventually([&] { return informer.Find("team/c5").has_value(); }));
  CHECK(!informer.Find("team/c3"));
}

TEST_CASE("Fields that are missing, or of another type, read as empty") {
  FakeServer server;
  server.Put(ClaimPath(0), R"({"metadata": {"annotations": {"warmset.io/uid": 7}},
                               "spec": {"accessModes": 3, "volumeName": ["x"]}})");
  const Claim claim = Ok(GetClaim(server.api(), "team", "c0"));
  CHECK(claim.options == TextMap{{"uid", ""}});
  CHECK(claim.volume_name.empty());
  CHECK(!claim.asks_to_write);
  CHECK(GetClaim(server.api(), "team", "../c0").status().code() == Code::kNotFound);
}

TEST_CASE("A token must be valid for the audience that was asked for") {
  FakeServer server;
  server.SetReview("blind", R"({"authenticated": true})");
  server.SetReview("other", R"({"authenticated": true, "audiences": ["them"]})");
  server.SetReview("expired", R"({"authenticated": false, "audiences": ["us"]})");
  const char* token = GENERATE("blind", "other", "expired", "unknown");
  CHECK(ReviewToken(server.api(), token, "us").status().code() == Code::kUnauthenticated);
}

TEST_CASE("Events are rate-limited by claim and reason") {
  FakeServer server;
  test::FakeClock clock;
  EventRecorder events(server.api(), clock, "test");
  const ObjectRef claim{"team", "data", "uid"};

  SECTION("a repeat is dropped, until the first could have expired") {
    events.Record(claim, {"Fault", "same"});
    clock.Advance(EventRecorder::kRepeatAfter / 2);
    events.Record(claim, {"Fault", "same"});
    CHECK(server.Events().size() == 1);
    clock.Advance(EventRecorder::kRepeatAfter / 2);
    events.Record(claim, {"Fault", "same"});
    CHECK(server.Events().size() == 2);
  }
  SECTION("a fault that comes back is recorded again, as is its end, within the rate limit") {
    for (int round = 1; round <= 2 * EventRecorder::kBurst; ++round) {
      events.Record(claim, {"VolumeFault", "same"});
      events.Record(claim, {"VolumeRecovered", "over", false});
      CHECK(std::ssize(server.Events()) == 2 * std::min(round, EventRecorder::kBurst));
    }
  }
  SECTION("a flood of one reason is limited, and does not affect other reasons or objects") {
    for (int i = 0; i < 100; ++i) events.Record(claim, {"Fault", std::to_string(i)});
    CHECK(server.Events().size() == EventRecorder::kBurst);
    events.Record(claim, {"Other", "x"});
    events.Record({"team", "more", "uid2"}, {"Fault", "x"});
    clock.Advance(EventRecorder::kRefill);
    for (int i = 100; i < 200; ++i) events.Record(claim, {"Fault", std::to_string(i)});
    CHECK(server.Events().size() == EventRecorder::kBurst + 3);
  }
  SECTION("an Event that the API server rejected is retried") {
    server.SetDown(true);
    events.Record(claim, {"Fault", "bad \xff\n"});
    server.SetDown(false);
    events.Record(claim, {"Fault", "bad \xff\n"});
    CHECK(server.Events() == std::vector<std::string>{"Fault: bad \\xff\\x0a"});
  }
}

TEST_CASE("One replica at a time holds a lease") {
  FakeServer server;
  test::FakeClock clock;
  Lease first(server.api(), clock, {"system", "lease", "first", absl::Seconds(15), "a:1"});
  Lease second(server.api(), clock, {"system", "lease", "second", absl::Seconds(15), "b:1"});
  for (int round = 0; round < 10; ++round) {
    clock.Advance(absl::Seconds(5));
    Ok(first.TryAcquireOrRenew());
    Ok(second.TryAcquireOrRenew());
    REQUIRE(first.held());
    REQUIRE(!second.held());
    REQUIRE(second.LeaderAddress() == "a:1");
  }

  SECTION("a leader that stops renewing steps down before the other takes over") {
    clock.Advance(absl::Seconds(14));
    Ok(second.TryAcquireOrRenew());
    CHECK(!first.held());
    CHECK(!second.held());
    clock.Advance(absl::Seconds(1));
  }
  SECTION("a released lease is taken over at once") { Ok(first.Release()); }

  Ok(second.TryAcquireOrRenew());
  Ok(first.TryAcquireOrRenew());
  CHECK(second.held());
  CHECK(second.LeaderAddress().empty());
  CHECK(first.LeaderAddress() == "b:1");
  CHECK(!first.held());
}

}  // namespace
}  // namespace warmset::kube
