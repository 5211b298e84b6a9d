#include "cache/write/kernel_pages.h"

#include <algorithm>
#include <array>

namespace warmset::writing {

bool KernelPages::HasDirectWriter(Inode file) const {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  return staged && std::ranges::any_of(staged->GetState().handles,
                                       [](Handle handle) { return (handle & kDirectHandle) != 0; });
}

void KernelPages::NoteEmpty(Inode file) const {
  if (const std::shared_ptr<StagedFile> staged = staged_files_.Find(file)) staged->cached_end() = 0;
}

void KernelPages::NoteCached(Inode file, std::uint64_t end) const {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return;
  std::uint64_t known = staged->cached_end();
  while (known < end && !staged->cached_end().compare_exchange_weak(known, end)) {
  }
}

bool KernelPages::MayBeOutdated(Inode file, std::uint64_t offset) const {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  return staged && offset < staged->cached_end();
}

absl::Status KernelPages::Drop(Inode file) const {
  NoteEmpty(file);  // A read that begins from now on counts again.
  absl::Status status = kernel_.DropPages(std::array{file});
  if (!status.ok()) NoteCached(file, UINT64_MAX);
  return status;
}

}  // namespace warmset::writing
