#include "base/config/dataset.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/config/names.h"
#include "base/sha256.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr std::size_t kIdBytes = 10;

absl::Status CheckTier(const Config& config, std::string_view name) {
  std::vector<std::string_view> names;
  names.reserve(config.tiers.size());
  for (const TierConfig& tier : config.tiers) names.push_back(tier.name);
  if (name.empty() || std::ranges::count(names, name) > 0) return absl::OkStatus();
  if (!names.empty()) return UnknownWord(name, names);
  return Error(Code::kInvalidArgument, "{} is unknown, since no tiers are configured", Quote(name));
}

absl::StatusOr<Dataset> ResolveParts(const Config& config, std::string_view name_space,
                                     const std::map<std::string, std::string>& options,
                                     bool asks_to_write) {
  Dataset dataset;
  ASSIGN_OR_RETURN(dataset.options, ParseDatasetOptions(options));
  RETURN_IF_ERROR(Annotate(CheckTier(config, dataset.options.tier), "tier"));
  std::set<std::string> scoped_sources;
  for (const NamedSource& source : dataset.options.sources) {
    ASSIGN_OR_RETURN(OriginConfig origin, FindOrigin(config, source.url, name_space));
    const bool shared = origin.share_across_namespaces || origin.HasOwnIdentity();
    std::string scope =
        shared ? "origin/" + origin.prefix.ToString() : fmt::format("namespace/{}", name_space);
    scoped_sources.insert(scope + " " + source.url.ToString());
    Dataset::Part& part =
        dataset.parts.emplace_back(Dataset::Part{source, std::move(origin), std::move(scope)});
    // Ignore the claim's Secret here. Otherwise data that only the claim's credentials can read
    // would be cached in a scope that other claims share by default.
    if (part.origin.HasOwnIdentity()) part.source.secret.clear();
    dataset.writable |= asks_to_write && part.origin.writable;
  }
  if (dataset.writable) {
    ASSIGN_OR_RETURN(dataset.options, ParseDatasetOptions(options, /*writable=*/true));
  }
  dataset.quota = config.QuotaOf(name_space);
  dataset.options.scratch_bytes =
      std::min(dataset.options.scratch_bytes, dataset.quota.bytes_per_node.value_or(UINT64_MAX));
  std::ranges::copy(dataset.quota.prewarm_nodes.requirements,
                    std::back_inserter(dataset.options.prewarm_nodes.requirements));
  std::string identity;
  for (const std::string& line : scoped_sources) identity += line + "\n";
  dataset.id = ToHex(Sha256(identity).substr(0, kIdBytes));
  return dataset;
}

}  // namespace

absl::StatusOr<Dataset> ResolveDataset(const Config& config, std::string_view name_space,
                                       const std::map<std::string, std::string>& options,
                                       bool asks_to_write) {
  absl::StatusOr<Dataset> result = ResolveParts(config, name_space, options, asks_to_write);
  RETURN_IF_ERROR(WithReason(result.status(), Reason::kInvalidClaim));
  return result;
}

}  // namespace warmset
