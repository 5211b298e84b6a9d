#include "csi/controller/provision/inline_volume.h"

#include "base/config/options.h"
#include "base/config/units.h"
#include "base/sha256.h"
#include "base/text.h"
#include "csi/common/driver.h"

namespace warmset::csi {
namespace {

constexpr std::string_view kKubeletIdPrefix = "csi-";
constexpr std::size_t kSha256Digits = 64;
constexpr std::size_t kInlineIdBytes = 16;

absl::StatusOr<kube::Claim> ParseInline(const kube::Pod& pod, const kube::InlineVolume& volume) {
  if (volume.asks_to_write && !volume.attributes.contains("scratch")) {
    return absl::InvalidArgumentError("an inline volume is read-only; to write, use a claim");
  }
  kube::Claim claim{.options = volume.attributes, .inline_in = pod.ref};
  if (!volume.secret.empty()) claim.options["secret"] = volume.secret;
  if (pod.fs_group) claim.options.emplace("gid", std::to_string(*pod.fs_group));

  std::string identity = pod.ref.name_space;
  for (const auto& [key, value] : claim.options) {
    identity += fmt::format(" {} {} {}{}", key.size(), value.size(), key, value);
  }
  const std::string hash = ToHex(Sha256(identity).substr(0, kInlineIdBytes));
  claim.volume_name = std::string(kInlineIdPrefix) + hash;
  claim.ref = {pod.ref.name_space, "inline:" + hash,
               claim.volume_name};  // No real claim has a colon.

  if (const auto size = claim.options.extract("size")) {
    const absl::StatusOr<std::uint64_t> bytes = ParseBytes(size.mapped());
    RETURN_IF_ERROR(Annotate(bytes.status(), "size"));
    claim.requested_bytes = *bytes;
  }
  ASSIGN_OR_RETURN(const DatasetOptions options, ParseDatasetOptions(claim.options));
  if (Waits(options.placement)) {
    return absl::InvalidArgumentError("placement: a pod can wait only for a claim");
  }
  return claim;
}

}  // namespace

absl::StatusOr<kube::Claim> InlineClaimOf(const kube::Pod& pod, const kube::InlineVolume& volume) {
  absl::StatusOr<kube::Claim> claim = ParseInline(pod, volume);
  RETURN_IF_ERROR(WithReason(claim.status(), Reason::kInvalidClaim));
  return claim;
}

std::string KubeletIdOf(const kube::Pod& pod, const kube::InlineVolume& volume) {
  return std::string(kKubeletIdPrefix) + ToHex(Sha256(pod.ref.uid + volume.name));
}

bool IsKubeletInlineId(std::string_view id) {
  return id.starts_with(kKubeletIdPrefix) && id.size() == kKubeletIdPrefix.size() + kSha256Digits;
}

}  // namespace warmset::csi
