#pragma once

#include <string_view>

namespace warmset {

// Whether JSON text, valid or not, is shallow and sparse enough to be parsed. A few megabytes of
// brackets would take gigabytes as a tree, and exhaust the stack when that is copied.
bool IsJsonWithinLimits(std::string_view text);

}  // namespace warmset
