#include "cache/store/eviction.h"

namespace warmset::store {

const Holding* ChooseVictim(std::span<const Holding> holdings, const Demand& demand) {
  if (demand.reach == Reach::kNobody) return nullptr;
  const Holding* idle = nullptr;
  const Holding* busy = nullptr;
  const Holding* pinned = nullptr;
  for (const Holding& holding : holdings) {
    if (holding.owner == demand.writer) continue;
    if (holding.pinned || holding.in_use) {
      const Holding*& largest = holding.pinned ? pinned : busy;
      if (largest == nullptr || holding.bytes > largest->bytes) largest = &holding;
    } else if (idle == nullptr || holding.last_use < idle->last_use) {
      idle = &holding;
    }
  }

  if (idle != nullptr || demand.reach == Reach::kIdle) return idle;
  if (demand.reach == Reach::kAnything) return busy != nullptr ? busy : pinned;
  // Judged by what the victim is left with, so that it cannot take the segment straight back.
  return busy != nullptr && busy->bytes - busy->newest_bytes >= demand.bytes ? busy : nullptr;
}

}  // namespace warmset::store
