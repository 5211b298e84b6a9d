#include <algorithm>
#include <catch2/catch.hpp>
#include <random>

#include "cache/store/testing/test_store.h"

namespace warmset::store {
namespace {

// A store whose owner "a" has room for 128 blocks, in 8 segments.
struct Job {
  Job() {
    store.UseMemory();
    store.Open();
    store->SetOwner(owner);
  }

  // Reads the blocks through the store, 8 at a time, and returns how many hit.
  std::size_t Epoch(const std::vector<TestBlock>& blocks) {
    std::size_t hits = 0;
    std::vector<TestBlock> missed;
    for (const TestBlock& block : blocks) {
      if (store.Hits(block)) {
        ++hits;
        continue;
      }
      store->NoteMiss(block.key(), block.size, "a");
      missed.push_back(block);
      if (missed.size() == 8) store.Write(std::exchange(missed, {}));
    }
    store.Write(missed);
    return hits;
  }

  TestStore store{64 * kMiB};
  Owner owner{.name = "a", .in_use = true, .budget_bytes = 8 * kMiB};
};

TEST_CASE_METHOD(Job, "A loop over twice the room keeps its half") {
  const bool shuffled = GENERATE(false, true);
  std::mt19937 random(Catch::rngSeed());
  std::vector<TestBlock> blocks = Blocks(0, 256);
  Epoch(blocks);
  std::size_t hits = 0;
  for (int epoch = 0; epoch < 4; ++epoch) {
    if (shuffled) std::ranges::shuffle(blocks, random);
    hits += Epoch(blocks);
  }
  CHECK(hits >= 4 * blocks.size() * 45 / 100);
}

TEST_CASE_METHOD(Job, "A shuffled loop loses nothing if the disk fell behind in its first epoch") {
  std::mt19937 random(GENERATE(range(0, 16)));
  std::vector<TestBlock> blocks = Blocks(0, 256);
  Epoch(Blocks(0, 16));
  const std::vector<TestBlock> queued = Blocks(16, 240);
  for (const TestBlock& block : queued) store->NoteMiss(block.key(), block.size, "a");
  store.Write(queued);
  std::ranges::shuffle(blocks, random);
  Epoch(blocks);
  CHECK(store.Report().evicted_bytes == 0);
}

TEST_CASE_METHOD(Job, "A job that moves to other blocks hits them by its third epoch") {
  owner.pinned = GENERATE(false, true);
  store->SetOwner(owner);
  const std::vector<TestBlock> before = Blocks(0, 128);
  const std::vector<TestBlock> after = Blocks(1000, 100);
  Epoch(before);
  if (GENERATE(false, true)) {
    store.Open();
    store->SetOwner(owner);
  }
  Epoch(after);
  CHECK(store.CountHits(after) == 0);
  Epoch(after);
  if (owner.pinned) {
    CHECK(store.CountHits(before) == 128);
  } else {
    CHECK(Epoch(after) >= 90);
  }
}

TEST_CASE_METHOD(Job, "Blocks that are no longer read give way beside a half that still is") {
  Epoch(Blocks(0, 128));
  std::vector<TestBlock> blocks = Blocks(0, 64);
  std::ranges::copy(Blocks(1000, 48), std::back_inserter(blocks));
  for (int epoch = 0; epoch < 3; ++epoch) Epoch(blocks);
  CHECK(Epoch(blocks) == blocks.size());
}

TEST_CASE_METHOD(Job, "A hot set survives a scan") {
  const std::vector<TestBlock> hot = Blocks(0, 100);
  Epoch(hot);
  Epoch(Blocks(1000, 600));
  CHECK(Epoch(hot) == hot.size());
}

}  // namespace
}  // namespace warmset::store
