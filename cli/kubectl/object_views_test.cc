#include "cli/kubectl/object_views.h"

#include <catch2/catch.hpp>

#include "test/support.h"

namespace warmset::kubectl {
namespace {

TEST_CASE("A pod's stage follows from its phase, gates and conditions") {
  const auto pods = test::Ok(ParseAll<PodView>(R"({"items": [
      {"spec": {"schedulingGates": [{"name": "warmset.io/wait"}]}, "status": {"phase": "Pending"}},
      {"status": {"phase": "Pending",
          "conditions": [{"type": "PodScheduled", "status": "False", "message": "no cpu"}]}},
      {"spec": {"nodeName": "a"}, "status": {"phase": "Pending",
          "containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]}},
      {"spec": {"nodeName": "a"}, "status": {"phase": "Pending",
          "containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}},
      {"metadata": {"labels": {"app.kubernetes.io/component": "plugin"}},
          "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
      {"status": {"phase": "Failed"}}]})"));
  REQUIRE(pods.size() == 6);
  CHECK(pods[0].stage == PodView::Stage::kGated);
  CHECK(pods[1].stage == PodView::Stage::kUnscheduled);
  CHECK(pods[1].waiting_reason == "no cpu");
  CHECK(pods[2].stage == PodView::Stage::kMounting);
  CHECK(pods[3].stage == PodView::Stage::kStarting);
  CHECK(pods[3].waiting_reason == "ErrImagePull");
  CHECK(pods[4].stage == PodView::Stage::kRunning);
  CHECK(pods[4].ready);
  CHECK(pods[4].component == "plugin");
  CHECK(pods[5].stage == PodView::Stage::kFinished);
}

TEST_CASE("A node's cache is read from its labels and annotations") {
  const auto nodes = test::Ok(ParseAll<NodeView>(R"({"metadata": {
      "labels": {"warm.warmset.io/x": "50", "pool": "7"},
      "annotations": {"status.warmset.io/room": "1024", "status.warmset.io/capacity": 3}}})"));
  REQUIRE(nodes.size() == 1);
  CHECK(nodes[0].warmth == std::map<std::string, std::uint64_t>{{"warm.warmset.io/x", 50}});
  CHECK(nodes[0].room_bytes == 1024U);
  CHECK(!nodes[0].capacity_bytes);
}

TEST_CASE("An Event's node is read from its annotation") {
  const auto events = test::Ok(
      ParseAll<EventView>(R"({"metadata": {"annotations": {"status.warmset.io/node": "a"}}})"));
  CHECK(events.at(0).node == "a");
}

}  // namespace
}  // namespace warmset::kubectl
