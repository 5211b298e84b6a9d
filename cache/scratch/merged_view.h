#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cache/scratch/storage.h"
#include "cache/volume/volume.h"

namespace warmset::scratch {

using volume::Attributes;
using volume::Volume;

// What a mount with a scratch layer sees: the layer's names and inodes, and elsewhere the volume's
// current ones. The public calls mean what they do in Volume. Safe to call from many threads.
//
// Whoever may read one of the volume's files or directories may also write to it, since only the
// layer changes.
class MergedView {
 public:
  MergedView(Volume& volume, Storage& storage) : volume_(volume), storage_(storage) {}

  absl::StatusOr<Attributes> Stat(Inode inode);
  void WhenListed(Inode directory, const std::function<void(const absl::Status&)>& done);
  void LookupAndRevalidate(Inode directory, const std::string& name,
                           const Volume::OnAttributes& done);
  absl::StatusOr<std::string> ReadLink(Inode link);
  // A name keeps its place when the layer takes it over, so no name is listed twice.
  absl::Status List(Inode directory, std::uint64_t cookie, const Volume::OnName& on_name);
  void Read(Inode file, std::uint64_t offset, std::size_t size, Volume::OnRead done);

 private:
  friend class Layer;

  // The inode that a name refers to, or 0.
  absl::StatusOr<Inode> Resolve(const Tables& tables, Inode directory, std::string_view name);
  // The same in the volume alone.
  absl::StatusOr<Inode> ResolveInVolume(Inode directory, std::string_view name);
  absl::StatusOr<Attributes> Stat(const Tables& tables, Inode inode);
  absl::StatusOr<std::optional<Node>> GetNode(Inode inode);
  absl::StatusOr<bool> ListVolume(const Tables& tables, Inode directory, std::uint64_t cookie,
                                  const Volume::OnName& on_name);

  Volume& volume_;
  Storage& storage_;
};

}  // namespace warmset::scratch
