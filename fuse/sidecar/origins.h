#pragma once

#include <map>
#include <memory>
#include <string>

#include "cache/origin/origin.h"
#include "cache/volume/admission.h"
#include "fuse/sidecar/spec.h"

namespace warmset::sidecar {

// The origins of a node's volumes. For one thread at a time.
class Origins {
 public:
  struct Feed {
    std::shared_ptr<origin::Origin> origin;  // Shows all of the volume's sources as one.
    std::string scope;                       // See Volume::Options.
    volume::Applicant applicant;
  };

  // While the origin that it last gave for `volume_id` lives, it gives that again, with new keys.
  absl::StatusOr<Feed> Open(const std::string& volume_id, const Spec& spec);

 private:
  std::map<std::string, std::weak_ptr<origin::Origin>> open_;
};

}  // namespace warmset::sidecar
