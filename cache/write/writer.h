#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "cache/write/directory_reader.h"
#include "cache/write/kernel_pages.h"
#include "cache/write/metadata_operations.h"
#include "cache/write/upload_queue.h"

namespace warmset::writing {

struct Options {
  std::string staging_directory;
  std::uint64_t keep_free_bytes = 0;  // On the staging directory's disk.
  std::uint64_t keep_free_inodes = 0;
  std::string store_path;                     // The cache store on the same disk, if any.
  std::string node_name = "node";             // For the paths of files that are set aside.
  absl::Duration timeout = absl::Minutes(5);  // How long to retry an unreachable origin.
  // See CacheWriter::Options.
  absl::Duration linger = absl::Seconds(2);
  std::function<bool()> shares_files = [] { return false; };
  Clock* clock = &Clock::Real();
  // If false, nothing happens in the background except in calls of Poll. For tests.
  bool run_timers = true;
};

// The write path of one volume. It constructs and connects the parts, recovers the state that an
// earlier server left, and decides when each staged file enters the upload queue. Safe to call from
// many threads.
//
// origin::ErrnoOf returns the errno of an error that has one. All other errors come from the Origin
// or the Volume.
class Writer {
 public:
  using OnDone = std::function<void(const absl::Status&)>;

  struct Report {
    UnsentFiles unsent;
    absl::Status upload_error;  // Why one of the unsent files could not be uploaded.
    std::uint64_t uploaded_bytes = 0;
    RecoveredFiles::History set_aside;
    bool has_write_race = false;
  };

  // See node::ControlRequest::Sync.
  struct SyncOptions {
    bool skip_open_files = false;
    absl::Duration timeout;
  };

  // The volume must have been opened as writable. Errors are those of Staging::Load.
  static absl::StatusOr<std::unique_ptr<Writer>> Open(const Dependencies& dependencies,
                                                      const DatasetOptions& dataset,
                                                      Options options);

  // Stops all work. Unfinished work stays in the staging directory for the next Open.
  ~Writer();

  void Reconfigure(const DatasetOptions& dataset);

  // Runs a call that may block, on one of a bounded number of threads. If all of them stay busy for
  // Options::timeout, `expired` runs instead.
  void RunAsync(ThreadPool::Task work, std::function<void()> expired);

  // Like Volume::Read, but also reads staged files.
  void Read(Inode file, std::uint64_t offset, std::size_t size, volume::Volume::OnRead done);

  // Calls `done` with OK once the origin has everything that was written to the file before this
  // call. `opened` means that the caller has the file open for writing, in which case a missing
  // staged file is an error. Neither call blocks.
  void Fsync(Inode file, bool opened, const std::stop_token& stop, OnDone done);
  void Flush(Inode file, Waiting waiting, const std::stop_token& stop, OnDone done);
  // The blocking form of Fsync, for a file that the caller has open for writing.
  absl::Status AwaitFsync(Inode file, const std::stop_token& stop);

  // Closes a descriptor that is open for writing. It never waits for the origin.
  void Release(Inode file, Handle handle, std::function<void()> done);

  // Uploads every unsent file. Returns a description of those that were set aside instead, if any.
  //   Reason::kUnsentFiles: it names some of those that are left.
  absl::StatusOr<std::string> SyncAll(const SyncOptions& options, const std::stop_token& stop);

  // Queues the uploads that are due, and ends the waits that have timed out.
  void Poll();

  absl::StatusOr<Attributes> Stat(Inode inode) { return staged_files_.Stat(inode); }
  // The number of bytes that can still be written, limited by both the disk and the quota.
  std::uint64_t FreeBytes() const { return std::min(staging_.FreeBytes(), quota_.BytesLeft()); }
  // Whether the origin checks the user and groups of each change, as a share does.
  bool acts_as_callers() const { return acts_as_callers_; }
  FileOperations& files() { return files_; }
  MetadataOperations& metadata() { return metadata_; }
  DirectoryReader& directories() { return directories_; }
  KernelPages kernel_pages() const { return {staged_files_, kernel_}; }

  // Whether closing the writer now would leave staged files or unfinished work.
  bool HasWork() const;
  Report GetReport() const;

 private:
  static constexpr int kMaxOperationThreads = 32;
  static constexpr int kMaxReleaseThreads = 4;

  // One upload that SyncAll waits for.
  struct SyncedFile {
    std::string path;
    UploadQueue::Key key;
    UploadQueue::Upload upload;
  };

  Writer(const Dependencies& dependencies, const DatasetOptions& dataset, Options options);

  absl::Status Recover(const DatasetOptions& dataset);
  void StartTimers();
  void CloseAbandonedHandles();
  bool IsDue(const StagedFile& staged) const;
  UploadQueue::Upload UploadOf(const std::shared_ptr<StagedFile>& staged);
  UploadQueue::Upload UploadOfSetAside(Inode file);
  // Returns each failure's path and cause.
  absl::StatusOr<std::vector<std::string>> AwaitUploads(const std::vector<SyncedFile>& files,
                                                        absl::Duration timeout,
                                                        const std::stop_token& stop);
  absl::Status FinishIntent(Intent intent, const std::stop_token& stop);

  const std::shared_ptr<volume::Volume> volume_;
  volume::Kernel& kernel_;
  Clock& clock_;
  const bool acts_as_callers_;
  std::atomic<std::int64_t> upload_interval_ms_ = 0;

  // Each part uses only those above it, except that the locks call FinishIntent.
  const VolumeIndex index_;
  const Staging staging_;
  Intents intents_;
  const OriginClient origin_;
  StagedFiles staged_files_;
  ChangeLocks locks_;
  Quota quota_;
  CacheWriter cache_writer_;
  StreamingUploads streams_;
  RecoveredFiles recovered_;
  Uploader uploader_;
  FileOperations files_;
  MetadataOperations metadata_;
  DirectoryReader directories_;

  UploadQueue uploads_;
  // The volume's callbacks may outlive the writer, so they reach it only through this pool.
  const std::shared_ptr<ThreadPool> operations_ =
      std::make_shared<ThreadPool>(kMaxOperationThreads);
  ThreadPool releases_{kMaxReleaseThreads};
  ThreadGroup timers_;
};

}  // namespace warmset::writing
