#include "csi/controller/dataset.h"

#include "base/options.h"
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

absl::StatusOr<Dataset> JudgeClaim(const Config& config, const std::string& driver_namespace,
                                   const kube::Claim& claim,
                                   const std::optional<VolumeRecord>& record) {
  ASSIGN_OR_RETURN(const DatasetOptions options, ParseDatasetOptions(claim.options));
  Dataset dataset{.source = options.source.ToString()};
  if (record && record->source != dataset.source) {
    return Error(Code::kFailedPrecondition,
                 "{}source cannot be changed: set it back to {}, or make a new claim for {}",
                 kAnnotationPrefix, Quote(record->source), Quote(dataset.source));
  }
  ASSIGN_OR_RETURN(const OriginConfig origin,
                   FindOrigin(config, options.source, claim.ref.name_space));
  if (!origin.secret.empty()) {
    dataset.secret = {driver_namespace, origin.secret};
  } else if (!options.secret.empty()) {
    dataset.secret = {claim.ref.name_space, options.secret};
  }
  return dataset;
}

}  // namespace warmset::csi
