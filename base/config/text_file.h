#pragma once

// Files that people write, as any editor may have saved them.

#include <string>
#include <string_view>

namespace warmset {

inline constexpr char kByteOrderMark[] = "\xef\xbb\xbf";  // In UTF-8.

// Without kByteOrderMark at its start, and with each lone CR turned into LF, so that LF ends every
// line. It decodes nothing: UTF-16 and UTF-32 stay as they are, for yaml-cpp to read.
std::string NormalizeTextFile(std::string_view text);

}  // namespace warmset
