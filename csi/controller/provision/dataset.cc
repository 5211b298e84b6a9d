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

VolumeRecord RecordOfStatic(const kube::PersistentVolume& volume) {
  VolumeRecord record{.claim = volume.claim,
                      .capacity_bytes = volume.capacity_bytes,
                      .defaults = volume.attributes};
  const absl::StatusOr<DatasetOptions> options = ParseDatasetOptions(volume.attributes);
  if (options.ok()) record.source = FormatSources(options->sources);
  absl::Status error = Annotate(options.status(), "volumeAttributes");
  if (volume.handle != volume.name)
    error = absl::InvalidArgumentError("its volumeHandle must be the same as its name");
  record.error =
      WithReason(Annotate(error, "PersistentVolume {}", volume.name), Reason::kInvalidClaim);
  return record;
}

}  // namespace

std::optional<VolumeRecord> VolumeRecord::Of(const kube::PersistentVolume& volume) {
  kube::TextMap attributes = volume.attributes;
  if (volume.driver != kDriverName) return std::nullopt;
  if (!attributes.contains(kFormatKey)) return RecordOfStatic(volume);
  if (attributes[kFormatKey] != kFormat || attributes[kNamespaceKey] != volume.claim.name_space) {
    return std::nullopt;
  }
  return VolumeRecord{volume.claim, attributes[kSourceKey], volume.capacity_bytes};
}

kube::TextMap VolumeRecord::Attributes() const {
  return {{kFormatKey, kFormat}, {kNamespaceKey, claim.name_space}, {kSourceKey, source}};
}

kube::TextMap OptionsOf(const kube::Claim& claim, const std::optional<VolumeRecord>& record) {
  kube::TextMap options = claim.options;
  if (record) options.insert(record->defaults.begin(), record->defaults.end());
  return options;
}

absl::StatusOr<Dataset> ValidateClaim(const Config& config, const kube::Claim& claim,
                                      const std::optional<VolumeRecord>& record) {
  if (record) RETURN_IF_ERROR(record->error);
  const kube::TextMap values = OptionsOf(claim, record);
  ASSIGN_OR_RETURN(const DatasetOptions options, ParseDatasetOptions(values));
  if (const std::string source = FormatSources(options.sources);
      record && record->source != source) {
    return Error(Code::kFailedPrecondition, Reason::kInvalidClaim,
                 "{}source cannot be changed: set it back to {}, or make a new claim for {}",
                 kAnnotationPrefix, Quote(record->source), Quote(source));
  }
  return ResolveDataset(config, claim.ref.name_space, values, claim.asks_to_write);
}

}  // namespace warmset::csi
