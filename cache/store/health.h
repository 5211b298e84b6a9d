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

// Tracks the health of one disk from its I/O errors and latency. A disk is healthy, read-only (not
// writable), or offline (neither readable nor writable). Safe to call from many threads.
//
// Time is counted in ticks of a watchdog thread, so freezing the process does not make the disk
// time out. The watchdog never does I/O; a second thread probes the disk.
class Health {
 public:
  struct Options {
    std::string path;
    absl::Duration timeout;
    std::function<absl::Status()> probe;     // Reads from the disk.
    std::function<void()> while_unwritable;  // Called at each tick. Must not do disk I/O.
  };

  // Registers a lookup or read while it is in flight. Takes no lock, and shares no cache line with
  // another guard.
  class ReadGuard {
   public:
    // `block` is a hash of the block's key.
    ReadGuard(Health& health, std::uint32_t block);
    ~ReadGuard();
    ReadGuard(const ReadGuard&) = delete;
    ReadGuard& operator=(const ReadGuard&) = delete;

    // False if the disk is offline, or an earlier read of this block is stuck.
    bool allowed() const { return slot_ != nullptr; }

   private:
    std::atomic<std::uint64_t>* slot_ = nullptr;
  };

  explicit Health(Options options);
  ~Health();

  // Records a completed read. Pass OK if the disk responded, even with the wrong bytes.
  void ReadEnded(const absl::Status& status);

  // The writer thread calls these when it starts work, completes an I/O, and becomes idle.
  void WriterBusy() { writer_since_ = tick_.load(); }
  void WriterProgressed();
  void WriterIdle() { writer_since_ = 0; }

  void WriteFailed(const absl::Status& status);  // Repeated failures make the disk read-only.
  void StopWrites(const absl::Status& cause);
  void ResumeWrites();

  // Waits until the ReadGuards that exist now have been destroyed.
  void WaitForReaders() const;

  bool readable() const { return readable_; }
  bool writable() const { return writable_; }
  std::string Fault() const;  // Empty if writable.

  // Increases whenever the set of reads that ReadGuard allows changes.
  std::uint64_t revision() const { return revision_; }

  // Increases whenever the disk becomes readable or writable again.
  std::uint64_t recoveries() const { return recoveries_; }

 private:
  // `entry` has the block's hash in its high half, and the tick when the read began in its low
  // half. It is zero if the slot is free.
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> entry = 0;
  };

  void Watch();
  void Tick() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Probe();
  bool IsStuck(std::uint32_t block) const;
  void SetFault(std::string& fault, std::string cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  std::array<Slot, 1024> slots_;
  std::atomic<std::uint32_t> tick_ = 1;
  std::atomic<std::uint32_t> last_completion_ = 1;  // The tick when an I/O last completed.
  std::atomic<std::uint32_t> writer_since_ = 0;     // The tick of its last progress; zero if idle.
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
  std::uint32_t next_probe_ ABSL_GUARDED_BY(mutex_) = 0;  // A tick. Used only while offline.
  bool probe_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::jthread watchdog_;
  std::jthread prober_;
};

}  // namespace warmset::store
