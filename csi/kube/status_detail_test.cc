#include "csi/kube/status_detail.h"

#include <catch2/catch.hpp>
#include <string>

namespace warmset::kube {
namespace {

TEST_CASE("A status detail is written in its released form, and reads back the same") {
  StatusDetail detail;
  std::string text;
  SECTION("a claim that is not valid") { text = "{}"; }
  SECTION("a claim that is not valid, with its reason") {
    detail = {.reason = Reason::kInvalidClaim};
    text = R"({"reason":"InvalidClaim"})";
  }
  SECTION("reasons") {
    detail = {.reason = Reason::kNoMatch,
              .node_label = "l",
              .volume_faults = {{"a", "slow"}},
              .volume_fault_reasons = {{"a", Reason::kThrottled}}};
    text = R"({"cachedBytes":{},"nodeLabel":"l","nodes":0,"reason":"NoMatch",)"
           R"("volumeFaultReasons":{"a":"Throttled"},"volumeFaults":{"a":"slow"}})";
  }
  SECTION("a dataset that no node has listed") {
    detail = {.node_label = "l"};
    text = R"({"cachedBytes":{},"nodeLabel":"l","nodes":0})";
  }
  SECTION("a namespace with a quota") {
    detail = {.node_label = "l", .quota_bytes = 5};
    text = R"({"cachedBytes":{},"nodeLabel":"l","nodes":0,"quotaBytes":5})";
  }
  SECTION("a copy that is not counted yet") {
    detail = {.node_label = "l", .prewarm = {.copies = 1}};
    text = R"({"cachedBytes":{},"nodeLabel":"l","nodes":0,"prewarm":{"copies":1,"loadedBytes":0}})";
  }
  SECTION("zeros that are known") {
    detail = {.node_label = "l",
              .bytes = 0,
              .last_refresh = "t",
              .prewarm = {.copies = 1, .bytes_per_copy = 0, .bytes_per_second = 5}};
    text = R"({"bytes":0,"cachedBytes":{},"files":0,"lastRefresh":"t","nodeLabel":"l","nodes":0,)"
           R"("prewarm":{"bytesPerCopy":0,"bytesPerSecond":5,"copies":1,"loadedBytes":0,)"
           R"("secondsLeft":0}})";
  }
  SECTION("writes, which a claim that is not valid shows too") {
    detail.unsent = {.files = 2,
                     .bytes = 9,
                     .since = absl::FromUnixSeconds(1'800'000'000),
                     .nodes = {"b"},
                     .stalled_nodes = {"b"}};
    detail.set_aside_files = 3;
    detail.write_race = true;
    text = R"({"setAsideFiles":3,"unsent":{"bytes":9,"files":2,"nodes":["b"],)"
           R"("since":"2027-01-15T08:00:00Z","stalledNodes":["b"]},"writeRace":true})";
  }
  SECTION("every field") {
    detail = {.node_label = "warm.warmset.io/id",
              .bytes = 1000,
              .files = 7,
              .last_refresh = "2027-01-15T08:00:00Z",
              .nodes = 20,
              .cached_bytes = {{"b", 600}, {"a", 300}},
              .volume_faults = {{"a", "no \"key\""}},
              .disk_faults = {{"b", "/ssd: EIO"}},
              .prewarm = {.copies = 2,
                          .bytes_per_copy = 800,
                          .loaded_bytes = 900,
                          .spread_over = 3,
                          .bytes_per_second = 50,
                          .seconds_left = 14}};
    text = R"({"bytes":1000,"cachedBytes":{"a":300,"b":600},"diskFaults":{"b":"/ssd: EIO"},)"
           R"("files":7,"lastRefresh":"2027-01-15T08:00:00Z","nodeLabel":"warm.warmset.io/id",)"
           R"("nodes":20,"prewarm":{"bytesPerCopy":800,"bytesPerSecond":50,"copies":2,)"
           R"("loadedBytes":900,"secondsLeft":14,"spreadOver":3},)"
           R"("volumeFaults":{"a":"no \"key\""}})";
  }
  CHECK(detail.ToJson() == text);
  CHECK(StatusDetail::Parse(text) == detail);
}

TEST_CASE("Invalid fields of a status detail read as unset") {
  const std::string text = GENERATE(
      as<std::string>(), "", "[1]", R"({"bytes": 1)",
      R"({"bytes": -1, "nodes": "2", "cachedBytes": {"a": 0.5}, "diskFaults": [1]})",
      R"({"prewarm": [1], "nodeLabel": 1, "fromANewerRelease": 1})",
      R"({"unsent": {"nodes": [1], "since": "x"}, "setAsideFiles": -1, "writeRace": 1})",
      R"({"reason": "FromANewerRelease", "volumeFaultReasons": {"a": "FromANewerRelease"}})",
      std::string(100'000, '[') + std::string(100'000, ']'));
  CHECK(StatusDetail::Parse(text) == StatusDetail());
}

}  // namespace
}  // namespace warmset::kube
