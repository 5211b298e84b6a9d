#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace warmset::manager {

// What a node knows of a volume without opening its index. It is saved beside the index, in the
// file "card".
struct VolumeMetadata {
  // Blank if the bytes are damaged, or of another version.
  static VolumeMetadata Decode(std::string_view bytes);
  std::string Encode() const;

  // Whether the two volumes may have cached blocks in common.
  bool Overlaps(const VolumeMetadata& other) const;
  // Whether all of the other's sources lie within this one's. False if the other has none.
  bool Covers(const VolumeMetadata& other) const;

  bool operator==(const VolumeMetadata&) const = default;

  std::string dataset_id;
  // For each source, its sharing scope and URL, ending in a slash. So one contains another just if
  // it is a prefix of it.
  std::vector<std::string> scoped_sources;
  std::vector<std::string> roots;  // For each source, its location. See Origin::Locate.
  std::int64_t listed_at_unix_seconds = 0;
  std::string refresh_now;       // The last value of `refresh-now` that was acted on.
  std::string evict_now;         // Likewise of `evict-now`.
  std::string listed_selection;  // That of the current WarmOrder, once it has had its listing.
  bool data_released = false;    // Since it was last open, its data was evicted or has expired.
};

}  // namespace warmset::manager
