#pragma once

// Handling of text files as different editors save them.

#include <string>
#include <string_view>

namespace warmset {

inline constexpr char kByteOrderMark[] = "\xef\xbb\xbf";  // In UTF-8.

// Strips a leading kByteOrderMark, and replaces each lone CR with LF, so that every line ends in
// LF. Does not transcode: UTF-16 and UTF-32 are left for yaml-cpp to decode.
std::string NormalizeTextFile(std::string_view text);

}  // namespace warmset
