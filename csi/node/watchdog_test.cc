#include <catch2/catch.hpp>

#include "csi/node/testing/test_node.h"
#include "csi/node/watchdog.h"

namespace warmset::csi::testing {
namespace {

TEST_CASE_METHOD(Node, "A mount is aborted only after a long time with no server") {
  Ok(Stage());
  test::FakeClock clock;
  Watchdog watchdog(*plugin->holder, plugin->state_sync, clock, fuse::ControlAddress(run),
                    absl::Minutes(10));
  const auto advance = [&](absl::Duration time, bool serving) {
    sidecar->SetServing(serving);
    REQUIRE(Eventually([&] { return plugin->holder->GetView().served == serving; }));
    clock.Advance(time);
    CHECK(watchdog.Check() == serving);
  };
  advance(absl::Minutes(9), false);
  advance(absl::Hours(1), true);
  advance(absl::Minutes(9), false);
  CHECK(Live("staging"));
  SECTION("because there is no sidecar") { advance(absl::Minutes(1), false); }
  SECTION("or because it cannot open the volume") {
    server.has_volume_open = false;
    advance(absl::Minutes(1), true);
  }
  CHECK(!Live("staging"));
  CHECK(GotNotice(Notice::MOUNT_ABORTED));
}

TEST_CASE_METHOD(Node, "A stopping plugin waits while mounts depend on it") {
  test::FakeClock clock;
  const auto wait_time = [&] {
    const absl::Time began = clock.Now();
    WaitUntilSafeToExit(*plugin->holder, clock, absl::Seconds(1));
    return clock.Now() - began;
  };
  Ok(Stage());
  REQUIRE(Eventually([&] { return plugin->holder->GetView().held_by_sidecar; }));
  CHECK(wait_time() == absl::ZeroDuration());
  sidecar->AnnounceLeaving();
  REQUIRE(Eventually([&] { return !plugin->holder->GetView().held_by_sidecar; }));
  CHECK(wait_time() == absl::Seconds(1));
  Ok(Unstage());
  CHECK(wait_time() == absl::ZeroDuration());
}

}  // namespace
}  // namespace warmset::csi::testing
