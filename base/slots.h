#pragma once

// Every block hashes to one of a fixed number of slots. When a copy of a dataset is sharded over
// several nodes, each node is assigned some slots and caches their blocks.

#include <bitset>
#include <cstddef>
#include <string>
#include <string_view>

namespace warmset {

inline constexpr std::size_t kSlots = 1024;

using Slots = std::bitset<kSlots>;

inline Slots AllSlots() { return Slots().set(); }

// One bit per slot, lowest first. The empty set encodes as the empty string.
inline std::string EncodeSlots(const Slots& slots) {
  std::string bytes(slots.any() ? kSlots / 8 : 0, '\0');
  for (std::size_t slot = 0; slot < 8 * bytes.size(); ++slot) {
    bytes[slot / 8] = static_cast<char>(bytes[slot / 8] | (slots[slot] ? 1 << slot % 8 : 0));
  }
  return bytes;
}

inline Slots DecodeSlots(std::string_view bytes) {
  Slots slots;
  for (std::size_t slot = 0; slot < kSlots && slot / 8 < bytes.size(); ++slot) {
    slots[slot] = (bytes[slot / 8] >> slot % 8 & 1) != 0;
  }
  return slots;
}

// Decodes the slots of a prewarm request. The request lists slots only if the copy is sharded, so
// an empty string means all slots.
inline Slots SlotsToKeep(std::string_view bytes) {
  return bytes.empty() ? AllSlots() : DecodeSlots(bytes);
}

}  // namespace warmset
