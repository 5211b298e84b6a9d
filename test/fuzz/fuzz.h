#pragma once

// A mutation fuzzer with no coverage feedback, so that it needs no special build. Inputs that a
// parser accepts are mutated further, so that mutants get past the parser's first checks.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace warmset::test {

// Parses one input, REQUIREs the result's invariants, and returns whether the input was accepted.
using FuzzTarget = std::function<bool(std::string_view input)>;

// Runs `target` on each of `samples`, which it must accept, and then on `rounds` *
// WARMSET_FUZZ_SCALE mutants. WARMSET_SEED sets the random seed. A failure or a sanitizer report
// prints the input.
void Fuzz(const std::vector<std::string>& samples, std::uint64_t rounds, const FuzzTarget& target);

// Whether `status` is OK. If not, it must have `code` and a message that is safe to show.
bool Accepted(const absl::Status& status, Code code = Code::kInvalidArgument);

}  // namespace warmset::test
