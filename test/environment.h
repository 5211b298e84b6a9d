#pragma once

#include <map>
#include <string>

namespace warmset::test {

// Replaces the process's whole environment with `variables`, and restores it on destruction. No
// other thread may be using the environment.
class ScopedEnvironment {
 public:
  using Variables = std::map<std::string, std::string>;

  explicit ScopedEnvironment(const Variables& variables);
  ~ScopedEnvironment();
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;

 private:
  Variables saved_;
};

}  // namespace warmset::test
