#pragma once

#include <atomic>
#include <memory>
#include <set>

#include "base/threads.h"
#include "cache/write/directory_reader.h"
#include "cache/write/metadata_operations.h"

namespace warmset::writing {

// What makes a volume writable. It takes up whatever an earlier server left, and does what no call
// waits for: uploads of files that stay open, second tries, and warming. Safe to call from many
// threads.
//
// An error has an errno if origin::ErrnoOf finds one. Any other is an Origin's or a Volume's.
class Writer {
 public:
  using Work = std::function<void(std::stop_token)>;

  struct Report {
    std::uint64_t unsent_files = 0;
    std::uint64_t unsent_bytes = 0;
    std::uint64_t uploaded_bytes = 0;
    absl::Status fault;  // Why one of those files could not be sent.
  };

  // The volume must have been opened as writable. Errors are those of Staging::Load.
  static absl::StatusOr<std::unique_ptr<Writer>> Open(const Dependencies& dependencies,
                                                      const DatasetOptions& dataset,
                                                      Options options);

  // Stops all work. What is unfinished stays staged, for the next Open.
  ~Writer() { threads_->StopAndJoin(); }

  void Reconfigure(const DatasetOptions& dataset);

  // For the calls that wait: runs `work` on a thread of its own.
  void Later(Work work) { threads_->Spawn(std::move(work)); }

  // Like Volume::Read, for any file.
  void Read(Inode file, std::uint64_t offset, std::size_t size, volume::Volume::OnRead done);

  absl::StatusOr<Attributes> Stat(Inode inode) { return context_.Stat(inode); }
  Files& files() { return files_; }
  Names& names() { return names_; }
  Browser& browser() { return browser_; }

  // Whether anything would be left staged if it were closed now.
  bool HasWork() const;
  Report GetReport() const;

 private:
  Writer(const Dependencies& dependencies, const DatasetOptions& dataset, Options options);

  absl::Status Recover();
  void Tend();
  void TendAbandoned(StagedFile& draft, const StagedFile::State& state);
  void Discard(StagedFile& draft);
  bool IsDue(const StagedFile& draft) const;
  void Upload(const std::shared_ptr<StagedFile>& draft);
  absl::Status Finish(const IntentRecord& record, const std::stop_token& stop);
  void FinishIntents(const std::stop_token& stop);

  const std::shared_ptr<volume::Volume> volume_;
  WriteContext context_;
  Warmer warmer_{context_};
  Files files_{context_, warmer_};
  Names names_{context_, files_, warmer_};
  Browser browser_{context_};
  std::atomic<std::int64_t> upload_interval_ms_ = 0;

  Mutex mutex_;
  std::set<Inode> uploading_ ABSL_GUARDED_BY(mutex_);  // Unasked.

  // The volume's callbacks may outlive us, and reach us only through this.
  const std::shared_ptr<ThreadGroup> threads_ = std::make_shared<ThreadGroup>();
};

// When a dirty draft is to be sent unasked. The interval is stretched for a large file, so that one
// that is written in haste is never sent in part, and a long log takes a bounded share of the link.
absl::Time UploadDue(const StagedFile::State& state, absl::Duration interval);

}  // namespace warmset::writing
