#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cache/origin/bucket/metadata.h"
#include "cache/origin/bucket/multipart.h"
#include "cache/origin/bucket/steps.h"
#include "cache/origin/mutator.h"
#include "cache/origin/parallel_listing.h"

namespace warmset::origin {

// What a request for one object's metadata returns.
struct ObjectHead {
  // The entry that a listing would have, or nullopt if only a listing can tell.
  std::optional<Entry> ToEntry(const std::string& key) const;

  std::string version;
  std::optional<std::uint64_t> size;  // Unset if the reply is ambiguous.
  std::optional<absl::Time> modified;
  Metadata metadata;  // What a new version must send again, except for tags.
  bool has_tags = false;
  bool is_real_directory = false;
};

// The version in the result of Bucket::Head, which may be kNoFile.
absl::StatusOr<std::string> VersionOfHead(const std::optional<ObjectHead>& head);

// Sorts the entries, and keeps one for each key.
void SortByKey(std::vector<Entry>& entries);

struct ListQuery {
  std::string base;       // Only names that start with it are listed, and it is removed from them.
  std::string directory;  // Narrows the listing to the names that go on with this.
  // Names that contain a further slash are grouped into one entry for each directory.
  bool by_directory = false;
  std::size_t max_keys = 1000;
  PageRequest page;
  absl::Duration stall_limit = HttpRequest().stall_limit;
  std::stop_token stop;
  std::optional<absl::Time> as_of;  // See ListOptions. Never with `by_directory`.
};

// The objects of one bucket, at one cloud's service. MakeBucketOrigin builds files and directories
// on it. A name is relative to the bucket's root, and one that ends in a slash means a directory's
// marker. Each virtual method is one attempt, and has the errors of Origin and Mutator. Those that
// write return the new version. Safe to call from many threads.
class Bucket {
 public:
  struct CopyOptions {
    std::optional<Metadata> metadata;  // If set, it replaces the original's.
    Precondition precondition;         // On the target.
    std::optional<ObjectHead> head;    // The original's, if the caller has just fetched it.
  };

  explicit Bucket(Clock& clock) : clock_(clock), steps_(clock) {}
  virtual ~Bucket() = default;

  // The same for all sources in this bucket, and different for any other: see Origin::Locate.
  virtual std::string Url() const = 0;
  virtual void SetCredentials(const Credentials& credentials) = 0;

  //   NotFound: there is no such bucket.
  virtual absl::StatusOr<Page> ListPage(const ListQuery& query) = 0;
  // Whether the bucket keeps the versions that are replaced or deleted.
  virtual absl::StatusOr<bool> IsVersioned(const std::stop_token& /*stop*/) { return false; }
  // Returns nullopt if there is no such object.
  virtual absl::StatusOr<std::optional<ObjectHead>> Head(const std::string& name,
                                                         const std::stop_token& stop) = 0;
  // `object.key` is its name. The range is inside the object, and not empty.
  virtual absl::Status GetRange(const Object& object, std::uint64_t offset, std::size_t size,
                                Destination& destination, const std::stop_token& stop) = 0;
  // Whether this error of GetRange may mean either that the object was replaced or that it was
  // deleted.
  virtual bool HidesCause(const absl::Status& /*read_error*/) const { return false; }

  virtual WriteFeatures features() const { return {}; }
  // Null if the service has no such requests.
  virtual MultipartApi* multipart() { return nullptr; }

  // Sends the whole file, and saves `token` as the upload's commit token. If there is a
  // MultipartApi that does not join files, the file has at most kUploadPartBytes.
  virtual absl::StatusOr<std::string> Put(const std::string& name, const Upload& upload,
                                          const std::string& token, const Metadata& metadata,
                                          const Attempt& attempt) = 0;
  // For a marker or a symbolic link.
  virtual absl::StatusOr<std::string> PutSmall(const std::string& name, std::string bytes,
                                               const Metadata& metadata,
                                               const Precondition& precondition,
                                               const std::stop_token& stop) = 0;
  // The target appears whole or not at all. It may be the original itself.
  //   IsVersionGone: the original no longer has that version.
  virtual absl::StatusOr<std::string> Copy(const Object& original, const std::string& to,
                                           const CopyOptions& options, const Attempt& attempt) = 0;
  // Also OK if the object is missing, or if the precondition does not hold.
  virtual absl::Status Delete(const std::string& name, const Precondition& precondition,
                              const std::stop_token& stop) = 0;
  // Removes what the call that saved `note` has left, and nothing else.
  virtual absl::Status Abort(const std::string& /*name*/, const std::string& /*note*/,
                             const std::stop_token& /*stop*/) {
    return absl::OkStatus();
  }

  virtual Metadata MetadataOfNewFile() const { return {}; }
  // The head's metadata, and the object's tags.
  virtual absl::StatusOr<Metadata> MetadataToKeep(const std::string& /*name*/,
                                                  const ObjectHead& head,
                                                  const std::stop_token& /*stop*/) {
    return head.metadata;
  }

  // Whether a directory may exist with no object in it, and must be empty to be deleted.
  virtual bool HasRealDirectories() const { return false; }

  // See Mutator::HasAtomicPreconditions. It calls `before_write` if it is going to write the
  // object, and leaves the object to its caller.
  virtual absl::StatusOr<bool> HasAtomicPreconditions(
      const std::string& /*scratch_name*/, const std::function<absl::Status()>& /*before_write*/,
      const std::stop_token& /*stop*/) {
    return true;
  }
  // Whether a Put on condition of kNoFile is known to fail if the name is taken.
  virtual bool RefusesTakenNames() const { return true; }
  // Whether Delete is known to spare an object that does not meet the precondition.
  virtual bool SparesOtherVersions() const { return true; }
  // For a server that refuses preconditions that hold; see S3Conditions.
  virtual int false_conflicts() const { return 0; }
  virtual void NoteFalseConflict(int /*before*/) {}

  // Returns the objects whose names start with `prefix`, with the prefix removed, in order. It
  // stops once it has `max_keys`.
  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix, std::size_t max_keys,
                                          bool by_directory, const std::stop_token& stop);

  // Like Put, through the MultipartApi. It may save a note for Abort.
  absl::StatusOr<std::string> PutInParts(const std::string& name, const Upload& upload,
                                         const std::string& token, const Metadata& metadata,
                                         const Attempt& attempt);

  //   IsConflict: the precondition does not hold now.
  absl::Status Check(const std::string& name, const Precondition& precondition,
                     const std::stop_token& stop);

  absl::Status PutMarker(const std::string& name, Metadata metadata, const std::stop_token& stop,
                         const Precondition& precondition = std::nullopt);

  Steps& steps() { return steps_; }
  Clock& clock() const { return clock_; }

 protected:
  using Write = std::function<absl::StatusOr<std::string>()>;

  // For a Put that is one request: saves the commit token, and calls `write`.
  static absl::StatusOr<std::string> CommitOnce(const Upload& upload, const std::string& token,
                                                const Write& write);

  // Like Copy, through the MultipartApi.
  absl::StatusOr<std::string> CopyInParts(const Object& original, const std::string& to,
                                          const Metadata& metadata,
                                          const Precondition& precondition, const Attempt& attempt);

  // The metadata that a copy is to have.
  absl::StatusOr<Metadata> MetadataOfCopy(const Object& original, const CopyOptions& options,
                                          const std::stop_token& stop);

  // For a failed copy, at a service whose errors do not tell the original from the target.
  absl::Status ExplainCopyError(const absl::Status& status, const Object& original,
                                const std::stop_token& stop);

 private:
  // Makes `name` from `upload.file`, and from the ranges of `original` in `upload.unchanged`.
  absl::StatusOr<std::string> Assemble(const std::string& name, const Upload& upload,
                                       const Object& original, const std::string& token,
                                       const Metadata& metadata, const Attempt& attempt);
  // Tries until there is a lasting result.
  absl::StatusOr<std::string> CommitParts(const MultipartApi::Target& target,
                                          const std::vector<std::string>& receipts,
                                          const Metadata& metadata,
                                          const Precondition& precondition,
                                          const std::stop_token& stop);

  Clock& clock_;
  Steps steps_;
};

}  // namespace warmset::origin
