#include "cache/write/kernel_pages.h"

#include <algorithm>
#include <array>

#include "absl/cleanup/cleanup.h"
#include "base/log.h"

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

absl::Status KernelPages::WriteDirect(Inode file, std::uint64_t offset, std::string_view bytes,
                                      const std::function<absl::Status()>& stage) const {
  const std::shared_ptr<StagedFile> staged = staged_files_.Find(file);
  if (!staged) return stage();
  staged->Protect(offset, bytes);
  const absl::Cleanup unprotect = [&] { staged->Protect(0, {}); };
  RETURN_IF_ERROR(stage());
  if (offset >= staged->cached_end()) return absl::OkStatus();
  staged->cached_end() = 0;  // A read that begins from now on counts again.
  if (const absl::Status dropped = kernel_.DropPages(std::array{file}); !dropped.ok()) {
    // The write stands, as it must while the sidecar shuts down. The next one tries again.
    LogWarning("cannot drop the kernel's pages of a file that was written: {}", Message(dropped));
    staged->cached_end() = UINT64_MAX;
  }
  return absl::OkStatus();
}

}  // namespace warmset::writing
