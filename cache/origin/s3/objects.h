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

// The steps of which changes to a bucket are made. Keys are the source's; a directory's stands for
// its marker. A step that fails with a transient error is tried a few more times, so that one bad
// reply does not undo thousands of good ones. Safe to call from many threads.
class S3Objects {
 public:
  using Step = std::function<absl::Status(std::size_t index, const std::stop_token&)>;

  S3Objects(S3Client& client, Clock& clock) : client_(client), clock_(clock) {}

  // Nothing if there is no such object.
  absl::StatusOr<std::optional<HttpResponse>> Head(const std::string& key,
                                                   const std::stop_token& stop);

  // The first `most` objects whose keys start with `prefix`, which is taken off them. With
  // `by_directory`, all that is below a further slash comes as one directory.
  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix, std::size_t most,
                                          bool by_directory, const std::stop_token& stop);

  // These two return the new version. Large objects go in parallel parts, under a note.
  absl::StatusOr<std::string> Put(const Upload& upload, Headers headers, const Attempt& attempt);
  // With `headers`, those replace the original's.
  //   IsVersionGone: the original is not at that version.
  absl::StatusOr<std::string> Copy(const Object& original, const std::string& to,
                                   std::optional<Headers> headers, const Attempt& attempt);

  absl::Status PutMarker(const std::string& directory, Headers headers,
                         const std::stop_token& stop);
  absl::Status Delete(const std::string& key, const std::stop_token& stop);

  // Drops the parts of the upload that a note names; with no note, of all uploads of the key.
  absl::Status Abort(const std::string& key, const std::string& note, const std::stop_token& stop);

  bool IsCopiedInParts(std::uint64_t size) const;
  bool HasRealDirectories() const { return client_.is_seaweed(); }

  // Takes `count` steps, many at once, and ends at the first that fails for good.
  absl::Status InParallel(std::size_t count, const std::stop_token& stop, const Step& step);

 private:
  // Given a call that names the part, and its bytes; returns its ETag.
  using SendPart = std::function<absl::StatusOr<std::string>(S3Client::Call, std::uint64_t offset,
                                                             std::uint64_t size)>;

  absl::StatusOr<std::string> InParts(const Object& object, std::uint64_t min_part_bytes,
                                      Headers headers, const Attempt& attempt,
                                      const SendPart& send);
  absl::StatusOr<std::string> SendBytes(S3Client::Call call, const Upload& upload,
                                        std::uint64_t offset, std::uint64_t size);
  std::string FullKey(const std::string& key) const { return client_.root() + key; }

  S3Client& client_;
  Clock& clock_;
};

}  // namespace warmset::origin
