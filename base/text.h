#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warmset {

// Without the ASCII white space at either end.
std::string_view Trim(std::string_view text);

// The pieces between any of `separators`, empty ones included.
std::vector<std::string_view> Split(std::string_view text, std::string_view separators);

// The pieces as people type a list: each is trimmed, and empty ones are dropped.
std::vector<std::string_view> SplitList(std::string_view text, std::string_view separators);

std::string ToLower(std::string_view text);

// Valid UTF-8 on one line: control characters and stray bytes become \xNN. Anything that came from
// a user or an origin goes through here on its way to a terminal, JSON or a protobuf string.
std::string Printable(std::string_view text);

// Printable, in double quotes.
std::string Quote(std::string_view text);

// Two lower-case digits a byte.
std::string ToHex(std::string_view bytes);

// Whether ToHex could have given this.
bool IsHex(std::string_view text);

}  // namespace warmset
