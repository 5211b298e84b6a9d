#pragma once

// Helpers that most tests need.

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/status.h"

namespace warmset::test {

// Fails the test, with the status's text, unless it is OK.
inline void Ok(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Ok(absl::StatusOr<T> result) {
  Ok(result.status());
  return *std::move(result);
}

// A new directory that is deleted with this object.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// Time passes only in Advance, and in SleepFor, which returns at once.
class FakeClock : public Clock {
 public:
  absl::Time Now() const override;
  bool SleepFor(absl::Duration duration, std::stop_token stop) override;
  void Advance(absl::Duration duration);

 private:
  mutable Mutex mutex_;
  absl::Time now_ ABSL_GUARDED_BY(mutex_) = absl::FromUnixSeconds(1'800'000'000);
};

// The same bytes for the same seed.
std::string RandomBytes(std::size_t size, std::uint64_t seed);

// Polls until `condition` holds, and returns false on timeout. The timeout only stops a broken test
// from hanging; do not use it to assert on timing.
bool Eventually(const std::function<bool()>& condition, absl::Duration timeout = absl::Seconds(60));

// Returns the number in the environment variable `name`, or `fallback` if it is unset. Soak runs
// use such variables to lengthen or reseed a test.
std::uint64_t NumberFromEnvironment(const char* name, std::uint64_t fallback);

}  // namespace warmset::test
