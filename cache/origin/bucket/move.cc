#include "cache/origin/bucket/move.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/bytes.h"
#include "base/mutex.h"
#include "cache/origin/bucket/write_history.h"

namespace warmset::origin {
namespace {

struct Plan {
  struct Item {
    Object original;  // Its key is relative to `from`.
    Object copy;  // Its key is unused. Its version is empty for a marker, or if no copy was made.
    // False if a retry found `copy` at the target, and cannot vouch for its bytes.
    bool same_bytes = true;
  };

  std::string Encode() const {
    std::string note;
    AppendVarint(note, copied ? 1 : 0);
    AppendVarint(note, items.size());
    for (const auto& [original, copy, same_bytes] : items) {
      for (const std::string* text : {&original.key, &original.version, &copy.version})
        AppendString(note, *text);
      for (const std::uint64_t number : {original.size, copy.size, std::uint64_t{same_bytes}})
        AppendVarint(note, number);
    }
    for (const auto& [index, id] : uploads) {
      AppendVarint(note, index);
      AppendString(note, id);
    }
    return note;
  }

  static absl::StatusOr<Plan> Decode(std::string_view note) {
    ByteReader reader(note);
    Plan plan{.copied = reader.Varint() != 0};
    for (std::uint64_t left = reader.Varint(); left > 0 && reader.ok(); --left) {
      auto& [original, copy, same_bytes] = plan.items.emplace_back();
      for (std::string* text : {&original.key, &original.version, &copy.version})
        *text = reader.String();
      for (std::uint64_t* size : {&original.size, &copy.size}) *size = reader.Varint();
      same_bytes = reader.Varint() != 0;
    }
    if (!reader.ok())
      return absl::DataLossError("the saved state of an interrupted rename is corrupt");
    for (std::size_t index; index = reader.Varint(), reader.ok() && index < plan.items.size();)
      plan.uploads[index] = reader.String();
    return plan;
  }

  bool copied = false;
  std::vector<Item> items;                     // In the order of their keys.
  std::map<std::size_t, std::string> uploads;  // By item: the id of its multipart copy.
};

class Move {
 public:
  Move(Bucket& bucket, MoveRequest request, const Attempt& attempt)
      : bucket_(bucket),
        root_size_(request.root.size()),
        from_(request.root + request.from),
        to_(request.root + request.to),
        may_replace_(request.may_replace),
        head_(std::move(request.head)),
        attempt_(attempt),
        resumed_(!attempt.note.empty()) {}

  absl::StatusOr<std::vector<Changed>> Run() {
    ASSIGN_OR_RETURN(plan_, resumed_ ? Plan::Decode(attempt_.note) : MakePlan());
    if (!resumed_) RETURN_IF_ERROR(attempt_.save_note(plan_.Encode()));
    if (!plan_.copied) {
      saved_plan_ = plan_;
      if (attempt_.recovering) {
        RETURN_IF_ERROR(AbortAllCopies());
        RETURN_IF_ERROR(FindCopies());
      }
      const absl::Status status = bucket_.steps().InParallel(plan_.items.size(), attempt_.stop,
                                                             std::bind_front(&Move::Copy, this));
      if (!status.ok() && !IsTransient(status) && !absl::IsCancelled(status)) {
        AbortAllCopies().IgnoreError();
        if (!attempt_.recovering) Undo();
      }
      RETURN_IF_ERROR(status);
      plan_.copied = true;
      RETURN_IF_ERROR(attempt_.save_note(plan_.Encode()));
    }
    RETURN_IF_ERROR(DeleteOriginals());

    std::vector<Changed> moved;
    for (const auto& [original, copy, same_bytes] : plan_.items) {
      if (copy.version.empty()) continue;
      moved.push_back({{{to_.substr(root_size_) + original.key, copy.version, copy.size}},
                       same_bytes ? original.version : ""});
    }
    return moved;
  }

 private:
  // What an object at the target is, in relation to the original.
  enum class Match { kOtherObject, kProbablyCopy, kCopy };

  bool IsMarker(const Object& object) const { return IsDirectoryKey(from_ + object.key); }

  // A file's key sorts first among the keys that start with it.
  absl::StatusOr<std::vector<Entry>> ListOriginals() {
    const bool directory = IsDirectoryKey(from_);
    ASSIGN_OR_RETURN(std::vector<Entry> entries,
                     bucket_.List(from_, directory ? kMaxObjectsToMove + 1 : 1,
                                  /*by_directory=*/!directory, attempt_.stop));
    if (!directory)
      std::erase_if(entries, [](const Entry& entry) { return !entry.object.key.empty(); });
    return entries;
  }

  absl::StatusOr<Plan> MakePlan() {
    if (!IsDirectoryKey(from_)) {
      if (!head_) {
        ASSIGN_OR_RETURN(head_, bucket_.Head(from_, attempt_.stop));
      }
      if (!head_) return FileError(ENOENT, "it was deleted");
      if (const std::optional<Entry> file = head_->ToEntry(""))
        return Plan{.items = {{file->object}}};
    }
    ASSIGN_OR_RETURN(std::vector<Entry> entries, ListOriginals());
    if (entries.size() > kMaxObjectsToMove) {
      return FileError(EXDEV, "it has more than {} objects", kMaxObjectsToMove);
    }
    if (IsDirectoryKey(from_)) {
      RETURN_IF_ERROR(CheckEmpty(bucket_, to_, attempt_.stop));
      // The directory may contain only files that are not uploaded yet. A real directory is not
      // listed under its own name, and would be left behind.
      if (entries.empty() || (bucket_.HasRealDirectories() && !entries[0].object.key.empty()))
        entries.emplace(entries.begin());
    }
    if (entries.empty()) return FileError(ENOENT, "it was deleted");
    Plan plan;
    for (Entry& entry : entries) plan.items.push_back({std::move(entry.object)});
    return plan;
  }

  // For a late attempt: records which objects are already at the target, so that they are not
  // overwritten. Where another client's object is, the original keeps its name.
  absl::Status FindCopies() {
    absl::Status not_begun =
        FileError(ECANCELED,
                  "the interrupted rename is not known to have taken effect, so it is not resumed");
    if (!IsDirectoryKey(from_)) return not_begun;
    ASSIGN_OR_RETURN(
        const std::vector<Entry> found,
        bucket_.List(to_, 10 * kMaxObjectsToMove, /*by_directory=*/false, attempt_.stop));
    std::map<std::string, Object> present;
    for (const Entry& entry : found) present[entry.object.key] = entry.object;
    bool begun = false;
    for (std::size_t index = 0; index < plan_.items.size(); ++index) {
      auto& [original, copy, same_bytes] = plan_.items[index];
      if (original.key.empty() || !present.contains(original.key)) continue;
      ASSIGN_OR_RETURN(const Match match, CompareWithTarget(index, present[original.key]));
      const bool is_copy = match != Match::kOtherObject;
      begun |= is_copy;
      if (!is_copy) taken_.insert(index);
      if (!is_copy || IsMarker(original)) continue;
      copy = present[original.key];
      same_bytes = match == Match::kCopy;
    }
    return begun ? absl::OkStatus() : not_begun;
  }

  // Only S3's plain copy keeps the version. Any other has the original's metadata.
  absl::StatusOr<Match> CompareWithTarget(std::size_t index, const Object& target) {
    const Object& original = plan_.items[index].original;
    if (IsMarker(original) || target.version == original.version) return Match::kCopy;
    if (target.size != original.size) return Match::kOtherObject;
    ASSIGN_OR_RETURN(const auto first, bucket_.Head(from_ + original.key, attempt_.stop));
    ASSIGN_OR_RETURN(const auto second, bucket_.Head(to_ + original.key, attempt_.stop));
    if (!first || !second) return Match::kOtherObject;
    const auto copy_of = second->metadata.user.find(kCopyOf);
    if (copy_of != second->metadata.user.end() && copy_of->second == original.version)
      return second->version == target.version ? Match::kCopy : Match::kProbablyCopy;
    const std::optional<std::string> token = NewestTokenIn(first->metadata);
    const bool alike =
        token == NewestTokenIn(second->metadata) && (token || plan_.uploads.contains(index));
    return alike ? Match::kProbablyCopy : Match::kOtherObject;
  }

  // For a retry that may replace a file. If the earlier copy took effect, another one would undo
  // what other clients have written to the target since.
  absl::Status FindCopyOfFile(const std::stop_token& stop) {
    ASSIGN_OR_RETURN(const auto source, bucket_.Head(from_, stop));
    const auto token = source ? NewestTokenIn(source->metadata) : std::nullopt;
    if (!token) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto head, bucket_.Head(to_, stop));
    const std::optional<Entry> target = head ? head->ToEntry(to_) : std::nullopt;
    // Its history also has the token if the source is another tool's copy of an earlier version.
    if (!target || target->object.version == attempt_.replaced_version) return absl::OkStatus();
    const CommitOutcome::Kind outcome = FindInHistory(head->metadata, *token, kNoFile);
    if (outcome != CommitOutcome::kApplied && outcome != CommitOutcome::kSuperseded)
      return absl::OkStatus();
    plan_.items[0].copy = target->object;
    plan_.items[0].same_bytes = outcome == CommitOutcome::kApplied;
    return absl::OkStatus();
  }

  absl::Status SaveUploadId(std::size_t index, const std::string& id) {
    const MutexLock lock(mutex_);
    saved_plan_.uploads[index] = id;
    return attempt_.save_note(saved_plan_.Encode());
  }

  // Aborts the item's last multipart copy. Fails if that is worth another try, so that its id is
  // kept.
  absl::Status AbortCopy(std::size_t index, const std::stop_token& stop) {
    std::string id;
    {
      const MutexLock lock(mutex_);
      if (!saved_plan_.uploads.contains(index)) return absl::OkStatus();
      id = saved_plan_.uploads[index];
    }
    const absl::Status status = bucket_.Abort(to_ + plan_.items[index].original.key, id, stop);
    return IsTransient(status) || absl::IsCancelled(status) ? status : absl::OkStatus();
  }

  absl::Status AbortAllCopies() {
    return bucket_.steps().InParallel(plan_.items.size(), attempt_.stop,
                                      std::bind_front(&Move::AbortCopy, this));
  }

  // The copy's history names the original, so a repeated rename recognises its own copy.
  absl::StatusOr<std::string> CopyToFreeName(const Object& original,
                                             const std::optional<ObjectHead>& known,
                                             const Attempt& attempt) {
    ASSIGN_OR_RETURN(const auto head, known ? known : bucket_.Head(original.key, attempt.stop));
    if (!head) return Error(Code::kNotFound, "it was deleted");
    ASSIGN_OR_RETURN(Metadata metadata, bucket_.MetadataToKeep(original.key, *head, attempt.stop));
    const std::string token =
        CommitTokenOf(original.key.substr(root_size_) + "\n" + original.version);
    AddToHistory(metadata, token, kNoFile);
    absl::StatusOr<std::string> version =
        bucket_.Copy(original, to_, {std::move(metadata), kNoFile}, attempt);
    if (!IsConflict(version.status())) return version;
    ASSIGN_OR_RETURN(const auto target, bucket_.Head(to_, attempt.stop));
    if (target && FindInHistory(target->metadata, token, kNoFile) == CommitOutcome::kApplied)
      return VersionOfHead(target);
    return ConflictAsExists(version.status());
  }

  absl::Status Copy(std::size_t index, const std::stop_token& stop) {
    auto& [original, copy, same_bytes] = plan_.items[index];
    RETURN_IF_ERROR(AbortCopy(index, stop));
    if (may_replace_ && !IsDirectoryKey(from_) && std::exchange(file_may_be_copied_, true))
      RETURN_IF_ERROR(FindCopyOfFile(stop));
    if (!copy.version.empty() || taken_.contains(index)) return absl::OkStatus();
    const Object whole{from_ + original.key, original.version, original.size};
    const std::string target = to_ + original.key;
    if (IsMarker(original)) {
      ASSIGN_OR_RETURN(const std::optional<ObjectHead> head, bucket_.Head(whole.key, stop));
      return bucket_.PutMarker(target, head ? head->metadata : Metadata(), stop);
    }
    const Attempt attempt{.stop = stop,
                          .save_note = std::bind_front(&Move::SaveUploadId, this, index)};
    const auto head = IsDirectoryKey(from_) ? std::nullopt : std::exchange(head_, std::nullopt);
    const absl::StatusOr<std::string> version =
        may_replace_ || IsDirectoryKey(from_) ? bucket_.Copy(whole, target, {.head = head}, attempt)
                                              : CopyToFreeName(whole, head, attempt);
    copy = {.version = version.value_or(""), .size = original.size};
    // A concurrent write or delete by another client counts as having happened after the rename.
    const bool original_changed = IsVersionGone(version.status());
    return original_changed && IsDirectoryKey(from_) ? absl::OkStatus() : version.status();
  }

  void Undo() {
    if (!IsDirectoryKey(from_)) return;
    std::vector<Object> copies;
    for (const auto& [original, copy, same_bytes] : plan_.items) {
      if (!copy.version.empty() || IsMarker(original))
        copies.push_back({to_ + original.key, copy.version});
    }
    Delete(copies).IgnoreError();
  }

  absl::Status DeleteOriginals() {
    if (!IsDirectoryKey(from_) && !resumed_ && bucket_.SparesOtherVersions()) {
      const std::string& version = plan_.items[0].original.version;
      if (!version.empty()) return Delete({{from_, version}});
    }
    // List again, because the originals may have changed during a long copy or since a crash.
    ASSIGN_OR_RETURN(const std::vector<Entry> entries, ListOriginals());
    std::set<std::pair<std::string, std::string>> present;
    for (const Entry& entry : entries) present.emplace(entry.object.key, entry.object.version);
    std::vector<Object> originals;
    for (const auto& [original, copy, same_bytes] : plan_.items) {
      if (IsMarker(original) ||
          (!copy.version.empty() && present.contains({original.key, original.version}))) {
        originals.push_back({from_ + original.key, original.version});
      }
    }
    return Delete(originals);
  }

  // Spares a file that no longer has its version. Deletes markers last, deepest first, for servers
  // that have real directories.
  absl::Status Delete(const std::vector<Object>& objects) {
    std::vector<const Object*> files;
    std::set<std::string, std::greater<>> markers;
    for (const Object& object : objects) {
      if (IsDirectoryKey(object.key)) {
        markers.insert(object.key);
      } else {
        files.push_back(&object);
      }
    }
    RETURN_IF_ERROR(bucket_.steps().InParallel(
        files.size(), attempt_.stop, [&](std::size_t i, const std::stop_token& stop) {
          const std::string& version = files[i]->version;  // Empty for some servers' empty objects.
          return bucket_.Delete(files[i]->key, version.empty() ? Precondition() : version, stop);
        }));
    for (const std::string& marker : markers) {
      if (bucket_.HasRealDirectories() && !CheckEmpty(bucket_, marker, attempt_.stop).ok())
        continue;
      RETURN_IF_ERROR(bucket_.Delete(marker, std::nullopt, attempt_.stop));
    }
    return absl::OkStatus();
  }

  Bucket& bucket_;
  const std::size_t root_size_;
  const std::string from_;
  const std::string to_;
  const bool may_replace_;
  std::optional<ObjectHead> head_;  // For the first try to copy a file.
  const Attempt& attempt_;
  const bool resumed_;
  // A request that the kernel replays has no note, because recovery abandons a file's rename.
  bool file_may_be_copied_ = resumed_ || attempt_.repeated;
  Plan plan_;                    // Each step of a parallel copy changes only its own item.
  std::set<std::size_t> taken_;  // The items whose new name another client has taken.

  Mutex mutex_;
  Plan saved_plan_;  // The steps of a parallel copy use it under the mutex.
};

}  // namespace

absl::StatusOr<std::vector<Changed>> MoveObjects(Bucket& bucket, MoveRequest request,
                                                 const Attempt& attempt) {
  return Move(bucket, std::move(request), attempt).Run();
}

absl::Status CheckEmpty(Bucket& bucket, const std::string& directory, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::vector<Entry> entries,
                   bucket.List(directory, 2, /*by_directory=*/bucket.HasRealDirectories(), stop));
  const bool empty =
      std::ranges::all_of(entries, [](const Entry& entry) { return entry.object.key.empty(); });
  return empty ? absl::OkStatus() : FileError(ENOTEMPTY, "the directory is not empty");
}

}  // namespace warmset::origin
