#include "cache/manager/store_owners.h"

#include <catch2/catch.hpp>

#include "base/config/units.h"
#include "test/support.h"

namespace warmset::manager {
namespace {

VolumeEntry Prewarming(std::string_view selection) {
  VolumeEntry entry;
  if (!selection.empty()) entry.prewarm = test::Ok(Selection::Parse(selection));
  return entry;
}

TEST_CASE("A volume is in use unless it is open only to prewarm, and pinned if it prewarms data") {
  struct Case {
    std::string selection;
    bool mounted;
    bool in_use;
    bool pinned;
  };
  for (const Case& expected : {Case{"", false, true, false}, Case{"metadata", false, false, false},
                               Case{"all", false, false, true}, Case{"a/", true, true, true}}) {
    CAPTURE(expected.selection, expected.mounted);
    std::set<std::string> mounted;
    if (expected.mounted) mounted.insert("pv");
    const auto owners = StoreOwners({{"pv", Prewarming(expected.selection)}}, {}, mounted);
    CHECK(owners.at("pv") ==
          store::Owner{.name = "pv", .in_use = expected.in_use, .pinned = expected.pinned});
  }
}

TEST_CASE("An owner has its volume's tier and budget") {
  VolumeEntry entry;
  entry.tier = "nvme";
  entry.spec.set_budget_bytes(100);
  const auto owners = StoreOwners({{"pv", entry}}, {}, {});
  CHECK(owners.at("pv").tier == "nvme");
  CHECK(owners.at("pv").budget_bytes == 100);

  entry.spec.set_budget_bytes(100 * kMiB);
  entry.index_bytes = 30 * kMiB + 1;
  CHECK(StoreOwners({{"pv", entry}}, {}, {}).at("pv").budget_bytes == 70 * kMiB);
}

TEST_CASE("Prewarming all of a volume pins the idle volumes that lie within it") {
  std::map<std::string, VolumeMetadata> metadata;
  metadata["pv"].scoped_sources = {"team s3://bucket/data/"};
  metadata["inside"].scoped_sources = {"team s3://bucket/data/train/"};
  metadata["around"].scoped_sources = {"team s3://bucket/"};

  const auto owners = StoreOwners({{"pv", Prewarming("all")}}, metadata, {});
  CHECK(owners.at("inside") == store::Owner{.name = "inside", .pinned = true});
  CHECK(owners.at("around") == store::Owner{.name = "around"});
  CHECK_FALSE(StoreOwners({{"pv", Prewarming("train/")}}, metadata, {}).at("inside").pinned);
}

}  // namespace
}  // namespace warmset::manager
