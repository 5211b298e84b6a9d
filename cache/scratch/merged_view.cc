#include "cache/scratch/merged_view.h"

#include <algorithm>
#include <array>

namespace warmset::scratch {
namespace {

absl::StatusOr<Attributes> WritableByReaders(absl::StatusOr<Attributes> attributes) {
  if (attributes.ok()) attributes->mode |= (attributes->mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 1;
  return attributes;
}

}  // namespace

absl::StatusOr<std::optional<Node>> MergedView::GetNode(Inode inode) {
  ASSIGN_OR_RETURN(const Tables tables, storage_.Read());
  return tables.GetNode(inode);
}

absl::StatusOr<Attributes> MergedView::Stat(Inode inode) {
  ASSIGN_OR_RETURN(const Tables tables, storage_.Read());
  return Stat(tables, inode);
}

absl::StatusOr<Attributes> MergedView::Stat(const Tables& tables, Inode inode) {
  ASSIGN_OR_RETURN(const std::optional<Node> node, tables.GetNode(inode));
  if (!node) return WritableByReaders(volume_.Stat(inode));
  Attributes attributes{.inode = inode,
                        .mode = node->mode,
                        .uid = node->uid,
                        .gid = node->gid,
                        .size = node->link_target.size(),
                        .modified = node->modified,
                        .changed = node->changed,
                        .links = node->links};
  if (S_ISREG(node->mode)) {
    ASSIGN_OR_RETURN(const struct stat data, storage_.StatData(inode));
    attributes.size = data.st_size;
    attributes.modified = absl::TimeFromTimespec(data.st_mtim);
    attributes.changed = std::max(node->changed, absl::TimeFromTimespec(data.st_ctim));
  }
  return attributes;
}

void MergedView::WhenListed(Inode directory, const std::function<void(const absl::Status&)>& done) {
  IsLayerSerial(directory) ? done(absl::OkStatus()) : volume_.WhenListed(directory, done);
}

absl::StatusOr<Inode> MergedView::ResolveInVolume(Inode directory, std::string_view name) {
  if (IsLayerSerial(directory)) return 0;
  ASSIGN_OR_RETURN(const std::optional<Attributes> found, volume_.Lookup(directory, name));
  return found ? found->inode : 0;
}

absl::StatusOr<Inode> MergedView::Resolve(const Tables& tables, Inode directory,
                                          std::string_view name) {
  ASSIGN_OR_RETURN(const std::optional<Entry> entry, tables.FindEntry(directory, name));
  if (entry) return entry->inode;
  return ResolveInVolume(directory, name);
}

void MergedView::LookupAndRevalidate(Inode directory, const std::string& name,
                                     const Volume::OnAttributes& done) {
  const auto in_layer = [&]() -> absl::StatusOr<std::optional<Attributes>> {
    ASSIGN_OR_RETURN(const Tables tables, storage_.Read());
    ASSIGN_OR_RETURN(const std::optional<Entry> entry, tables.FindEntry(directory, name));
    if (!entry && !IsLayerSerial(directory)) return std::nullopt;
    if (!entry || entry->inode == 0) return Attributes();
    return Stat(tables, entry->inode);
  }();
  if (!in_layer.ok()) return done(in_layer.status());
  if (*in_layer) return done(**in_layer);
  volume_.LookupAndRevalidate(directory, name, [done](const absl::StatusOr<Attributes>& found) {
    done(WritableByReaders(found));
  });
}

absl::StatusOr<std::string> MergedView::ReadLink(Inode link) {
  ASSIGN_OR_RETURN(const std::optional<Node> node, GetNode(link));
  if (node) return node->link_target;
  return volume_.ReadLink(link);
}

// Returns false if the caller's buffer is full.
absl::StatusOr<bool> MergedView::ListVolume(const Tables& tables, Inode directory,
                                            std::uint64_t cookie, const Volume::OnName& on_name) {
  ASSIGN_OR_RETURN(const std::optional<Node> self, tables.GetNode(directory));
  if (self) {
    const std::array dots = {std::pair(".", directory), std::pair("..", self->parent)};
    for (; cookie < dots.size(); ++cookie) {
      const auto [name, inode] = dots[cookie];
      if (!on_name(name, {.inode = inode, .mode = S_IFDIR}, cookie + 1)) return false;
    }
  }
  if (IsLayerSerial(directory)) return true;

  const auto merge = [&](const std::string& name, const Attributes& child,
                         std::uint64_t next) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const std::optional<Entry> entry, tables.FindEntry(directory, name));
    if (entry && entry->inode == 0) return true;
    ASSIGN_OR_RETURN(const Attributes shown,
                     entry ? Stat(tables, entry->inode) : WritableByReaders(child));
    return on_name(name, shown, next);
  };
  absl::StatusOr<bool> more = true;
  const absl::Status listed = volume_.List(
      directory, cookie, [&](const std::string& name, const Attributes& child, std::uint64_t next) {
        more = merge(name, child, next);
        return more.value_or(false);
      });
  // The layer's files outlive their directory at the origin.
  if (!self || !absl::IsNotFound(listed)) RETURN_IF_ERROR(listed);
  return more;
}

absl::Status MergedView::List(Inode directory, std::uint64_t cookie,
                              const Volume::OnName& on_name) {
  ASSIGN_OR_RETURN(const Tables tables, storage_.Read());
  if (!IsLayerSerial(cookie)) {
    ASSIGN_OR_RETURN(const bool more, ListVolume(tables, directory, cookie, on_name));
    if (!more) return absl::OkStatus();
    cookie = 0;
  }
  return tables.VisitEntries(directory, cookie, [&](const Entry& entry) -> absl::StatusOr<bool> {
    if (entry.inode == 0) return true;
    ASSIGN_OR_RETURN(const Inode hidden, ResolveInVolume(directory, entry.name));
    if (hidden != 0) return true;  // It was listed in that one's place.
    ASSIGN_OR_RETURN(const Attributes child, Stat(tables, entry.inode));
    return on_name(entry.name, child, entry.serial);
  });
}

void MergedView::Read(Inode file, std::uint64_t offset, std::size_t size, Volume::OnRead done) {
  const absl::StatusOr<std::optional<Node>> node = GetNode(file);
  if (!node.ok()) return done(node.status());
  if (!*node) return volume_.Read(file, offset, size, std::move(done));
  const absl::StatusOr<std::string> bytes = storage_.ReadData(file, offset, size);
  if (!bytes.ok()) return done(bytes.status());
  const std::array pieces = {std::span<const char>(*bytes)};
  done(Volume::Pieces(pieces));
}

}  // namespace warmset::scratch
