#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/clock.h"
#include "csi/controller/provision/catalog.h"

namespace warmset::csi {

// Validates each claim and its Secrets as soon as the claim is created or edited, so that its owner
// sees errors as Events before any pod uses it. Only the leader runs this.
class ClaimValidator {
 public:
  ClaimValidator(Catalog& catalog, kube::EventRecorder& events, Clock& clock)
      : catalog_(catalog), events_(events), clock_(clock) {}

  // Validates the claims that have changed since the last call, and periodically all claims.
  void Step();

 private:
  Catalog& catalog_;
  kube::EventRecorder& events_;
  Clock& clock_;
  std::uint64_t generation_ = 0;
  absl::Time validate_all_at_ = absl::InfinitePast();
  std::map<std::string, kube::Claim> validated_;  // By uid.
};

}  // namespace warmset::csi
