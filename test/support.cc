#include "test/support.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

namespace warmset::test {

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "warmset-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) Ok(ErrnoError("create {}", path_));
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

absl::Time FakeClock::Now() const {
  const MutexLock lock(mutex_);
  return now_;
}

bool FakeClock::SleepFor(absl::Duration duration, std::stop_token stop) {
  Advance(duration);
  return !stop.stop_requested();
}

void FakeClock::Advance(absl::Duration duration) {
  const MutexLock lock(mutex_);
  now_ += duration;
}

std::string RandomBytes(std::size_t size, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes(size + sizeof(std::uint64_t), '\0');
  for (std::size_t at = 0; at < size; at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

bool Eventually(const std::function<bool()>& condition, absl::Duration timeout) {
  Clock& clock = Clock::Real();
  const absl::Time deadline = clock.Now() + timeout;
  while (!condition()) {
    if (clock.Now() > deadline) return false;
    clock.SleepFor(absl::Milliseconds(5), {});
  }
  return true;
}

std::uint64_t NumberFromEnvironment(const char* name, std::uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

}  // namespace warmset::test
