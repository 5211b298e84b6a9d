#include "cache/volume/testing/test_node.h"

namespace warmset::volume {

Inventory FilesOf(Components& components, const Globs& selection) {
  return InventoryOf(*components.index, *components.origin, selection);
}

CacheCounts CountsOf(Components& components, const Globs& selection, const Slots& slots) {
  return test::Ok(
      CountCached(components.services.store, FilesOf(components, selection), {}, slots));
}

absl::Status PrewarmAll(Components& components, const Globs& selection) {
  RETURN_IF_ERROR(components.lister.AwaitListing(absl::Minutes(1), {}));
  return Prewarm(components.services.store, components.fetcher, FilesOf(components, selection),
                 [](const CacheCounts&) {}, {});
}

void TestNode::OpenStore(std::uint64_t capacity_bytes) {
  store.reset();
  const store::DiskOptions options{.path = directory / "store", .capacity_bytes = capacity_bytes};
  store = test::Ok(store::Store::Open({&options, 1}, Clock::Real(), disk));
}

std::shared_ptr<Components> TestNode::OpenVolume(const std::string& id) {
  if (!store) OpenStore();
  store->SetOwner({.name = id, .in_use = true});
  const Components::Options options{
      .id = id, .dataset = test::Ok(ParseDatasetOptions({{"source", "s3://bucket"}}))};
  auto components = std::make_shared<Components>(
      options, origin, kernel, test::Ok(index::Index::Open(directory / id, false)),
      Services{*store, memory, Clock::Real()});
  test::Ok(components->lister.AwaitListing(absl::Minutes(1), {}));
  return components;
}

}  // namespace warmset::volume
