#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "cache/volume/kernel.h"
#include "cache/write/staged_files.h"

namespace warmset::writing {

// Keeps the kernel's cached pages of staged files current when writes bypass them. The kernel drops
// those pages before such a write, but most kernels let a reader bring them back during it. Safe to
// call from many threads.
class KernelPages {
 public:
  KernelPages(const StagedFiles& staged_files, volume::Kernel& kernel)
      : staged_files_(staged_files), kernel_(kernel) {}

  bool HasDirectWriter(Inode file) const;

  // The kernel has no pages of the file. Until this is called, it may have any.
  void NoteEmpty(Inode file) const;
  // Call it before a read or a write that may leave pages below `end` in the kernel.
  void NoteCached(Inode file, std::uint64_t end) const;

  // Whether the kernel may have pages that a direct write at `offset` outdates. Only an answer from
  // after the write is staged can rule that out.
  bool MayBeOutdated(Inode file, std::uint64_t offset) const;
  // Stages such a write with `stage`, and drops the pages, which waits for the reads that are under
  // way. A page that a mapping has changed is written back whole, but does not undo the write.
  absl::Status WriteDirect(Inode file, std::uint64_t offset, std::string_view bytes,
                           const std::function<absl::Status()>& stage) const;

 private:
  const StagedFiles& staged_files_;
  volume::Kernel& kernel_;
};

}  // namespace warmset::writing
