#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/config/credentials.h"
#include "cache/volume/volume.h"

namespace warmset::volume {

// A reader that is about to start.
struct AdmissionRequest {
  // One of the volume's sources.
  struct Part {
    std::string name;  // Empty if it is the whole volume.
    std::shared_ptr<origin::Origin> origin;
    Credentials credentials;  // Those that `origin` is using.
    std::string role;         // Whatever else decides as whom it reads.
    bool local = false;       // It is mounted on the node, so no other node can speak for it.
  };

  std::vector<Part> parts;
  bool refresh = true;  // It is to see every change that was made before now.
};

// Decides, within a minute, whether the reader may start, and readies the volume for it.
//
// Cached bytes may be another claim's, so new credentials must first list every source and read a
// byte of it. A refusal by an origin always stands, and voids an earlier proof. An origin that is
// slow or away stops nobody whose credentials are proved: the result is then a warning, and
// otherwise empty. Another node's proof will do, unless the reader is to see the origin as it is
// now and the origin answers.
absl::StatusOr<std::string> Admit(Volume& volume, const AdmissionRequest& admission,
                                  const std::stop_token& stop);

}  // namespace warmset::volume
