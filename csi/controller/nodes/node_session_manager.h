#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "csi/controller/nodes/node_session.h"

namespace warmset::csi {

// The sessions of the nodes that are connected to this replica. A few threads step a node's
// NodeSession when the node sends an update, when the catalog changes, and once every
// `secret_interval`. Thread-safe, and no call waits for the API server.
class NodeSessionManager {
 public:
  using SessionId = std::uint64_t;
  // Sends an assignment to the node or, given nullopt, ends the stream. Must not block, or call the
  // NodeSessionManager.
  using Send = std::function<void(std::optional<cluster::v1::NodeAssignment>)>;

  NodeSessionManager(kube::Api& api, Catalog& catalog, NodeStateTable& node_states,
                     kube::EventRecorder& events, absl::Duration secret_interval);
  ~NodeSessionManager();

  // Only the leader serves nodes, so that one replica has all their reports. A follower redirects
  // nodes to `address`, or disconnects them if `address` is empty. A new manager is a follower with
  // an empty address.
  void Follow(const std::string& address);
  void Lead();

  // Call this when the NodeStateTable has new orders for these nodes.
  void Wake(const std::set<std::string>& node_names);

  SessionId Connect(const std::string& node_name, Send send);
  void Receive(SessionId id, cluster::v1::NodeUpdate update);
  // `send` is not called after this.
  void Disconnect(SessionId id);

 private:
  struct Session {
    std::string node_name;
    std::shared_ptr<NodeSession> node_session;
    Send send;
    std::optional<cluster::v1::NodeUpdate> update;
    std::string last_update;  // Serialized, without its sequence number.
    bool due = false;
    bool running = false;
    bool redirected = false;
  };

  void MakeDue(SessionId id, Session& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Redirect(Session& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Tick(const std::stop_token& stop);
  void Work();

  kube::Api& api_;
  Catalog& catalog_;
  NodeStateTable& node_states_;
  kube::EventRecorder& events_;
  const absl::Duration secret_interval_;

  Mutex mutex_;
  CondVar work_;
  std::map<SessionId, Session> sessions_ ABSL_GUARDED_BY(mutex_);
  // The sessions that are due and not running.
  std::deque<SessionId> queue_ ABSL_GUARDED_BY(mutex_);
  SessionId last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // Nullopt while this replica is the leader. Empty while the leader is unknown.
  std::optional<std::string> leader_address_ ABSL_GUARDED_BY(mutex_) = "";
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace warmset::csi
