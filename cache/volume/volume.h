#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/config/options.h"
#include "cache/fetch/fetcher.h"
#include "cache/fetch/read_ahead.h"
#include "cache/index/index.h"
#include "cache/index/lister.h"
#include "cache/index/revalidator.h"
#include "cache/volume/directory_prefetcher.h"
#include "cache/volume/kernel.h"
#include "cache/volume/read_meter.h"
#include "cache/volume/view_options.h"

namespace warmset::volume {

using index::Inode;

// What a mount sees of one dataset. Safe to call from many threads.
//
// No call that serves a reader waits for the origin. What needs the origin is answered through a
// callback, later and on another thread; otherwise the callback runs before the call returns.
//
//   origin::IsVersionGone: that inode's version is gone, and what was asked is not cached.
class Volume {
 public:
  // They must outlive every call. The constructor uses only the index, the kernel and the memory.
  struct Dependencies {
    index::Index& index;
    const origin::Origin& origin;
    Kernel& kernel;
    store::Store& store;
    fetch::Memory& memory;
    fetch::Fetcher& fetcher;
    index::Revalidator& revalidator;
    index::Lister& lister;
    DirectoryPrefetcher& prefetcher;
  };

  struct Totals {
    std::uint64_t files = 0;
    std::uint64_t bytes = 0;
  };

  // A reply's bytes, in order. They last for the call.
  using Pieces = std::span<const std::span<const char>>;
  using OnRead = std::function<void(const absl::StatusOr<Pieces>&)>;

  using OnAttributes = std::function<void(const absl::StatusOr<Attributes>&)>;

  // Takes a name, and the cookie from which a later List goes on after it. False if it has no room.
  using OnName =
      std::function<bool(const std::string& name, const Attributes&, std::uint64_t cookie)>;

  // If it is `writable`, an inode may stand for one version of a file after another.
  Volume(const DatasetOptions& dataset, bool writable, const Dependencies& dependencies);

  // Takes up edits to how files are shown: at once here, and soon in the kernel.
  void Reconfigure(const DatasetOptions& dataset) { appearance_.Change(dataset); }

  // If the answer is provisional, there may be a better one once WhenListed has said OK.
  absl::StatusOr<Attributes> Stat(Inode inode);

  // Lookup and List may be called for a directory only once this has said OK.
  void WhenListed(Inode directory, const std::function<void(const absl::Status&)>& done);

  // Nothing if there is no such name.
  absl::StatusOr<std::optional<Attributes>> Lookup(Inode directory, std::string_view name);

  // Like Lookup, but asks the origin first about a name that is always fresh. The inode is 0 if
  // there is no such name.
  void LookupAndRevalidate(Inode directory, const std::string& name, const OnAttributes& done);

  absl::StatusOr<std::string> ReadLink(Inode link);

  // From "." on if `cookie` is 0. Cookies hold across refreshes and restarts, but not across a
  // rename; a caller who knows the name that came with the cookie passes it as `after`.
  absl::Status List(Inode directory, std::uint64_t cookie, const OnName& take,
                    std::string after = "");

  // Gives all `size` bytes, at most store::kBlockBytes, or all up to the file's end, or an error.
  void Read(Inode file, std::uint64_t offset, std::size_t size, OnRead done);

  // Of the current listing, for statfs.
  absl::StatusOr<Totals> GetTotals();

  // Of the reads that it has served.
  std::uint64_t hit_bytes() const { return hit_bytes_; }
  const ReadMeter& meter() const { return meter_; }

 private:
  absl::StatusOr<fetch::Source> Resolve(Inode file);
  void FetchAhead(Inode file, const fetch::Source& source, std::uint64_t offset, std::size_t size);

  index::Index& index_;
  const origin::Origin& origin_;
  store::Store& store_;
  fetch::Memory& memory_;
  fetch::Fetcher& fetcher_;
  index::Revalidator& revalidator_;
  index::Lister& lister_;
  DirectoryPrefetcher& prefetcher_;
  const bool writable_;
  const std::uint64_t recent_base_;  // Random, since other volumes have the same inodes.

  std::atomic<std::uint64_t> hit_bytes_ = 0;
  ReadMeter meter_;
  std::atomic<bool> listed_ = false;  // It has been seen to have a whole listing.

  Mutex read_ahead_mutex_;
  fetch::ReadAhead read_ahead_ ABSL_GUARDED_BY(read_ahead_mutex_);

  Appearance appearance_;
};

}  // namespace warmset::volume
