#pragma once

#include <atomic>
#include <functional>

#include "cache/origin/mutator.h"
#include "cache/origin/s3/client.h"

namespace warmset::origin {

// Sends conditional writes in the form that the server takes. Servers differ: some ignore the
// headers, some reject them, and some refuse every quoted ETag. So callers also check with a HEAD
// just before they write. Safe to call from many threads.
class S3Conditions {
 public:
  explicit S3Conditions(S3Client& client) : client_(client) {}

  //   IsConflict: the server says that the precondition does not hold.
  absl::StatusOr<HttpResponse> Send(Call call, const Precondition& precondition);

  // Call it when the server reported a conflict, although the object has the required version.
  // `before` is false_conflicts() from before the request, so that parallel requests count once.
  void NoteFalseConflict(int before);
  int false_conflicts() const { return false_conflicts_; }

  // See Bucket::HasAtomicPreconditions. `put` writes the scratch object.
  absl::StatusOr<bool> AreHonoured(const Call& put,
                                   const std::function<absl::Status()>& before_write);
  // Whether that test has shown that If-None-Match works, whatever it found for If-Match.
  bool refuses_taken_names() const { return refuses_taken_names_ && !omitted(); }
  // Whether it has shown that If-Match works on a DELETE.
  bool spares_other_versions() const { return spares_other_versions_ && !omitted(); }

 private:
  enum class Verdict { kUntested, kTesting, kHonoured, kNotHonoured };

  // Two in a row are no coincidence. The first two stop the quoting, and the next two the headers.
  static constexpr int kFalseConflictsUntilUnquoted = 2;
  static constexpr int kFalseConflictsUntilOmitted = 4;

  bool omitted() const { return rejected_ || false_conflicts_ >= kFalseConflictsUntilOmitted; }
  absl::StatusOr<bool> Probe(const Call& put);

  S3Client& client_;
  std::atomic<bool> rejected_ = false;     // The server says that it does not implement them.
  std::atomic<bool> has_matched_ = false;  // A request with If-Match has succeeded.
  std::atomic<bool> refuses_taken_names_ = false;
  std::atomic<bool> spares_other_versions_ = false;
  std::atomic<int> false_conflicts_ = 0;
  std::atomic<Verdict> verdict_ = Verdict::kUntested;
};

}  // namespace warmset::origin
