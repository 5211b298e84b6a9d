#include "test/environment.h"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace warmset::test {
namespace {

void ReplaceEnvironment(const ScopedEnvironment::Variables& variables) {
  clearenv();
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace

ScopedEnvironment::ScopedEnvironment(const Variables& variables) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    saved_.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  ReplaceEnvironment(variables);
}

ScopedEnvironment::~ScopedEnvironment() { ReplaceEnvironment(saved_); }

}  // namespace warmset::test
