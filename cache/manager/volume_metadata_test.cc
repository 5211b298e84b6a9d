#include "cache/manager/volume_metadata.h"

#include <catch2/catch.hpp>

namespace warmset::manager {
namespace {

TEST_CASE("Metadata has the bytes of version 1, and is blank if they are cut short") {
  const VolumeMetadata metadata{.dataset_id = "i",
                                .scoped_sources = {"s", "t"},
                                .roots = {"r"},
                                .listed_at_unix_seconds = 7,
                                .refresh_now = "x",
                                .evict_now = "y",
                                .listed_selection = "z",
                                .data_released = true};
  const std::string bytes = "warmset card 1\n\1i\2\1s\1t\1\1r\7\1x\1y\1z\1";
  CHECK(metadata.Encode() == bytes);
  CHECK(VolumeMetadata::Decode(bytes) == metadata);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK(VolumeMetadata::Decode(bytes.substr(0, size)) == VolumeMetadata());
  }
}

TEST_CASE("Volumes overlap if a source of one contains a source of the other, in one scope") {
  const VolumeMetadata wide{.scoped_sources = {"team s3://bucket/data/"}};
  const VolumeMetadata narrow{.scoped_sources = {"team s3://bucket/data/train/"}};
  const VolumeMetadata partly{.scoped_sources = {"team s3://bucket/data/val/", "team s3://more/"}};
  CHECK(wide.Overlaps(narrow));
  CHECK(narrow.Overlaps(wide));
  CHECK(wide.Overlaps(partly));
  CHECK_FALSE(narrow.Overlaps(partly));
  CHECK_FALSE(wide.Overlaps({.scoped_sources = {"other s3://bucket/data/"}}));

  CHECK(wide.Covers(narrow));
  CHECK_FALSE(narrow.Covers(wide));
  CHECK_FALSE(wide.Covers(partly));
  CHECK_FALSE(wide.Covers({}));
}

}  // namespace
}  // namespace warmset::manager
