#include "cache/manager/pinned_list.h"

#include "base/config/units.h"
#include "base/files.h"

namespace warmset::manager {
namespace {

absl::Status LoadPinnedList(const std::string& path, volume::FileSet& files) {
  const absl::StatusOr<Fd> file = OpenFile(path, O_RDONLY);
  if (absl::IsNotFound(file.status())) return absl::OkStatus();
  RETURN_IF_ERROR(file.status());
  return files.AddList(volume::PathList::InFile(path, *file), /*may_be_missing=*/true);
}

absl::Status SavePinnedList(const std::string& path, OpenVolume& volume,
                            const std::function<bool(const index::File&)>& is_pinned) {
  bool nothing_pinned = false;
  const absl::Status saved = ReplaceFile(path, [&](const Fd& file) {
    bool empty = true;
    std::string unwritten(1, '\0');  // Tells the reader that a name may have a line break.
    RETURN_IF_ERROR(volume.WalkFiles([&](const index::File& each) {
      if (!is_pinned(each)) return absl::OkStatus();
      empty = false;
      unwritten.append(each.path).push_back('\0');
      return unwritten.size() < kMiB ? absl::OkStatus()
                                     : WriteAll(file.get(), std::exchange(unwritten, ""));
    }));
    nothing_pinned = empty;
    return empty ? absl::CancelledError("nothing to save") : WriteAll(file.get(), unwritten);
  });
  return nothing_pinned ? RemoveTree(path) : saved;
}

}  // namespace

absl::Status AddToPinnedList(const std::string& list_path, OpenVolume& volume,
                             volume::FileSet files) {
  RETURN_IF_ERROR(LoadPinnedList(list_path, files));
  return SavePinnedList(list_path, volume,
                        [&](const index::File& file) { return files.Contains(file); });
}

absl::Status RemoveFromPinnedList(const std::string& list_path, OpenVolume& volume,
                                  const volume::FileSet& files, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(volume::FileSet pinned, volume.NewFileSet(stop));
  RETURN_IF_ERROR(LoadPinnedList(list_path, pinned));
  return SavePinnedList(list_path, volume, [&](const index::File& file) {
    return pinned.Contains(file) && !files.Contains(file);
  });
}

}  // namespace warmset::manager
