#pragma once

// What a claim asks for, and whether it may have it.

#include <cstdint>
#include <optional>
#include <string>

#include "base/config/dataset.h"
#include "base/status.h"
#include "csi/kube/objects.h"

namespace warmset::csi {

// What was fixed when a volume was made. It is kept on the PersistentVolume, which the claim's
// owner cannot edit. A volume's id is that object's name.
struct VolumeRecord {
  kube::ObjectRef claim;
  std::string source;
  std::uint64_t capacity_bytes = 0;

  // Nothing if the volume is not one that warmset made for the claim that it is bound to.
  static std::optional<VolumeRecord> Of(const kube::PersistentVolume& volume);
  kube::TextMap Attributes() const;

  bool operator==(const VolumeRecord&) const = default;
};

// `record` is that of the claim's volume, once it has one. An error is a sentence for its owner.
absl::StatusOr<Dataset> JudgeClaim(const Config& config, const kube::Claim& claim,
                                   const std::optional<VolumeRecord>& record);

}  // namespace warmset::csi
