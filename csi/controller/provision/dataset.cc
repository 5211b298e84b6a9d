#include "csi/controller/provision/dataset.h"

#include "base/config/options.h"
#include "base/text.h"
#include "csi/common/driver.h"

namespace warmset::csi {
namespace {

constexpr char kFormatKey[] = "format";
constexpr char kFormat[] = "1";
constexpr char kNamespaceKey[] = "namespace";
constexpr char kSourceKey[] = "source";

}  // namespace

std::optional<VolumeRecord> VolumeRecord::Of(const kube::PersistentVolume& volume) {
  kube::TextMap attributes = volume.attributes;
  if (volume.driver != kDriverName || attributes[kFormatKey] != kFormat ||
      attributes[kNamespaceKey] != volume.claim.name_space) {
    return std::nullopt;
  }
  return VolumeRecord{volume.claim, attributes[kSourceKey], volume.capacity_bytes};
}

kube::TextMap VolumeRecord::Attributes() const {
  return {{kFormatKey, kFormat}, {kNamespaceKey, claim.name_space}, {kSourceKey, source}};
}

absl::StatusOr<Dataset> ValidateClaim(const Config& config, const kube::Claim& claim,
                                      const std::optional<VolumeRecord>& record) {
  ASSIGN_OR_RETURN(const DatasetOptions options, ParseDatasetOptions(claim.options));
  if (const std::string source = FormatSources(options.sources);
      record && record->source != source) {
    return Error(Code::kFailedPrecondition, Reason::kInvalidClaim,
                 "{}source cannot be changed: set it back to {}, or make a new claim for {}",
                 kAnnotationPrefix, Quote(record->source), Quote(source));
  }
  return ResolveDataset(config, claim.ref.name_space, claim.options, claim.asks_to_write);
}

}  // namespace warmset::csi
