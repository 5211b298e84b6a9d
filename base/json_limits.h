#pragma once

#include <string_view>

namespace warmset {

// Whether JSON text, valid or not, is within the limits on nesting depth and number of values. Call
// this before parsing: a few megabytes of brackets would take gigabytes as a tree, and copying that
// tree would overflow the stack.
bool IsJsonWithinLimits(std::string_view text);

}  // namespace warmset
