#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "csi/controller/placement/node_state_table.h"
#include "csi/controller/provision/catalog.h"
#include "proto/cluster.pb.h"

namespace warmset::csi {

// Computes one node's assignments, for the life of one stream. Use from one thread at a time.
//
// A node gets a volume's spec, which includes credentials, only while a pod that is scheduled on
// the node uses the claim, or while the plan assigns the node a copy. The session checks this
// whenever the node would receive new information. A finished pod counts only while it is being
// deleted and the node reports unsent files, which hold up that deletion. A report of unsent files
// is never enough by itself, because a compromised node can report anything.
//
// A node can cause Events only on the claims that it was granted. The exceptions are the Events for
// unsent and set-aside files, since those files outlast the pods that wrote them.
class NodeSession {
 public:
  NodeSession(kube::Api& api, Catalog& catalog, NodeStateTable& node_states,
              kube::EventRecorder& events, absl::Duration secret_interval, std::string node_name)
      : api_(api),
        catalog_(catalog),
        node_states_(node_states),
        events_(events),
        secret_interval_(secret_interval),
        node_name_(std::move(node_name)) {
    node_states_.StreamOpened(node_name_);
    // What changed between two streams must cause Events too.
    if (const auto last = node_states_.LastReport(node_name_)) *update_.mutable_report() = *last;
  }
  NodeSession(const NodeSession&) = delete;
  ~NodeSession() { node_states_.StreamClosed(node_name_); }

  // Processes the node's update, if there is one. Returns the node's assignment if it has changed.
  std::optional<cluster::v1::NodeAssignment> Step(std::optional<cluster::v1::NodeUpdate> update);

 private:
  struct Grant {
    std::uint64_t asked_at = 0;
    kube::Claim claim;
    absl::Status refusal;  // What is wrong with the claim or its Secret.
    node::VolumeSpec spec;
    std::vector<std::string> pod_uids;
  };

  absl::StatusOr<Grant> Decide(const std::string& volume_id, std::uint64_t asked_at);
  // Finds an inline volume among the node's pods, by its own id or by kubelet's.
  absl::StatusOr<kube::Claim> FindInline(const std::string& id);
  absl::StatusOr<std::vector<std::string>> PodsUsing(const kube::Claim& claim);
  absl::StatusOr<node::VolumeSpec> SpecOfCopy(const std::string& volume_id);
  void AddCopies(cluster::v1::NodeAssignment& assignment);
  // Leaves out the peer tokens. The stream adds those, because they last as long as it does.
  void AddPeerGroups(cluster::v1::NodeAssignment& assignment);
  cluster::v1::NodeAssignment BuildAssignment();
  void RecordWriteEvents();

  kube::Api& api_;
  Catalog& catalog_;
  NodeStateTable& node_states_;
  kube::EventRecorder& events_;
  const absl::Duration secret_interval_;
  const std::string node_name_;

  cluster::v1::NodeUpdate update_;
  std::map<std::string, Grant> grants_;  // The latest for each volume that is still wanted.
  std::optional<cluster::v1::NodeAssignment> sent_;
};

}  // namespace warmset::csi
