#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>

// abseil, libfuse and the other Debian libraries are not instrumented, so TSan cannot see the
// atomics that order their own allocations and frees.
extern "C" const char* __tsan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "halt_on_error=1 ignore_noninstrumented_modules=1";
}
