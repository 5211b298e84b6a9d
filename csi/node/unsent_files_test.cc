#include <catch2/catch.hpp>
#include <future>

#include "csi/node/testing/test_node.h"

namespace warmset::csi::testing {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Node, "After a boot an idle volume with unsent files is wanted, and holds a pod") {
  node::NodeReport report;
  report.add_idle()->set_id("pv");
  report.mutable_idle(0)->set_unsent_files(1);
  plugin->state_sync.SetReport(report);
  plugin->state_sync.UpdateWanted();
  CHECK(Eventually([&] { return Desired(); }));

  server.sync_code = Code::kFailedPrecondition;
  server.reason = "UnsentFiles";
  CHECK(Unpublish("first").code() == Code::kUnavailable);
}

TEST_CASE_METHOD(Node, "Unpublish and Unstage fail until the origin has what was written") {
  server.writable = true;
  Ok(Stage());
  Ok(Publish("first"));
  const auto check_refused = [](const absl::Status& status) {
    CHECK(status.code() == Code::kUnavailable);
    CHECK(ReasonOf(status) == Reason::kUnsentFiles);
    CHECK_THAT(status.ToString(), Contains("model.pt"));
  };
  server.reason = "UnsentFiles";
  server.sync_code = Code::kPermissionDenied;
  check_refused(Unpublish("first"));
  CHECK(server.skipped_open_files.load());
  CHECK(Live("first"));
  server.sync_code = Code::kOk;
  Ok(Unpublish("first"));

  server.sync_code = Code::kPermissionDenied;
  check_refused(Unstage());
  CHECK(!server.skipped_open_files.load());
  CHECK(Mounted().empty());
  plugin->state_sync.SetReport(ReportWithUnsent(1));
  check_refused(Unstage());
  server.sync_code = Code::kOk;
  Ok(Unstage());
}

TEST_CASE_METHOD(Node, "If the server cannot sync, its last report decides whether a pod may go") {
  server.writable = true;
  Ok(Stage());
  Ok(Publish("first"));
  plugin->state_sync.SetReport(ReportWithUnsent(2, /*mounted=*/true));
  SECTION("it is frozen") {
    server.stalls = true;
    CHECK_THAT(Unpublish("first", ShortCall()).ToString(),
               Contains("UNAVAILABLE") && Contains("2 files"));
    plugin->state_sync.SetReport(ReportWithUnsent(0, /*mounted=*/true));
    CHECK(Unpublish("first").ok());
    server.stalls = false;
  }
  SECTION("it is of the previous release") {
    server.sync_code = Code::kUnimplemented;
    Ok(Unpublish("first"));
    CHECK(ReasonOf(Unstage()) == Reason::kUnsentFiles);
    plugin->state_sync.SetReport(ReportWithUnsent(0));
    Ok(Unstage());
  }
}

TEST_CASE_METHOD(Node, "A pod that waits for its uploads blocks no other call on the volume") {
  server.writable = true;
  Ok(Stage());
  Ok(Publish("first"));
  plugin->state_sync.SetReport(ReportWithUnsent(1, /*mounted=*/true));
  server.stalls = true;
  auto waiting = std::async(std::launch::async, [&] { return Unpublish("first"); });
  CHECK(Eventually([&] { return server.syncs == 1; }));
  CHECK(Stage().ok());
  CHECK(Live("first"));
  server.stalls = false;
  Ok(waiting.get());
}

}  // namespace
}  // namespace warmset::csi::testing
