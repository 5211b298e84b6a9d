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

struct ReadRequest;

// What a mount sees of one dataset. Safe to call from many threads.
//
// No call that serves a reader blocks on the origin. A request that needs the origin completes
// through its callback, later and on another thread. Otherwise the callback runs before the call
// returns.
//
//   origin::IsVersionGone: the origin no longer has the inode's version, and the requested data is
//     not cached. If the volume is read-only and follows its origin, the name is up to date by
//     then.
class Volume {
 public:
  // These must outlive every call. The constructor uses only the index, the kernel and the memory.
  struct Dependencies {
    index::Index& index;
    const origin::Origin& origin;
    Kernel& kernel;
    store::Store& store;
    fetch::Memory& memory;
    fetch::Fetcher& fetcher;
    index::Revalidator& revalidator;
    index::Lister& lister;
    DirectoryPrefetcher& small_files;
    DirectoryPrefetcher& large_files;
  };

  struct Totals {
    std::uint64_t files = 0;
    std::uint64_t bytes = 0;
  };

  // A reply's bytes, in order. They are valid only during the callback.
  using Pieces = std::span<const std::span<const char>>;
  using OnRead = std::function<void(const absl::StatusOr<Pieces>&)>;

  using OnAttributes = std::function<void(const absl::StatusOr<Attributes>&)>;

  // Receives a name, and the cookie with which a later List resumes after that name. Returns false
  // if the caller's buffer is full.
  using OnName =
      std::function<bool(const std::string& name, const Attributes&, std::uint64_t cookie)>;

  // On a `writable` volume, one inode may refer to successive versions of a file.
  Volume(const DatasetOptions& dataset, bool writable, const Dependencies& dependencies);

  // Applies changed options. New requests see them at once, and the kernel's cache is invalidated
  // in the background.
  void Reconfigure(const DatasetOptions& dataset);

  // If the result is provisional, call Stat again after WhenListed has reported OK.
  absl::StatusOr<Attributes> Stat(Inode inode);

  // Lookup and List may be called for a directory only after this has reported OK.
  void WhenListed(Inode directory, const std::function<void(const absl::Status&)>& done);

  // Returns nullopt if the name does not exist.
  absl::StatusOr<std::optional<Attributes>> Lookup(Inode directory, std::string_view name);

  // Like Lookup, but first revalidates an `always-fresh` name at the origin. The result's inode is
  // 0 if the name does not exist.
  void LookupAndRevalidate(Inode directory, const std::string& name, const OnAttributes& done);

  absl::StatusOr<std::string> ReadLink(Inode link);

  // Lists a directory from `cookie`, or from "." if `cookie` is 0. Cookies stay valid across
  // refreshes and restarts, but not across a rename. A caller that knows the name that came with
  // the cookie passes it as `after`.
  absl::Status List(Inode directory, std::uint64_t cookie, const OnName& on_name,
                    std::string after = "");

  absl::StatusOr<index::Node> NodeOf(Inode inode);

  // Whether a refresh has changed the name, and the kernel may not have been told yet.
  absl::StatusOr<bool> IsStale(Inode directory, const std::string& name);

  // Delivers all `size` bytes, or all bytes up to the end of the file, or an error. `size` must not
  // exceed store::kBlockBytes.
  void Read(Inode file, std::uint64_t offset, std::size_t size, OnRead done);
  // The same for a caller that will read on up to `end`. Nothing beyond that block is fetched.
  void ReadUpTo(Inode file, std::uint64_t offset, std::size_t size, std::uint64_t end, OnRead done);

  bool IsCached(Inode file);

  // The totals of the current listing, for statfs.
  absl::StatusOr<Totals> GetTotals();

  // Statistics of the reads served so far.
  std::uint64_t hit_bytes() const { return hit_bytes_; }
  const ReadMeter& meter() const { return meter_; }

 private:
  void SetReadOptions(const DatasetOptions& dataset);
  void RevalidateName(Inode file, const std::function<void()>& done);
  absl::StatusOr<fetch::SourceObject> Resolve(Inode file);
  std::uint64_t KeyForRecentPages(Inode file, const fetch::SourceObject& source) const;
  fetch::ReadAhead::Advice Observe(Inode file, const ReadRequest& request, bool missed);
  void FetchAhead(Inode file, const fetch::SourceObject& source,
                  const fetch::ReadAhead::Advice& advice);

  index::Index& index_;
  const origin::Origin& origin_;
  store::Store& store_;
  fetch::Memory& memory_;
  fetch::Fetcher& fetcher_;
  index::Revalidator& revalidator_;
  index::Lister& lister_;
  DirectoryPrefetcher& small_files_;
  DirectoryPrefetcher& large_files_;
  const bool writable_;
  // Added to an inode to form its key in the node's RecentFiles. Random, because other volumes use
  // the same inode numbers.
  const std::uint64_t recent_base_;

  std::atomic<Prefetch> prefetch_;
  std::atomic<bool> revalidates_stale_names_;

  std::atomic<std::uint64_t> hit_bytes_ = 0;
  ReadMeter meter_;
  std::atomic<bool> listed_ = false;  // Set once the index is known to have a full listing.

  Mutex read_ahead_mutex_;
  fetch::ReadAhead read_ahead_ ABSL_GUARDED_BY(read_ahead_mutex_);

  ViewOptions view_options_;
};

}  // namespace warmset::volume
