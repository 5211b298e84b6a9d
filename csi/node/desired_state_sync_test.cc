#include <catch2/catch.hpp>

#include "csi/node/testing/test_node.h"
#include "csi/node/watchdog.h"

namespace warmset::csi::testing {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Node, "After a boot no desired state is set before the sidecar reports") {
  plugin.reset();
  sidecar.reset();  // It may hold a desired state already, which no boot would leave.
  const auto holder = Ok(Holder::Join(run, Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  const FakeController controller(state_sync);
  CHECK_THAT(state_sync.Acquire("pv", ShortCall()).status().ToString(),
             Contains("sidecar is not running"));
  CHECK(holder->GetView().desired.revision() == 0);
}

TEST_CASE_METHOD(Node, "Prewarm orders stay until a leader with a plan omits them") {
  plugin->controller.SetSilent(true);
  const auto apply = [&](const cluster::v1::NodeAssignment& assignment) {
    plugin->state_sync.ApplyAssignment(assignment);
    return plugin->holder->GetView().desired;
  };
  cluster::v1::NodeAssignment warm;
  warm.add_volumes()->set_id("pv");
  warm.mutable_volumes(0)->mutable_warm()->set_selection("all");
  (*warm.mutable_evictions())["idle"] = "1";
  CHECK(apply(warm).evictions().at("idle") == "1");

  cluster::v1::NodeAssignment unplanned;
  unplanned.set_unplanned(true);
  REQUIRE(apply(unplanned).volumes_size() == 1);
  unplanned.add_volumes()->set_id("pv");
  CHECK(apply(unplanned).volumes(0).warm().selection() == "all");
  CHECK(apply({}).volumes().empty());
}

TEST_CASE_METHOD(Node, "An update is sent only when the report changes or goes stale") {
  plugin.reset();
  const auto holder = Ok(Holder::Join(run, Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  std::uint64_t sent = 0;
  const auto next = [&] {
    auto update = state_sync.NextUpdate(sent, absl::ZeroDuration());
    if (update) sent = update->sequence();
    return update;
  };
  const auto report = [&](std::uint64_t capacity_bytes) {
    node::NodeReport disks;
    disks.add_disks()->set_capacity_bytes(capacity_bytes);
    state_sync.SetReport(disks);
    return next();
  };
  CHECK(!next().value().report_is_current());
  CHECK(report(1'000'000).value().report_is_current());
  CHECK(!report(999'000));
  CHECK(report(900'000).value().report().disks(0).capacity_bytes() == 900'000);

  test::FakeClock clock;
  CHECK(!Watchdog(*holder, state_sync, clock, fuse::ControlAddress(run), absl::Hours(1)).Check());
  CHECK(!next().value().report_is_current());
  CHECK(report(900'000).value().report_is_current());
}

TEST_CASE("Reads and uploads alone send the controller no update") {
  const test::TempDir run;
  const auto holder = Ok(Holder::Join(run.path(), Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  const auto report = [&](std::uint64_t count) {
    node::NodeReport whole;
    node::VolumeReport& volume = *whole.add_volumes();
    volume.set_served_from_cache_bytes(count);
    volume.set_origin_bytes(count);
    volume.set_uploaded_bytes(count);
    volume.add_reads_by_latency(count);
    volume.set_hit_nanoseconds(count);
    volume.set_miss_nanoseconds(count);
    state_sync.SetReport(whole);
  };
  report(1);
  const std::uint64_t sent = state_sync.NextUpdate(0, absl::ZeroDuration()).value().sequence();
  report(2);
  CHECK(!state_sync.NextUpdate(sent, absl::ZeroDuration()));
}

TEST_CASE("A growing file sends the controller an update only when its size has doubled") {
  const test::TempDir run;
  const auto holder = Ok(Holder::Join(run.path(), Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  std::uint64_t sent = 0;
  const auto sends = [&](std::uint64_t bytes, std::uint64_t stalled_files) {
    node::NodeReport report = ReportWithUnsent(1);
    report.mutable_volumes(0)->set_unsent_bytes(bytes);
    report.mutable_volumes(0)->set_stalled_files(stalled_files);
    state_sync.SetReport(report);
    const auto update = state_sync.NextUpdate(sent, absl::ZeroDuration());
    if (update) sent = update->sequence();
    return update.has_value();
  };
  CHECK(sends(100, 0));
  CHECK(!sends(150, 0));
  CHECK(!sends(199, 0));
  CHECK(sends(200, 0));
  CHECK(sends(201, 1));
  CHECK(state_sync.LastReportOf("pv").unsent_bytes() == 201);
}

TEST_CASE("A volume keeps its spec for as long as it may have unsent files") {
  const test::TempDir run;
  const auto holder = Ok(Holder::Join(run.path(), Holder::Role::kPlugin));
  node::DesiredState desired;
  desired.add_volumes()->set_id("pv");
  desired.mutable_volumes(0)->set_asks_to_write(true);
  holder->SetDesired(desired);

  DesiredStateSync state_sync(*holder);
  const auto survives_an_empty_assignment = [&] {
    state_sync.ApplyAssignment({});
    return !holder->GetView().desired.volumes().empty();
  };
  CHECK(survives_an_empty_assignment());  // The sidecar has not reported yet.
  state_sync.SetReport(ReportWithUnsent(0, /*mounted=*/true));
  CHECK(survives_an_empty_assignment());
  state_sync.SetReport(ReportWithUnsent(1));
  CHECK(survives_an_empty_assignment());
  state_sync.SetReport(ReportWithUnsent(0));
  CHECK(!survives_an_empty_assignment());
}

}  // namespace
}  // namespace warmset::csi::testing
