#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/status.h"
#include "cache/store/block.h"
#include "cache/store/eviction.h"

namespace warmset::store {

// What one disk's writer thread has to do, in order. The queue keeps hold of the work in progress
// too, so that it can be failed while that thread is stuck. Safe to call from many threads.
class WorkQueue {
 public:
  enum class Kind { kWrite, kErase, kEvict, kTidy };

  struct Job {
    Kind kind = Kind::kTidy;
    std::string owner;                       // kWrite, kEvict
    BlockKey key;                            // kWrite
    SharedBytes block;                       // kWrite
    Terms terms;                             // kWrite
    std::size_t size = 0;                    // Of the block; set by Push.
    std::function<void(absl::Status)> done;  // kWrite
    std::vector<BlockKey> keys;              // kErase
    std::uint64_t ticket = 0;
  };

  // A write by an owner that was refused on the same terms is refused at once, until the next job
  // of another kind.
  void Push(Job job);

  // Returns when the jobs pushed so far have ended.
  void Flush();

  // Ends every job with `status`. Evictions count as ended, but stay to be done later.
  void FailAll(const absl::Status& status);

  // The rest is for the writer thread.

  // Waits up to `limit` for work, and makes a batch of it: one job, or up to `max_writes` writes
  // sorted by owner and key. Returns its size.
  std::size_t StartBatch(std::size_t max_writes, absl::Duration limit);

  // A job of the batch, without its block and callback; then its block. Nothing if the batch has
  // been failed.
  std::optional<Job> Take(std::size_t position);
  std::optional<SharedBytes> TakeBlock(std::size_t position);

  // Refuses the write at `position`, and later writes by its owner on the same terms.
  void Refuse(std::size_t position, const absl::Status& refusal);
  absl::Status RefusalOf(const Job& job) const;
  void ForgetRefusals();

  // Ends what is left of the batch with `status`.
  void EndBatch(const absl::Status& status);

  // Cuts a wait in StartBatch short, now and from now on.
  void Close();

 private:
  bool IsWorthWriting() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(std::vector<Job> jobs, const absl::Status& status) ABSL_LOCKS_EXCLUDED(mutex_);

  mutable Mutex mutex_;
  CondVar work_;
  CondVar ended_;
  std::deque<Job> waiting_ ABSL_GUARDED_BY(mutex_);
  std::size_t waiting_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Job> batch_ ABSL_GUARDED_BY(mutex_);
  std::set<std::uint64_t> open_tickets_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t last_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  std::uint64_t urgent_ticket_ ABSL_GUARDED_BY(mutex_) = 0;  // Jobs up to it do not linger.
  std::uint64_t last_chore_ ABSL_GUARDED_BY(mutex_) = 0;     // The last that is not a write.
  std::map<std::pair<std::string, Terms>, absl::Status> refusals_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace warmset::store
