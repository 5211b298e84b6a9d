#include "base/config/text_file.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace warmset {

std::string NormalizeTextFile(std::string_view text) {
  const absl::string_view bytes = absl::StripPrefix({text.data(), text.size()}, kByteOrderMark);
  // Only UTF-16 and UTF-32 have NULs. There a CR byte can be part of another character, so it is
  // left alone if the lines already end in LF.
  if (absl::StrContains(bytes, '\0') && absl::StrContains(bytes, '\n')) return std::string(bytes);
  return absl::StrReplaceAll(bytes, {{"\r\n", "\r\n"}, {"\r", "\n"}});  // The longest match wins.
}

}  // namespace warmset
