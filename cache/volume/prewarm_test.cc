#include "cache/volume/prewarm.h"

#include <catch2/catch.hpp>

#include "base/files.h"
#include "cache/volume/testing/test_node.h"

namespace warmset::volume {
namespace {

using Catch::Contains;
using test::Ok;
using test::RandomBytes;

TEST_CASE_METHOD(TestNode, "Prewarmed bytes are shared with a volume that has the same files") {
  origin->Put("file", "bytes");
  const auto first = OpenVolume("first");
  Ok(PrewarmAll(*first));
  CHECK(CountsOf(*OpenVolume("second")).cached_bytes == 5);
}

TEST_CASE_METHOD(TestNode, "Prewarm's result matches what is cached") {
  for (int file = 0; file < 20; ++file) {
    origin->Put(std::to_string(file), RandomBytes(kBlock, file));
  }
  SECTION("After it succeeds, everything reads with the origin off") {
    const auto components = OpenVolume();
    Ok(PrewarmAll(*components));
    origin->SetReadHook([](auto&&...) { return absl::InternalError("off"); });
    for (int file = 0; file < 20; ++file) {
      // A hit completes before Read returns.
      const auto bytes = std::make_shared<std::string>();
      components->volume.Read(
          Ok(components->volume.Lookup(index::kRoot, std::to_string(file)))->inode, 0, kBlock,
          [bytes](const absl::StatusOr<Volume::Pieces>& pieces) {
            for (const std::span<const char> piece : pieces.value_or(Volume::Pieces())) {
              bytes->append(piece.data(), piece.size());
            }
          });
      CHECK((*bytes == RandomBytes(kBlock, file)));
    }
  }
  SECTION("A file that fails is named, and the rest are loaded") {
    const auto components = OpenVolume();
    origin->SetReadHook([](const origin::Object& object, auto&&...) {
      return object.key == "13" ? absl::PermissionDeniedError("13 is archived") : absl::OkStatus();
    });
    CHECK_THAT(PrewarmAll(*components).ToString(),
               Contains("13 is archived") && Contains("1 files"));
    CHECK(CountsOf(*components).cached_files == 19);
  }
  SECTION("A cache that is too small reports the shortfall, and a retry fetches little") {
    OpenStore(/*capacity_bytes=*/10 * kBlock);
    const auto components = OpenVolume();
    const absl::Status status = PrewarmAll(*components);
    CHECK(absl::IsResourceExhausted(status));
    CHECK_THAT(status.ToString(), Contains("is missing"));
    const std::uint64_t fetched = origin->read_bytes();
    CHECK(absl::IsResourceExhausted(PrewarmAll(*components)));
    CHECK(origin->read_bytes() - fetched <= kBlock);
  }
}

TEST_CASE("Prewarm's throttle keeps to its rate, and limits bursts") {
  test::FakeClock clock;
  fetch::Throttle throttle(clock);
  CHECK(throttle.Take(1 << 30) == absl::ZeroDuration());
  throttle.SetRate(1000);
  CHECK(throttle.Take(2000) == absl::Seconds(2));
  clock.Advance(absl::Seconds(1));
  CHECK(throttle.Take(2000) == absl::Seconds(1));
  throttle.SetRate(2000);
  CHECK(throttle.Take(2000) == absl::Milliseconds(500));
  clock.Advance(absl::Hours(1));
  CHECK(throttle.Take(2000) == absl::ZeroDuration());
  CHECK(throttle.Take(2000) == absl::Milliseconds(750));
}

TEST_CASE_METHOD(TestNode, "A saved inventory has the counts of its volume, and detects damage") {
  const std::size_t files = GENERATE(1, 4096, 4097);
  for (std::size_t file = 0; file < files; ++file) origin->Put(std::to_string(file), "bytes");
  const auto components = OpenVolume();
  const std::string path = directory / "inventory";
  Ok(SaveInventory(FilesOf(*components), path, {}));
  const auto count = [&] { return CountCached(*store, SavedInventory(path), {}); };
  CHECK(Ok(count()).files == files);
  CHECK(Ok(count()).bytes == 5 * files);

  const std::string whole = Ok(ReadFile(path));
  Ok(ReplaceFile(path, whole.substr(0, whole.size() - 8)));
  CHECK(absl::IsDataLoss(count().status()));
  std::string flipped = whole;
  flipped[flipped.size() / 2] ^= 1;
  Ok(ReplaceFile(path, flipped));
  CHECK(absl::IsDataLoss(count().status()));
}

}  // namespace
}  // namespace warmset::volume
