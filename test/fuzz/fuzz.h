#pragma once

// A mutation fuzzer with no coverage feedback, so that it needs no build of its own. An input that
// a parser accepts is mutated further, which takes it past the first checks.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace warmset::test {

// Parses one input, REQUIREs what must hold of the result, and says whether it was accepted.
using FuzzTarget = std::function<bool(std::string_view input)>;

// Runs `target` on each of `samples`, which it must accept, and then on `rounds` mutants, times
// WARMSET_FUZZ_SCALE. WARMSET_SEED picks others. A failure or a sanitizer's report shows the input.
void Fuzz(const std::vector<std::string>& samples, std::uint64_t rounds, const FuzzTarget& target);

// Whether `status` is OK. If not, it must have `code` and a message that is safe to show.
bool Accepted(const absl::Status& status, Code code = Code::kInvalidArgument);

}  // namespace warmset::test
