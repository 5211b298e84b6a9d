#include "fuse/mount/holder.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <set>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"

namespace warmset::fuse {
namespace {

constexpr std::uint32_t kHandoverVersion = 1;
constexpr absl::Duration kPeerScanInterval = absl::Milliseconds(100);

// A holder that is frozen must not keep a new one from starting.
constexpr absl::Duration kJoinTimeout = absl::Seconds(5);

absl::Status SendConnection(const Channel& channel, const Connection& connection) {
  handover::Update update;
  update.set_version(kHandoverVersion);
  update.mutable_connection()->set_id(connection.id);
  update.mutable_connection()->set_volume_id(connection.volume_id);
  update.mutable_connection()->set_device(connection.mount_device);
  return channel.Send(update, std::array{connection.device.get(), connection.journal.get()});
}

absl::Status SendSummary(const Channel& channel, handover::Summary summary) {
  handover::Update update;
  update.set_version(kHandoverVersion);
  *update.mutable_summary() = std::move(summary);
  return channel.Send(update);
}

bool HoldsAll(const handover::Summary& peer, const Holder::View& ours) {
  const std::set<std::string_view> held(peer.connection_ids().begin(), peer.connection_ids().end());
  return peer.desired().revision() >= ours.desired.revision() &&
         std::ranges::all_of(ours.connections, [&](auto& one) { return held.contains(one->id); });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Holder>> Holder::Join(const std::string& directory, Role role) {
  std::unique_ptr<Holder> holder(new Holder(directory, role));
  if (directory.empty()) return holder;
  Holder* const self = holder.get();

  // Listen before the final name appears. Otherwise a peer could mistake the socket for a dead
  // holder's, and remove it.
  RETURN_IF_ERROR(MakeDirectories(directory));
  const std::string path = directory + "/" + self->name_;
  const std::string temporary = path + ".new";
  ASSIGN_OR_RETURN(self->listener_, Listen(temporary));
  if (rename(temporary.c_str(), path.c_str()) != 0) return ErrnoError("rename {}", temporary);

  self->FindPeers();
  self->threads_.Spawn([self](const std::stop_token& stop) {
    while (std::optional<Channel> accepted = Accept(self->listener_, stop)) {
      const auto channel = std::make_shared<Channel>(*std::move(accepted));
      const absl::StatusOr<uid_t> user = channel->PeerUser();
      if (!user.ok() || *user != geteuid()) continue;
      self->threads_.Spawn([=](const std::stop_token& stop) { self->SendUpdates(*channel, stop); });
    }
  });
  self->threads_.Spawn([self](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kPeerScanInterval, stop)) {
      self->FindPeers();
      self->DropEnded();
    }
  });

  const absl::Time deadline = Clock::Real().Now() + kJoinTimeout;
  const MutexLock lock(self->mutex_);
  while (!std::ranges::all_of(self->peers_, [](auto& peer) { return peer.second.has_value(); }) &&
         self->changed_.WaitFor(self->mutex_, deadline - Clock::Real().Now())) {
  }
  return holder;
}

Holder::~Holder() {
  if (listener_.valid()) unlink((directory_ + "/" + name_).c_str());
}

void Holder::Add(std::shared_ptr<const Connection> connection) {
  const MutexLock lock(mutex_);
  const std::string id = connection->id;
  connections_.emplace(id, std::move(connection));
  Changed();
}

std::uint64_t Holder::SetDesired(node::DesiredState desired) {
  // Using the node's uptime orders our revisions after those of any earlier holder, even one that
  // we never heard from.
  timespec uptime{};
  clock_gettime(CLOCK_BOOTTIME, &uptime);
  const std::uint64_t now = absl::ToInt64Nanoseconds(absl::DurationFromTimespec(uptime));

  const MutexLock lock(mutex_);
  desired.set_revision(std::max(now, desired_.revision() + 1));
  desired_ = std::move(desired);
  Changed();
  return desired_.revision();
}

void Holder::AnnounceLeaving() {
  const MutexLock lock(mutex_);
  leaving_ = true;
  Changed();
}

void Holder::SetServing(bool serving) {
  const MutexLock lock(mutex_);
  if (std::exchange(serving_, serving) != serving) Changed();
}

Holder::View Holder::GetView() const {
  const MutexLock lock(mutex_);
  View view{.desired = desired_, .served = serving_};
  for (const auto& [id, connection] : connections_) {
    if (connection->Alive()) view.connections.push_back(connection);
  }
  for (const auto& [name, peer] : peers_) {
    if (!peer) continue;
    const bool holds_all = HoldsAll(*peer, view);
    view.served |= peer->serving();
    view.held_by_peer |= holds_all;
    view.held_by_sidecar |= holds_all && peer->can_serve() && !peer->leaving();
  }
  return view;
}

void Holder::SendUpdates(const Channel& channel, const std::stop_token& stop) {
  const std::stop_callback hang_up(stop, [&] {
    channel.Shutdown();
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  });
  std::optional<std::uint64_t> sent_changes;
  std::set<std::string> sent;
  while (!channel.Closed()) {
    std::vector<std::shared_ptr<const Connection>> unsent;
    handover::Summary summary;
    {
      const MutexLock lock(mutex_);
      if (sent_changes == changes_) {
        if (!stop.stop_requested()) changed_.WaitFor(mutex_, absl::Seconds(1));
        continue;
      }
      sent_changes = changes_;
      summary = Summarize();
      for (const auto& [id, connection] : connections_) {
        if (!sent.contains(id)) unsent.push_back(connection);
      }
    }
    sent = {summary.connection_ids().begin(), summary.connection_ids().end()};
    for (const auto& connection : unsent) {
      if (!SendConnection(channel, *connection).ok()) return;
    }
    if (!SendSummary(channel, std::move(summary)).ok()) return;
  }
}

void Holder::FindPeers() {
  for (const std::string& peer : ListDirectory(directory_).value_or(std::vector<std::string>())) {
    if (!peer.ends_with(".holder") || peer == name_) continue;
    const std::string path = directory_ + "/" + peer;
    const MutexLock lock(mutex_);
    if (peers_.contains(peer)) continue;
    absl::StatusOr<Channel> connected = Channel::Connect(path);
    if (absl::IsNotFound(connected.status())) unlink(path.c_str());  // Its holder was killed.
    if (!connected.ok()) continue;

    peers_[peer] = std::nullopt;
    const auto channel = std::make_shared<Channel>(*std::move(connected));
    threads_.Spawn(
        [=, this](const std::stop_token& stop) { ReceiveUpdates(peer, *channel, stop); });
  }
}

void Holder::ReceiveUpdates(const std::string& peer, const Channel& channel,
                            const std::stop_token& stop) {
  const std::stop_callback hang_up(stop, [&] { channel.Shutdown(); });
  absl::StatusOr<HolderUpdate> received;
  while ((received = ReceiveHolderUpdate(channel)).ok()) {
    const MutexLock lock(mutex_);
    bool learned = false;
    for (const auto& connection : received->new_connections) {
      learned |= connection->Alive() && connections_.emplace(connection->id, connection).second;
    }
    if (received->summary.desired().revision() > desired_.revision()) {
      desired_ = received->summary.desired();
      learned = true;
    }
    peers_[peer] = std::move(received->summary);
    if (learned) ++changes_;
    changed_.NotifyAll();
  }
  if (IsNewerFormat(received.status())) {
    LogWarning("{}", Message(received.status()));
    Clock::Real().SleepFor(absl::Minutes(1), stop);
  }
  const MutexLock lock(mutex_);
  peers_.erase(peer);
  changed_.NotifyAll();
}

void Holder::DropEnded() {
  const MutexLock lock(mutex_);
  if (std::erase_if(connections_, [](auto& one) { return !one.second->Alive(); }) > 0) Changed();
}

void Holder::Changed() {
  ++changes_;
  changed_.NotifyAll();
}

handover::Summary Holder::Summarize() const {
  handover::Summary summary;
  for (const auto& [id, connection] : connections_) summary.add_connection_ids(id);
  *summary.mutable_desired() = desired_;
  summary.set_can_serve(role_ == Role::kSidecar);
  summary.set_serving(serving_);
  summary.set_leaving(leaving_);
  return summary;
}

absl::StatusOr<HolderUpdate> ReceiveHolderUpdate(const Channel& channel) {
  HolderUpdate received;
  while (true) {
    std::vector<Fd> fds;
    ASSIGN_OR_RETURN(auto update,
                     channel.Receive<handover::Update>(absl::InfiniteDuration(), &fds));
    if (update.version() > kHandoverVersion) {
      return Error(Code::kFailedPrecondition, Reason::kNewerFormat,
                   "cannot take over from a holder that uses handover version {}; this release "
                   "supports up to {}",
                   update.version(), kHandoverVersion);
    }
    if (update.has_summary()) {
      received.summary = std::move(*update.mutable_summary());
      return received;
    }
    if (!update.has_connection()) continue;
    if (fds.size() < 2) return Error(Code::kUnavailable, "a connection came without descriptors");
    received.new_connections.push_back(
        std::make_shared<Connection>(Connection{.id = update.connection().id(),
                                                .volume_id = update.connection().volume_id(),
                                                .mount_device = update.connection().device(),
                                                .device = std::move(fds[0]),
                                                .journal = std::move(fds[1])}));
  }
}

std::string ControlAddress(const std::string& directory) { return directory + "/control.sock"; }

}  // namespace warmset::fuse
