#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "cache/origin/mutator.h"

namespace warmset::writing {

using origin::ByteRange;

// The ranges of a staged file that were never copied from its base.
class Holes {
 public:
  Holes() = default;
  // `ranges` are in order, and neither empty nor overlapping.
  explicit Holes(std::vector<ByteRange> ranges) : ranges_(std::move(ranges)) {}
  static Holes Before(std::uint64_t end) { return end == 0 ? Holes() : Holes({{0, end}}); }

  bool operator==(const Holes&) const = default;
  bool empty() const { return ranges_.empty(); }
  std::uint64_t end() const { return empty() ? 0 : ranges_.back().end(); }
  const std::vector<ByteRange>& ranges() const { return ranges_; }

  Holes Within(ByteRange range) const;
  // `removed` are in order.
  Holes Without(const std::vector<ByteRange>& removed) const;

 private:
  std::vector<ByteRange> ranges_;
};

}  // namespace warmset::writing
