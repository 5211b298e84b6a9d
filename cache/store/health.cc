#include "cache/store/health.h"

#include <algorithm>

#include "base/log.h"

namespace warmset::store {
namespace {

// In ticks.
constexpr std::uint32_t kTimeout = 12;
constexpr std::uint32_t kSuspicious = 3;  // Silence for this long calls for a probe.
constexpr std::uint32_t kStuck = 8;       // A visit this old is not joined by more to its block.
constexpr std::uint32_t kWriterStuck = 4 * kTimeout;  // A sync on a busy disk takes seconds.
constexpr std::uint32_t kErrorWindow = 4 * kTimeout;

// Within one window.
constexpr int kMaxReadErrors = 5;
constexpr int kMaxWriteErrors = 3;

// With this many visits stuck, a probe proves nothing: it may have been answered from memory.
constexpr std::size_t kManyStuck = 4;

// A disk that fails a tenth of its calls passes one time in thirty.
constexpr int kProbesToReturn = 32;

std::atomic<std::size_t> threads_seen = 0;
thread_local const std::size_t first_slot = threads_seen++;

}  // namespace

Health::Visit::Visit(Health& health, std::uint32_t block) {
  if (!health.readable_ || (health.any_stuck_ && health.IsStuck(block))) return;
  const std::uint64_t visit = std::uint64_t{block} << 32 | health.tick_;
  for (std::size_t step = 0; step < health.slots_.size() && slot_ == nullptr; ++step) {
    auto& slot = health.slots_[(first_slot + step) % health.slots_.size()].visit;
    std::uint64_t free = 0;
    if (slot.compare_exchange_strong(free, visit)) slot_ = &slot;
  }
}

Health::Visit::~Visit() {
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
  // Written once a tick, so that readers do not fight over the line.
  if (const std::uint32_t now = tick_; last_answer_ != now) last_answer_ = now;
  if (status.ok()) return;
  const MutexLock lock(mutex_);
  if (++read_errors_ >= kMaxReadErrors) SetFault(read_fault_, std::string(Message(status)));
}

void Health::WriterProgressed() { last_answer_ = writer_since_ = tick_.load(); }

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

void Health::WaitForVisits() const {
  for (const Slot& slot : slots_) {
    const std::uint64_t visit = slot.visit;
    while (visit != 0 && slot.visit == visit) {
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
    LogWarning("{} {}: {}", options_.path, reads ? "is set aside" : "takes no writes", fault);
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
    const std::uint64_t visit = slot.visit;
    const std::uint32_t age = visit == 0 ? 0 : now - static_cast<std::uint32_t>(visit);
    oldest = std::max(oldest, age);
    if (age >= kStuck) stuck.push_back(visit >> 32);
  }
  if (stuck != stuck_) {
    stuck_ = std::move(stuck);
    any_stuck_ = !stuck_.empty();
    ++revision_;
  }

  const auto lasting = [&](std::uint32_t ticks) {
    return absl::FormatDuration(options_.timeout * ticks / kTimeout);
  };
  const std::uint32_t silence = std::min(oldest, now - last_answer_);
  if (silence >= kTimeout && readable_) {
    SetFault(read_fault_, "the disk has answered no call for " + lasting(kTimeout));
  }
  if (writer_age >= kWriterStuck && write_fault_.empty()) {
    SetFault(write_fault_, "a write has not returned for " + lasting(kWriterStuck));
  }
  if (!probe_wanted_ && (readable_ ? silence >= kSuspicious : now >= next_probe_)) {
    probe_wanted_ = true;
    wake_.NotifyAll();
  }
}

void Health::Probe() {
  for (;;) {
    bool set_aside = false;
    {
      const MutexLock lock(mutex_);
      while (!stopping_ && !probe_wanted_) wake_.Wait(mutex_);
      if (stopping_) return;
      set_aside = !readable_;
    }
    absl::Status status;
    for (int left = set_aside ? kProbesToReturn : 1; left > 0 && status.ok(); --left) {
      status = options_.probe();
    }

    const MutexLock lock(mutex_);
    probe_wanted_ = false;
    if (set_aside) next_probe_ = tick_ + kTimeout;
    if (stuck_.size() >= kManyStuck) continue;
    last_answer_ = tick_.load();
    if (set_aside && status.ok()) {
      read_errors_ = 0;
      SetFault(read_fault_, "");
    }
  }
}

}  // namespace warmset::store
