#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace warmset::volume {

// A histogram of a volume's read latency, from request to reply. Safe to call from many threads.
class ReadMeter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // The upper bounds of the buckets. One extra bucket counts all slower reads.
  static constexpr auto kBoundsNanoseconds =
      std::to_array<std::uint64_t>({25'000, 100'000, 250'000, 1'000'000, 5'000'000, 25'000'000,
                                    100'000'000, 500'000'000, 2'500'000'000, 10'000'000'000});

  static Time Now() { return std::chrono::steady_clock::now(); }

  void NoteHit(Time began) { Note(began, hit_nanoseconds_); }
  void NoteMiss(Time began) { Note(began, miss_nanoseconds_); }

  const auto& buckets() const { return buckets_; }
  std::uint64_t hit_nanoseconds() const { return hit_nanoseconds_; }
  std::uint64_t miss_nanoseconds() const { return miss_nanoseconds_; }

 private:
  using Counter = std::atomic<std::uint64_t>;

  void Note(Time began, Counter& total) {
    const std::uint64_t latency = std::chrono::nanoseconds(Now() - began).count();
    const auto bucket = std::ranges::lower_bound(kBoundsNanoseconds, latency);
    buckets_[bucket - kBoundsNanoseconds.begin()].fetch_add(1, std::memory_order_relaxed);
    total.fetch_add(latency, std::memory_order_relaxed);
  }

  Counter hit_nanoseconds_ = 0;
  std::array<Counter, kBoundsNanoseconds.size() + 1> buckets_{};
  Counter miss_nanoseconds_ = 0;
};

}  // namespace warmset::volume
