#include "cache/manager/volume_metadata.h"

#include <algorithm>

#include "base/bytes.h"

namespace warmset::manager {
namespace {

constexpr std::string_view kMetadataHeading = "warmset card 1\n";

bool HasSourceAround(const VolumeMetadata& metadata, const std::string& source) {
  return std::ranges::any_of(metadata.scoped_sources,
                             [&](const std::string& own) { return source.starts_with(own); });
}

}  // namespace

VolumeMetadata VolumeMetadata::Decode(std::string_view bytes) {
  ByteReader reader(bytes);
  if (reader.Bytes(kMetadataHeading.size()) != kMetadataHeading) return {};
  VolumeMetadata metadata;
  metadata.dataset_id = reader.String();
  for (auto* strings : {&metadata.scoped_sources, &metadata.roots}) {
    for (std::uint64_t left = reader.Varint(); left > 0 && reader.ok(); --left) {
      strings->emplace_back(reader.String());
    }
  }
  metadata.listed_at_unix_seconds = static_cast<std::int64_t>(reader.Varint());
  metadata.refresh_now = reader.String();
  metadata.evict_now = reader.String();
  metadata.listed_selection = reader.String();
  metadata.data_released = reader.Varint() != 0;
  return reader.ok() ? metadata : VolumeMetadata();
}

std::string VolumeMetadata::Encode() const {
  std::string bytes(kMetadataHeading);
  AppendString(bytes, dataset_id);
  for (const auto* strings : {&scoped_sources, &roots}) {
    AppendVarint(bytes, strings->size());
    for (const std::string& text : *strings) AppendString(bytes, text);
  }
  AppendVarint(bytes, listed_at_unix_seconds);
  AppendString(bytes, refresh_now);
  AppendString(bytes, evict_now);
  AppendString(bytes, listed_selection);
  AppendVarint(bytes, data_released ? 1 : 0);
  return bytes;
}

bool VolumeMetadata::Overlaps(const VolumeMetadata& other) const {
  return std::ranges::any_of(other.scoped_sources,
                             [&](const auto& source) { return HasSourceAround(*this, source); }) ||
         std::ranges::any_of(scoped_sources,
                             [&](const auto& source) { return HasSourceAround(other, source); });
}

bool VolumeMetadata::Covers(const VolumeMetadata& other) const {
  return !other.scoped_sources.empty() &&
         std::ranges::all_of(other.scoped_sources,
                             [&](const auto& source) { return HasSourceAround(*this, source); });
}

}  // namespace warmset::manager
