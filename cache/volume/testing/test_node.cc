#include "cache/volume/testing/test_node.h"

namespace warmset::volume {

void TestNode::OpenStore(std::uint64_t capacity_bytes) {
  store.reset();
  const store::DiskOptions options{.path = directory / "store", .capacity_bytes = capacity_bytes};
  store = test::Ok(store::Store::Open({&options, 1}, Clock::Real(), disk));
}

std::shared_ptr<Volume> TestNode::OpenVolume(const std::string& id) {
  if (!store) OpenStore();
  store->SetOwner({.name = id, .in_use = true});
  const Volume::Options options{
      .id = id, .dataset = test::Ok(ParseDatasetOptions({{"source", "s3://bucket"}}))};
  auto volume = std::make_shared<Volume>(options, origin, kernel,
                                         test::Ok(index::Index::Open(directory / id, false)),
                                         Services{*store, memory, Clock::Real()});
  test::Ok(volume->lister().AwaitListing(absl::Minutes(1), {}));
  return volume;
}

}  // namespace warmset::volume
