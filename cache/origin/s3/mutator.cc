#include "cache/origin/s3/mutator.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include "absl/time/clock.h"
#include "cache/origin/s3/move.h"
#include "cache/origin/s3/reply.h"
#include "cache/origin/s3/write_history.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxKeyBytes = 1024;
constexpr char kCopyOf[] = "x-amz-meta-warmset-copy-of";

// Keys such as "a.txt" sort between "a" and "a/". There are rarely this many of them.
constexpr std::size_t kMaxSiblingKeys = 100;

class S3Mutator : public Mutator {
 public:
  S3Mutator(S3Client& client, const S3Settings& settings, Clock& clock)
      : client_(client), objects_(client, settings, clock) {}

  absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) override {
    return WithContext("look up", name, Find(name, stop));
  }

  absl::StatusOr<Entry> InspectAgain(const std::string& key, const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(const auto head, WithContext("look up", key, objects_.Head(key, stop)));
    std::optional<Entry> entry;
    if (head) entry = IsDirectoryKey(key) ? Entry{{key}} : EntryOfHead(*head, key);
    if (!entry) return Mutator::InspectAgain(key, stop);
    return WithContext("look up", key, WithMetadata(*std::move(entry), *head, stop));
  }

  absl::Status CheckWritable(const std::string& key, const Attempt& attempt) override {
    return Cannot("write", client_.Describe(key), CheckKey(key, attempt.stop));
  }

  absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) override {
    if (!attempt.note.empty()) AbortUpload(upload.key, attempt).IgnoreError();
    return WithContext("write", upload.key, PutObject(upload, attempt));
  }

  absl::StatusOr<CommitOutcome> FindCommit(const Object& base, const std::string& token,
                                           const Attempt& attempt) override {
    const std::string& key = base.key;
    ASSIGN_OR_RETURN(const auto head,
                     WithContext("look up", key, objects_.Head(key, attempt.stop)));
    ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
    CommitOutcome outcome{FindInHistory(head ? head->headers : Headers(), token, base.version)};
    if (outcome.kind == CommitOutcome::kUnknown && version == base.version)
      outcome.kind = CommitOutcome::kNotYetApplied;
    if (outcome.kind == CommitOutcome::kApplied) {
      outcome.entry = EntryOfHead(*head, key).value_or(Entry{{key, version}});
      ReadMetadata(head->headers, outcome.entry);
    }
    return outcome;
  }

  absl::StatusOr<bool> HasAtomicPreconditions(const std::string& scratch_key,
                                              const Attempt& attempt) override {
    S3Client::Call put{.method = "PUT", .key = client_.FullKey(scratch_key), .stop = attempt.stop};
    SetEncryptionIn(put.headers, objects_.settings());
    return objects_.conditions().AreHonoured(put);
  }

  absl::Status AbortUpload(const std::string& key, const Attempt& attempt) override {
    return Cannot("abort the upload of", client_.Describe(key),
                  objects_.Abort(key, attempt.note, attempt.stop));
  }

  absl::StatusOr<Entry> MakeDirectory(const std::string& key, const Access& access,
                                      const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    Headers headers;
    SetAccessIn(headers, access, S_IFDIR);
    SetTimesIn(headers, absl::Now());
    const absl::Status status = objects_.PutMarker(key, headers, attempt.stop, kNoFile);
    if (IsConflict(status) && attempt.repeated) return Entry{{key}};
    if (IsConflict(status)) {
      // A request with no body may be sent twice. The marker is then our own, with our exact time.
      ASSIGN_OR_RETURN(const auto head, objects_.Head(key, attempt.stop));
      if (head && std::ranges::includes(head->headers, headers)) return Entry{{key}};
    }
    RETURN_IF_ERROR(Cannot("make", client_.Describe(key), ConflictAsExists(status)));
    return Entry{{key}};
  }

  absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& target,
                                 const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    Headers headers;
    SetAccessIn(headers, {attempt.caller.uid, attempt.caller.gid, ACCESSPERMS}, S_IFLNK);
    SetTimesIn(headers, absl::Now());
    const absl::StatusOr<HttpResponse> reply =
        objects_.PutSmall(key, target, headers, kNoFile, attempt.stop);
    if (IsConflict(reply.status())) {
      absl::StatusOr<Entry> link = Inspect(key, attempt.stop);
      if (IsTransient(link.status()) || (link.ok() && link->link_target == target)) return link;
    }
    RETURN_IF_ERROR(Cannot("make", client_.Describe(key), ConflictAsExists(reply.status())));
    Entry link{.object = {key}, .link_target = target};
    ASSIGN_OR_RETURN(link.object.version, EtagOf(*reply));
    ReadMetadata(headers, link);
    return link;
  }

  absl::Status PreserveDirectory(const std::string& directory, const Attempt& attempt) override {
    if (directory.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto head,
                     WithContext("look up", directory, objects_.Head(directory, attempt.stop)));
    if (head) return absl::OkStatus();
    return Cannot("make", client_.Describe(directory),
                  objects_.PutMarker(directory, {}, attempt.stop));
  }

  absl::Status Remove(const std::string& key, const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    absl::Status status =
        IsDirectoryKey(key) ? CheckEmpty(objects_, key, attempt.stop) : absl::OkStatus();
    if (status.ok()) status = objects_.Delete(key, attempt.stop);
    return Cannot("remove", client_.Describe(key), status);
  }

  absl::StatusOr<std::vector<Changed>> Rename(const std::string& from, const std::string& to,
                                              bool may_replace, const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(to, attempt));
    return WithContext("rename", from, MoveObjects(objects_, from, to, may_replace, attempt));
  }

  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& attributes,
                                        const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    return WithContext("change", key, ReplaceMetadata(key, attributes, attempt));
  }

 private:
  template <typename T>
  absl::StatusOr<T> WithContext(std::string_view action, const std::string& key,
                                absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return Cannot(action, client_.Describe(key), result.status());
  }

  absl::Status CheckKey(const std::string& key, const std::stop_token& stop) {
    if (client_.root().size() + key.size() > kMaxKeyBytes) {
      return FileError(ENAMETOOLONG, "the key is longer than the limit of {} bytes", kMaxKeyBytes);
    }
    RETURN_IF_ERROR(CheckUtf8(key));
    if (is_directory_ || client_.root().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const HttpResponse head,
                     client_.Send({.method = "HEAD", .key = client_.FullKey(""), .stop = stop}));
    if (EntryOfHead(head, "")) return FileError(EROFS, "the source is one file, not a directory");
    is_directory_ = true;
    return absl::OkStatus();
  }

  // Takes only one request if the name does not exist, which is the case before each file is
  // created.
  absl::StatusOr<Entry> Find(const std::string& name, const std::stop_token& stop) {
    absl::Status missing = absl::NotFoundError("there is no such name");
    if (client_.root().size() + name.size() > kMaxKeyBytes || !CheckUtf8(name).ok()) return missing;
    ASSIGN_OR_RETURN(std::vector<Entry> entries,
                     objects_.List(name, kMaxSiblingKeys, /*by_directory=*/true, stop));
    bool directory =
        std::ranges::any_of(entries, [](const Entry& entry) { return entry.object.key == "/"; });
    Entry entry;
    // Confirm that the directory has contents. MinIO lists the remains of an interrupted deletion
    // as a directory, and a full page may have ended before "name/".
    if (directory ? !objects_.HasRealDirectories()
                  : entries.size() >= kMaxSiblingKeys && entries.back().object.key < "/") {
      ASSIGN_OR_RETURN(const auto inside,
                       objects_.List(name + "/", 1, /*by_directory=*/false, stop));
      directory = !inside.empty();
      // For want of a marker, the directory is as old as its first object.
      if (directory) entry.changed = entry.modified = inside[0].modified;
    }
    if (!directory && (entries.empty() || !entries[0].object.key.empty())) return missing;

    if (!directory) entry = std::move(entries[0]);
    const std::string key = entry.object.key = directory ? name + "/" : name;
    ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, objects_.Head(key, stop));
    if (!head) return directory ? absl::StatusOr<Entry>(entry) : missing;
    // The object may have been replaced since it was listed.
    if (!directory) entry = EntryOfHead(*head, key).value_or(entry);
    return WithMetadata(std::move(entry), *head, stop);
  }

  absl::StatusOr<Entry> WithMetadata(Entry entry, const HttpResponse& head,
                                     const std::stop_token& stop) {
    entry.modified = LastModifiedOf(head).value_or(entry.modified);
    ReadMetadata(head.headers, entry);
    if (IsSymbolicLink(head.headers) && entry.object.size > 0 && entry.object.size < PATH_MAX) {
      ASSIGN_OR_RETURN(entry.link_target, objects_.GetSmall(entry.object.key, stop));
      if (entry.link_target.size() != entry.object.size)
        return absl::UnavailableError("the link was replaced while it was being read");
    }
    return entry;
  }

  // A new version keeps all of the old one's metadata that the upload does not set.
  absl::StatusOr<Headers> HeadersFor(const Upload& upload, const std::optional<HttpResponse>& old,
                                     const std::stop_token& stop) {
    Headers headers;
    if (old) {
      ASSIGN_OR_RETURN(headers, objects_.MetadataOf(upload.key, *old, stop));
      EraseContentMetadata(headers);
    } else if (!objects_.settings().storage_class.empty()) {
      headers["x-amz-storage-class"] = objects_.settings().storage_class;
    }
    headers.emplace("content-type", ContentTypeOf(upload.key));
    std::optional<Access> access = AccessIn(headers);
    if (upload.access && (!access || !upload.keep_access)) access = upload.access;
    if (access) SetAccessIn(headers, *access, S_IFREG);
    SetTimesIn(headers, upload.modified.value_or(absl::Now()));
    return headers;
  }

  absl::StatusOr<Entry> PutObject(const Upload& upload, const Attempt& attempt) {
    const std::string token = upload.commit_token.empty() ? NewCommitToken() : upload.commit_token;
    // Returns an error unless `head` meets the precondition.
    const auto check = [&](const std::optional<HttpResponse>& head) {
      ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
      if (Holds(upload.precondition, version)) return absl::OkStatus();
      if (!head || FindInHistory(head->headers, token, kNoFile) == CommitOutcome::kUnknown)
        return ConflictError();
      return absl::UnavailableError("an earlier attempt has taken effect after all");
    };
    std::optional<HttpResponse> old;
    if (upload.precondition || !upload.is_new) {
      ASSIGN_OR_RETURN(old, objects_.Head(upload.key, attempt.stop));
      RETURN_IF_ERROR(check(old));
    }
    ASSIGN_OR_RETURN(Headers headers, HeadersFor(upload, old, attempt.stop));
    AddToHistory(headers, token, upload.precondition);
    const int false_conflicts = objects_.conditions().false_conflicts();
    absl::StatusOr<std::string> version = objects_.Put(upload, token, headers, attempt);
    if (IsConflict(version.status())) {
      ASSIGN_OR_RETURN(const auto now, objects_.Head(upload.key, attempt.stop));
      RETURN_IF_ERROR(check(now));
      if (now) objects_.conditions().NoteFalseConflict(false_conflicts);
      return absl::UnavailableError("the origin refused a precondition that holds");
    }
    RETURN_IF_ERROR(version.status());
    Entry entry{{upload.key, *std::move(version), upload.size}};
    ReadMetadata(headers, entry);
    return entry;
  }

  absl::StatusOr<Changed> ReplaceMetadata(const std::string& key, const AttributeChange& attributes,
                                          const Attempt& attempt) {
    const bool sets_access = attributes.mode || attributes.ChangesOwner();
    if (!sets_access && !attributes.modified)
      return Changed{{attributes.known}, attributes.known.version};
    if (key.empty() && client_.root().empty())
      return FileError(EPERM, "the root of a bucket cannot store an owner, a mode or a time");
    const bool directory = IsDirectoryKey(key);
    ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, objects_.Head(key, attempt.stop));
    if (!head && !directory) return FileError(ENOENT, "it was deleted");
    ASSIGN_OR_RETURN(Headers headers,
                     head ? objects_.MetadataOf(key, *head, attempt.stop) : Headers());
    Entry entry{.object = {key}};
    if (head) entry.modified = LastModifiedOf(*head).value_or(entry.modified);
    ReadMetadata(headers, entry);
    if (sets_access) {
      const Access old = entry.access.value_or(attributes.shown);
      const mode_t type = directory ? S_IFDIR : IsSymbolicLink(headers) ? S_IFLNK : S_IFREG;
      SetAccessIn(headers,
                  {attributes.uid.value_or(old.uid), attributes.gid.value_or(old.gid),
                   attributes.mode.value_or(old.mode)},
                  type);
    }
    // The old mtime is stored too, because the copy would otherwise show the time of the copying.
    SetTimesIn(headers, head ? attributes.modified.value_or(entry.modified) : attributes.modified);
    ReadMetadata(headers, entry);
    if (directory) {
      RETURN_IF_ERROR(objects_.PutMarker(key, std::move(headers), attempt.stop));
      return Changed{std::move(entry)};
    }
    ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
    ASSIGN_OR_RETURN(const Entry original, FindExactly(key, *head, attempt.stop));
    // A copy may get a different ETag, so its metadata records the version that its bytes came
    // from.
    const bool known = !headers[kCopyOf].empty() && headers[kCopyOf] == attributes.known.version;
    const std::string old_version = known ? attributes.known.version : version;
    headers[kCopyOf] = old_version;
    if (!attempt.note.empty()) AbortUpload(key, attempt).IgnoreError();
    entry.object.size = original.object.size;
    const int false_conflicts = objects_.conditions().false_conflicts();
    absl::StatusOr<std::string> copy = objects_.Copy({key, version, entry.object.size}, key,
                                                     {std::move(headers), version}, attempt);
    if (IsConflict(copy.status()) || IsVersionGone(copy.status())) {
      if (objects_.Check(key, version, attempt.stop).ok())
        objects_.conditions().NoteFalseConflict(false_conflicts);
      return absl::UnavailableError("another client changed it at the same time");
    }
    ASSIGN_OR_RETURN(entry.object.version, std::move(copy));
    return Changed{std::move(entry), old_version};
  }

  // A listing gives the size if the HEAD reply is ambiguous.
  absl::StatusOr<Entry> FindExactly(const std::string& key, const HttpResponse& head,
                                    const std::stop_token& stop) {
    if (std::optional<Entry> entry = EntryOfHead(head, key)) return *std::move(entry);
    ASSIGN_OR_RETURN(const std::vector<Entry> listed,
                     objects_.List(key, 1, /*by_directory=*/true, stop));
    if (listed.empty() || !listed[0].object.key.empty()) return FileError(ENOENT, "it was deleted");
    return listed[0];
  }

  S3Client& client_;
  S3Objects objects_;
  std::atomic<bool> is_directory_ = false;  // Whether the source is known not to be a single file.
};

}  // namespace

std::unique_ptr<Mutator> MakeS3Mutator(S3Client& client, const S3Settings& settings, Clock& clock) {
  return std::make_unique<S3Mutator>(client, settings, clock);
}

}  // namespace warmset::origin
