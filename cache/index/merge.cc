#include "cache/index/merge.h"

#include "absl/time/clock.h"
#include "base/text.h"
#include "cache/index/key.h"

namespace warmset::index {
namespace {

constexpr std::size_t kMostExamples = 10;
constexpr std::size_t kNodesPerSweepStep = 20'000;
constexpr std::string_view kHidden = "a folder has the same name";

bool IsSameFile(const Node& node, const origin::Object& object) {
  return !IsFolder(node.inode) && node.version == object.version && node.size == object.size &&
         node.is_source == object.key.empty();
}

// The names in "a/b/".
std::vector<std::string_view> NamesIn(std::string_view folders) {
  std::vector<std::string_view> names = Split(folders, "/");
  names.pop_back();
  return names;
}

absl::Status Stopped(const std::stop_token& stop) {
  return stop.stop_requested() ? absl::CancelledError("the listing was stopped") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Merge> Merge::Begin(Index& index, std::string file_name) {
  ASSIGN_OR_RETURN(const State state, index.GetState());
  return Merge(index, std::move(file_name), state.next_serial);
}

absl::Status Merge::Take(std::span<const origin::Entry> page) {
  entries_ += page.size();
  if (entries_ > kMostFiles) {
    return Error(Code::kOutOfRange, "the source has more than the limit of {} files", kMostFiles);
  }
  ASSIGN_OR_RETURN(const Tree tree, index_.Read());
  std::string_view folders;  // Neighbours in a page mostly share these.
  std::optional<Inode> folder = kRoot;
  for (const origin::Entry& entry : page) {
    const Placement place = Place(PathOf(entry));
    if (!place.fault.empty()) Skip(entry.object.key, place.fault);
    if (place.folders != folders) {
      folders = place.folders;
      ASSIGN_OR_RETURN(folder, MarkFolders(tree, folders));
    }
    bool known = folder.has_value();
    if (known && !place.name.empty()) {
      ASSIGN_OR_RETURN(const std::optional<Node> node, tree.Find(*folder, place.name));
      // An older version is marked too: it must keep its name until the new one takes it.
      if (node && !IsFolder(node->inode)) Mark(*node);
      known = node && IsSameFile(*node, entry.object);
    }
    if (!known) RETURN_IF_ERROR(spool_.Add(entry));
  }
  return absl::OkStatus();
}

absl::Status Merge::ApplyAll(const std::stop_token& stop) {
  // Sweep first, so that a folder that is gone no longer hides a file of its name.
  RETURN_IF_ERROR(Sweep(stop));
  RETURN_IF_ERROR(AddSpooled(stop));
  return index_.Edit([&](Editor& editor) {
    State& state = editor.state();
    state.listed = true;
    state.listed_at = absl::Now();
    state.half_applied = state.rebuilt = false;
    state.skipped = skipped_;
    return absl::OkStatus();
  });
}

absl::Status Merge::ApplyFolder(Inode folder, const std::stop_token& stop) {
  RETURN_IF_ERROR(AddSpooled(stop));
  return index_.Edit([&](Editor& editor) -> absl::Status {
    ASSIGN_OR_RETURN(std::optional<Node> node, editor.Get(folder));
    if (!node) return Error(Code::kNotFound, "folder {} is gone", folder);
    node->listed = true;
    return editor.Save(*node);
  });
}

std::string_view Merge::PathOf(const origin::Entry& entry) const {
  return entry.object.key.empty() ? file_name_ : entry.object.key;
}

void Merge::Mark(const Node& node) {
  if (node.serial < marked_.size()) marked_[node.serial] = true;
}

void Merge::Skip(std::string_view key, std::string_view reason) {
  if (++skipped_.count > kMostExamples) return;
  skipped_.examples.push_back(fmt::format("{}: {}", Quote(key), reason));
}

absl::StatusOr<std::optional<Inode>> Merge::MarkFolders(const Tree& tree,
                                                        std::string_view folders) {
  Inode folder = kRoot;
  for (const std::string_view name : NamesIn(folders)) {
    ASSIGN_OR_RETURN(const std::optional<Node> child, tree.Find(folder, name));
    if (!child || !IsFolder(child->inode)) return std::nullopt;
    Mark(*child);
    folder = child->inode;
  }
  return folder;
}

absl::StatusOr<Inode> Merge::MakeFolders(Editor& editor, std::string_view folders) {
  Inode folder = kRoot;
  for (const std::string_view name : NamesIn(folders)) {
    ASSIGN_OR_RETURN(std::optional<Node> child, editor.Find(folder, name));
    if (child && !IsFolder(child->inode)) {
      ASSIGN_OR_RETURN(const std::string path, editor.PathOf(*child));
      Skip(path, kHidden);
      RETURN_IF_ERROR(editor.Retire(*std::exchange(child, std::nullopt)));
    }
    if (!child) {
      ASSIGN_OR_RETURN(child, editor.AddFolder(folder, name));
    }
    folder = child->inode;
  }
  return folder;
}

absl::Status Merge::PutFile(Editor& editor, Inode folder, std::string_view name,
                            const origin::Entry& entry) {
  ASSIGN_OR_RETURN(const std::optional<Node> old, editor.Find(folder, name));
  if (old && IsFolder(old->inode)) {
    Skip(entry.object.key, kHidden);
    return absl::OkStatus();
  }
  if (old && IsSameFile(*old, entry.object)) return absl::OkStatus();  // Another merge added it.
  if (old) RETURN_IF_ERROR(editor.Retire(*old));
  return editor.AddFile({.parent = folder,
                         .name = std::string(name),
                         .modified = entry.modified,
                         .size = entry.object.size,
                         .version = entry.object.version,
                         .is_source = entry.object.key.empty()});
}

absl::Status Merge::Sweep(const std::stop_token& stop) {
  Node last;
  for (std::size_t visited = kNodesPerSweepStep; visited == kNodesPerSweepStep;) {
    RETURN_IF_ERROR(Stopped(stop));
    visited = 0;
    std::vector<Inode> gone;
    {
      ASSIGN_OR_RETURN(const Tree tree, index_.Read());
      RETURN_IF_ERROR(tree.VisitAll(Node(last), [&](const Node& node) {
        if (node.serial < marked_.size() && !marked_[node.serial]) gone.push_back(node.inode);
        if (++visited < kNodesPerSweepStep) return true;
        last = node;
        return false;
      }));
    }
    if (gone.empty()) continue;
    RETURN_IF_ERROR(index_.Edit([&](Editor& editor) -> absl::Status {
      editor.state().half_applied = true;
      for (const Inode inode : gone) {
        ASSIGN_OR_RETURN(const std::optional<Node> node, editor.Get(inode));
        if (node && !node->retired) RETURN_IF_ERROR(editor.Retire(*node));
      }
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

absl::Status Merge::AddSpooled(const std::stop_token& stop) {
  return spool_.Replay([&](std::span<const origin::Entry> batch) {
    RETURN_IF_ERROR(Stopped(stop));
    return index_.Edit([&](Editor& editor) -> absl::Status {
      editor.state().half_applied = true;
      std::string_view folders;
      Inode folder = kRoot;
      for (const origin::Entry& entry : batch) {
        const Placement place = Place(PathOf(entry));
        if (place.folders != folders) {
          folders = place.folders;
          ASSIGN_OR_RETURN(folder, MakeFolders(editor, folders));
        }
        if (!place.name.empty()) RETURN_IF_ERROR(PutFile(editor, folder, place.name, entry));
      }
      return absl::OkStatus();
    });
  });
}

}  // namespace warmset::index
