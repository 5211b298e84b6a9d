#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "csi/controller/placement/plan.h"
#include "csi/kube/edits.h"

namespace warmset::csi {

// What one replica does during one term as the leader: it plans copies, and brings the labels of
// nodes, the status of claims and the gates of pods into line with the facts. It writes only what
// differs, and starts from nothing but the API and the nodes' reports. For one thread.
class Leader {
 public:
  // The longest that a new leader waits for the nodes to call, before it plans without them.
  static constexpr absl::Duration kRollCall = absl::Seconds(15);

  struct Options {
    absl::Duration node_grace;
    std::function<void(const std::set<std::string>& nodes)> on_new_orders;
  };

  Leader(kube::Api& api, Catalog& catalog, NodeStateTable& board, kube::EventRecorder& events,
         Clock& clock, Options options);
  ~Leader();

  // Call it a few times a second. It costs nothing while nothing changes.
  void Step();

 private:
  // Our last write to an object.
  struct Write {
    absl::Time at = absl::InfinitePast();
    std::string over_version;  // While a mirror shows this version, it has yet to see the write.
  };

  bool AllPresent(const ClusterSnapshot& survey) const;
  absl::Status MarkNodes(const ClusterSnapshot& survey);
  // Returns the claims whose state is not written yet.
  absl::StatusOr<std::set<const ClaimState*>> AnnotateClaims(const ClusterSnapshot& survey);
  absl::Status LiftGates(const ClusterSnapshot& survey, const std::set<const ClaimState*>& behind);
  absl::Status Act(const ClusterSnapshot& survey);

  kube::Api& api_;
  Catalog& catalog_;
  NodeStateTable& board_;
  kube::EventRecorder& events_;
  Clock& clock_;
  const Options options_;
  const absl::Time began_ = clock_.Now();
  kube::Informer<kube::Pod> pending_pods_;

  bool planned_ = false;
  Plan plan_;
  std::uint64_t generation_ = 0;
  absl::Time next_look_ = absl::InfinitePast();
  std::map<std::string, Write> writes_;  // By the claim's uid.
};

}  // namespace warmset::csi
