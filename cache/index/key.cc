#include "cache/index/key.h"

#include <climits>

namespace warmset::index {
namespace {

std::string_view NameError(std::string_view name) {
  if (name.empty()) return "it has an empty name between slashes";
  if (name == "." || name == "..") return "it has . or .. as a name";
  if (name.size() > NAME_MAX) return "it has a name of over 255 bytes";
  if (name.find('\0') != std::string_view::npos) return "it has a NUL byte";
  return "";
}

}  // namespace

ParsedKey ParseKey(std::string_view key) {
  std::size_t start = 0;
  while (start < key.size()) {
    const std::size_t slash = key.find('/', start);
    const std::string_view name = key.substr(start, slash - start);
    const std::string_view error = NameError(name);
    if (!error.empty()) return {.directories = key.substr(0, start), .error = error};
    if (slash == std::string_view::npos) return {.directories = key.substr(0, start), .name = name};
    start = slash + 1;
  }
  return {.directories = key};
}

}  // namespace warmset::index
