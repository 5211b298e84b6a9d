#include "cache/origin/hdfs/mutator.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <tuple>

#include "base/config/units.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/hdfs/parts.h"
#include "cache/origin/hdfs/reply.h"

namespace warmset::origin {
namespace {

// HDFS knows only user names, so the numeric owner is kept in this extended attribute: "UID:GID".
// A file without it was not written by warmset, and its mode may not suit the volume's default
// owner.
constexpr std::string_view kOwnerAttribute = "user.warmset.owner";

std::string Permission(std::uint32_t mode) {
  return fmt::format("permission={:o}", mode & (ACCESSPERMS | S_ISVTX));
}

std::string SetTimes(absl::Time modified) {
  // Clamp to 0, because -1 means "leave unchanged".
  return fmt::format("op=SETTIMES&modificationtime={}",
                     std::max<std::int64_t>(absl::ToUnixMillis(modified), 0));
}

absl::Status CheckName(std::string_view key) {
  if (key.find(':') != std::string_view::npos)
    return FileError(EINVAL, "HDFS does not allow a colon in a name");
  return CheckUtf8(key);
}

class HdfsMutator : public Mutator {
 public:
  HdfsMutator(WebHdfsClient& client, SourceUrl source, bool join_parts)
      : client_(client), source_(std::move(source)), parts_(client, source_, join_parts) {}

  absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) override {
    if (!CheckName(name).ok()) return absl::NotFoundError("the name is not valid in HDFS");
    ASSIGN_OR_RETURN(HdfsStatus status, StatusOf(name, stop));
    ASSIGN_OR_RETURN(status.entry.access, AccessOf(status, stop));
    return std::move(status.entry);
  }

  WriteFeatures FeaturesOf(const std::string& /*key*/) const override {
    return {.multipart = parts_.is_enabled(), .joins_files = true};
  }

  absl::Status CheckWritable(const std::string& key, const Attempt& attempt) override {
    absl::Status status = CheckName(key);
    if (status.ok()) {
      status = client_.Get(PathOf(DirectoryOf(key)), "op=CHECKACCESS&fsaction=-wx", attempt.stop)
                   .status();
    }
    // The directory may not exist yet, and a gateway may not support CHECKACCESS.
    if (absl::IsNotFound(status) || absl::IsInvalidArgument(status)) return absl::OkStatus();
    return Cannot("write", Describe(key), status);
  }

  absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) override {
    if (!attempt.note.empty()) RETURN_IF_ERROR(AbortUpload(upload.key, attempt));
    absl::StatusOr<Entry> entry = WriteAndRename(upload, attempt);
    return entry.ok() ? entry : Cannot("write", Describe(upload.key), entry.status());
  }

  absl::StatusOr<MultipartUpload> BeginMultipart(const Upload& upload,
                                                 const Attempt& attempt) override {
    return parts_.Begin(upload.key, attempt);
  }

  absl::StatusOr<std::string> PutPart(const Upload& upload, std::size_t /*index*/, ByteRange range,
                                      const std::stop_token& stop) override {
    return parts_.Put(upload, range, stop);
  }

  // The token is the scratch directory's name, a space, and the new file's id.
  absl::StatusOr<CommitOutcome> FindCommit(const Object& base, const std::string& token,
                                           const Attempt& attempt) override {
    const std::string scratch = token.substr(0, token.find(' '));
    RETURN_IF_ERROR(UndoReplace(ReplacementIn(scratch, base.key), attempt));
    // Once the scratch file is deleted, a delayed rename can no longer take effect.
    ASSIGN_OR_RETURN(const std::string deleted,
                     client_.Request("DELETE", PathOf(ScratchFile(base.key, scratch)),
                                     "op=DELETE&recursive=false", attempt.stop));
    ASSIGN_OR_RETURN(HdfsStatus now, StatusOrNoFile(base.key, attempt.stop));
    if (HasId(now) && token == scratch + " " + now.id)
      return CommitOutcome{CommitOutcome::kApplied, std::move(now.entry)};
    const bool not_applied = CheckBooleanReply(deleted).ok() || VersionOf(now) == base.version;
    return CommitOutcome{not_applied ? CommitOutcome::kNotApplied : CommitOutcome::kUnknown};
  }

  absl::StatusOr<bool> HasAtomicPreconditions(const std::string& /*scratch_key*/,
                                              const Attempt& /*attempt*/) override {
    return renames_by_id_.load();
  }

  absl::Status AbortUpload(const std::string& key, const Attempt& attempt) override {
    // See HdfsParts::Begin.
    if (attempt.note.starts_with('/'))
      return RemoveScratch("", attempt.note.substr(1), attempt.stop);
    RETURN_IF_ERROR(UndoReplace(ReplacementIn(attempt.note, key), attempt));
    return RemoveScratch(key, attempt.note, attempt.stop);
  }

  absl::StatusOr<Entry> MakeDirectory(const std::string& key, const Access& access,
                                      const Attempt& attempt) override {
    RETURN_IF_ERROR(Cannot("make", Describe(key), CheckName(key)));
    RETURN_IF_ERROR(Change("make", key, "op=MKDIRS&" + Permission(access.mode), attempt));
    RETURN_IF_ERROR(SetOwner(key, access, attempt));
    return Entry{{key}};
  }

  absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& /*target*/,
                                 const Attempt& /*attempt*/) override {
    return FileError(EPERM, "cannot make {}: HDFS does not support symbolic links",
                     Printable(Describe(key)));
  }

  absl::Status Remove(const std::string& key, const Attempt& attempt) override {
    return Cannot(
        "remove", Describe(key),
        client_.Request("DELETE", PathOf(key), "op=DELETE&recursive=false", attempt.stop).status());
  }

  // The note is the file id of `from`. A retry uses it to find out whether the rename happened.
  absl::StatusOr<std::vector<Changed>> Rename(const std::string& from, const std::string& to,
                                              bool may_replace, const Attempt& attempt) override {
    RETURN_IF_ERROR(Cannot("make", Describe(to), CheckName(to)));
    absl::StatusOr<HdfsStatus> moved = StatusOf(from, attempt.stop);
    if (!absl::IsNotFound(moved.status())) RETURN_IF_ERROR(moved.status());
    const std::string id = attempt.note.empty() && moved.ok() ? moved->id : attempt.note;
    const Names names{from, to,
                      DirectoryOf(to) + ScratchName(ParseNumber<std::uint64_t>(id).value_or(0))};
    if (!attempt.note.empty() && !IsDirectoryKey(from))
      RETURN_IF_ERROR(UndoReplace(names, attempt));
    if (moved.ok() && id == moved->id) {
      if (attempt.recovering)
        return FileError(ECANCELED,
                         "the interrupted rename had not taken effect, so it is not resumed");
      RETURN_IF_ERROR(attempt.save_note(moved->id));
      RETURN_IF_ERROR(Move(names, may_replace, attempt));
    } else {
      moved = StatusOf(to, attempt.stop);
      if (!absl::IsNotFound(moved.status())) RETURN_IF_ERROR(moved.status());
      if (!moved.ok() || attempt.note.empty() || moved->id != attempt.note) {
        return FileError(ENOENT, "cannot rename {}: it was deleted", Printable(Describe(from)));
      }
    }
    if (IsDirectoryKey(from)) return std::vector<Changed>();
    moved->entry.object.key = to;
    return std::vector<Changed>{{moved->entry, moved->entry.object.version}};
  }

  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& attributes,
                                        const Attempt& attempt) override {
    if (attributes.ChangesOwner()) {
      return FileError(EPERM, "cannot change {}: HDFS does not support numeric owners",
                       Printable(Describe(key)));
    }
    ASSIGN_OR_RETURN(const HdfsStatus before, StatusOf(key, attempt.stop));
    if (attributes.mode) {
      RETURN_IF_ERROR(SetOwner(key, attributes.shown, attempt));
      RETURN_IF_ERROR(
          Change("change", key, "op=SETPERMISSION&" + Permission(*attributes.mode), attempt));
    }
    if (attributes.modified)
      RETURN_IF_ERROR(Change("change", key, SetTimes(*attributes.modified), attempt));
    ASSIGN_OR_RETURN(HdfsStatus after, StatusOf(key, attempt.stop));
    if (after.id != before.id) return Changed{std::move(after.entry)};
    // The last part of a version is the mtime, the only part that an earlier attempt can have
    // changed.
    const auto without_time = [](const std::string& version) {
      return version.substr(0, version.rfind('-'));
    };
    const std::string& found = before.entry.object.version;
    const bool from_earlier_attempt =
        attempt.repeated && without_time(found) == without_time(attributes.known.version);
    return Changed{std::move(after.entry), from_earlier_attempt ? attributes.known.version : found};
  }

 private:
  // The keys of a rename. HttpFS cannot replace a file, so that is first renamed to `aside`.
  struct Names {
    std::string from;
    std::string to;
    std::string aside;
  };

  // For the upload of `key` through the scratch directory `scratch`.
  static Names ReplacementIn(const std::string& scratch, const std::string& key) {
    return {ScratchFile(key, scratch), key, DirectoryOf(key) + scratch + "/old"};
  }

  static std::string DirectoryOf(const std::string& key) {
    return key.substr(0, key.rfind('/') + 1);
  }

  static std::string NameOf(const std::string& key) {
    return key.substr(0, key.size() - (key.ends_with('/') ? 1 : 0));
  }

  std::string PathOf(const std::string& key) const { return HdfsPath(source_, NameOf(key)); }
  std::string Describe(const std::string& key) const {
    return "hdfs://" + source_.authority + PathOf(key);
  }

  absl::StatusOr<HdfsStatus> StatusOf(const std::string& key, const std::stop_token& stop) {
    const absl::StatusOr<std::string> body = client_.Get(PathOf(key), "op=GETFILESTATUS", stop);
    RETURN_IF_ERROR(Cannot("look up", Describe(key), body.status()));
    return ParseStatus(*body, NameOf(key));
  }

  // For a missing name, the result's key and id are empty.
  absl::StatusOr<HdfsStatus> StatusOrNoFile(const std::string& key, const std::stop_token& stop) {
    absl::StatusOr<HdfsStatus> status = StatusOf(key, stop);
    return absl::IsNotFound(status.status()) ? HdfsStatus() : status;
  }

  // The file's mode may forbid extended attributes, and a server may have them turned off.
  static bool RefusesAttributes(const absl::Status& status) {
    return absl::IsPermissionDenied(status) || absl::IsInvalidArgument(status) ||
           Message(status).find("XAttrs has been disabled") != std::string_view::npos;
  }

  absl::StatusOr<std::optional<Access>> AccessOf(const HdfsStatus& status,
                                                 const std::stop_token& stop) {
    const std::string& key = status.entry.object.key;
    const absl::StatusOr<std::string> body =
        client_.Get(PathOf(key), "op=GETXATTRS&encoding=text", stop);
    if (RefusesAttributes(body.status())) return std::nullopt;
    RETURN_IF_ERROR(Cannot("look up", Describe(key), body.status()));
    ASSIGN_OR_RETURN(const std::string owner, ParseAttribute(*body, kOwnerAttribute));
    const std::vector<std::string_view> ids = Split(owner, ":");
    const auto uid = ParseCount(ids.front(), 10, UINT32_MAX - 1);
    const auto gid = ParseCount(ids.back(), 10, UINT32_MAX - 1);
    if (ids.size() != 2 || !uid || !gid) return std::nullopt;
    return Access{*uid, *gid, status.mode};
  }

  absl::Status SetOwner(const std::string& key, const Access& access, const Attempt& attempt) {
    const absl::Status status =
        Change("set the owner of", key,
               fmt::format("op=SETXATTR&flag=CREATE,REPLACE&xattr.name={}&xattr.value={}:{}",
                           kOwnerAttribute, access.uid, access.gid),
               attempt);
    return RefusesAttributes(status) ? absl::OkStatus() : status;
  }

  // Some gateways send no file ids.
  static bool HasId(const HdfsStatus& status) { return !status.id.empty() && status.id != "0"; }

  static std::string VersionOf(const HdfsStatus& status) {
    return status.entry.object.key.ends_with('/') ? "directory" : status.entry.object.version;
  }

  static std::string ScratchFile(const std::string& key, const std::string& scratch) {
    return DirectoryOf(key) + scratch + "/file";
  }

  absl::Status Change(std::string_view action, const std::string& key, const std::string& query,
                      const Attempt& attempt) {
    const absl::StatusOr<std::string> body =
        client_.Request("PUT", PathOf(key), query, attempt.stop);
    return Cannot(action, Describe(key), body.ok() ? CheckBooleanReply(*body) : body.status());
  }

  // Returns false if the rename did not happen and the server gives no cause. HttpFS ignores the
  // options, and answers so if the destination exists.
  absl::StatusOr<bool> TryRename(const std::string& from, const std::string& path, bool may_replace,
                                 const Attempt& attempt) {
    const absl::StatusOr<std::string> body =
        client_.Request("PUT", PathOf(from),
                        fmt::format("op=RENAME&renameoptions={}&destination={}",
                                    may_replace ? "OVERWRITE" : "NONE", UrlEncode(path)),
                        attempt.stop);
    const absl::Status status = body.ok() ? CheckBooleanReply(*body) : body.status();
    if (body.ok() && !body->empty()) renames_by_id_ = false;  // Only HttpFS sends a boolean.
    if (body.ok() && ErrnoOf(status) == EIO) return false;
    RETURN_IF_ERROR(Cannot("rename", Describe(from), status));
    return true;
  }

  absl::Status Move(const Names& names, bool may_replace, const Attempt& attempt) {
    const auto& [from, to, aside] = names;
    const auto rename = [&](const std::string& old_key,
                            const std::string& new_key) -> absl::Status {
      ASSIGN_OR_RETURN(const bool moved, TryRename(old_key, PathOf(new_key), may_replace, attempt));
      if (moved) return absl::OkStatus();
      return FileError(EIO, "cannot rename {}: HDFS gives no reason", Printable(Describe(old_key)));
    };
    // HttpFS would move a directory into one that is in the way, so for that we look first.
    if (!IsDirectoryKey(from)) {
      ASSIGN_OR_RETURN(const bool moved, TryRename(from, PathOf(to), may_replace, attempt));
      if (moved) return absl::OkStatus();
    }
    RETURN_IF_ERROR(StatusOf(from, attempt.stop).status());
    ASSIGN_OR_RETURN(const HdfsStatus target, StatusOrNoFile(to, attempt.stop));
    const std::string& found = target.entry.object.key;
    if (found.empty()) return rename(from, to);
    if (!may_replace) return FileError(EEXIST, "{} exists", Printable(Describe(to)));
    if (IsDirectoryKey(found) != IsDirectoryKey(from)) {
      return FileError(IsDirectoryKey(from) ? ENOTDIR : EISDIR, "{} is of another type",
                       Printable(Describe(to)));
    }
    if (IsDirectoryKey(from)) {
      RETURN_IF_ERROR(Remove(to, attempt));  // Fails unless it is empty.
      return rename(from, to);
    }
    absl::Status status = rename(to, aside);
    if (status.ok()) status = rename(from, to);
    status.Update(status.ok() ? Remove(aside, attempt) : UndoReplace(names, attempt));
    return status;
  }

  // After a Move that may have stopped half way: puts the old file back, unless it was replaced.
  absl::Status UndoReplace(const Names& names, const Attempt& attempt) {
    ASSIGN_OR_RETURN(const HdfsStatus old, StatusOrNoFile(names.aside, attempt.stop));
    if (old.entry.object.key.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const HdfsStatus unmoved, StatusOrNoFile(names.from, attempt.stop));
    if (!unmoved.entry.object.key.empty()) {
      ASSIGN_OR_RETURN(const bool restored,
                       TryRename(names.aside, PathOf(names.to), /*may_replace=*/false, attempt));
      if (restored) return absl::OkStatus();
    }
    // Without a file in its place, the old one may be the only copy, and so it stays.
    ASSIGN_OR_RETURN(const HdfsStatus now, StatusOrNoFile(names.to, attempt.stop));
    return now.entry.object.key.empty() ? absl::OkStatus() : Remove(names.aside, attempt);
  }

  // HDFS has no conditional rename. But a destination can be named by its file id, and every upload
  // makes a new file, so that rename fails if another upload has replaced the destination.
  absl::Status Commit(const Names& names, const Upload& upload, const Attempt& attempt) {
    const std::string& scratch = names.from;
    if (!upload.precondition) return Move(names, /*may_replace=*/true, attempt);
    if (*upload.precondition == kNoFile) {
      const absl::Status status = Move(names, /*may_replace=*/false, attempt);
      // A request that was sent twice finds its own file there, and FindCommit recognises that.
      if (absl::IsNotFound(status)) return WithCode(status, Code::kUnavailable);
      return ErrnoOf(status) == EEXIST ? ConflictError() : status;
    }
    ASSIGN_OR_RETURN(const HdfsStatus old, StatusOrNoFile(upload.key, attempt.stop));
    if (VersionOf(old) != *upload.precondition) return ConflictError();
    if (!HasId(old)) renames_by_id_ = false;
    absl::Status status;
    if (renames_by_id_) {
      const absl::StatusOr<bool> moved =
          TryRename(scratch, "/.reserved/.inodes/" + old.id, /*may_replace=*/true, attempt);
      if (moved.ok() && !*moved) return Commit(names, upload, attempt);  // Now by its path.
      status = moved.status();
    } else {
      status = Move(names, /*may_replace=*/true, attempt);
    }
    if (!absl::IsNotFound(status) && !absl::IsInvalidArgument(status)) return status;
    ASSIGN_OR_RETURN(const HdfsStatus left, StatusOrNoFile(scratch, attempt.stop));
    ASSIGN_OR_RETURN(const HdfsStatus now, StatusOrNoFile(upload.key, attempt.stop));
    if (!left.id.empty() && now.id != old.id) return ConflictError();
    if (!left.id.empty()) renames_by_id_ = false;
    return WithCode(status, Code::kUnavailable);
  }

  absl::Status RemoveScratch(const std::string& key, const std::string& name,
                             const std::stop_token& stop) {
    if (!IsScratchName(name))
      return Error(Code::kInternal, "{} is not the name of a scratch directory", Quote(name));
    const std::string directory = DirectoryOf(key) + name;
    return Cannot(
        "remove", Describe(directory),
        client_.Request("DELETE", PathOf(directory), "op=DELETE&recursive=true", stop).status());
  }

  // An HDFS file is visible before all of its bytes are written, so it is written under a temporary
  // name. A DataNode may process a crashed server's request after the next server has cleaned up.
  // The file is therefore created in its own scratch directory: once that is deleted, the delayed
  // request fails.
  absl::StatusOr<Entry> WriteAndRename(const Upload& upload, const Attempt& attempt) {
    std::optional<Access> owner = upload.access;
    std::optional<std::uint32_t> mode;
    if (owner) mode = owner->mode;
    if (upload.keep_access) {
      const absl::StatusOr<HdfsStatus> old = StatusOf(upload.key, attempt.stop);
      const auto kept = old.ok() ? AccessOf(*old, attempt.stop) : old.status();
      if (!absl::IsNotFound(kept.status())) RETURN_IF_ERROR(kept.status());
      if (kept.ok()) std::tie(owner, mode) = std::pair(*kept, old->mode);
    }
    // Setting the owner needs write permission.
    const std::string query = "op=CREATE&overwrite=false&createparent=false" +
                              (mode ? "&" + Permission(*mode | S_IWUSR) : "");
    const std::string name = NewScratchName();
    const std::string scratch = ScratchFile(upload.key, name);
    RETURN_IF_ERROR(attempt.save_note(name));
    RETURN_IF_ERROR(Change("make", DirectoryOf(scratch), "op=MKDIRS", attempt));
    RETURN_IF_ERROR(client_.Create(
        PathOf(scratch), query, upload.multipart ? 0 : upload.size,
        [&](std::uint64_t at, std::span<char> piece) { return ReadStaged(upload, at, piece); },
        attempt.stop));
    if (upload.multipart) RETURN_IF_ERROR(parts_.MoveInto(scratch, upload, attempt.stop));
    if (owner) RETURN_IF_ERROR(SetOwner(scratch, *owner, attempt));
    if (upload.modified)
      RETURN_IF_ERROR(Change("set the time of", scratch, SetTimes(*upload.modified), attempt));
    if (mode && (*mode & S_IWUSR) == 0)
      RETURN_IF_ERROR(Change("change", scratch, "op=SETPERMISSION&" + Permission(*mode), attempt));
    ASSIGN_OR_RETURN(HdfsStatus written, StatusOf(scratch, attempt.stop));
    if (written.entry.object.size != upload.size) {
      return Error(Code::kUnavailable, "only {} bytes arrived", written.entry.object.size);
    }
    RETURN_IF_ERROR(upload.save_commit_token(name + " " + written.id));
    RETURN_IF_ERROR(Commit(ReplacementIn(name, upload.key), upload, attempt));
    RETURN_IF_ERROR(RemoveScratch(upload.key, name, attempt.stop));
    written.entry.object.key = upload.key;
    return std::move(written.entry);
  }

  WebHdfsClient& client_;
  const SourceUrl source_;
  HdfsParts parts_;
  std::atomic<bool> renames_by_id_ = true;  // A gateway may not resolve the paths of file ids.
};

}  // namespace

std::unique_ptr<Mutator> MakeHdfsMutator(WebHdfsClient& client, const SourceUrl& source,
                                         bool join_parts) {
  return std::make_unique<HdfsMutator>(client, source, join_parts);
}

}  // namespace warmset::origin
