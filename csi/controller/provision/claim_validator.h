#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/clock.h"
#include "csi/controller/provision/catalog.h"

namespace warmset::csi {

// Tells a claim's owner what is wrong with it as soon as it is made or edited, with no pod needed.
// Only the leading replica does this.
class Reviewer {
 public:
  Reviewer(Catalog& catalog, kube::EventRecorder& events, Clock& clock)
      : catalog_(catalog), events_(events), clock_(clock) {}

  // Looks at the claims that have changed since the last call, and now and then at all of them.
  void Review();

 private:
  Catalog& catalog_;
  kube::EventRecorder& events_;
  Clock& clock_;
  std::uint64_t generation_ = 0;
  absl::Time review_all_at_ = absl::InfinitePast();
  std::map<std::string, kube::Claim> reviewed_;  // By uid.
};

}  // namespace warmset::csi
