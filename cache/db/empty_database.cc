#include "cache/db/empty_database.h"

#include <lmdb.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace warmset {
namespace {

static_assert(MDB_VERSION_MAJOR == 0 && sizeof(std::size_t) == 8, "the layout below may differ");

constexpr std::uint32_t kDatabasePageBytes = 4096;

struct EmptyTree {
  std::uint32_t page_bytes = 0;
  std::uint16_t flags = 0;
  std::uint16_t depth = 0;
  std::array<std::uint64_t, 4> counts = {};  // Of branch, leaf and overflow pages, and of rows.
  std::uint64_t root = UINT64_MAX;           // There is none.
};

// A file begins with two of these.
struct MetaPage {
  std::uint64_t number = 0;
  std::array<std::uint16_t, 4> header = {0, 0x08, 0, 0};  // The flag marks a meta page.
  std::uint32_t magic = 0xbeefc0de;
  std::uint32_t version = 1;
  std::uint64_t map_address = 0;
  std::uint64_t map_bytes = 0;
  EmptyTree free_pages{.page_bytes = kDatabasePageBytes, .flags = MDB_INTEGERKEY};
  EmptyTree tables;
  std::uint64_t last_page = 1;
  std::uint64_t transaction = 0;
};

}  // namespace

std::string EmptyDatabaseFile() {
  std::string file(std::size_t{2} * kDatabasePageBytes, '\0');
  for (const std::uint64_t number : {0, 1}) {
    const MetaPage page{.number = number};
    std::memcpy(&file[number * kDatabasePageBytes], &page, sizeof page);
  }
  return file;
}

}  // namespace warmset
