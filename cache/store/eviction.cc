#include "cache/store/eviction.h"

namespace warmset::store {

const EvictionCandidate* ChooseVictim(std::span<const EvictionCandidate> candidates,
                                      const EvictionRequest& request) {
  if (request.scope == EvictionScope::kNone) return nullptr;
  const EvictionCandidate* idle = nullptr;
  const EvictionCandidate* busy = nullptr;
  const EvictionCandidate* pinned = nullptr;
  for (const EvictionCandidate& candidate : candidates) {
    if (candidate.owner == request.writer) continue;
    if (candidate.pinned || candidate.in_use) {
      const EvictionCandidate*& largest = candidate.pinned ? pinned : busy;
      if (largest == nullptr || candidate.bytes > largest->bytes) largest = &candidate;
    } else if (idle == nullptr || candidate.last_use < idle->last_use) {
      idle = &candidate;
    }
  }

  if (idle != nullptr || request.scope == EvictionScope::kIdle) return idle;
  if (request.scope == EvictionScope::kAny) return busy != nullptr ? busy : pinned;
  // Compare the victim's size after the eviction. Otherwise the victim could evict the writer next.
  return busy != nullptr && busy->bytes - busy->newest_bytes >= request.bytes ? busy : nullptr;
}

}  // namespace warmset::store
