#pragma once

#include <atomic>
#include <memory>
#include <set>

#include "base/threads.h"
#include "cache/write/directory_reader.h"
#include "cache/write/metadata_operations.h"

namespace warmset::writing {

// The write path of one volume. It recovers the state that an earlier server left, and runs the
// background work: uploading files that stay open, retrying failed changes, and caching uploaded
// files. Safe to call from many threads.
//
// origin::ErrnoOf returns the errno of an error that has one. All other errors come from the Origin
// or the Volume.
class Writer {
 public:
  using Work = std::function<void(std::stop_token)>;

  struct Report {
    std::uint64_t unsent_files = 0;
    std::uint64_t unsent_bytes = 0;
    std::uint64_t uploaded_bytes = 0;
    absl::Status upload_error;  // Why one of the unsent files could not be uploaded.
  };

  // The volume must have been opened as writable. Errors are those of Staging::Load.
  static absl::StatusOr<std::unique_ptr<Writer>> Open(const Dependencies& dependencies,
                                                      const DatasetOptions& dataset,
                                                      Options options);

  // Stops all work. Unfinished work stays in the staging directory for the next Open.
  ~Writer() { threads_->StopAndJoin(); }

  void Reconfigure(const DatasetOptions& dataset);

  // Runs `work` on its own thread. Use it for calls that may block.
  void RunAsync(Work work) { threads_->Spawn(std::move(work)); }

  // Like Volume::Read, but also reads staged files.
  void Read(Inode file, std::uint64_t offset, std::size_t size, volume::Volume::OnRead done);

  absl::StatusOr<Attributes> Stat(Inode inode) { return context_.Stat(inode); }
  FileOperations& files() { return files_; }
  MetadataOperations& metadata() { return metadata_; }
  DirectoryReader& directories() { return directories_; }

  // Whether closing the writer now would leave staged files or unfinished work.
  bool HasWork() const;
  Report GetReport() const;

 private:
  Writer(const Dependencies& dependencies, const DatasetOptions& dataset, Options options);

  absl::Status Recover();
  void PollStagedFiles();
  void CloseAbandonedHandles(StagedFile& staged, const StagedFile::State& state);
  void Discard(StagedFile& staged);
  bool IsDue(const StagedFile& staged) const;
  void StartUpload(const std::shared_ptr<StagedFile>& staged);
  absl::Status Finish(const IntentRecord& record, const std::stop_token& stop);
  void FinishIntents(const std::stop_token& stop);

  const std::shared_ptr<volume::Volume> volume_;
  WriteContext context_;
  CacheWriter cache_writer_{context_};
  FileOperations files_{context_, cache_writer_};
  MetadataOperations metadata_{context_, files_, cache_writer_};
  DirectoryReader directories_{context_};
  std::atomic<std::int64_t> upload_interval_ms_ = 0;

  Mutex mutex_;
  std::set<Inode> uploading_ ABSL_GUARDED_BY(mutex_);  // Background uploads in progress.

  // The volume's callbacks may outlive the writer, so they reach it only through this group.
  const std::shared_ptr<ThreadGroup> threads_ = std::make_shared<ThreadGroup>();
};

// When a dirty staged file is due for a background upload. The interval grows with the file's size,
// so that a file that is written quickly is never uploaded half finished, and a long log uses a
// bounded share of the bandwidth.
absl::Time UploadDue(const StagedFile::State& state, absl::Duration interval);

}  // namespace warmset::writing
