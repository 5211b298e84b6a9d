#pragma once

// Every block falls, by its hash, into one of a fixed number of slots. A copy that is spread over
// several nodes gives each of them some slots to keep.

#include <bitset>
#include <cstddef>
#include <string>
#include <string_view>

namespace warmset {

inline constexpr std::size_t kSlots = 1024;

using Slots = std::bitset<kSlots>;

inline Slots AllSlots() { return Slots().set(); }

// A bit a slot, the lowest first. No slots at all are no bytes.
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

// Of an order to keep a copy, which names slots only if the copy is spread.
inline Slots SlotsToKeep(std::string_view bytes) {
  return bytes.empty() ? AllSlots() : DecodeSlots(bytes);
}

}  // namespace warmset
