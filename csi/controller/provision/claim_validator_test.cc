#include "csi/controller/provision/claim_validator.h"

#include <catch2/catch.hpp>

#include "csi/controller/provision/testing/bound_claim.h"

namespace warmset::csi {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(BoundClaim, "A claim is validated against the origins before any pod uses it") {
  Change([&] { server.Delete(kVolume); });
  ClaimValidator validator(*catalog, events, clock);
  validator.Step();
  CHECK(server.Events().empty());

  const auto [source, event] = GENERATE(table<std::string, std::string>({
      {"open/set", "InvalidClaim: source"},
      {"s3://unlisted/", "no origin covers s3://unlisted"},
      {"s3://theirs/", "not open to namespace \"team\""},
      {"s3://lake/", R"(InvalidSecret: there is no Secret "lake" in namespace "system")"},
  }));
  Annotate("source", source);
  validator.Step();
  REQUIRE(server.Events().size() == 1);
  CHECK_THAT(server.Events()[0], Contains(event));
}

}  // namespace
}  // namespace warmset::csi
