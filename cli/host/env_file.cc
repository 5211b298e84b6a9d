#include "cli/host/env_file.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/config/text_file.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/text.h"

namespace warmset::cli {
namespace {

constexpr std::size_t kMaxBytes = 64 * kKiB;  // The kernel passes on no variable over 128 KiB.

bool IsVariableName(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// As in a shell, a # within a word is part of it.
std::string_view WithoutComment(std::string_view text) {
  return Trim(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));
}

absl::StatusOr<std::pair<std::string, std::string>> ParseLine(std::string_view line) {
  if (line.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError("it has a NUL byte; save the file as UTF-8");
  }
  if (line.starts_with("export ")) line.remove_prefix(line.find(' '));
  const std::size_t equals = line.find('=');
  const std::string_view name = Trim(line.substr(0, equals));
  if (equals == std::string_view::npos || !IsVariableName(name)) {
    return absl::InvalidArgumentError("expected NAME=value");
  }
  std::string_view value = Trim(line.substr(equals + 1));
  if (value.starts_with('"') || value.starts_with('\'')) {
    const std::size_t end = value.find(value.front(), 1);
    if (end == std::string_view::npos || !WithoutComment(value.substr(end + 1)).empty()) {
      return absl::InvalidArgumentError("a value that begins with a quote must end with it");
    }
    value = value.substr(1, end - 1);
  } else {
    value = WithoutComment(line.substr(equals + 1));
  }
  return std::pair(std::string(name), std::string(value));
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ParseEnvFile(std::string_view text) {
  const std::string lines = NormalizeTextFile(text);
  std::map<std::string, std::string> variables;
  int number = 0;
  for (const std::string_view line : Split(lines, "\n")) {
    ++number;
    if (Trim(line).empty() || Trim(line).starts_with('#')) continue;
    const auto variable = ParseLine(Trim(line));
    if (!variable.ok()) return Annotate(variable.status(), "line {}", number);
    variables[variable->first] = variable->second;
  }
  return variables;
}

absl::Status LoadEnvFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxBytes));
  const auto variables = ParseEnvFile(text);
  if (!variables.ok()) return Annotate(variables.status(), "{}", path);
  for (const auto& [name, value] : *variables) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) return ErrnoError("set {}", name);
  }
  return absl::OkStatus();
}

}  // namespace warmset::cli
