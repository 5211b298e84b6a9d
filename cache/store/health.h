#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/status.h"

namespace warmset::store {

// Judges whether one disk can be read and written, from how its calls fail and how long they take.
// Safe to call from many threads.
//
// Time is counted in ticks of a watchdog thread, so a process that was frozen blames no disk. The
// watchdog never touches the disk; a second thread probes it.
class Health {
 public:
  struct Options {
    std::string path;
    absl::Duration timeout;
    std::function<absl::Status()> probe;     // Reads from the disk.
    std::function<void()> while_unwritable;  // Called at each tick. Must not touch the disk.
  };

  // A lookup or read in flight. Takes no lock, and shares no cache line with another.
  class Visit {
   public:
    // `block` is a hash of the block's key.
    Visit(Health& health, std::uint32_t block);
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

    // False if the disk is set aside, or an earlier visit to this block is stuck.
    bool allowed() const { return slot_ != nullptr; }

   private:
    std::atomic<std::uint64_t>* slot_ = nullptr;
  };

  explicit Health(Options options);
  ~Health();

  // A read returned. Pass OK if the disk answered, even with the wrong bytes.
  void ReadEnded(const absl::Status& status);

  // The writer thread has begun some work; has had an answer from the disk; has nothing to do.
  void WriterBusy() { writer_since_ = tick_.load(); }
  void WriterProgressed();
  void WriterIdle() { writer_since_ = 0; }

  void WriteFailed(const absl::Status& status);  // Stops writes if it keeps happening.
  void StopWrites(const absl::Status& cause);
  void ResumeWrites();

  // Returns when the visits now in flight have ended.
  void WaitForVisits() const;

  bool readable() const { return readable_; }
  bool writable() const { return writable_; }
  std::string Fault() const;  // Empty if writable.

  // Grows whenever the set of visits that are allowed changes.
  std::uint64_t revision() const { return revision_; }

  // Grows whenever the disk can be read, or written, again.
  std::uint64_t recoveries() const { return recoveries_; }

 private:
  // The block's hash in the high half, and the tick when the visit began in the low; zero if free.
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> visit = 0;
  };

  void Watch();
  void Tick() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Probe();
  bool IsStuck(std::uint32_t block) const;
  void SetFault(std::string& fault, std::string cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  std::array<Slot, 1024> slots_;
  std::atomic<std::uint32_t> tick_ = 1;
  std::atomic<std::uint32_t> last_answer_ = 1;   // The tick when a call last returned.
  std::atomic<std::uint32_t> writer_since_ = 0;  // Zero while it is idle.
  std::atomic<bool> readable_ = true;
  std::atomic<bool> writable_ = true;
  std::atomic<bool> any_stuck_ = false;
  std::atomic<std::uint64_t> revision_ = 0;
  std::atomic<std::uint64_t> recoveries_ = 0;

  mutable Mutex mutex_;
  CondVar wake_;
  std::string read_fault_ ABSL_GUARDED_BY(mutex_);
  std::string write_fault_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::uint32_t> stuck_ ABSL_GUARDED_BY(mutex_);  // Hashes of blocks.
  int read_errors_ ABSL_GUARDED_BY(mutex_) = 0;
  int write_errors_ ABSL_GUARDED_BY(mutex_) = 0;
  std::uint32_t next_probe_ ABSL_GUARDED_BY(mutex_) = 0;  // While it is set aside.
  bool probe_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::jthread watchdog_;
  std::jthread prober_;
};

}  // namespace warmset::store
