#pragma once

#include <string>
#include <string_view>

namespace warmset {

// Both return the 32 bytes themselves.
std::string Sha256(std::string_view bytes);
std::string HmacSha256(std::string_view key, std::string_view bytes);

}  // namespace warmset
