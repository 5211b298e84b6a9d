#include "csi/controller/provision/uninstall.h"

#include <catch2/catch.hpp>

#include "csi/controller/provision/testing/bound_claim.h"

namespace warmset::csi {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(BoundClaim,
                 "Uninstalling waits for volumes being deleted, and fails if a claim remains") {
  const auto wait = [&] { return WaitForNoVolumes(server.api(), clock, absl::Seconds(3)); };
  CHECK_THAT(wait().ToString(), Contains("FAILED_PRECONDITION") && Contains("team/data"));
  server.Put(kClaim, R"({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}})");
  CHECK_THAT(wait().ToString(), Contains("DEADLINE_EXCEEDED") && Contains("team/data"));
  server.Delete(kClaim);
  CHECK_THAT(wait().ToString(), Contains("DEADLINE_EXCEEDED") && Catch::EndsWith(": pv"));
  server.Put(kVolume, R"({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})");
  CHECK(wait().ok());
}

TEST_CASE_METHOD(BoundClaim,
                 "Uninstalling fails while a node has unsent files of a deleted claim") {
  const auto wait = [&] { return WaitForNoVolumes(server.api(), clock, absl::Seconds(3)); };
  server.Delete(kClaim);
  server.Delete(kVolume);
  server.Put("/api/v1/nodes/node1",
             R"({"metadata": {"annotations": {"status.warmset.io/unsent": "pv"}}})");
  CHECK(ReasonOf(wait()) == Reason::kUnsentFiles);
  CHECK_THAT(wait().ToString(), Contains("node1 (pv)"));
  server.Put("/api/v1/nodes/node1",
             R"({"metadata": {"annotations": {"status.warmset.io/unsent": null}}})");
  CHECK(wait().ok());
}

}  // namespace
}  // namespace warmset::csi
