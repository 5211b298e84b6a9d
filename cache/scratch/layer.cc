#include "cache/scratch/layer.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "cache/write/await.h"

namespace warmset::scratch {
namespace {

using origin::FileError;

// The kernel then looks the name up again, and repeats the call.
absl::Status RefreshedError() { return FileError(ESTALE, "a refresh has changed the name"); }

absl::Status EditNode(Tables& tables, Inode inode, const std::function<void(Node&)>& edit) {
  ASSIGN_OR_RETURN(std::optional<Node> node, tables.GetNode(inode));
  if (!node) return RefreshedError();
  node->changed = absl::Now();
  edit(*node);
  return tables.PutNode(*node);
}

}  // namespace

absl::Status Layer::CopyUp(Inode inode, const std::stop_token& stop, std::uint64_t max_bytes) {
  ASSIGN_OR_RETURN(std::optional<Node> node, view_.GetNode(inode));
  if (node) return absl::OkStatus();
  const writing::PathLocks::Guard guard = copy_locks_.Lock({std::to_string(inode)}, stop);
  if (!guard) return absl::CancelledError("stopped");
  ASSIGN_OR_RETURN(node, view_.GetNode(inode));
  if (node) return absl::OkStatus();

  ASSIGN_OR_RETURN(const Attributes original, volume_.Stat(inode));
  const std::uint64_t size = std::min(original.size, max_bytes);
  RETURN_IF_ERROR(storage_.MakeRoom(size + Storage::kChargeBytes, stop));
  absl::Status status = S_ISREG(original.mode) ? CopyData(original, size, stop) : absl::OkStatus();
  if (status.ok())
    status = storage_.Edit([&](Tables& tables) { return AddNodeFromVolume(tables, inode); });
  if (!status.ok()) storage_.RemoveData(inode);
  return status;
}

absl::Status Layer::CopyData(const Attributes& file, std::uint64_t size,
                             const std::stop_token& stop) {
  RETURN_IF_ERROR(storage_.CreateData(file.inode));
  for (std::uint64_t offset = 0; offset < size; offset += store::kBlockBytes) {
    const std::size_t wanted = std::min<std::uint64_t>(store::kBlockBytes, size - offset);
    ASSIGN_OR_RETURN(const std::string block,
                     writing::AwaitRead(volume_, file.inode, offset, wanted, stop));
    RETURN_IF_ERROR(storage_.WriteData(file.inode, offset, block, stop));
  }
  return storage_.SetDataTime(file.inode, file.modified);
}

// Also adds the directories above it, so that it stays reachable if the origin deletes them.
absl::Status Layer::AddNodeFromVolume(Tables& tables, Inode inode) {
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<Node> existing, tables.GetNode(inode));
    if (existing) return absl::OkStatus();
    ASSIGN_OR_RETURN(const index::Node original, volume_.NodeOf(inode));
    if (original.retired && !index::IsDirectory(inode)) return RefreshedError();
    ASSIGN_OR_RETURN(const Attributes shown, view_.Stat(tables, inode));
    // An entry means that the name was removed or replaced, and the file is only still open.
    ASSIGN_OR_RETURN(const std::optional<Entry> entry,
                     tables.FindEntry(original.parent, original.name));
    RETURN_IF_ERROR(tables.PutNode({.inode = inode,
                                    .mode = shown.mode,
                                    .uid = shown.uid,
                                    .gid = shown.gid,
                                    .links = entry ? 0U : 1U,
                                    .modified = shown.modified,
                                    .changed = absl::Now(),
                                    .parent = original.parent,
                                    .link_target = original.link_target}));
    if (entry || inode == index::kRoot) return absl::OkStatus();
    RETURN_IF_ERROR(tables.SetEntry(original.parent, original.name, inode, /*hides=*/true));
    inode = original.parent;
  }
}

absl::StatusOr<Inode> Layer::Resolve(Name name) {
  ASSIGN_OR_RETURN(const Tables tables, storage_.Read());
  return view_.Resolve(tables, name.directory, name.name);
}

// Points the name at `inode`, or removes it if that is 0, and updates the link counts.
absl::Status Layer::SetName(Tables& tables, Name name, Inode inode) {
  RETURN_IF_ERROR(AddNodeFromVolume(tables, name.directory));
  RETURN_IF_ERROR(
      EditNode(tables, name.directory, [](Node& node) { node.modified = node.changed; }));
  if (inode != 0) {
    RETURN_IF_ERROR(EditNode(tables, inode, [&](Node& node) {
      ++node.links;
      node.parent = name.directory;
    }));
  }
  ASSIGN_OR_RETURN(const std::optional<Entry> old, tables.FindEntry(name.directory, name.name));
  if (old && old->inode != 0)
    RETURN_IF_ERROR(EditNode(tables, old->inode, [](Node& node) { --node.links; }));
  ASSIGN_OR_RETURN(const Inode hidden, view_.ResolveInVolume(name.directory, name.name));
  return tables.SetEntry(name.directory, name.name, inode, hidden != 0);
}

absl::Status Layer::CheckRemovable(Inode inode, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Attributes attributes, view_.Stat(inode));
  if (!S_ISDIR(attributes.mode)) return absl::OkStatus();
  RETURN_IF_ERROR(writing::AwaitListing(view_, inode, stop));
  bool empty = true;
  RETURN_IF_ERROR(view_.List(inode, 0, [&](const std::string& name, const auto&...) {
    empty = name == "." || name == "..";
    return empty;
  }));
  return empty ? absl::OkStatus() : FileError(ENOTEMPTY, "the directory is not empty");
}

absl::StatusOr<Attributes> Layer::Create(Name name, mode_t mode, std::string_view link_target,
                                         const Attempt& attempt) {
  ASSIGN_OR_RETURN(const Inode existing, Resolve(name));
  if (attempt.repeated && IsLayerSerial(existing)) return view_.Stat(existing);
  ASSIGN_OR_RETURN(const Attributes directory, view_.Stat(name.directory));
  Node node{.mode = mode,
            .uid = attempt.caller.uid,
            .gid = attempt.caller.gid,
            .modified = absl::Now(),
            .link_target = std::string(link_target)};
  if ((directory.mode & S_ISGID) != 0) {
    node.gid = directory.gid;
    if (S_ISDIR(mode)) node.mode |= S_ISGID;
  }
  RETURN_IF_ERROR(storage_.MakeRoom(Storage::kChargeBytes, attempt.stop));
  RETURN_IF_ERROR(storage_.Edit([&](Tables& tables) -> absl::Status {
    ASSIGN_OR_RETURN(node.inode, tables.NewSerial());
    RETURN_IF_ERROR(tables.PutNode(node));
    RETURN_IF_ERROR(SetName(tables, name, node.inode));
    return S_ISREG(mode) ? storage_.CreateData(node.inode) : absl::OkStatus();
  }));
  return view_.Stat(node.inode);
}

absl::StatusOr<Attributes> Layer::Link(Inode file, Name name, const Attempt& attempt) {
  ASSIGN_OR_RETURN(const Inode existing, Resolve(name));
  if (existing != file) {
    RETURN_IF_ERROR(CopyUp(file, attempt.stop));
    RETURN_IF_ERROR(storage_.MakeRoom(Storage::kChargeBytes, attempt.stop));
    RETURN_IF_ERROR(storage_.Edit([&](Tables& tables) { return SetName(tables, name, file); }));
  }
  return view_.Stat(file);
}

absl::Status Layer::Remove(Name name, const Attempt& attempt) {
  ASSIGN_OR_RETURN(const Inode inode, Resolve(name));
  if (inode == 0) return attempt.repeated ? absl::OkStatus() : RefreshedError();
  RETURN_IF_ERROR(CheckRemovable(inode, attempt.stop));
  // A whiteout takes disk space. It is not charged, so that a full layer can still be emptied.
  ASSIGN_OR_RETURN(const std::optional<Node> node, view_.GetNode(inode));
  if (!node) RETURN_IF_ERROR(storage_.WaitForDisk(Storage::kChargeBytes, attempt.stop));
  return storage_.Edit([&](Tables& tables) { return SetName(tables, name, 0); });
}

absl::Status Layer::Rename(Name from, Name to, const Attempt& attempt) {
  ASSIGN_OR_RETURN(const Inode moved, Resolve(from));
  if (moved == 0) return attempt.repeated ? absl::OkStatus() : RefreshedError();
  // The kernel would give the new name to the inode that it has cached, which may not be `moved`.
  ASSIGN_OR_RETURN(const bool stale, volume_.IsStale(from.directory, std::string(from.name)));
  ASSIGN_OR_RETURN(const std::optional<Node> node, view_.GetNode(moved));
  if (stale && !node) return RefreshedError();
  ASSIGN_OR_RETURN(const Inode replaced, Resolve(to));
  if (replaced != 0) RETURN_IF_ERROR(CheckRemovable(replaced, attempt.stop));
  RETURN_IF_ERROR(CopyUp(moved, attempt.stop));
  return storage_.Edit([&](Tables& tables) -> absl::Status {
    RETURN_IF_ERROR(SetName(tables, to, moved));
    return SetName(tables, from, 0);
  });
}

absl::Status Layer::Write(Inode file, std::uint64_t offset, std::span<const char> bytes,
                          const std::stop_token& stop) {
  RETURN_IF_ERROR(CopyUp(file, stop));
  return storage_.WriteData(file, offset, bytes, stop);
}

absl::StatusOr<Attributes> Layer::SetAttributes(Inode inode, std::optional<std::uint64_t> size,
                                                const origin::AttributeChange& change,
                                                const std::stop_token& stop) {
  // Such as the access time alone, which is not kept.
  if (!size && !change.mode && !change.uid && !change.gid && !change.modified)
    return view_.Stat(inode);
  RETURN_IF_ERROR(CopyUp(inode, stop, size.value_or(UINT64_MAX)));
  if (size) RETURN_IF_ERROR(storage_.TruncateData(inode, *size));
  bool is_file = false;
  RETURN_IF_ERROR(storage_.Edit([&](Tables& tables) {
    return EditNode(tables, inode, [&](Node& node) {
      if (change.mode) node.mode = (node.mode & S_IFMT) | *change.mode;
      node.uid = change.uid.value_or(node.uid);
      node.gid = change.gid.value_or(node.gid);
      node.modified = change.modified.value_or(node.modified);
      is_file = S_ISREG(node.mode);
    });
  }));
  if (is_file && change.modified) RETURN_IF_ERROR(storage_.SetDataTime(inode, *change.modified));
  return view_.Stat(inode);
}

}  // namespace warmset::scratch
