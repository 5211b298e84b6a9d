#pragma once

// Validation of claims, and the record of a provisioned volume.

#include <cstdint>
#include <optional>
#include <string>

#include "base/config/dataset.h"
#include "base/status.h"
#include "csi/kube/objects.h"

namespace warmset::csi {

// The properties that are fixed when a volume is created. They are stored on the PersistentVolume,
// which the claim's owner cannot edit. A volume's id is the name of its PersistentVolume.
struct VolumeRecord {
  kube::ObjectRef claim;
  std::string source;
  std::uint64_t capacity_bytes = 0;
  // For a volume that an administrator wrote: its attributes, which are defaults for its claim's
  // options, and what is wrong with it.
  kube::TextMap defaults;
  absl::Status error;

  // Returns nullopt for another driver's volume, and for one that warmset created in another
  // namespace than that of its claim.
  static std::optional<VolumeRecord> Of(const kube::PersistentVolume& volume);
  kube::TextMap Attributes() const;

  bool operator==(const VolumeRecord&) const = default;
};

// The claim's options, with the defaults of its volume.
kube::TextMap OptionsOf(const kube::Claim& claim, const std::optional<VolumeRecord>& record);

// Checks the claim against the configuration, and returns its dataset. `record` describes the
// claim's volume, if it has one. Error messages are written for the claim's owner.
absl::StatusOr<Dataset> ValidateClaim(const Config& config, const kube::Claim& claim,
                                      const std::optional<VolumeRecord>& record);

}  // namespace warmset::csi
