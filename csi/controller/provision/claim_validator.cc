#include "csi/controller/provision/claim_validator.h"

#include <utility>

namespace warmset::csi {
namespace {

bool IsReadOnly(const absl::StatusOr<Dataset>& dataset) {
  return dataset.ok() && dataset->read_only();
}

}  // namespace

void ClaimValidator::Step() {
  const bool all = clock_.Now() >= validate_all_at_;
  const std::uint64_t generation = catalog_.generation();
  if (std::exchange(generation_, generation) == generation && !all) return;

  std::map<std::string, kube::Claim> validated;
  for (kube::Claim& claim : catalog_.Claims()) {
    if (claim.deleting) continue;
    const auto before = validated_.find(claim.ref.uid);
    if (before == validated_.end() && claim.asks_to_write && IsReadOnly(catalog_.Resolve(claim))) {
      events_.Record(
          claim.ref,
          {"ReadOnly",
           "the claim asks to write, but its origin is not writable, so it "
           "is mounted read-only; ask for ReadOnlyMany, or have the origin marked writable"});
    }
    if (all || before == validated_.end() || before->second.options != claim.options) {
      // The catalog records any error as an Event.
      catalog_.CredentialsOf(claim, absl::Seconds(1)).IgnoreError();
    }
    validated[claim.ref.uid] = std::move(claim);
  }
  validated_ = std::move(validated);
  if (all) validate_all_at_ = clock_.Now() + kube::EventRecorder::kRepeatAfter;
}

}  // namespace warmset::csi
