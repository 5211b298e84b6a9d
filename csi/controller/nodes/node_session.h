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

// Answers one node, for the life of one stream. For one thread at a time.
//
// A node is given a volume's spec, keys and all, only while a pod that is scheduled on it uses the
// claim, or while the plan has it keep a copy. That is checked whenever it would learn something
// new, and likewise it can put Events only on the claims that it was given.
class NodeSession {
 public:
  NodeSession(kube::Api& api, Catalog& catalog, NodeStateTable& board, kube::EventRecorder& events,
              absl::Duration secret_interval, std::string node_name)
      : api_(api),
        catalog_(catalog),
        board_(board),
        events_(events),
        secret_interval_(secret_interval),
        node_name_(std::move(node_name)) {
    board_.Join(node_name_);
  }
  NodeSession(const NodeSession&) = delete;
  ~NodeSession() { board_.Leave(node_name_); }

  // Takes in the node's update, if there is a new one. Returns its orders, if they have changed.
  std::optional<cluster::v1::Orders> Step(std::optional<cluster::v1::NodeUpdate> update);

 private:
  struct Grant {
    std::uint64_t asked_at = 0;
    kube::ObjectRef claim;
    absl::Status refusal;  // What is wrong with the claim or its Secret.
    node::VolumeSpec spec;
    std::vector<std::string> pod_uids;
  };

  absl::StatusOr<Grant> Decide(const std::string& volume_id, std::uint64_t asked_at);
  absl::StatusOr<std::vector<std::string>> PodsUsing(const kube::ObjectRef& claim);
  absl::StatusOr<node::VolumeSpec> SpecOfCopy(const std::string& volume_id);
  void AddCopies(cluster::v1::Orders& orders);
  // All but their passes, which last as long as the stream.
  void AddCircles(cluster::v1::Orders& orders);
  cluster::v1::Orders Plan();

  kube::Api& api_;
  Catalog& catalog_;
  NodeStateTable& board_;
  kube::EventRecorder& events_;
  const absl::Duration secret_interval_;
  const std::string node_name_;

  cluster::v1::NodeUpdate update_;
  std::map<std::string, Grant> grants_;  // The last for each volume that is still wanted.
  std::optional<cluster::v1::Orders> sent_;
};

}  // namespace warmset::csi
