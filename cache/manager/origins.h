#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cache/manager/spec.h"
#include "cache/origin/bandwidth.h"
#include "cache/origin/origin.h"
#include "cache/volume/admission.h"

namespace warmset::manager {

// The origins of a node's volumes. For one thread at a time.
class Origins {
 public:
  struct VolumeOrigin {
    // Shows all of the volume's sources as one. Each object's location has its sharing scope in it.
    std::shared_ptr<origin::Origin> origin;
    volume::AdmissionRequest admission;
  };

  // If the last origin opened for `volume_id` is still in use, returns it again with the new
  // credentials.
  absl::StatusOr<VolumeOrigin> Open(const std::string& volume_id, const Spec& spec);

 private:
  class ScopedOrigin;

  struct Opened {
    std::shared_ptr<origin::Origin> whole;
    std::vector<std::shared_ptr<ScopedOrigin>> parts;  // As in the dataset.
  };

  absl::StatusOr<std::shared_ptr<Opened>> OpenNew(const std::string& volume_id, const Spec& spec);

  // Null if there is no limit. Reads and uploads each have their own, so neither starves the other.
  enum class Direction { kRead, kUpload };
  std::shared_ptr<origin::BandwidthLimiter> BandwidthOf(const OriginConfig& config,
                                                        Direction direction);

  std::map<std::string, std::weak_ptr<Opened>> open_;
  // By the entry's prefix.
  std::map<std::pair<SourceUrl, Direction>, std::shared_ptr<origin::BandwidthLimiter>> bandwidths_;
};

}  // namespace warmset::manager
