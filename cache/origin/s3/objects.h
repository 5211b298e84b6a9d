#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "cache/origin/mutator.h"
#include "cache/origin/s3/client.h"
#include "cache/origin/s3/metadata.h"

namespace warmset::origin {

// The object operations from which changes to a bucket are built. Keys are relative to the source,
// and a directory's key means its marker. InParallel retries a step that fails with a transient
// error a few times, so that one bad reply does not waste thousands of successful requests. Safe to
// call from many threads.
class S3Objects {
 public:
  using Step = std::function<absl::Status(std::size_t index, const std::stop_token&)>;

  S3Objects(S3Client& client, Clock& clock) : client_(client), clock_(clock) {}

  // Returns nullopt if there is no such object.
  absl::StatusOr<std::optional<HttpResponse>> Head(const std::string& key,
                                                   const std::stop_token& stop);

  // Returns the first `max_keys` objects whose keys start with `prefix`, with the prefix removed.
  // With `by_directory`, keys that contain a further slash are grouped into one entry for each
  // directory.
  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix, std::size_t max_keys,
                                          bool by_directory, const std::stop_token& stop);

  // Put and Copy return the new version. Large objects use a parallel multipart upload, whose id is
  // saved in the attempt's note.
  absl::StatusOr<std::string> Put(const Upload& upload, Headers headers, const Attempt& attempt);
  // If `headers` is set, it replaces the original's metadata.
  //   IsVersionGone: the original no longer has that version.
  absl::StatusOr<std::string> Copy(const Object& original, const std::string& to,
                                   std::optional<Headers> headers, const Attempt& attempt);

  absl::Status PutMarker(const std::string& directory, Headers headers,
                         const std::stop_token& stop);
  absl::Status Delete(const std::string& key, const std::stop_token& stop);

  // Aborts the multipart upload that `note` names. If it names none, aborts all uploads of the key.
  absl::Status Abort(const std::string& key, const std::string& note, const std::stop_token& stop);

  bool IsCopiedInParts(std::uint64_t size) const;
  bool HasRealDirectories() const { return client_.is_seaweed(); }

  // Runs `count` steps in parallel, and stops at the first permanent failure.
  absl::Status InParallel(std::size_t count, const std::stop_token& stop, const Step& step);

 private:
  // Sends one part, given a call that names the part and the part's byte range. Returns its ETag.
  using SendPart = std::function<absl::StatusOr<std::string>(S3Client::Call, std::uint64_t offset,
                                                             std::uint64_t size)>;

  absl::StatusOr<std::string> MultipartUpload(const Object& object, std::uint64_t min_part_bytes,
                                              Headers headers, const Attempt& attempt,
                                              const SendPart& send);
  absl::StatusOr<std::string> SendBytes(S3Client::Call call, const Upload& upload,
                                        std::uint64_t offset, std::uint64_t size);
  std::string FullKey(const std::string& key) const { return client_.root() + key; }

  S3Client& client_;
  Clock& clock_;
};

}  // namespace warmset::origin
