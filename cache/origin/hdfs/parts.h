#pragma once

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "base/config/source.h"
#include "cache/origin/hdfs/client.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// The parts of files that are still being written. An upload's parts are files in a scratch
// directory at the top of the source, where no rename moves them. That directory's name is the
// upload's id, and a part's name is its receipt. Safe to call from many threads.
class HdfsParts {
 public:
  HdfsParts(WebHdfsClient& client, SourceUrl source, bool enabled)
      : client_(client), source_(std::move(source)), enabled_(enabled) {}

  // It turns itself off if HDFS refuses to join parts.
  bool is_enabled() const { return enabled_; }

  // See Mutator::BeginMultipart and PutPart. The note is a slash, and then the upload's id.
  absl::StatusOr<MultipartUpload> Begin(const std::string& key, const Attempt& attempt);
  absl::StatusOr<std::string> Put(const Upload& upload, ByteRange range,
                                  const std::stop_token& stop);

  // Moves the bytes of the upload's parts to the empty file `key`. That uses the parts up.
  //   IsUploadGone: any failure.
  absl::Status MoveInto(const std::string& key, const Upload& upload, const std::stop_token& stop);

 private:
  absl::Status Change(const std::string& path, const std::string& query,
                      const std::stop_token& stop);
  absl::Status Join(const std::string& key, const Upload& upload, const std::stop_token& stop);
  // `sources` are in the directory of `target`.
  absl::Status Concatenate(const std::string& target, const std::vector<std::string>& sources,
                           const std::stop_token& stop);

  WebHdfsClient& client_;
  const SourceUrl source_;
  std::atomic<bool> enabled_;
};

}  // namespace warmset::origin
