#include "fuse/sidecar/memory_pressure.h"

#include <catch2/catch.hpp>

#include "base/config/units.h"

namespace warmset::sidecar {
namespace {

TEST_CASE("Active page cache does not count as available memory") {
  const auto sample = MemoryPressure::Sample::Parse(
      "MemFree:  1024 kB\nActive(file):  9999 kB\nInactive(file):   2048 kB\n",
      "VmRSS:\t 9999 kB\nRssAnon:\t 4096 kB\n");
  CHECK(sample.available_bytes == 3 * kMiB);
  CHECK(sample.own_bytes == 4 * kMiB);
}

TEST_CASE("The server shrinks only if the node is short and the server is near its request") {
  MemoryPressure pressure(512 * kMiB, /*limited=*/false);
  const absl::Time now = absl::UnixEpoch();
  CHECK(!pressure.ShouldChangeBudget({.available_bytes = 2 * kGiB, .own_bytes = kGiB}, now));
  CHECK(!pressure.ShouldChangeBudget({.available_bytes = kGiB, .own_bytes = 100 * kMiB}, now));
  CHECK(pressure.ShouldChangeBudget({.available_bytes = kGiB, .own_bytes = 500 * kMiB}, now));
}

TEST_CASE("The server grows again only after memory has been plentiful for a while") {
  MemoryPressure pressure(512 * kMiB, /*limited=*/true);
  const auto changes_at = [&](int minute, std::uint64_t available) {
    return pressure.ShouldChangeBudget({available}, absl::UnixEpoch() + absl::Minutes(minute));
  };
  CHECK(!changes_at(0, 8 * kGiB));
  CHECK(!changes_at(4, 2 * kGiB));
  CHECK(!changes_at(5, 8 * kGiB));
  CHECK(!changes_at(9, 8 * kGiB));
  CHECK(changes_at(10, 8 * kGiB));
}

}  // namespace
}  // namespace warmset::sidecar
