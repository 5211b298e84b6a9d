#include "cache/write/streaming_uploads.h"

#include <utility>

namespace warmset::writing {

void StreamingUploads::Recover(Staging::Contents& left, const StagedFiles& staged_files) {
  for (auto& [inode, record] : left.parts) {
    std::shared_ptr<StagedFile> staged = staged_files.Find(inode);
    // The record's removal is not synced to disk, so after a reboot its upload may be complete.
    if (!staged || record.boot_id != BootId() ||
        (record.intent != 0 && !left.intents.contains(record.intent))) {
      dependencies_.staging.Remove(Staging::Kind::kParts, inode);
      continue;
    }
    Intent intent;
    if (auto saved = left.intents.extract(record.intent))
      intent = {std::move(saved.mapped()), record.intent};
    const MutexLock lock(mutex_);
    uploads_[inode] = std::make_shared<StreamingUpload>(dependencies_, std::move(staged),
                                                        std::move(record), std::move(intent));
  }
}

void StreamingUploads::NoteWrite(const std::shared_ptr<StagedFile>& staged, ByteRange range) {
  std::size_t first = range.offset / origin::kUploadPartBytes;
  const std::size_t end = range.end() / origin::kUploadPartBytes;
  if (first == end || !StreamingUpload::Suits(*staged, dependencies_.origin)) return;
  std::shared_ptr<StreamingUpload> upload = Find(staged->inode());
  if (!upload) {
    // Where the writer goes on after an upload, the parts that it had written are due again.
    const StagedFile::State state = staged->GetState();
    if (state.base.version != origin::kNoFile && !state.keeps_old_file) first = 0;
    upload = std::make_shared<StreamingUpload>(dependencies_, staged);
    const MutexLock lock(mutex_);
    upload = uploads_.try_emplace(staged->inode(), upload).first->second;
  }
  for (std::size_t index = first; index < end; ++index) {
    upload->NoteWritten(index);
    AddSender(upload);
  }
}

// A sender goes to the back of the queue after each part, so that files take turns. It ends after a
// failure, so an origin that is down gets one request for each part that is written.
void StreamingUploads::AddSender(const std::shared_ptr<StreamingUpload>& upload) {
  senders_.Submit([this, upload](const std::stop_token& stop) {
    if (upload->Advance(stop)) AddSender(upload);
  });
}

std::shared_ptr<StreamingUpload> StreamingUploads::Find(Inode file) const {
  const MutexLock lock(mutex_);
  const auto found = uploads_.find(file);
  return found == uploads_.end() ? nullptr : found->second;
}

absl::Status StreamingUploads::End(Inode file, const std::string& committed,
                                   const std::stop_token& stop) {
  const std::shared_ptr<StreamingUpload> upload = Find(file);
  return upload ? End(file, upload, committed, stop) : absl::OkStatus();
}

absl::Status StreamingUploads::End(Inode file, const std::shared_ptr<StreamingUpload>& upload,
                                   const std::string& committed, const std::stop_token& stop) {
  RETURN_IF_ERROR(upload->End(committed, stop));
  const MutexLock lock(mutex_);
  const auto found = uploads_.find(file);
  if (found != uploads_.end() && found->second == upload) uploads_.erase(found);
  return absl::OkStatus();
}

StreamingUploads::Uploads StreamingUploads::FindObsolete() const {
  Uploads uploads;
  {
    const MutexLock lock(mutex_);
    uploads = uploads_;
  }
  std::erase_if(uploads, [](const auto& entry) { return !entry.second->IsObsolete(); });
  return uploads;
}

absl::Status StreamingUploads::AbortObsolete(const std::stop_token& stop) {
  for (const auto& [inode, upload] : FindObsolete())
    RETURN_IF_ERROR(End(inode, upload, /*committed=*/"", stop));
  return absl::OkStatus();
}

void StreamingUploads::Poll() {
  if (FindObsolete().empty()) return;
  {
    const MutexLock lock(mutex_);
    if (std::exchange(aborting_, true)) return;
  }
  senders_.Submit([this](const std::stop_token& stop) {
    AbortObsolete(stop).IgnoreError();
    const MutexLock lock(mutex_);
    aborting_ = false;
  });
}

bool StreamingUploads::HasWork() const {
  const MutexLock lock(mutex_);
  return !uploads_.empty();
}

}  // namespace warmset::writing
