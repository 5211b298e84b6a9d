#pragma once

#include <string>
#include <string_view>

namespace warmset {

// Both return the raw 32-byte digest, not hex.
std::string Sha256(std::string_view bytes);
std::string HmacSha256(std::string_view key, std::string_view bytes);

}  // namespace warmset
