#include "cache/origin/s3_move.h"

#include <algorithm>
#include <set>

#include "base/bytes.h"

namespace warmset::origin {
namespace {

struct Plan {
  struct Item {
    Object original;   // Its key is what follows `from`.
    std::string copy;  // That one's version. Empty for a marker, and for what was not copied.
  };

  std::string Encode() const {
    std::string note;
    AppendVarint(note, copied ? 1 : 0);
    AppendVarint(note, items.size());
    for (const auto& [original, copy] : items) {
      for (const std::string* text : {&original.key, &original.version, &copy})
        AppendString(note, *text);
      AppendVarint(note, original.size);
    }
    return note;
  }

  static absl::StatusOr<Plan> Decode(std::string_view note) {
    ByteReader reader(note);
    Plan plan{.copied = reader.Varint() != 0};
    for (std::uint64_t left = reader.Varint(); left > 0 && reader.ok(); --left) {
      auto& [original, copy] = plan.items.emplace_back();
      for (std::string* text : {&original.key, &original.version, &copy}) *text = reader.String();
      original.size = reader.Varint();
    }
    if (!reader.ok()) return absl::DataLossError("the note of a rename is damaged");
    return plan;
  }

  bool copied = false;
  std::vector<Item> items;  // In the order of their keys.
};

class Move {
 public:
  Move(S3Objects& objects, const std::string& from, const std::string& to, const Attempt& attempt)
      : objects_(objects),
        from_(from),
        to_(to),
        attempt_(attempt),
        resumed_(!attempt.note.empty()) {}

  absl::StatusOr<std::vector<Changed>> Run() {
    ASSIGN_OR_RETURN(plan_, resumed_ ? Plan::Decode(attempt_.note) : Survey());
    if (!resumed_) RETURN_IF_ERROR(attempt_.remember(plan_.Encode()));
    if (!plan_.copied) {
      const absl::Status status = objects_.InParallel(plan_.items.size(), attempt_.stop,
                                                      std::bind_front(&Move::Copy, this));
      if (!status.ok() && !IsTransient(status) && !absl::IsCancelled(status)) Undo();
      RETURN_IF_ERROR(status);
      plan_.copied = true;
      RETURN_IF_ERROR(attempt_.remember(plan_.Encode()));
    }
    RETURN_IF_ERROR(DeleteOriginals());

    std::vector<Changed> moved;
    for (const auto& [original, copy] : plan_.items) {
      if (!copy.empty())
        moved.push_back({{{to_ + original.key, copy, original.size}}, original.version});
    }
    return moved;
  }

 private:
  bool IsMarker(const Object& object) const { return IsFolderKey(from_ + object.key); }

  // A file comes first among the keys that start with its name.
  absl::StatusOr<std::vector<Entry>> ListOriginals() {
    const bool folder = IsFolderKey(from_);
    ASSIGN_OR_RETURN(std::vector<Entry> entries,
                     objects_.List(from_, folder ? kMostObjectsToMove + 1 : 1,
                                   /*by_folder=*/!folder, attempt_.stop));
    if (!folder)
      std::erase_if(entries, [](const Entry& entry) { return !entry.object.key.empty(); });
    return entries;
  }

  absl::StatusOr<Plan> Survey() {
    ASSIGN_OR_RETURN(std::vector<Entry> entries, ListOriginals());
    if (entries.size() > kMostObjectsToMove) {
      return Refuse(EXDEV, "it has more than {} objects", kMostObjectsToMove);
    }
    if (IsFolderKey(from_)) {
      RETURN_IF_ERROR(CheckEmpty(objects_, to_, attempt_.stop));
      if (entries.empty()) entries.emplace_back();  // It holds only files that are not sent yet.
    }
    if (entries.empty()) return Refuse(ENOENT, "it was deleted");
    Plan plan;
    for (Entry& entry : entries) plan.items.push_back({std::move(entry.object)});
    return plan;
  }

  absl::Status Copy(std::size_t index, const std::stop_token& stop) {
    auto& [original, copy] = plan_.items[index];
    const Object whole{from_ + original.key, original.version, original.size};
    const std::string target = to_ + original.key;
    if (IsMarker(original)) {
      ASSIGN_OR_RETURN(const std::optional<HttpResponse> head, objects_.Head(whole.key, stop));
      return objects_.PutMarker(target, head ? HeadersToKeep(*head) : Headers(), stop);
    }
    if (resumed_ && objects_.IsCopiedInParts(original.size))
      objects_.Abort(target, "", stop).IgnoreError();
    const absl::StatusOr<std::string> version =
        objects_.Copy(whole, target, std::nullopt, {.stop = stop});
    copy = version.value_or("");
    // What somebody else has written or deleted meanwhile counts as done after the rename.
    const bool overtaken =
        absl::IsNotFound(version.status()) || absl::IsFailedPrecondition(version.status());
    return overtaken && IsFolderKey(from_) ? absl::OkStatus() : version.status();
  }

  void Undo() {
    if (!IsFolderKey(from_)) return;
    std::vector<std::string> keys;
    for (const auto& [original, copy] : plan_.items) {
      if (!copy.empty() || IsMarker(original)) keys.push_back(to_ + original.key);
    }
    Delete(keys).IgnoreError();
  }

  absl::Status DeleteOriginals() {
    // Copying may have taken long, and so may the way back from a crash.
    ASSIGN_OR_RETURN(const std::vector<Entry> entries, ListOriginals());
    std::set<std::pair<std::string, std::string>> present;
    for (const Entry& entry : entries) present.emplace(entry.object.key, entry.object.version);
    std::vector<std::string> keys;
    for (const auto& [original, copy] : plan_.items) {
      if (IsMarker(original) ||
          (!copy.empty() && present.contains({original.key, original.version}))) {
        keys.push_back(from_ + original.key);
      }
    }
    return Delete(keys);
  }

  // Markers go last, from the inside out, for servers that have real folders.
  absl::Status Delete(std::vector<std::string> keys) {
    const auto markers = std::ranges::partition(keys, std::not_fn(IsFolderKey));
    std::ranges::sort(markers, std::greater());
    RETURN_IF_ERROR(objects_.InParallel(keys.size() - markers.size(), attempt_.stop,
                                        [&](std::size_t i, const std::stop_token& stop) {
                                          return objects_.Delete(keys[i], stop);
                                        }));
    for (const std::string& marker : markers) {
      if (objects_.HasRealFolders() && !CheckEmpty(objects_, marker, attempt_.stop).ok()) continue;
      RETURN_IF_ERROR(objects_.Delete(marker, attempt_.stop));
    }
    return absl::OkStatus();
  }

  S3Objects& objects_;
  const std::string& from_;
  const std::string& to_;
  const Attempt& attempt_;
  const bool resumed_;
  Plan plan_;
};

}  // namespace

absl::StatusOr<std::vector<Changed>> MoveObjects(S3Objects& objects, const std::string& from,
                                                 const std::string& to, const Attempt& attempt) {
  return Move(objects, from, to, attempt).Run();
}

absl::Status CheckEmpty(S3Objects& objects, const std::string& folder,
                        const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::vector<Entry> entries,
                   objects.List(folder, 2, /*by_folder=*/objects.HasRealFolders(), stop));
  const bool empty =
      std::ranges::all_of(entries, [](const Entry& entry) { return entry.object.key.empty(); });
  return empty ? absl::OkStatus() : Refuse(ENOTEMPTY, "the folder is not empty");
}

}  // namespace warmset::origin
