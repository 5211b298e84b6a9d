#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/config/credentials.h"
#include "base/status.h"

namespace warmset::origin {

// One version of one file.
struct Object {
  // Relative to the source, just as the origin has it: it may be no valid path. Empty if the source
  // is itself this file.
  std::string key;
  std::string version;  // Opaque; differs whenever the bytes do.
  std::uint64_t size = 0;
};

// Who may use a file, where the origin keeps that by number.
struct Access {
  // The whole mode of a directory that we may not read ourselves. It is not to be shown as empty.
  static constexpr std::uint32_t kUnreadable = 1U << 16;

  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t mode = 0;  // Permission bits, and no file type.

  bool operator==(const Access&) const = default;
};

// A file, or a directory if its key ends in a slash. Directories that hold something need not be
// listed, unless they have an `access`. That of the source's own directory comes under the key "/".
struct Entry {
  Object object;
  absl::Time modified = absl::UnixEpoch();
  std::optional<Access> access;
  std::string link_target;  // If set, this is a symbolic link, and has no bytes to read.
};

struct ListOptions {
  // If set, lists only what stands directly in this directory: "" or "train/".
  std::optional<std::string> directory;
  // How long one page is tried again while it fails with a transient error.
  absl::Duration timeout = absl::Minutes(5);
  std::stop_token stop;
  // If set, a bucket asks this before it has one more page in flight, and keeps what it gives for
  // as long. Null means that there is no memory for one.
  std::function<std::shared_ptr<const void>()> reserve_page;
};

// Takes a listing page by page, one call at a time. Pages come in no order, and no entry comes
// twice. An error ends the listing, and is what List returns.
using PageSink = std::function<absl::Status(std::vector<Entry> page)>;

class Mutator;

// Where the bytes of one source really live. Safe to call from many threads.
//
// Every error names the source or the object, and its cause. All but a cancellation and a sink's
// own have a Reason: see AsOriginError. These hold for all calls:
//   Unavailable: it is down, or its reply was not what was asked for.
//   IsThrottled (ResourceExhausted): it asks us to slow down.
//   Unauthenticated, PermissionDenied: the credentials are wrong, or do not allow this.
//   Cancelled: `stop`.
class Origin {
 public:
  virtual ~Origin() = default;

  // OK only if `sink` has seen everything. A source that names one file is one entry with an empty
  // key; if it names a directory as well, the directory wins.
  //   NotFound: there is no such bucket, or nothing at all at a source that is not writable.
  virtual absl::Status List(const ListOptions& options, const PageSink& sink) = 0;

  // One attempt to learn what a listing would now say of one file. By default it lists the
  // directory.
  //   NotFound: there is no such file.
  virtual absl::StatusOr<Entry> Stat(const std::string& key, const std::stop_token& stop);

  // One attempt to fill all of `out`, starting at `offset`. On failure `out` is unspecified.
  //   IsStaleVersion (FailedPrecondition): the object was replaced. Failing keeps one cached file
  //       from holding parts of two versions.
  //   IsArchived (Unimplemented): these credentials may read it, but it is archived.
  //   NotFound: it is gone.  OutOfRange: the range passes `object.size`.
  virtual absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                            std::stop_token stop) = 0;

  // Names the object among all origins' objects, the same from any source that covers it:
  // "https://minio.corp:9000/datasets/imagenet/train/0007.tar". Cached data is filed under this.
  virtual std::string Locate(std::string_view key) const = 0;

  // For the requests that start from now on.
  virtual void SetCredentials(const Credentials& credentials) = 0;

  // Null unless the source is writable.
  virtual Mutator* mutator() { return nullptr; }
};

// Whether `object` has `size` bytes at `offset`.
inline bool Covers(const Object& object, std::uint64_t offset, std::uint64_t size) {
  return offset <= object.size && size <= object.size - offset;
}

// Whether the same call may succeed later.
inline bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || IsThrottled(status);
}

// The object was replaced after it was listed.
inline bool IsStaleVersion(const absl::Status& status) {
  return ReasonOf(status) == Reason::kStaleVersion;
}

// The version that was asked for is gone: the object was replaced or deleted.
inline bool IsVersionGone(const absl::Status& status) {
  return absl::IsNotFound(status) || IsStaleVersion(status);
}

inline bool IsArchived(const absl::Status& status) { return ReasonOf(status) == Reason::kArchived; }

// For an origin's own error, as it leaves List, Stat or Read: gives it the reason kOriginFault,
// unless it has a finer one or is a cancellation. OK stays OK.
inline absl::Status AsOriginError(const absl::Status& status) {
  return absl::IsCancelled(status) ? status : WithReason(status, Reason::kOriginFault);
}

}  // namespace warmset::origin
