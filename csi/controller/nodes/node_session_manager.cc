#include "csi/controller/nodes/node_session_manager.h"

#include <utility>

#include "csi/common/report.h"

namespace warmset::csi {
namespace {

constexpr int kWorkers = 4;  // Workers mostly wait for the API server.
constexpr absl::Duration kTick = absl::Milliseconds(500);
constexpr int kMaxNotices = 1000;

}  // namespace

NodeSessionManager::NodeSessionManager(kube::Api& api, Catalog& catalog,
                                       NodeStateTable& node_states, kube::EventRecorder& events,
                                       absl::Duration secret_interval)
    : api_(api),
      catalog_(catalog),
      node_states_(node_states),
      events_(events),
      secret_interval_(secret_interval) {
  threads_.emplace_back([this](const std::stop_token& stop) { Tick(stop); });
  for (int i = 0; i < kWorkers; ++i) threads_.emplace_back([this] { Work(); });
}

NodeSessionManager::~NodeSessionManager() {
  const MutexLock lock(mutex_);
  closing_ = true;
  work_.NotifyAll();
}

NodeSessionManager::SessionId NodeSessionManager::Connect(const std::string& node_name, Send send) {
  // Pass half the interval as the maximum age, so that each round finds the Secret that the
  // previous round cached expired.
  auto node_session = std::make_shared<NodeSession>(api_, catalog_, node_states_, events_,
                                                    secret_interval_ / 2, node_name);
  const MutexLock lock(mutex_);
  sessions_[++last_id_] = {node_name, std::move(node_session), std::move(send)};
  return last_id_;
}

void NodeSessionManager::Receive(SessionId id, cluster::v1::NodeUpdate update) {
  ClearMetrics(*update.mutable_report());
  const std::uint64_t sequence = update.sequence();
  update.clear_sequence();
  std::string content = update.SerializeAsString();
  update.set_sequence(sequence);

  const MutexLock lock(mutex_);
  Session& session = sessions_.at(id);
  if (leader_address_ || session.redirected) return Redirect(session);
  // An update with no news would still cost a new plan for the whole cluster.
  if (content == session.last_update && update.notices().empty()) return;
  session.last_update = std::move(content);
  if (session.update && session.update->notices_size() < kMaxNotices) {
    update.mutable_notices()->MergeFrom(session.update->notices());
  }
  session.update = std::move(update);
  MakeDue(id, session);
}

void NodeSessionManager::Disconnect(SessionId id) {
  const MutexLock lock(mutex_);
  sessions_.erase(id);
  std::erase(queue_, id);
}

void NodeSessionManager::Follow(const std::string& address) {
  const MutexLock lock(mutex_);
  if (std::exchange(leader_address_, address)) return;
  for (auto& [id, session] : sessions_) Redirect(session);
}

void NodeSessionManager::Lead() {
  const MutexLock lock(mutex_);
  leader_address_.reset();
}

void NodeSessionManager::Wake(const std::set<std::string>& node_names) {
  if (node_names.empty()) return;
  const MutexLock lock(mutex_);
  for (auto& [id, session] : sessions_) {
    if (node_names.contains(session.node_name)) MakeDue(id, session);
  }
}

// A node closes its stream when it is sent the leader's address. If the node sends another update
// instead, this ends the stream.
void NodeSessionManager::Redirect(Session& session) {
  std::optional<cluster::v1::NodeAssignment> assignment;
  if (!std::exchange(session.redirected, true) && !leader_address_.value_or("").empty()) {
    assignment.emplace().set_leader_address(*leader_address_);
  }
  session.send(std::move(assignment));
}

void NodeSessionManager::MakeDue(SessionId id, Session& session) {
  if (session.redirected || std::exchange(session.due, true) || session.running) return;
  queue_.push_back(id);
  work_.NotifyOne();
}

void NodeSessionManager::Tick(const std::stop_token& stop) {
  Clock& clock = Clock::Real();
  std::uint64_t seen = 0;
  absl::Time next_round = absl::InfinitePast();
  while (clock.SleepFor(kTick, stop)) {
    const std::uint64_t generation = catalog_.generation();
    if (std::exchange(seen, generation) == generation && clock.Now() < next_round) continue;
    next_round = clock.Now() + secret_interval_;
    const MutexLock lock(mutex_);
    for (auto& [id, session] : sessions_) MakeDue(id, session);
  }
}

void NodeSessionManager::Work() {
  while (true) {
    SessionId id = 0;
    std::shared_ptr<NodeSession> node_session;
    std::optional<cluster::v1::NodeUpdate> update;
    {
      const MutexLock lock(mutex_);
      while (queue_.empty() && !closing_) work_.Wait(mutex_);
      if (closing_) return;
      id = queue_.front();
      queue_.pop_front();
      Session& session = sessions_.at(id);
      session.due = false;
      session.running = true;
      node_session = session.node_session;
      update.swap(session.update);
    }
    std::optional<cluster::v1::NodeAssignment> assignment = node_session->Step(std::move(update));

    const MutexLock lock(mutex_);
    const auto found = sessions_.find(id);
    if (found == sessions_.end()) continue;
    Session& session = found->second;
    if (assignment && !session.redirected) session.send(std::move(assignment));
    session.running = false;
    if (std::exchange(session.due, false)) MakeDue(id, session);
  }
}

}  // namespace warmset::csi
