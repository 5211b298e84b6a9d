#include "cache/origin/bucket/mutator.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "cache/origin/bucket/move.h"
#include "cache/origin/bucket/recent_heads.h"
#include "cache/origin/bucket/write_history.h"
#include "cache/origin/http_reads.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxKeyBytes = 1024;

// Keys such as "a.txt" sort between "a" and "a/". There are rarely this many of them.
constexpr std::size_t kMaxSiblingKeys = 100;

// The note for the object that tests the bucket's conditions. No upload has such an id.
constexpr char kTestObjectNote[] = "test-object";

// See MultipartUpload::replaces.
std::string DigestOfHead(const std::optional<ObjectHead>& head) {
  if (!head) return "";
  std::string text = head->version;
  for (const Headers* headers : {&head->metadata.user, &head->metadata.properties}) {
    for (const auto& [name, value] : *headers) text += fmt::format("\n{}: {}", name, value);
  }
  return CommitTokenOf(text);
}

class BucketMutator : public Mutator {
 public:
  BucketMutator(Bucket& bucket, const SourceNames& names) : bucket_(bucket), names_(names) {}

  absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) override {
    return WithContext("look up", name, Find(name, stop));
  }

  absl::StatusOr<Entry> InspectAgain(const std::string& key, const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(const auto head, WithContext("look up", key, HeadForLookup(key, stop)));
    std::optional<Entry> entry;
    if (head) entry = IsDirectoryKey(key) ? Entry{{key}} : head->ToEntry(key);
    if (!entry) return Mutator::InspectAgain(key, stop);
    return WithContext("look up", key, WithMetadata(*std::move(entry), *head, stop));
  }

  WriteFeatures FeaturesOf(const std::string& /*key*/) const override {
    WriteFeatures features = bucket_.features();
    features.stores_any_owner = true;
    return features;
  }

  absl::Status CheckWritable(const std::string& key, const Attempt& attempt) override {
    return Cannot("write", names_.Describe(key), CheckKey(key, attempt.stop));
  }

  absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) override {
    // This upload's note is going to replace the only record of the earlier one.
    absl::Status aborted =
        attempt.note.empty() ? absl::OkStatus() : AbortUpload(upload.key, attempt);
    if (IsTransient(aborted) || absl::IsCancelled(aborted)) return aborted;
    const absl::Cleanup forget = [&] { recent_.Forget(upload.key); };
    return WithContext("write", upload.key, PutObject(upload, attempt));
  }

  absl::StatusOr<MultipartUpload> BeginMultipart(const Upload& upload,
                                                 const Attempt& attempt) override {
    if (bucket_.multipart() == nullptr) return Mutator::BeginMultipart(upload, attempt);
    return WithContext("write", upload.key, BeginObject(upload, attempt));
  }

  absl::StatusOr<std::string> PutPart(const Upload& upload, std::size_t index, ByteRange range,
                                      const std::stop_token& stop) override {
    if (bucket_.multipart() == nullptr) return Mutator::PutPart(upload, index, range, stop);
    return WithContext("write", upload.key,
                       bucket_.multipart()->PutPart({NameOf(upload.key), upload.multipart->id},
                                                    index, upload, range, stop));
  }

  absl::StatusOr<CommitOutcome> FindCommit(const Object& base, const std::string& token,
                                           const Attempt& attempt) override {
    const std::string& key = base.key;
    ASSIGN_OR_RETURN(const auto head, WithContext("look up", key, Head(key, attempt.stop)));
    ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
    CommitOutcome outcome{FindInHistory(head ? head->metadata : Metadata(), token, base.version)};
    if (outcome.kind == CommitOutcome::kUnknown && version == base.version)
      outcome.kind = CommitOutcome::kNotYetApplied;
    if (outcome.kind == CommitOutcome::kApplied) {
      outcome.entry = head->ToEntry(key).value_or(Entry{{key, version}});
      ReadMetadata(head->metadata, outcome.entry);
    }
    return outcome;
  }

  absl::StatusOr<bool> HasAtomicPreconditions(const std::string& scratch_key,
                                              const Attempt& attempt) override {
    return bucket_.HasAtomicPreconditions(
        NameOf(scratch_key), [&] { return attempt.save_note(kTestObjectNote); }, attempt.stop);
  }

  absl::Status AbortUpload(const std::string& key, const Attempt& attempt) override {
    if (attempt.note == kTestObjectNote) return Remove(key, attempt);
    return Cannot("abort the upload of", names_.Describe(key),
                  bucket_.Abort(NameOf(key), attempt.note, attempt.stop));
  }

  absl::StatusOr<Entry> MakeDirectory(const std::string& key, const Access& access,
                                      const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    Metadata metadata;
    SetAccessIn(metadata, access, S_IFDIR);
    SetTimesIn(metadata, absl::Now());
    const absl::Status status = bucket_.PutMarker(NameOf(key), metadata, attempt.stop, kNoFile);
    if (IsConflict(status) && attempt.repeated) return Entry{{key}};
    if (IsConflict(status)) {
      // A request with no body may be sent twice. The marker is then our own, with our exact time.
      ASSIGN_OR_RETURN(const auto head, Head(key, attempt.stop));
      if (head && std::ranges::includes(head->metadata.user, metadata.user)) return Entry{{key}};
    }
    RETURN_IF_ERROR(Cannot("make", names_.Describe(key), ConflictAsExists(status)));
    return Entry{{key}};
  }

  absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& target,
                                 const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    Metadata metadata;
    SetAccessIn(metadata, {attempt.caller.uid, attempt.caller.gid, ACCESSPERMS}, S_IFLNK);
    SetTimesIn(metadata, absl::Now());
    const absl::StatusOr<std::string> version =
        bucket_.PutSmall(NameOf(key), target, metadata, kNoFile, attempt.stop);
    if (IsConflict(version.status())) {
      absl::StatusOr<Entry> link = Inspect(key, attempt.stop);
      if (IsTransient(link.status()) || (link.ok() && link->link_target == target)) return link;
    }
    RETURN_IF_ERROR(Cannot("make", names_.Describe(key), ConflictAsExists(version.status())));
    Entry link{.object = {key, *version}, .link_target = target};
    ReadMetadata(metadata, link);
    return link;
  }

  absl::Status PreserveDirectory(const std::string& directory, const Attempt& attempt) override {
    if (directory.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto head,
                     WithContext("look up", directory, Head(directory, attempt.stop)));
    if (head) return absl::OkStatus();
    return Cannot("make", names_.Describe(directory),
                  bucket_.PutMarker(NameOf(directory), {}, attempt.stop));
  }

  absl::Status Remove(const std::string& key, const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    absl::Status status =
        IsDirectoryKey(key) ? CheckEmpty(bucket_, NameOf(key), attempt.stop) : absl::OkStatus();
    if (status.ok()) status = bucket_.Delete(NameOf(key), std::nullopt, attempt.stop);
    recent_.Forget(key);
    return Cannot("remove", names_.Describe(key), status);
  }

  absl::StatusOr<std::vector<Changed>> Rename(const std::string& from, const std::string& to,
                                              bool may_replace, const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(to, attempt));
    const absl::Cleanup forget = [&] {
      recent_.Forget(from);
      recent_.Forget(to);
    };
    return WithContext(
        "rename", from,
        MoveObjects(bucket_, {names_.root(), from, to, may_replace, recent_.Take(from, attempt)},
                    attempt));
  }

  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& attributes,
                                        const Attempt& attempt) override {
    RETURN_IF_ERROR(CheckWritable(key, attempt));
    const absl::Cleanup forget = [&] { recent_.Forget(key); };
    return WithContext("change", key, ReplaceMetadata(key, attributes, attempt));
  }

 private:
  // The empty key means the source's own directory.
  std::string NameOf(const std::string& key) const { return names_.root() + key; }

  absl::StatusOr<std::optional<ObjectHead>> Head(const std::string& key,
                                                 const std::stop_token& stop) {
    return bucket_.Head(NameOf(key), stop);
  }

  RecentHeads::Result HeadForLookup(const std::string& key, const std::stop_token& stop) {
    return recent_.Fetch(key, [&] { return Head(key, stop); });
  }

  template <typename T>
  absl::StatusOr<T> WithContext(std::string_view action, const std::string& key,
                                absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return Cannot(action, names_.Describe(key), result.status());
  }

  absl::Status CheckKey(const std::string& key, const std::stop_token& stop) {
    if (names_.root().size() + key.size() > kMaxKeyBytes) {
      return FileError(ENAMETOOLONG, "the key is longer than the limit of {} bytes", kMaxKeyBytes);
    }
    RETURN_IF_ERROR(CheckUtf8(key));
    if (is_directory_ || names_.root().empty()) return absl::OkStatus();
    // A policy may forbid everything outside the source's directory.
    const absl::StatusOr<std::optional<ObjectHead>> head = bucket_.Head(names_.OfFile(""), stop);
    if (IsTransient(head.status()) || absl::IsCancelled(head.status())) return head.status();
    if (head.ok() && *head && (*head)->size > 0U)
      return FileError(EROFS, "the source is one file, not a directory");
    is_directory_ = true;
    return absl::OkStatus();
  }

  // Takes only one request if the name does not exist, which is the case before each file is
  // created.
  absl::StatusOr<Entry> Find(const std::string& name, const std::stop_token& stop) {
    absl::Status missing = absl::NotFoundError("there is no such name");
    if (names_.root().size() + name.size() > kMaxKeyBytes || !CheckUtf8(name).ok()) return missing;
    ASSIGN_OR_RETURN(std::vector<Entry> entries,
                     bucket_.List(NameOf(name), kMaxSiblingKeys, /*by_directory=*/true, stop));
    // A full page may have ended before "name/".
    const bool listed =
        std::ranges::any_of(entries, [](const Entry& entry) { return entry.object.key == "/"; });
    if (listed || (entries.size() >= kMaxSiblingKeys && entries.back().object.key < "/")) {
      absl::StatusOr<Entry> directory = FindDirectory(name + "/", listed, stop);
      if (!absl::IsNotFound(directory.status())) return directory;
    }
    if (entries.empty() || !entries[0].object.key.empty()) return missing;
    ASSIGN_OR_RETURN(const std::optional<ObjectHead> head, HeadForLookup(name, stop));
    if (!head) return missing;
    entries[0].object.key = name;
    // The object may have been replaced since it was listed.
    return WithMetadata(head->ToEntry(name).value_or(entries[0]), *head, stop);
  }

  absl::StatusOr<Entry> FindDirectory(const std::string& key, bool listed,
                                      const std::stop_token& stop) {
    Entry entry{{key}};
    ASSIGN_OR_RETURN(const std::optional<ObjectHead> marker, Head(key, stop));
    if (marker) return WithMetadata(std::move(entry), *marker, stop);
    // Confirm that it has contents. MinIO lists the remains of an interrupted deletion as a
    // directory.
    ASSIGN_OR_RETURN(const auto inside, bucket_.List(NameOf(key), 1, /*by_directory=*/false, stop));
    if (inside.empty() && !(listed && bucket_.HasRealDirectories()))
      return absl::NotFoundError("there is no such directory");
    // For want of a marker, the directory is as old as its first object.
    if (!inside.empty()) entry.changed = entry.modified = inside[0].modified;
    return entry;
  }

  absl::StatusOr<Entry> WithMetadata(Entry entry, const ObjectHead& head,
                                     const std::stop_token& stop) {
    entry.modified = head.modified.value_or(entry.modified);
    ReadMetadata(head.metadata, entry);
    const auto& [key, version, size] = entry.object;
    if (IsSymbolicLink(head.metadata) && size > 0 && size < PATH_MAX) {
      entry.link_target.resize(size);
      BufferDestination target(entry.link_target);
      const absl::Status status =
          bucket_.GetRange({NameOf(key), version, size}, 0, size, target, stop);
      if (IsVersionGone(status))
        return absl::UnavailableError("the link was replaced while it was being read");
      RETURN_IF_ERROR(status);
    }
    return entry;
  }

  // A new version keeps all of the old one's metadata that the upload does not set.
  absl::StatusOr<Metadata> MetadataFor(const Upload& upload, const std::optional<ObjectHead>& old,
                                       const std::stop_token& stop) {
    ASSIGN_OR_RETURN(Metadata metadata, old ? bucket_.MetadataToKeep(NameOf(upload.key), *old, stop)
                                            : bucket_.MetadataOfNewFile());
    EraseContentMetadata(metadata);
    metadata.properties.emplace("content-type", ContentTypeOf(upload.key));
    std::optional<Access> access = AccessIn(metadata);
    if (upload.access && (!access || !upload.keep_access)) access = upload.access;
    if (access) SetAccessIn(metadata, *access, S_IFREG);
    SetTimesIn(metadata, upload.modified.value_or(absl::Now()));
    return metadata;
  }

  absl::StatusOr<MultipartUpload> BeginObject(const Upload& upload, const Attempt& attempt) {
    std::optional<ObjectHead> old;
    if (!upload.is_new) {
      ASSIGN_OR_RETURN(old, Head(upload.key, attempt.stop));
    }
    MultipartUpload begun{.commit_token = NewCommitToken(), .replaces = DigestOfHead(old)};
    ASSIGN_OR_RETURN(Metadata metadata, MetadataFor(upload, old, attempt.stop));
    // The precondition is not known yet, so the history does not name the version that is replaced.
    AddToHistory(metadata, begun.commit_token, std::nullopt);
    const std::string name = NameOf(upload.key);
    ASSIGN_OR_RETURN(begun.id, bucket_.multipart()->Begin(name, metadata, attempt.stop));
    const absl::Status saved = begun.id.empty() ? absl::OkStatus() : attempt.save_note(begun.id);
    if (!saved.ok()) bucket_.Abort(name, begun.id, attempt.stop).IgnoreError();
    RETURN_IF_ERROR(saved);
    return begun;
  }

  absl::StatusOr<Entry> PutObject(const Upload& upload, const Attempt& attempt) {
    std::string token = upload.multipart ? upload.multipart->commit_token : upload.commit_token;
    if (token.empty()) token = NewCommitToken();
    // Returns an error unless `head` meets the precondition.
    const auto check = [&](const std::optional<ObjectHead>& head) {
      ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
      if (Holds(upload.precondition, version)) return absl::OkStatus();
      if (!head || FindInHistory(head->metadata, token, kNoFile) == CommitOutcome::kUnknown)
        return ConflictError();
      return absl::UnavailableError("an earlier attempt has taken effect after all");
    };
    // A small new file has no metadata to keep, and little is wasted if the origin refuses it.
    const bool origin_checks = upload.precondition == kNoFile && !upload.is_append &&
                               upload.size <= kUploadPartBytes && bucket_.RefusesTakenNames();
    std::optional<ObjectHead> old;
    // On AWS, an upload can lose to a write that comes after it began.
    const bool may_lose = upload.multipart && bucket_.features().fixes_attributes_at_begin;
    if (may_lose || (upload.precondition ? !origin_checks : !upload.is_new)) {
      ASSIGN_OR_RETURN(old, Head(upload.key, attempt.stop));
      RETURN_IF_ERROR(check(old));
    }
    // The upload would drop the history and the metadata that others have added since it began.
    if (upload.multipart && upload.multipart->replaces != DigestOfHead(old))
      return Error(Code::kUnavailable, Reason::kUploadGone,
                   "it has changed since the upload began");
    ASSIGN_OR_RETURN(Metadata metadata, MetadataFor(upload, old, attempt.stop));
    AddToHistory(metadata, token, upload.precondition);
    const int false_conflicts = bucket_.false_conflicts();
    const bool in_parts = bucket_.multipart() != nullptr &&
                          ((upload.size > kUploadPartBytes && !bucket_.features().joins_files) ||
                           !upload.unchanged.empty() || upload.multipart.has_value());
    absl::StatusOr<std::string> version =
        in_parts ? bucket_.PutInParts(NameOf(upload.key), upload, token, metadata, attempt)
                 : bucket_.Put(NameOf(upload.key), upload, token, metadata, attempt);
    if (IsConflict(version.status())) {
      ASSIGN_OR_RETURN(const auto now, Head(upload.key, attempt.stop));
      RETURN_IF_ERROR(check(now));
      if (now) bucket_.NoteFalseConflict(false_conflicts);
      // AWS requires a multipart upload to start again after a conflict.
      const absl::Status refused =
          absl::UnavailableError("the origin refused a precondition that holds");
      return upload.multipart ? WithReason(refused, Reason::kUploadGone) : refused;
    }
    RETURN_IF_ERROR(version.status());
    Entry entry{{upload.key, *std::move(version), upload.size}};
    ReadMetadata(metadata, entry);
    return entry;
  }

  absl::StatusOr<Changed> ReplaceMetadata(const std::string& key, const AttributeChange& attributes,
                                          const Attempt& attempt) {
    const bool sets_access = attributes.mode || attributes.ChangesOwner();
    if (!sets_access && !attributes.modified)
      return Changed{{attributes.known}, attributes.known.version};
    if (key.empty() && names_.root().empty())
      return FileError(EPERM, "the root of a bucket cannot store an owner, a mode or a time");
    const bool directory = IsDirectoryKey(key);
    const std::optional<ObjectHead> recent = recent_.Take(key, attempt);
    ASSIGN_OR_RETURN(const auto head, recent ? recent : Head(key, attempt.stop));
    if (!head && !directory) return FileError(ENOENT, "it was deleted");
    ASSIGN_OR_RETURN(Metadata metadata,
                     head ? bucket_.MetadataToKeep(NameOf(key), *head, attempt.stop) : Metadata());
    Entry entry{.object = {key}};
    if (head) entry.modified = head->modified.value_or(entry.modified);
    ReadMetadata(metadata, entry);
    if (sets_access) {
      const Access old = entry.access.value_or(attributes.shown);
      const mode_t type = directory ? S_IFDIR : IsSymbolicLink(metadata) ? S_IFLNK : S_IFREG;
      SetAccessIn(metadata,
                  {attributes.uid.value_or(old.uid), attributes.gid.value_or(old.gid),
                   attributes.mode.value_or(old.mode)},
                  type);
    }
    // The old mtime is stored too, because the copy would otherwise show the time of the copying.
    SetTimesIn(metadata, head ? attributes.modified.value_or(entry.modified) : attributes.modified);
    ReadMetadata(metadata, entry);
    if (directory) {
      RETURN_IF_ERROR(bucket_.PutMarker(NameOf(key), std::move(metadata), attempt.stop));
      return Changed{std::move(entry)};
    }
    ASSIGN_OR_RETURN(const std::string version, VersionOfHead(head));
    ASSIGN_OR_RETURN(const Entry original, FindExactly(key, *head, attempt.stop));
    // A copy may get a different ETag, so its metadata records the version that its bytes came
    // from.
    std::string& copy_of = metadata.user[kCopyOf];
    const bool known = !copy_of.empty() && copy_of == attributes.known.version;
    const std::string old_version = known ? attributes.known.version : version;
    copy_of = old_version;
    if (!attempt.note.empty()) AbortUpload(key, attempt).IgnoreError();
    entry.object.size = original.object.size;
    const int false_conflicts = bucket_.false_conflicts();
    absl::StatusOr<std::string> copy =
        bucket_.Copy({NameOf(key), version, entry.object.size}, NameOf(key),
                     {std::move(metadata), version}, attempt);
    if (IsConflict(copy.status()) || IsVersionGone(copy.status())) {
      if (bucket_.Check(NameOf(key), version, attempt.stop).ok())
        bucket_.NoteFalseConflict(false_conflicts);
      return absl::UnavailableError("another client changed it at the same time");
    }
    ASSIGN_OR_RETURN(entry.object.version, std::move(copy));
    return Changed{std::move(entry), old_version};
  }

  // A listing gives the size if the HEAD reply is ambiguous.
  absl::StatusOr<Entry> FindExactly(const std::string& key, const ObjectHead& head,
                                    const std::stop_token& stop) {
    if (std::optional<Entry> entry = head.ToEntry(key)) return *std::move(entry);
    ASSIGN_OR_RETURN(const std::vector<Entry> listed,
                     bucket_.List(NameOf(key), 1, /*by_directory=*/true, stop));
    if (listed.empty() || !listed[0].object.key.empty()) return FileError(ENOENT, "it was deleted");
    return listed[0];
  }

  Bucket& bucket_;
  const SourceNames& names_;
  RecentHeads recent_{bucket_.clock()};
  std::atomic<bool> is_directory_ = false;  // Whether the source is known not to be a single file.
};

}  // namespace

std::unique_ptr<Mutator> MakeBucketMutator(Bucket& bucket, const SourceNames& names) {
  return std::make_unique<BucketMutator>(bucket, names);
}

}  // namespace warmset::origin
