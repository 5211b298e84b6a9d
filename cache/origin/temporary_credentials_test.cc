#include "cache/origin/temporary_credentials.h"

#include <atomic>
#include <catch2/catch.hpp>
#include <future>

#include "test/support.h"

namespace warmset::origin {
namespace {

using test::Eventually;
using test::Ok;

// Gives the keys "1", "2" and so on, by the number of the attempt. Each lasts 100 s.
struct Issuer {
  absl::StatusOr<IssuedKeys> Issue(const std::stop_token& stop) {
    const int attempt = ++attempts;
    Eventually([&] { return !stalled || stop.stop_requested(); });
    if (down) return absl::UnavailableError("down");
    return IssuedKeys{{std::to_string(attempt), "secret"}, absl::Seconds(100)};
  }

  std::string Id() { return Ok(keys.Get({})).access_key_id; }

  std::atomic<int> attempts = 0;
  std::atomic<bool> stalled = false;
  std::atomic<bool> down = false;
  test::FakeClock clock;
  TemporaryKeys keys{[this](const std::stop_token& stop) { return Issue(stop); }, clock};
};

TEST_CASE_METHOD(Issuer, "Callers share one issue of keys") {
  std::vector<std::future<std::string>> ids(16);
  for (auto& id : ids) id = std::async(std::launch::async, [this] { return Id(); });
  for (auto& id : ids) CHECK(id.get() == "1");
  clock.Advance(absl::Seconds(49));
  CHECK(Id() == "1");
  CHECK(attempts == 1);
}

TEST_CASE_METHOD(Issuer, "Keys are renewed at half their life, and nobody waits for that") {
  Id();
  stalled = true;
  clock.Advance(absl::Seconds(50));
  CHECK(Id() == "1");
  REQUIRE(Eventually([&] { return attempts == 2; }));
  CHECK(Id() == "1");
  stalled = false;
  CHECK(Eventually([&] { return Id() == "2"; }));
}

TEST_CASE_METHOD(Issuer, "Expired keys are never used, and a dead issuer is not hammered") {
  Id();
  down = true;
  clock.Advance(absl::Seconds(95));
  for (int i = 0; i < 10; ++i) CHECK(absl::IsUnavailable(keys.Get({}).status()));
  CHECK(attempts == 2);
  down = false;
  clock.Advance(absl::Seconds(1));
  CHECK(Id() == "3");
}

TEST_CASE_METHOD(Issuer, "Keys that the origin refuses are renewed at once") {
  keys.Refused(Ok(keys.Get({})));
  clock.Advance(absl::Seconds(1));
  CHECK(Eventually([&] { return Id() == "2"; }));
}

TEST_CASE_METHOD(Issuer, "A stop ends the wait for keys") {
  stalled = true;
  std::stop_source stop;
  auto waiting = std::async(std::launch::async, [&] { return keys.Get(stop.get_token()); });
  REQUIRE(Eventually([&] { return attempts == 1; }));
  stop.request_stop();
  CHECK(absl::IsCancelled(waiting.get().status()));
}

}  // namespace
}  // namespace warmset::origin
