#pragma once

#include <string_view>

namespace warmset::origin {

inline constexpr std::string_view kFileScheme = "file";

}  // namespace warmset::origin
