#pragma once

#include <stop_token>
#include <string>

#include "base/credentials.h"
#include "cache/volume/volume.h"

namespace warmset::volume {

// A reader that is about to start.
struct Applicant {
  Credentials credentials;  // Those that the volume's origin is using.
  bool refresh = true;      // It is to see every change that was made before now.
};

// Decides, within a minute, whether the reader may start, and readies the volume for it.
//
// Cached bytes may be another claim's, so each new access key must first list the source and read a
// byte of it. A refusal by the origin always stands. An origin that is slow or away stops nobody
// whose volume has been admitted before: the result is then a warning, and otherwise empty.
absl::StatusOr<std::string> Admit(Volume& volume, const Applicant& applicant,
                                  const std::stop_token& stop);

}  // namespace warmset::volume
