#include "cache/store/health.h"

#include <algorithm>

#include "base/log.h"

namespace warmset::store {
namespace {

// In ticks.
constexpr std::uint32_t kTimeout = 12;
constexpr std::uint32_t kProbeAfter = 3;  // Probe the disk if I/O is stalled for this long.
constexpr std::uint32_t kStuck = 8;       // After a read takes this long, others of its block miss.
constexpr std::uint32_t kWriterStuck = 4 * kTimeout;  // A sync on a busy disk takes seconds.
constexpr std::uint32_t kErrorWindow = 4 * kTimeout;

// This many errors within one kErrorWindow make the disk offline or read-only, respectively.
constexpr int kMaxReadErrors = 5;
constexpr int kMaxWriteErrors = 3;

// With this many reads stuck, a successful probe is ignored: it may have been served from memory.
constexpr std::size_t kManyStuck = 4;

// An offline disk must pass this many probes in a row. A disk that fails 10% of its calls does so
// about one time in thirty.
constexpr int kProbesToRecover = 32;

std::atomic<std::size_t> threads_seen = 0;
thread_local const std::size_t first_slot = threads_seen++;

}  // namespace

Health::ReadGuard::ReadGuard(Health& health, std::uint32_t block) {
  if (!health.readable_ || (health.any_stuck_ && health.IsStuck(block))) return;
  const std::uint64_t entry = std::uint64_t{block} << 32 | health.tick_;
  for (std::size_t step = 0; step < health.slots_.size() && slot_ == nullptr; ++step) {
    auto& slot = health.slots_[(first_slot + step) % health.slots_.size()].entry;
    std::uint64_t free = 0;
    if (slot.compare_exchange_strong(free, entry)) slot_ = &slot;
  }
}

Health::ReadGuard::~ReadGuard() {
  if (slot_ != nullptr) slot_->store(0, std::memory_order_release);
}

Health::Health(Options options)
    : options_(std::move(options)), watchdog_([this] { Watch(); }), prober_([this] { Probe(); }) {}

Health::~Health() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  wake_.NotifyAll();
}

void Health::ReadEnded(const absl::Status& status) {
  // Store at most once for each tick, so that readers do not contend for the cache line.
  if (const std::uint32_t now = tick_; last_completion_ != now) last_completion_ = now;
  if (status.ok()) return;
  const MutexLock lock(mutex_);
  if (++read_errors_ >= kMaxReadErrors) SetFault(read_fault_, std::string(Message(status)));
}

void Health::WriterProgressed() { last_completion_ = writer_since_ = tick_.load(); }

void Health::WriteFailed(const absl::Status& status) {
  const MutexLock lock(mutex_);
  if (++write_errors_ >= kMaxWriteErrors) SetFault(write_fault_, std::string(Message(status)));
}

void Health::StopWrites(const absl::Status& cause) {
  const MutexLock lock(mutex_);
  SetFault(write_fault_, std::string(Message(cause)));
}

void Health::ResumeWrites() {
  const MutexLock lock(mutex_);
  write_errors_ = 0;
  SetFault(write_fault_, "");
}

void Health::WaitForReaders() const {
  for (const Slot& slot : slots_) {
    const std::uint64_t entry = slot.entry;
    while (entry != 0 && slot.entry == entry) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

std::string Health::Fault() const {
  const MutexLock lock(mutex_);
  return read_fault_.empty() ? write_fault_ : read_fault_;
}

bool Health::IsStuck(std::uint32_t block) const {
  const MutexLock lock(mutex_);
  return std::ranges::find(stuck_, block) != stuck_.end();
}

void Health::SetFault(std::string& fault, std::string cause) {
  const bool changed = fault.empty() != cause.empty();
  fault = std::move(cause);
  if (!changed) return;
  readable_ = read_fault_.empty();
  writable_ = read_fault_.empty() && write_fault_.empty();
  const bool reads = &fault == &read_fault_;
  if (reads) {
    ++revision_;
    next_probe_ = tick_ + kTimeout;
  }
  if (fault.empty()) {
    ++recoveries_;
    LogInfo("{} can be {} again", options_.path, reads ? "read" : "written");
  } else {
    LogWarning("{} {}: {}", options_.path, reads ? "is offline" : "is read-only", fault);
  }
}

void Health::Watch() {
  for (;;) {
    {
      const MutexLock lock(mutex_);
      while (!stopping_ && wake_.WaitFor(mutex_, options_.timeout / kTimeout)) {
      }
      if (stopping_) return;
      Tick();
    }
    if (!writable_) options_.while_unwritable();
  }
}

void Health::Tick() {
  const std::uint32_t now = ++tick_;
  if (now % kErrorWindow == 0) read_errors_ = write_errors_ = 0;

  const std::uint32_t writer_since = writer_since_;
  const std::uint32_t writer_age = writer_since == 0 ? 0 : now - writer_since;
  std::uint32_t oldest = writer_age;
  std::vector<std::uint32_t> stuck;
  for (const Slot& slot : slots_) {
    const std::uint64_t entry = slot.entry;
    const std::uint32_t age = entry == 0 ? 0 : now - static_cast<std::uint32_t>(entry);
    oldest = std::max(oldest, age);
    if (age >= kStuck) stuck.push_back(entry >> 32);
  }
  if (stuck != stuck_) {
    stuck_ = std::move(stuck);
    any_stuck_ = !stuck_.empty();
    ++revision_;
  }

  const auto format_ticks = [&](std::uint32_t ticks) {
    return absl::FormatDuration(options_.timeout * ticks / kTimeout);
  };
  const std::uint32_t stalled_for = std::min(oldest, now - last_completion_);
  if (stalled_for >= kTimeout && readable_) {
    SetFault(read_fault_, "no disk I/O has completed for " + format_ticks(kTimeout));
  }
  if (writer_age >= kWriterStuck && write_fault_.empty()) {
    SetFault(write_fault_, "a write has not returned for " + format_ticks(kWriterStuck));
  }
  if (!probe_wanted_ && (readable_ ? stalled_for >= kProbeAfter : now >= next_probe_)) {
    probe_wanted_ = true;
    wake_.NotifyAll();
  }
}

void Health::Probe() {
  for (;;) {
    bool offline = false;
    {
      const MutexLock lock(mutex_);
      while (!stopping_ && !probe_wanted_) wake_.Wait(mutex_);
      if (stopping_) return;
      offline = !readable_;
    }
    absl::Status status;
    for (int left = offline ? kProbesToRecover : 1; left > 0 && status.ok(); --left) {
      status = options_.probe();
    }

    const MutexLock lock(mutex_);
    probe_wanted_ = false;
    if (offline) next_probe_ = tick_ + kTimeout;
    if (stuck_.size() >= kManyStuck) continue;
    last_completion_ = tick_.load();
    if (offline && status.ok()) {
      read_errors_ = 0;
      SetFault(read_fault_, "");
    }
  }
}

}  // namespace warmset::store
