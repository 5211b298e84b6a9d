#include "cache/origin/s3/mutator.h"

#include <algorithm>
#include <atomic>

#include "cache/origin/s3/move.h"
#include "cache/origin/s3/reply.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxKeyBytes = 1024;
constexpr char kCopyOf[] = "x-amz-meta-warmset-copy-of";

// Between "a" and "a/" come "a.txt" and its like, of which there are seldom this many.
constexpr std::size_t kNamesakes = 100;

class S3Mutator : public Mutator {
 public:
  S3Mutator(S3Client& client, Clock& clock) : client_(client), objects_(client, clock) {}

  absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) override {
    return Explain("look up", name, Find(name, stop));
  }

  absl::Status CheckWritable(const std::string& key, const Attempt& attempt) override {
    return Cannot("write", client_.Describe(key), CheckKey(key, attempt.stop));
  }

  absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) override {
    if (!attempt.note.empty()) AbortUpload(upload.key, attempt).IgnoreError();
    std::optional<Access> access = upload.access;
    if (upload.keep_access) {
      ASSIGN_OR_RETURN(const auto old,
                       Explain("write", upload.key, objects_.Head(upload.key, attempt.stop)));
      if (old && AccessIn(old->headers)) access = AccessIn(old->headers);
    }
    Headers headers;
    if (access) SetAccessIn(headers, *access, /*directory=*/false);
    if (upload.modified) SetTimeIn(headers, *upload.modified);
    ASSIGN_OR_RETURN(
        std::string version,
        Explain("write", upload.key, objects_.Put(upload, std::move(headers), attempt)));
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
    return Refuse(EPERM, "cannot make {}: a bucket has no links", client_.Describe(key));
  }

  absl::Status PreserveDirectory(const std::string& directory, const Attempt& attempt) override {
    if (directory.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto head,
                     Explain("look up", directory, objects_.Head(directory, attempt.stop)));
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
    return Explain("rename", from, MoveObjects(objects_, from, to, attempt));
  }

  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& revision,
                                        const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    return Explain("change", key, ReplaceMetadata(key, revision, attempt));
  }

 private:
  template <typename T>
  absl::StatusOr<T> Explain(std::string_view action, const std::string& key,
                            absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return Cannot(action, client_.Describe(key), result.status());
  }

  absl::Status CheckKey(const std::string& key, const std::stop_token& stop) {
    if (client_.root().size() + key.size() > kMaxKeyBytes) {
      return Refuse(ENAMETOOLONG, "a key has at most {} bytes", kMaxKeyBytes);
    }
    RETURN_IF_ERROR(CheckUtf8(key));
    if (is_directory_ || client_.root().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const HttpResponse head,
                     client_.Send({.method = "HEAD", .key = client_.FullKey(""), .stop = stop}));
    if (EntryOfHead(head, "")) return Refuse(EROFS, "the source is one file, not a directory");
    is_directory_ = true;
    return absl::OkStatus();
  }

  // One request if there is nothing, as before each new file.
  absl::StatusOr<Entry> Find(const std::string& name, const std::stop_token& stop) {
    absl::Status missing = absl::NotFoundError("there is no such name");
    if (client_.root().size() + name.size() > kMaxKeyBytes || !CheckUtf8(name).ok()) return missing;
    ASSIGN_OR_RETURN(std::vector<Entry> entries,
                     objects_.List(name, kNamesakes, /*by_directory=*/true, stop));
    bool directory =
        std::ranges::any_of(entries, [](const Entry& entry) { return entry.object.key == "/"; });
    // MinIO shows as a directory the remains of an object whose deletion was cut off.
    if (directory ? !objects_.HasRealDirectories()
                  : entries.size() >= kNamesakes && entries.back().object.key < "/") {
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

  absl::StatusOr<Changed> ReplaceMetadata(const std::string& key, const AttributeChange& revision,
                                          const Attempt& attempt) {
    if (revision.ChangesOwner()) return Refuse(EPERM, "a bucket has no owners");
    if (!revision.mode && !revision.modified)
      return Changed{{revision.known}, revision.known.version};
    if (key.empty() && client_.root().empty())
      return Refuse(EPERM, "a bucket's top has no metadata");
    const bool directory = IsDirectoryKey(key);
    ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, objects_.Head(key, attempt.stop));
    Headers headers = head ? HeadersToKeep(*head) : Headers();
    if (revision.mode)
      SetAccessIn(headers, {revision.shown.uid, revision.shown.gid, *revision.mode}, directory);
    if (revision.modified) SetTimeIn(headers, *revision.modified);
    if (directory) {
      RETURN_IF_ERROR(objects_.PutMarker(key, std::move(headers), attempt.stop));
      return Changed{{{key}}};
    }
    ASSIGN_OR_RETURN(const std::vector<Entry> listed,
                     objects_.List(key, 1, /*by_directory=*/true, attempt.stop));
    if (listed.empty() || !listed[0].object.key.empty()) return Refuse(ENOENT, "it was deleted");
    const Object original{key, listed[0].object.version, listed[0].object.size};
    // A copy may have another ETag, and so says whose bytes it has.
    const bool known = !headers[kCopyOf].empty() && headers[kCopyOf] == revision.known.version;
    const std::string was = known ? revision.known.version : original.version;
    headers[kCopyOf] = was;
    if (!attempt.note.empty()) AbortUpload(key, attempt).IgnoreError();
    ASSIGN_OR_RETURN(std::string version,
                     objects_.Copy(original, key, std::move(headers), attempt));
    return Changed{{{key, std::move(version), original.size}}, was};
  }

  S3Client& client_;
  S3Objects objects_;
  std::atomic<bool> is_directory_ = false;  // The source has been seen not to be one file.
};

}  // namespace

std::unique_ptr<Mutator> MakeS3Mutator(S3Client& client, Clock& clock) {
  return std::make_unique<S3Mutator>(client, clock);
}

}  // namespace warmset::origin
