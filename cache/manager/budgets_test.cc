#include "cache/manager/budgets.h"

#include <catch2/catch.hpp>

#include "base/disk_space.h"
#include "cache/manager/index_limits.h"
#include "test/support.h"

namespace warmset::manager {
namespace {

VolumeEntry SizedEntry(const char* name_space, std::uint64_t bytes,
                       std::optional<std::uint64_t> quota) {
  VolumeEntry entry{.namespace_quota_bytes = quota};
  entry.spec.set_claim_namespace(name_space);
  entry.spec.set_budget_bytes(bytes);
  return entry;
}

TEST_CASE("A namespace's volumes share its quota, and small ones leave the rest to the others") {
  const Budgets budgets = BudgetsOf({{"large", SizedEntry("team", 900, 500)},
                                     {"no size", SizedEntry("team", 0, 500)},
                                     {"small", SizedEntry("team", 100, 500)},
                                     {"alone", SizedEntry("other", 400, 500)},
                                     {"free", SizedEntry("admins", 900, std::nullopt)}});
  CHECK(budgets == Budgets{{"large", {200, true}},
                           {"no size", {200, true}},
                           {"small", {100}},
                           {"alone", {400}},
                           {"free", {900}}});
}

TEST_CASE("An index grows only within its volume's budget, and leaves its disk's free space") {
  const test::TempDir directory;
  const auto store = test::Ok(store::Store::Open({}, Clock::Real()));
  const std::uint64_t disk_bytes = test::Ok(DiskSpace::Of(directory.path())).bytes;

  IndexLimits roomy(directory.path(), 1, *store, {});
  roomy.SetBudgets({{"tiny", 1}, {"fair", 50 * kMiB}});
  CHECK(roomy.CheckGrowth("tiny", kMiB, 31 * kMiB).ok());
  CHECK(ReasonOf(roomy.CheckGrowth("tiny", kMiB, 32 * kMiB)) == Reason::kClaimTooSmall);
  CHECK(roomy.CheckGrowth("fair", 49 * kMiB, kMiB).ok());
  CHECK(ReasonOf(roomy.CheckGrowth("fair", 50 * kMiB, kMiB)) == Reason::kClaimTooSmall);
  CHECK(ReasonOf(roomy.CheckGrowth("unlimited", 0, disk_bytes)) == Reason::kNoRoom);

  const IndexLimits full(directory.path(), disk_bytes, *store, {});
  CHECK(full.CheckGrowth("unlimited", 0, kMiB).ok());
  CHECK(ReasonOf(full.CheckGrowth("unlimited", 40 * kMiB, kMiB)) == Reason::kNoRoom);
}

}  // namespace
}  // namespace warmset::manager
