#include <catch2/catch.hpp>

#include "base/config/units.h"
#include "cli/kubectl/display.h"
#include "cli/kubectl/json.h"
#include "cli/kubectl/wait.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::kubectl {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;

// `detail` must already be escaped for use in a JSON string.
ClaimView ClaimWith(std::string_view state, std::string_view detail = "{}") {
  return Ok(ParseAll<ClaimView>(fmt::format(
                R"({{"metadata": {{"name": "data", "uid": "1", "annotations": {{
                      "warmset.io/source": "s3://bucket", "status.warmset.io/state": "{}",
                      "status.warmset.io/message": "\u001b[2J\u009b", "status.warmset.io/detail": "{}"}}}},
                    "spec": {{"resources": {{"requests": {{"storage": "1181116006400m"}}}}}}}})",
                state, detail)))
      .at(0);
}

TEST_CASE("Arbitrary text in the status annotations is displayed safely") {
  const std::string detail = GENERATE(
      as<std::string>(), "", "[1]", R"({\"bytes\": -1, \"cachedBytes\": 7, \"diskFaults\": [1]})",
      R"({\"bytes\": 1, \"cachedBytes\": {\"\\u001b\": 18446744073709551615}})",
      std::string(100'000, '[') + std::string(100'000, ']'));
  const ClusterView cluster{.claims = {ClaimWith("Failed", detail)}};
  const ClaimView& claim = cluster.claims[0];
  CHECK(claim.requested_bytes == 1181116006);
  for (const std::string& text :
       {Overview(cluster), ClaimDetails(cluster, claim), OverviewAsJson(cluster),
        Report(cluster, Ok(Diagnose(cluster, "")))}) {
    CHECK_THAT(text, Contains("[2J") && !Contains("\x1b") && !Contains("\xc2\x9b"));
  }
}

TEST_CASE("The status shows unsent and set-aside files, and a write race") {
  ClaimView claim = ClaimWith("Cold");
  claim.detail.unsent = {.files = 2, .bytes = kMiB, .nodes = {"b"}, .stalled_nodes = {"b"}};
  claim.detail.set_aside_files = 3;
  claim.detail.write_race = true;
  const ClusterView cluster{.claims = {claim}};
  for (const std::string& text : {Overview(cluster), ClaimDetails(cluster, claim)}) {
    CHECK_THAT(text, Contains("1 MiB in 2 files on b; stalled on b") && Contains("3 files, below"));
  }
  CHECK_THAT(ClaimDetails(cluster, claim), Contains("Write race"));
  CHECK_THAT(ClaimAsJson(cluster, claim),
             Contains("stalledNodes") && Contains(R"("setAsideFiles": 3)"));
}

TEST_CASE("A password in a source is not shown") {
  const ClaimView claim{kube::Claim{.options = {{"source", "s3://user:hunter2@bucket/"}}}};
  CHECK_THAT(ClaimDetails({}, claim) + ClaimAsJson({}, claim), !Contains("hunter2"));
}

TEST_CASE("Progress counts all copies, and reaches 100% only at the end") {
  ClaimView claim = ClaimWith("Warming");
  claim.detail.prewarm = {.copies = 2,
                          .bytes_per_copy = kGiB,
                          .loaded_bytes = kGiB,
                          .bytes_per_second = 8 * kMiB,
                          .seconds_left = 128};
  CHECK(Progress(claim) == "[##########          ]  50%  1 GiB of 2 GiB  8 MiB/s  2m8s left");
  CHECK(Percent((1ULL << 60) - 1, 1ULL << 60) == 99);
}

TEST_CASE("The warmth of a node that the claim does not list comes from its label") {
  const ClaimView claim{
      .detail = {.node_label = "l", .bytes = 10, .nodes = 20, .cached_bytes = {{"a", 5}}}};
  NodeView node{kube::Node{.name = "b"}};
  node.warmth["l"] = 30;
  const ClusterView cluster{.nodes = std::vector{node}};
  CHECK(cluster.WarmthOf(claim, "a") == 50U);
  CHECK(cluster.WarmthOf(claim, "b") == 30U);
  CHECK_FALSE(cluster.WarmthOf(claim, "unseen"));
}

TEST_CASE("A wait ends at the first final state") {
  // The last of `reads` repeats.
  const auto await = [](Goal goal, std::vector<absl::StatusOr<ClaimView>> reads) {
    test::FakeClock clock;
    ClaimView claim = ClaimWith("");
    std::size_t next = 0;
    const auto read = [&](absl::Duration) { return reads[std::min(next++, reads.size() - 1)]; };
    return WaitForClaim({goal, absl::Minutes(1), read, [](const ClaimView&) {}}, clock, claim);
  };
  const ClaimView warm = ClaimWith("Warm");
  const ClaimView warming = ClaimWith("Warming", R"({\"nodes\": 1})");
  ClaimView expanding = ClaimWith("Partial");
  expanding.expanding = true;
  ClaimView recreated = warm;
  recreated.ref.uid = "2";
  const absl::Status unreachable = absl::UnavailableError("no route");

  CHECK(Ok(await(Goal::kWarm, {warming, unreachable, expanding, warm})) == Outcome::kReached);
  CHECK(Ok(await(Goal::kWarm, {ClaimWith("Listed")})) == Outcome::kReached);
  CHECK(Ok(await(Goal::kWarm, {ClaimWith("Partial"), warm})) == Outcome::kFailed);
  CHECK(Ok(await(Goal::kWarm, {ClaimWith("Failed"), warm})) == Outcome::kFailed);
  CHECK(Ok(await(Goal::kWarm, {warming})) == Outcome::kTimedOut);
  CHECK(Ok(await(Goal::kEmpty, {warming, ClaimWith("Cold")})) == Outcome::kReached);
  CHECK(Ok(await(Goal::kEmpty, {warming})) == Outcome::kTimedOut);
  CHECK(Ok(await(Goal::kEmpty, {ClaimWith("")})) == Outcome::kTimedOut);
  CHECK_THAT(Refusal(await(Goal::kWarm, {unreachable}), Code::kUnavailable), Contains("no route"));
  CHECK_THAT(Refusal(await(Goal::kWarm, {recreated}), Code::kAborted), Contains("deleted"));
  CHECK_THAT(Refusal(await(Goal::kWarm, {ClaimWith("Cold")}), Code::kAborted), Contains("off"));
}

}  // namespace
}  // namespace warmset::kubectl
