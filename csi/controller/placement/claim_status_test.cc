#include "csi/controller/placement/testing/fake_cluster.h"

namespace warmset::csi {
namespace {

TEST_CASE_METHOD(FakeCluster, "A claim keeps the first fingerprint of its time") {
  const auto report = [&](const std::string& as_of, char digit) {
    ReportPrewarm("a", WarmReport::DONE);
    node::VolumeReport& volume = ReportCached("a", 80 * kMiB);
    volume.set_listed(true);
    volume.set_as_of(as_of);
    volume.set_fingerprint(std::string(32, digit));
  };
  Annotate("prewarm", "all");
  Annotate("as-of", "2020-01-01T01:00:00+01:00");
  report("", '1');
  CHECK(StatusOf("state") == "Warming");
  report("2020-01-01T00:00:00Z", '2');
  CHECK(StatusOf("state") == "Warm");

  SECTION("when a node lists something else") {
    report("2020-01-01T00:00:00Z", '3');
    CHECK(StatusOf("state") == "Warming");
  }
  SECTION("while it is not valid") {
    Annotate("uid", "nobody");
    CHECK(StatusOf("state") == "Failed");
  }
  SECTION("with a new leader") { ElectNewLeader(); }
  CHECK_THAT(StatusOf("detail"), Contains(std::string(32, '2')));

  Annotate("uid", "0");
  Annotate("as-of", "2021-01-01T00:00:00Z");
  report("2021-01-01T00:00:00Z", '4');
  CHECK_THAT(StatusOf("detail"), Contains(std::string(32, '4')));
}

TEST_CASE_METHOD(FakeCluster, "Of two listings of one time, a claim records the earlier") {
  Annotate("as-of", "2020-01-01T00:00:00Z");
  for (const auto& [name, digit] : {std::pair("a", '2'), std::pair("b", '1')}) {
    node::VolumeReport& volume = ReportCached(name, 0);
    volume.set_listed(true);
    volume.set_listing_stamp(digit);
    volume.set_as_of("2020-01-01T00:00:00Z");
    volume.set_fingerprint(std::string(32, digit));
  }
  CHECK_THAT(StatusOf("detail"), Contains(std::string(32, '1')));
}

TEST_CASE_METHOD(FakeCluster, "A failure under an earlier pin is not that of the corrected claim") {
  Annotate("prewarm", "all");
  Annotate("expect", std::string(32, '1'));
  ReportPrewarm("a", WarmReport::FAILED).set_pin(FormatPin({.expect = std::string(32, '1')}));
  CHECK(StatusOf("state") == "Failed");
  Annotate("expect", std::string(32, '2'));
  CHECK(StatusOf("state") == "Warming");
}

}  // namespace
}  // namespace warmset::csi
