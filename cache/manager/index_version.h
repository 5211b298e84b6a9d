#pragma once

#include <cstdint>

#include "cache/index/index.h"

namespace warmset::manager {

// Changes when an index gains, loses or changes a file, and not when a refresh finds nothing new.
struct IndexVersion {
  static IndexVersion Of(const index::State& state) {
    return {state.generation, state.next_serial, state.files, state.digest, state.listed};
  }
  static IndexVersion Of(index::Index& index) {
    return Of(index.GetState().value_or(index::State()));
  }

  bool operator==(const IndexVersion&) const = default;

  std::uint64_t generation = 0;
  std::uint64_t next_serial = 0;
  std::uint64_t files = 0;
  std::uint64_t digest = 0;
  bool listed = false;
};

}  // namespace warmset::manager
