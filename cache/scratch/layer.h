#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

#include "cache/origin/mutator.h"
#include "cache/scratch/merged_view.h"
#include "cache/scratch/storage.h"
#include "cache/write/path_locks.h"

namespace warmset::scratch {

using origin::Attempt;

struct Name {
  Inode directory;
  std::string_view name;
};

// A private, writable layer over a read-only volume, for one mount. Nothing in it reaches the
// origin. Safe to call from many threads, as long as they exclude each other as the kernel's
// requests do.
//
// The first change to one of the volume's inodes copies it up: the layer gets a node with the same
// number, all of a file's data, and an entry for its name and for each directory above it. From
// then on no refresh affects it. A directory goes on showing the volume's children, which are found
// by its inode number, so renaming one copies nothing.
//
// Each change is one transaction, and there is no state for open files. A new server therefore only
// has to recognise a repeated attempt.
//
// A call may wait for the origin or for disk space, until its stop is requested. Errors carry an
// errno; see origin::ErrnoOf.
class Layer {
 public:
  // `volume` must outlive every call.
  Layer(Volume& volume, Storage::Options options)
      : volume_(volume), storage_(std::move(options)), view_(volume, storage_) {}

  MergedView& view() { return view_; }
  Storage& storage() { return storage_; }

  // `mode` has the type. `link_target` is for a symbolic link.
  absl::StatusOr<Attributes> Create(Name name, mode_t mode, std::string_view link_target,
                                    const Attempt& attempt);
  absl::StatusOr<Attributes> Link(Inode file, Name name, const Attempt& attempt);
  absl::Status Remove(Name name, const Attempt& attempt);
  // Replaces `to`, if it exists.
  absl::Status Rename(Name from, Name to, const Attempt& attempt);

  absl::Status Write(Inode file, std::uint64_t offset, std::span<const char> bytes,
                     const std::stop_token& stop);
  absl::StatusOr<Attributes> SetAttributes(Inode inode, std::optional<std::uint64_t> size,
                                           const origin::AttributeChange& change,
                                           const std::stop_token& stop);

 private:
  // Copies at most `max_bytes` of a file's data.
  absl::Status CopyUp(Inode inode, const std::stop_token& stop,
                      std::uint64_t max_bytes = UINT64_MAX);
  absl::Status CopyData(const Attributes& file, std::uint64_t size, const std::stop_token& stop);
  absl::Status AddNodeFromVolume(Tables& tables, Inode inode);

  absl::StatusOr<Inode> Resolve(Name name);
  absl::Status CheckRemovable(Inode inode, const std::stop_token& stop);
  absl::Status SetName(Tables& tables, Name name, Inode inode);

  Volume& volume_;
  Storage storage_;
  MergedView view_;
  writing::PathLocks copy_locks_;  // By inode number.
};

}  // namespace warmset::scratch
