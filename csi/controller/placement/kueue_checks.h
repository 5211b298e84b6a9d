#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "csi/controller/placement/plan.h"
#include "csi/kube/informer.h"
#include "csi/kube/kueue.h"

namespace warmset::csi {

// Answers Kueue's admission checks, so that a job holds no quota while its data is loading.
//
// Kueue asks only once it has reserved a workload's quota. So the check is never left pending:
// while the data is loading, the answer is to retry, and Kueue then gives the quota to other
// workloads. Not thread-safe.
class KueueChecks {
 public:
  static constexpr absl::Duration kRetryAfter = absl::Seconds(15);

  explicit KueueChecks(kube::Api& api) : api_(api), checks_(api), workloads_(api) {}

  std::uint64_t generation() const { return checks_.generation() + workloads_.generation(); }

  // A gated pod for each pod set of the workloads that wait for warmset's check, by ObjectRef::Key.
  // The plan then loads their data as it would for real pods.
  std::map<std::string, kube::Pod> QueuedPods() const;

  // `snapshot` must have the QueuedPods. Returns whether anything needed an answer.
  absl::StatusOr<bool> Answer(const ClusterSnapshot& snapshot, const Plan& plan, absl::Time now);

 private:
  std::set<std::string> OurChecks() const;

  kube::Api& api_;
  kube::Informer<kube::AdmissionCheck> checks_;
  kube::Informer<kube::Workload> workloads_;
};

}  // namespace warmset::csi
