#include "base/config/text_file.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace warmset {

std::string NormalizeTextFile(std::string_view text) {
  // The longest match wins, so CRLF is kept, in UTF-8 and in UTF-16.
  return absl::StrReplaceAll(absl::StripPrefix({text.data(), text.size()}, kByteOrderMark),
                             {{"\r\n", "\r\n"}, {{"\r\0\n", 3}, {"\r\0\n", 3}}, {"\r", "\n"}});
}

}  // namespace warmset
