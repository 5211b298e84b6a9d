#include "cache/store/moves.h"

#include <algorithm>

namespace warmset::store {
namespace {

using Lot = Stock::Lot;

bool IsWanted(const Lot& lot) { return lot.owner.in_use || lot.owner.pinned; }

// A segment frees its space only when all of it has gone, so a move begins where all will fit. But
// a large disk's segment may be more than a small disk could ever hold.
bool Fits(const Lot& lot, const Stock& stock) {
  return stock.room_bytes > std::min(lot.newest_live_bytes, stock.capacity_bytes / 4);
}

const Lot* LongestIdle(const Stock& stock, absl::Time now) {
  const Lot* idle = nullptr;
  for (const Lot& lot : stock.lots) {
    if (IsWanted(lot) || lot.last_use > now - kIdleBeforeMoving) continue;
    if (idle == nullptr || lot.last_use < idle->last_use) idle = &lot;
  }
  return idle;
}

std::optional<Move> MoveDown(std::span<const Stock> stocks, std::size_t from, const Lot& lot) {
  for (std::size_t to = from + 1; to < stocks.size(); ++to) {
    const DiskOptions& disk = *stocks[to].disk;
    if (disk.tier != stocks[from].disk->tier && !disk.only_when_named && Fits(lot, stocks[to])) {
      return Move{from, to, lot.owner.name, lot.newest};
    }
  }
  return std::nullopt;
}

// The next step in bringing a lot that is wanted to a better disk.
std::optional<Move> Improve(std::span<const Stock> stocks, std::size_t from, const Lot& lot,
                            absl::Time now) {
  const bool misplaced = !Suits(*stocks[from].disk, lot.owner.tier);
  std::vector<std::size_t> better;
  for (std::size_t to = 0; to < stocks.size(); ++to) {
    const DiskOptions& disk = *stocks[to].disk;
    const bool faster = to < from && disk.tier != stocks[from].disk->tier;
    if (!Suits(disk, lot.owner.tier) || !(misplaced || (faster && lot.owner.in_use))) continue;
    if (Fits(lot, stocks[to])) return Move{from, to, lot.owner.name, lot.newest};
    better.push_back(to);
  }
  for (const std::size_t to : better) {
    const Lot* idle = LongestIdle(stocks[to], now);
    if (idle == nullptr) continue;
    // With every disk full, one idle segment is dropped. The rest can then trade places.
    return MoveDown(stocks, to, *idle)
        .value_or(Move{from, to, lot.owner.name, lot.newest, Reach::kIdle});
  }
  return std::nullopt;
}

}  // namespace

bool Suits(const DiskOptions& disk, const std::string& tier) {
  return tier.empty() ? !disk.only_when_named : disk.tier == tier;
}

std::optional<Move> ChooseMove(std::span<const Stock> stocks, absl::Time now) {
  for (std::size_t from = stocks.size(); from-- > 0;) {
    for (const Lot& lot : stocks[from].lots) {
      if (!IsWanted(lot)) continue;
      if (std::optional<Move> move = Improve(stocks, from, lot, now)) return move;
    }
  }
  return std::nullopt;
}

}  // namespace warmset::store
