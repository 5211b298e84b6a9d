#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <thread>

#include "cache/store/space.h"
#include "cache/store/work_queue.h"

namespace warmset::store {

// One directory of the store. Its methods are those of Store, for this disk alone.
//
// Readers use `contents_` on their own threads, under a Health::Visit. One writer thread loads the
// disk and makes every change to it. No lock is held across a call to the disk, and no two locks
// are held together.
class Disk {
 public:
  Disk(DiskOptions options, Clock& clock, FileSystem& files, Ledger& ledger);
  ~Disk();

  // Waits for the first attempt to load the disk, unless that stalls. Errors as for Store::Open.
  absl::Status WaitUntilLoaded();

  std::optional<std::span<const char>> Read(const BlockKey& key, std::size_t offset,
                                            std::size_t size, std::span<char> scratch);
  bool Contains(const BlockKey& key);

  void Write(const BlockKey& key, SharedBytes block, const std::string& owner, Terms terms,
             std::function<void(absl::Status)> done);
  void Erase(std::vector<BlockKey> keys);
  void StartEvicting(const std::string& owner);
  void Reconsider();  // An owner's standing has changed.
  void SetOverhead(std::uint64_t bytes);
  void Reclaim(std::uint64_t bytes);
  void Flush() { queue_.Flush(); }

  // For the mover: the first blocks of a segment with their sizes, and what the disk held after
  // its last job.
  std::vector<std::pair<BlockKey, std::size_t>> BlocksIn(SegmentId segment, std::size_t most);
  Stock TakeStock();

  // The first blocks from a key on, with their sizes. Some may be lost, and not yet out of the map.
  std::vector<std::pair<BlockKey, std::size_t>> BlocksFrom(const BlockKey& from, std::size_t most);

  // Reads a whole block. One that the disk cannot give, though it is not set aside, is erased.
  std::optional<std::span<const char>> ReadOrErase(const BlockKey& key, std::size_t size,
                                                   std::span<char> scratch);

  const DiskOptions& options() const { return options_; }
  std::uint64_t Revision() const { return counters_.additions + LossRevision(); }
  std::uint64_t LossRevision() const { return counters_.upsets + health_.revision(); }
  std::uint64_t Recoveries() const { return health_.recoveries(); }
  DiskReport Report() const;

 private:
  // All that is thrown away when the disk has to be loaded again.
  struct Loaded;

  void NoteLoss(Contents& contents, const BlockKey& key, const Place& place,
                const absl::Status& cause);
  absl::Status SetAside() const;
  absl::Status ProbeReading();

  // On the writer thread.
  void Run(const std::stop_token& stop);
  absl::Status Load();
  void Unload();
  absl::Status ProbeWriting();
  absl::Status Recover();
  absl::Status DoBatch(std::size_t size);
  absl::Status DoChore(const WorkQueue::Job& job);
  void Publish(const Space& space);
  absl::Status Settle(const absl::Status& status);

  const DiskOptions options_;
  Clock& clock_;
  FileSystem& files_;
  Ledger& ledger_;
  Counters counters_;
  WorkQueue queue_;

  Mutex mutex_;
  CondVar changed_;
  std::optional<absl::Status> first_load_ ABSL_GUARDED_BY(mutex_);
  Stock stock_ ABSL_GUARDED_BY(mutex_) = {.disk = &options_};

  Health health_;
  std::unique_ptr<Loaded> loaded_;             // The writer thread's.
  std::atomic<Contents*> contents_ = nullptr;  // Within `loaded_`.
  std::jthread writer_;
};

}  // namespace warmset::store
