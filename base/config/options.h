#pragma once

// A user's options for a dataset: a claim's `warmset.io/` annotations, or `mount --set`.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/config/glob.h"
#include "base/config/pin.h"
#include "base/config/schedule.h"
#include "base/config/selector.h"
#include "base/config/source.h"
#include "base/status.h"

namespace warmset {

inline constexpr std::string_view kAnnotationPrefix = "warmset.io/";

struct NamedSource {
  std::string name;  // Its top-level directory. Empty if it is the whole volume.
  SourceUrl url;
  std::string secret;  // Empty for anonymous access.
};

// Parses `source`: one URL, or name=URL pairs. The result is sorted by name.
absl::StatusOr<std::vector<NamedSource>> ParseSources(std::string_view text);

// The normal form, which ParseSources reads. It leaves the secrets out.
std::string FormatSources(const std::vector<NamedSource>& sources);

// The values of `prewarm` and `prewarm-list`.
struct Selection {
  static constexpr std::string_view kMetadata = "metadata";
  static constexpr std::string_view kAll = "all";
  static constexpr std::string_view kNoFiles = "!*";  // A glob that selects nothing.

  static absl::StatusOr<Selection> Parse(std::string_view text);

  bool none() const { return text.empty(); }

  // Adds the files that are named in the volume's file `path`.
  absl::Status AddList(std::string_view path);

  // Normalized, and valid for Parse: "", kMetadata, kAll, or one glob per line. A last line that
  // starts with two slashes, as no glob can, gives `list`.
  std::string text;
  Globs globs;  // Selects nothing if `text` is empty or kMetadata.
  std::string list;
};

enum class Placement { kPrefer, kWait, kRequire, kNone };

absl::StatusOr<Placement> ParsePlacement(std::string_view text);

// Whether a pod is held back until its data is warm.
inline bool Waits(Placement placement) {
  return placement == Placement::kWait || placement == Placement::kRequire;
}

// When a writable volume sees what other nodes have written.
enum class Consistency {
  kCloseToOpen,  // Each lookup of a file asks the origin.
  kListing,      // A name that the last listing had is trusted.
};

// What is fetched before a reader asks for it.
enum class Prefetch {
  kAuto,   // Further on in a file that is being read, and other files of its directory.
  kFiles,  // Only the former.
  kOff,
};

struct DatasetOptions {
  static constexpr std::uint32_t kAllCopies = UINT32_MAX;

  std::vector<NamedSource> sources;  // Never empty.
  // In the claim's namespace. It applies to each source that has no Secret, where the scheme
  // allows.
  std::string service_account;

  Selection prewarm;
  std::uint32_t prewarm_copies = 1;
  LabelSelector prewarm_nodes;
  std::uint64_t prewarm_bytes_per_second = 0;  // 0 for no limit.

  Placement placement = Placement::kPrefer;
  absl::Duration wait_timeout = absl::Hours(1);

  Prefetch prefetch = Prefetch::kAuto;

  std::uint64_t scratch_bytes = 0;  // The limit of each pod's scratch layer; 0 for no layer.

  Pin pin;
  RefreshPolicy refresh;
  // Opaque tokens. Each change of value requests one refresh or one eviction.
  std::string refresh_now;
  std::string evict_now;
  std::optional<Globs> always_fresh;

  std::string tier;  // Empty for the fastest disk with room. ResolveDataset checks the name.

  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t file_mode = 0444;
  std::uint32_t dir_mode = 0555;
  // Whether a read-only volume shows the owners, modes, times and links that writers have stored.
  bool stored_attributes = false;

  Consistency consistency = Consistency::kCloseToOpen;
  std::optional<std::uint64_t> write_quota_bytes;
  absl::Duration upload_interval = absl::Seconds(30);  // For a file that stays open.
};

// The keys of `values` have no kAnnotationPrefix. InvalidArgument names the key and the cause, and
// suggests the closest valid spelling of an unknown key or value. `writable` changes the default
// modes.
absl::StatusOr<DatasetOptions> ParseDatasetOptions(const std::map<std::string, std::string>& values,
                                                   bool writable = false);

}  // namespace warmset
