#include "csi/controller/nodes/node_session_manager.h"

#include <utility>

namespace warmset::csi {
namespace {

constexpr int kWorkers = 4;  // They mostly wait for the API.
constexpr absl::Duration kTick = absl::Milliseconds(500);
constexpr int kMaxNotices = 1000;

}  // namespace

NodeSessionManager::NodeSessionManager(kube::Api& api, Catalog& catalog, NodeStateTable& board,
                                       kube::EventRecorder& events, absl::Duration secret_interval)
    : api_(api),
      catalog_(catalog),
      board_(board),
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
  // Half the interval, so that each round finds the last one's reading too old.
  auto steward = std::make_shared<NodeSession>(api_, catalog_, board_, events_,
                                               secret_interval_ / 2, node_name);
  const MutexLock lock(mutex_);
  sessions_[++last_id_] = {node_name, std::move(steward), std::move(send)};
  return last_id_;
}

void NodeSessionManager::Receive(SessionId id, cluster::v1::NodeUpdate update) {
  const MutexLock lock(mutex_);
  Session& session = sessions_.at(id);
  if (following_ || session.dismissed) return Dismiss(session);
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
  if (std::exchange(following_, address)) return;
  for (auto& [id, session] : sessions_) Dismiss(session);
}

void NodeSessionManager::Lead() {
  const MutexLock lock(mutex_);
  following_.reset();
}

void NodeSessionManager::Wake(const std::set<std::string>& node_names) {
  if (node_names.empty()) return;
  const MutexLock lock(mutex_);
  for (auto& [id, session] : sessions_) {
    if (node_names.contains(session.node_name)) MakeDue(id, session);
  }
}

// A node hangs up when it is given an address. One that calls on is hung up on.
void NodeSessionManager::Dismiss(Session& session) {
  std::optional<cluster::v1::NodeAssignment> orders;
  if (!std::exchange(session.dismissed, true) && !following_.value_or("").empty()) {
    orders.emplace().set_leader_address(*following_);
  }
  session.send(std::move(orders));
}

void NodeSessionManager::MakeDue(SessionId id, Session& session) {
  if (session.dismissed || std::exchange(session.due, true) || session.running) return;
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
    std::shared_ptr<NodeSession> steward;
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
      steward = session.steward;
      update.swap(session.update);
    }
    std::optional<cluster::v1::NodeAssignment> orders = steward->Step(std::move(update));

    const MutexLock lock(mutex_);
    const auto found = sessions_.find(id);
    if (found == sessions_.end()) continue;
    Session& session = found->second;
    if (orders && !session.dismissed) session.send(std::move(orders));
    session.running = false;
    if (std::exchange(session.due, false)) MakeDue(id, session);
  }
}

}  // namespace warmset::csi
