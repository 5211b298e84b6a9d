#include "cache/origin/s3/mutator.h"

#include <algorithm>
#include <atomic>

#include "cache/origin/s3/move.h"
#include "cache/origin/s3/reply.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxKeyBytes = 1024;
constexpr char kCopyOf[] = "x-amz-meta-warmset-copy-of";

// Keys such as "a.txt" sort between "a" and "a/". There are rarely this many of them.
constexpr std::size_t kMaxSiblingKeys = 100;

class S3Mutator : public Mutator {
 public:
  S3Mutator(S3Client& client, Clock& clock) : client_(client), objects_(client, clock) {}

  absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) override {
    return WithContext("look up", name, Find(name, stop));
  }

  absl::Status CheckWritable(const std::string& key, const Attempt& attempt) override {
    return Cannot("write", client_.Describe(key), CheckKey(key, attempt.stop));
  }

  absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) override {
    if (!attempt.note.empty()) AbortUpload(upload.key, attempt).IgnoreError();
    std::optional<Access> access = upload.access;
    if (upload.keep_access) {
      ASSIGN_OR_RETURN(const auto old,
                       WithContext("write", upload.key, objects_.Head(upload.key, attempt.stop)));
      if (old && AccessIn(old->headers)) access = AccessIn(old->headers);
    }
    Headers headers;
    if (access) SetAccessIn(headers, *access, /*directory=*/false);
    if (upload.modified) SetTimeIn(headers, *upload.modified);
    ASSIGN_OR_RETURN(
        std::string version,
        WithContext("write", upload.key, objects_.Put(upload, std::move(headers), attempt)));
    return Entry{{upload.key, std::move(version), upload.size}};
  }

  absl::Status AbortUpload(const std::string& key, const Attempt& attempt) override {
    return Cannot("abort the upload of", client_.Describe(key),
                  objects_.Abort(key, attempt.note, attempt.stop));
  }

  absl::StatusOr<Entry> MakeDirectory(const std::string& key, const Access& access,
                                      const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    Headers headers;
    SetAccessIn(headers, access, /*directory=*/true);
    RETURN_IF_ERROR(Cannot("make", client_.Describe(key),
                           objects_.PutMarker(key, std::move(headers), attempt.stop)));
    return Entry{{key}};
  }

  absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& /*target*/,
                                 const Attempt& /*attempt*/) override {
    return FileError(EPERM, "cannot make {}: buckets do not support symbolic links",
                     client_.Describe(key));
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
                                              const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(to, attempt));
    return WithContext("rename", from, MoveObjects(objects_, from, to, attempt));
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
    // Confirm that the directory has contents. MinIO lists the remains of an interrupted deletion
    // as a directory, and a full page may have ended before "name/".
    if (directory ? !objects_.HasRealDirectories()
                  : entries.size() >= kMaxSiblingKeys && entries.back().object.key < "/") {
      ASSIGN_OR_RETURN(const auto inside,
                       objects_.List(name + "/", 1, /*by_directory=*/false, stop));
      directory = !inside.empty();
    }
    if (!directory && (entries.empty() || !entries[0].object.key.empty())) return missing;

    Entry entry = directory ? Entry() : std::move(entries[0]);
    entry.object.key = directory ? name + "/" : name;
    ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, objects_.Head(entry.object.key, stop));
    if (head) {
      entry.access = AccessIn(head->headers);
      entry.modified = TimeIn(head->headers).value_or(entry.modified);
    }
    return entry;
  }

  absl::StatusOr<Changed> ReplaceMetadata(const std::string& key, const AttributeChange& attributes,
                                          const Attempt& attempt) {
    if (attributes.ChangesOwner())
      return FileError(EPERM, "buckets do not support changing the owner");
    if (!attributes.mode && !attributes.modified)
      return Changed{{attributes.known}, attributes.known.version};
    if (key.empty() && client_.root().empty())
      return FileError(EPERM, "the root of a bucket cannot store a mode or a time");
    const bool directory = IsDirectoryKey(key);
    ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, objects_.Head(key, attempt.stop));
    Headers headers = head ? HeadersToKeep(*head) : Headers();
    if (attributes.mode)
      SetAccessIn(headers, {attributes.shown.uid, attributes.shown.gid, *attributes.mode},
                  directory);
    if (attributes.modified) SetTimeIn(headers, *attributes.modified);
    if (directory) {
      RETURN_IF_ERROR(objects_.PutMarker(key, std::move(headers), attempt.stop));
      return Changed{{{key}}};
    }
    ASSIGN_OR_RETURN(const std::vector<Entry> listed,
                     objects_.List(key, 1, /*by_directory=*/true, attempt.stop));
    if (listed.empty() || !listed[0].object.key.empty()) return FileError(ENOENT, "it was deleted");
    const Object original{key, listed[0].object.version, listed[0].object.size};
    // A copy may get a different ETag, so its metadata records the version that its bytes came
    // from.
    const bool known = !headers[kCopyOf].empty() && headers[kCopyOf] == attributes.known.version;
    const std::string old_version = known ? attributes.known.version : original.version;
    headers[kCopyOf] = old_version;
    if (!attempt.note.empty()) AbortUpload(key, attempt).IgnoreError();
    ASSIGN_OR_RETURN(std::string version,
                     objects_.Copy(original, key, std::move(headers), attempt));
    return Changed{{{key, std::move(version), original.size}}, old_version};
  }

  S3Client& client_;
  S3Objects objects_;
  std::atomic<bool> is_directory_ = false;  // Whether the source is known not to be a single file.
};

}  // namespace

std::unique_ptr<Mutator> MakeS3Mutator(S3Client& client, Clock& clock) {
  return std::make_unique<S3Mutator>(client, clock);
}

}  // namespace warmset::origin
