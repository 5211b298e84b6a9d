#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "cache/origin/mutator.h"
#include "cache/origin/s3/client.h"
#include "cache/origin/s3/conditions.h"
#include "cache/origin/s3/metadata.h"

namespace warmset::origin {

// The object operations from which changes to a bucket are built. Keys are relative to the source,
// and a directory's key means its marker. InParallel retries a step that fails with a transient
// error a few times, so that one bad reply does not waste thousands of successful requests. Safe to
// call from many threads.
class S3Objects {
 public:
  using Step = std::function<absl::Status(std::size_t index, const std::stop_token&)>;

  struct CopyOptions {
    std::optional<Headers> headers;  // If set, they replace the original's metadata.
    Precondition precondition;       // On the target.
  };

  S3Objects(S3Client& client, S3Settings settings, Clock& clock)
      : client_(client), settings_(std::move(settings)), clock_(clock) {}

  // Returns nullopt if there is no such object.
  absl::StatusOr<std::optional<HttpResponse>> Head(const std::string& key,
                                                   const std::stop_token& stop);

  // HeadersToKeep, and the object's tags.
  absl::StatusOr<Headers> MetadataOf(const std::string& key, const HttpResponse& head,
                                     const std::stop_token& stop);

  // Returns the first `max_keys` objects whose keys start with `prefix`, with the prefix removed.
  // With `by_directory`, keys that contain a further slash are grouped into one entry for each
  // directory.
  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix, std::size_t max_keys,
                                          bool by_directory, const std::stop_token& stop);

  // Put and Copy return the new version. Large objects use a parallel multipart upload, whose id is
  // saved in the attempt's note. Put saves `token` as the upload's commit token.
  absl::StatusOr<std::string> Put(const Upload& upload, const std::string& token, Headers headers,
                                  const Attempt& attempt);
  //   IsVersionGone: the original no longer has that version.
  absl::StatusOr<std::string> Copy(const Object& original, const std::string& to,
                                   const CopyOptions& options, const Attempt& attempt);

  // For a marker or a symbolic link.
  absl::StatusOr<HttpResponse> PutSmall(const std::string& key, std::string bytes, Headers headers,
                                        const Precondition& precondition,
                                        const std::stop_token& stop);
  absl::StatusOr<std::string> GetSmall(const std::string& key, const std::stop_token& stop);
  absl::Status PutMarker(const std::string& directory, Headers headers, const std::stop_token& stop,
                         const Precondition& precondition = std::nullopt);
  // Also OK if the object is missing, or if the precondition does not hold.
  absl::Status Delete(const std::string& key, const std::stop_token& stop,
                      const Precondition& precondition = std::nullopt);

  //   IsConflict: the precondition does not hold now.
  absl::Status Check(const std::string& key, const Precondition& precondition,
                     const std::stop_token& stop);

  // Aborts the multipart upload that `note` names, and no other.
  absl::Status Abort(const std::string& key, const std::string& note, const std::stop_token& stop);

  bool HasRealDirectories() const { return client_.is_seaweed(); }
  const S3Settings& settings() const { return settings_; }
  S3Conditions& conditions() { return conditions_; }

  // Runs `count` steps in parallel, and stops at the first permanent failure.
  absl::Status InParallel(std::size_t count, const std::stop_token& stop, const Step& step);

 private:
  // Sends one part, given a call that names the part and the part's byte range. Returns its ETag.
  using SendPart = std::function<absl::StatusOr<std::string>(S3Client::Call, std::uint64_t offset,
                                                             std::uint64_t size)>;
  struct Multipart {
    Object object;
    std::uint64_t min_part_bytes = 0;
    Headers headers;
    Precondition precondition;
    SendPart send_part;
    std::function<absl::Status()> before_completion = absl::OkStatus;
  };

  absl::StatusOr<std::string> MultipartUpload(const Multipart& upload, const Attempt& attempt);
  absl::StatusOr<std::string> SendParts(const Multipart& upload, const std::string& id,
                                        const std::stop_token& stop);
  absl::StatusOr<std::string> Complete(const Multipart& upload, const std::string& id,
                                       const std::string& parts, const std::stop_token& stop);
  absl::Status Retry(int max_tries, const std::stop_token& stop,
                     const std::function<absl::Status()>& call);
  std::string FullKey(const std::string& key) const { return client_.root() + key; }

  S3Client& client_;
  const S3Settings settings_;
  Clock& clock_;
  S3Conditions conditions_{client_};
  std::atomic<int> extra_threads_ = 0;  // Those that all calls of InParallel have started.
};

// The version in the result of S3Objects::Head, which may be kNoFile.
absl::StatusOr<std::string> VersionOfHead(const std::optional<HttpResponse>& head);

}  // namespace warmset::origin
