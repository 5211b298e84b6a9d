#include "cache/fetch/blocks.h"

#include <xxhash.h>

#include "base/bytes.h"
#include "base/sha256.h"

namespace warmset::fetch {

store::ObjectId Identify(std::string_view location, const origin::Object& object) {
  std::string identity;
  identity.reserve(location.size() + object.version.size() + 16);
  AppendString(identity, location);
  AppendString(identity, object.version);
  AppendVarint(identity, object.size);

  const std::string_view folder = location.substr(0, location.rfind('/'));
  std::string prefix;
  AppendFixed32(prefix, XXH3_64bits(folder.data(), folder.size()));

  store::ObjectId id;
  std::copy_n(Sha256(identity).begin(), id.size(), id.begin());
  std::ranges::copy(prefix, id.begin());
  return id;
}

std::vector<BlockRange> MissingIn(store::Store& store, const Source& source, BlockRange range) {
  std::vector<BlockRange> runs;
  for (std::uint32_t block = range.first; block < range.end; ++block) {
    if (store.Contains(source.Key(block))) continue;
    if (runs.empty() || !runs.back().Extend(block)) runs.push_back({block, block + 1});
  }
  return runs;
}

}  // namespace warmset::fetch
