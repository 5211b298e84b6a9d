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

// The nodes that are connected to this replica. A few threads run each node's NodeSession when the
// node has news, when the catalog has, and once every `secret_interval`. Safe to call from many
// threads, and no call waits for the API.
class NodeSessionManager {
 public:
  using SessionId = std::uint64_t;
  // With nothing, it is to end the stream. Must not block, nor call the fleet.
  using Send = std::function<void(std::optional<cluster::v1::NodeAssignment>)>;

  NodeSessionManager(kube::Api& api, Catalog& catalog, NodeStateTable& board,
                     kube::EventRecorder& events, absl::Duration secret_interval);
  ~NodeSessionManager();

  // Only the leader serves nodes, so that one replica has all their reports. Any other sends them
  // on to `address`, or away if that is empty. A fleet begins so.
  void Follow(const std::string& address);
  void Lead();

  // The board has new orders for these.
  void Wake(const std::set<std::string>& node_names);

  SessionId Connect(const std::string& node_name, Send send);
  void Receive(SessionId id, cluster::v1::NodeUpdate update);
  // `send` is not called after this.
  void Disconnect(SessionId id);

 private:
  struct Session {
    std::string node_name;
    std::shared_ptr<NodeSession> steward;
    Send send;
    std::optional<cluster::v1::NodeUpdate> update;
    bool due = false;
    bool running = false;
    bool dismissed = false;
  };

  void MakeDue(SessionId id, Session& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dismiss(Session& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Tick(const std::stop_token& stop);
  void Work();

  kube::Api& api_;
  Catalog& catalog_;
  NodeStateTable& board_;
  kube::EventRecorder& events_;
  const absl::Duration secret_interval_;

  Mutex mutex_;
  CondVar work_;
  std::map<SessionId, Session> sessions_ ABSL_GUARDED_BY(mutex_);
  std::deque<SessionId> queue_ ABSL_GUARDED_BY(mutex_);  // Those that are due and not running.
  SessionId last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<std::string> following_ ABSL_GUARDED_BY(mutex_) = "";
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace warmset::csi
