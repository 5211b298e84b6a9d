#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "base/thread_pool.h"
#include "cache/write/staged_files.h"
#include "cache/write/streaming_upload.h"

namespace warmset::writing {

// A volume's streaming uploads, and the threads that send their parts. Each part that a writer
// finishes adds a sender, and a sender ends when it finds nothing to send. So as many parts are in
// flight as it takes to keep up with the writers. Safe to call from many threads.
class StreamingUploads {
 public:
  StreamingUploads(const StreamingUpload::Dependencies& dependencies, Clock& clock)
      : dependencies_(dependencies), steps_(clock) {}

  // Takes over the uploads that can be resumed, and removes their intents from `left`.
  void Recover(Staging::Contents& left, const StagedFiles& staged_files);

  // Call it after each write. It does not block.
  void NoteWrite(const std::shared_ptr<StagedFile>& staged, ByteRange range);

  std::shared_ptr<StreamingUpload> Find(Inode file) const;
  origin::Steps& steps() { return steps_; }

  // See StreamingUpload::End. OK if the file has no streaming upload.
  absl::Status End(Inode file, const std::string& committed, const std::stop_token& stop);

  // Both abort the uploads of files that were removed, renamed, truncated or set aside. Poll does
  // so in the background.
  absl::Status AbortObsolete(const std::stop_token& stop);
  void Poll();

  bool HasWork() const;

  // The uploads stay in the staging directory, for the next server.
  void Stop() { senders_.StopAndJoin(); }

 private:
  // At 80 MB/s on each connection, that is 2.5 GB/s.
  static constexpr int kMaxSenders = 32;

  using Uploads = std::map<Inode, std::shared_ptr<StreamingUpload>>;

  void AddSender(const std::shared_ptr<StreamingUpload>& upload);
  Uploads FindObsolete() const;
  absl::Status End(Inode file, const std::shared_ptr<StreamingUpload>& upload,
                   const std::string& committed, const std::stop_token& stop);

  const StreamingUpload::Dependencies dependencies_;
  origin::Steps steps_;
  mutable Mutex mutex_;
  Uploads uploads_ ABSL_GUARDED_BY(mutex_);
  bool aborting_ ABSL_GUARDED_BY(mutex_) = false;  // Poll's task is queued or running.
  ThreadPool senders_{kMaxSenders};
};

}  // namespace warmset::writing
