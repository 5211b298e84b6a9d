#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/config/units.h"
#include "base/fd.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// The process on whose behalf a change is made.
struct Caller {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;
};

// One attempt at a change.
struct Attempt {
  Caller caller;
  // This is a retry. An earlier attempt, perhaps by a server that crashed, may have taken effect.
  bool repeated = false;
  // The earlier attempt may be old, and other clients may have written since. Rename then replaces
  // nothing: it finishes a rename that is already partly visible, and otherwise fails with
  // ECANCELED.
  bool recovering = false;
  // The key was looked up during the same system call, so that reply may stand for a new one.
  bool just_looked_up = false;
  // For a rename: the version that the new name had before the first attempt, if that is known.
  std::optional<std::string> replaced_version;
  std::stop_token stop;

  // Recovery state for changes that take several steps. Before a step that could leave something
  // behind at the origin, the mutator calls `save_note` to persist its progress. A retry receives
  // the last saved value in `note`.
  std::string note;
  std::function<absl::Status(const std::string& note)> save_note;
};

// The version that a key must have for a write to take effect. If unset, any will do.
using Precondition = std::optional<std::string>;

// As a version: there is no file of that name.
inline constexpr char kNoFile[] = "";

inline bool Holds(const Precondition& precondition, const std::string& version) {
  return precondition.value_or(version) == version;
}

// A larger file is sent in parts, or in a way that can be resumed.
inline constexpr std::uint64_t kUploadPartBytes = 16 * kMiB;
inline constexpr std::size_t kMaxUploadParts = 10'000;  // S3's limit, which is the lowest.
// Only an upload's last part may be smaller. S3 requires 5 MiB.
inline constexpr std::uint64_t kMinPartBytes = 8 * kMiB;

struct ByteRange {
  std::uint64_t end() const { return offset + size; }
  bool operator==(const ByteRange&) const = default;

  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

std::uint64_t TotalBytes(const std::vector<ByteRange>& ranges);

// What an origin can do beyond replacing a whole file.
struct WriteFeatures {
  bool multipart = false;  // It has Mutator::BeginMultipart.
  // A multipart upload gives its file the owner, the mode and the time that it began with.
  bool fixes_attributes_at_begin = false;
  // Parts are files at the origin. AbortUpload removes what is left of them, also after the upload
  // has taken effect. A file that is complete before its upload begins is not sent in parts.
  bool joins_files = false;
  bool copies_ranges = false;      // It takes Upload::unchanged.
  bool copies_only_whole = false;  // That must be one range, with all of the old version.
  bool stores_any_owner = false;   // It never refuses an owner, because it only stores the numbers.
};

// An upload that began before its file was complete. It holds no secret.
struct MultipartUpload {
  std::string id;
  std::string commit_token;
  std::string replaces;  // A digest of the version and the metadata that the key had then.
};

struct Upload {
  std::string key;
  std::shared_ptr<const Fd> file;  // Its first `size` bytes must not change during the call.
  std::uint64_t size = 0;
  std::optional<Access> access;        // If unset, the origin chooses.
  std::optional<absl::Time> modified;  // If unset, the current time.
  // If the upload replaces a file, that file's owner and mode take precedence over `access`.
  bool keep_access = false;
  // No file was last seen at this key, so the origin need not look for metadata to keep.
  bool is_new = false;
  Precondition precondition;
  // It can be applied to another version, but only while no request for it is in doubt.
  bool is_append = false;

  // Just before the request that makes the file visible, Put passes `save_commit_token` a token for
  // FindCommit. It passes an empty one if it learns that the request had no effect. If the same
  // bytes were sent before, `commit_token` is the token of that attempt.
  std::string commit_token;
  std::function<absl::Status(const std::string& token)> save_commit_token = [](const std::string&) {
    return absl::OkStatus();
  };

  // If set, Put sends no bytes, and completes this upload from the parts whose receipts are in
  // `parts`. `commit_token` must be empty or the upload's own, if it has one. Put never aborts the
  // upload.
  std::optional<MultipartUpload> multipart;
  std::vector<std::string> parts;

  // Ranges that the origin copies from the version in `precondition`, so `file` need not have them.
  // They are in order. Each range and each gap has at least kMinPartBytes, unless it ends the file.
  std::vector<ByteRange> unchanged;

  // If set, ReadStaged calls it for each piece. It may outlive the call that it is passed to.
  std::function<absl::Status(std::size_t bytes)> await_bandwidth;
};

// Waits until `bytes` may be sent. Returns false if `stop` is requested first.
using BandwidthLimit = std::function<bool(std::size_t bytes, const std::stop_token& stop)>;

// What became of a Put whose reply was lost.
struct CommitOutcome {
  enum Kind {
    kNotApplied,
    kNotYetApplied,  // Its request may still arrive.
    kApplied,        // `entry` is the file that it wrote.
    kSuperseded,     // It was applied, and another client has changed the file since.
    kUnknown,        // The file has changed, and shows no trace of the Put.
  };

  Kind kind = kUnknown;
  Entry entry;
};

// A chmod, chown or utimens.
struct AttributeChange {
  bool ChangesOwner() const {
    return uid.value_or(shown.uid) != shown.uid || gid.value_or(shown.gid) != shown.gid;
  }

  // The file before the change. A retry uses it to recognise the effect of an earlier attempt.
  Object known;
  Access shown;  // The owner and mode that the caller sees now, for an origin that stores none.
  std::optional<std::uint32_t> mode;
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<absl::Time> modified;
  bool touch = false;  // The caller asked for "now", and `modified` is this node's current time.
};

// A file or directory after a change that did not modify its bytes.
struct Changed {
  Entry entry;
  std::string old_version;  // The version that had the same bytes before the change.
};

// Modifies the files of a source. A key names a directory if it is empty or ends in a slash. Each
// call is one attempt, is durable once it returns OK, and may be repeated. Safe to call from many
// threads, provided that no call's key is the same as, or an ancestor of, another's.
//
// Errors are the same as Origin's, or carry an errno (see FileError).
class Mutator {
 public:
  virtual ~Mutator() = default;

  // Looks up a file or directory, including all attributes that were set through this interface.
  // `name` has no trailing slash; the entry's key has one if it is a directory.
  //   NotFound: the name does not exist.
  virtual absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) = 0;

  // Like Inspect, for a name that was last seen with this key. It may take fewer requests.
  virtual absl::StatusOr<Entry> InspectAgain(const std::string& key, const std::stop_token& stop) {
    return Inspect(key.substr(0, key.size() - (key.ends_with('/') ? 1 : 0)), stop);
  }

  // False for the files of a volume's read-only sources. Makes no request.
  virtual bool IsInWritableSource(const std::string& /*key*/) const { return true; }

  // Makes no request.
  virtual WriteFeatures FeaturesOf(const std::string& /*key*/) const { return {}; }

  // The limit that callers apply to an upload, by Upload::await_bandwidth. Null if there is none.
  // Set it before any other call.
  void SetBandwidthLimit(BandwidthLimit limit) { bandwidth_limit_ = std::move(limit); }
  virtual BandwidthLimit BandwidthLimitOf(const std::string& /*key*/) const {
    return bandwidth_limit_;
  }

  // Fails if a Put of this key is certain to fail. Writes nothing.
  virtual absl::Status CheckWritable(const std::string& key, const Attempt& attempt) = 0;

  // Creates or replaces a file atomically. After a transient error it may have taken effect, so
  // call FindCommit before another attempt.
  //   IsConflict: the precondition does not hold, and this call changed nothing.
  //   IsUploadGone: the parts that were sent or copied are of no use.
  //   IsVersionGone: the version that has the unchanged ranges was replaced during the call.
  virtual absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) = 0;

  // Begins an upload that nobody sees until Put completes it. Only the key and the attributes of
  // `upload` are used. It may save a note for AbortUpload. This call and PutPart may run beside any
  // other call for the same key.
  virtual absl::StatusOr<MultipartUpload> BeginMultipart(const Upload& upload,
                                                         const Attempt& attempt);

  // Sends `range` of the file as part `index`, counted from 0, of `upload.multipart`. Returns the
  // part's receipt. Sending a part again may make its earlier receipt useless.
  virtual absl::StatusOr<std::string> PutPart(const Upload& upload, std::size_t index,
                                              ByteRange range, const std::stop_token& stop);

  // `base` has the Put's key, and the version that its caller had last seen there.
  virtual absl::StatusOr<CommitOutcome> FindCommit(const Object& base, const std::string& token,
                                                   const Attempt& attempt) = 0;

  // Whether Put tests its precondition and writes in one atomic step. If not, it tests just before
  // it writes. The first call may find out by writing the file `scratch_key`, whose name must
  // satisfy IsScratchName. It then saves a note first, with which AbortUpload removes the file.
  virtual absl::StatusOr<bool> HasAtomicPreconditions(const std::string& scratch_key,
                                                      const Attempt& attempt) = 0;

  // Removes what BeginMultipart, HasAtomicPreconditions, or a failed Put or SetAttributes left at
  // the origin, as recorded in the attempt's note.
  virtual absl::Status AbortUpload(const std::string& key, const Attempt& attempt) = 0;

  virtual absl::StatusOr<Entry> MakeDirectory(const std::string& key, const Access& access,
                                              const Attempt& attempt) = 0;
  virtual absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& target,
                                         const Attempt& attempt) = 0;

  // Ensures that a directory still exists after its last entry is removed.
  virtual absl::Status PreserveDirectory(const std::string& /*directory*/,
                                         const Attempt& /*attempt*/) {
    return absl::OkStatus();
  }

  // Removes a file or an empty directory. OK if it does not exist.
  virtual absl::Status Remove(const std::string& key, const Attempt& attempt) = 0;

  // With `may_replace`, replaces any file or empty directory at `to`, and otherwise fails with
  // EEXIST. For a file, returns the renamed file. For a directory, returns the files in it whose
  // versions may have changed.
  virtual absl::StatusOr<std::vector<Changed>> Rename(const std::string& from,
                                                      const std::string& to, bool may_replace,
                                                      const Attempt& attempt) = 0;

  virtual absl::StatusOr<Changed> SetAttributes(const std::string& key,
                                                const AttributeChange& attributes,
                                                const Attempt& attempt) = 0;

 private:
  BandwidthLimit bandwidth_limit_;
};

inline bool IsDirectoryKey(std::string_view key) { return key.empty() || key.ends_with('/'); }

// Both fill `piece` from the upload's staged file. A failure is never transient. ReadStaged is for
// bytes that are about to be sent, and waits for bandwidth.
absl::Status ReadStaged(const Upload& upload, std::uint64_t offset, std::span<char> piece);
absl::Status PeekStaged(const Upload& upload, std::uint64_t offset, std::span<char> piece);

// An error that carries the errno for the file system call to return. ErrnoOf extracts it.
absl::Status MakeFileError(int error, std::string_view message);
template <typename... Args>
absl::Status FileError(int error, fmt::format_string<Args...> format, Args&&... args) {
  return MakeFileError(error, fmt::format(format, std::forward<Args>(args)...));
}
std::optional<int> ErrnoOf(const absl::Status& status);

absl::Status ConflictError();
inline bool IsConflict(const absl::Status& status) {
  return ReasonOf(status) == Reason::kWriteConflict;
}

// The parts that were sent of an upload are gone, so only a new upload can succeed.
inline bool IsUploadGone(const absl::Status& status) {
  return ReasonOf(status) == Reason::kUploadGone;
}

// For a call that needed a free name: turns a conflict into EEXIST.
absl::Status ConflictAsExists(const absl::Status& status);

// Annotates `status` as "cannot <action> <what>: <message>".
absl::Status Cannot(std::string_view action, std::string_view what, const absl::Status& status);

// Fails with EINVAL unless the key is valid UTF-8, which buckets and HDFS require.
absl::Status CheckUtf8(std::string_view key);

// A temporary name for a file that is still being written. Volumes hide these names.
std::string ScratchName(std::uint64_t number);
std::string NewScratchName();
bool IsScratchName(std::string_view name);

}  // namespace warmset::origin
