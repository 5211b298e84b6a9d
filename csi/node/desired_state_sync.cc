#include "csi/node/desired_state_sync.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "base/status_proto.h"
#include "base/text.h"
#include "csi/common/report.h"

namespace warmset::csi {
namespace {

using google::protobuf::util::MessageDifferencer;

// The timeout is long because a pod starts as soon as a wait succeeds, whereas after a failure it
// must also sit out kubelet's backoff.
constexpr absl::Duration kTimeout = absl::Seconds(60);
constexpr absl::Duration kCancelPollInterval = absl::Milliseconds(100);
constexpr int kMaxNotices = 100;

// A disk's capacity changes whenever another process writes to the disk, even a log line. Keep the
// last value for a change under 0.5%, so that it does not trigger an update.
void IgnoreSmallCapacityChanges(const node::NodeReport& last, node::NodeReport& next) {
  constexpr std::uint64_t kNoiseDivisor = 200;
  for (int i = 0; i < std::min(last.disks_size(), next.disks_size()); ++i) {
    const std::uint64_t previous = last.disks(i).capacity_bytes();
    const std::uint64_t now = next.disks(i).capacity_bytes();
    if (std::max(previous, now) - std::min(previous, now) < previous / kNoiseDivisor) {
      next.mutable_disks(i)->set_capacity_bytes(previous);
    }
  }
}

// The unsent bytes change with every write to an open file. Keep the last value until it has
// doubled or the unsent files change, so that a growing log does not trigger an update.
void IgnoreGrowthOfUnsentFiles(const node::NodeReport& last, node::VolumeReport& next) {
  for (const node::VolumeReport& previous : last.volumes()) {
    if (previous.id() == next.id() && previous.unsent_files() == next.unsent_files() &&
        previous.stalled_files() == next.stalled_files() &&
        previous.unsent_since_unix_seconds() == next.unsent_since_unix_seconds() &&
        next.unsent_bytes() > previous.unsent_bytes() &&
        next.unsent_bytes() / 2 < previous.unsent_bytes()) {
      next.set_unsent_bytes(previous.unsent_bytes());
    }
  }
}

// A report that was made while a volume was mounted for writing may predate its last writes.
bool MayHaveUnsentFiles(const node::VolumeReport& volume) {
  return volume.unsent_files() > 0 || (volume.writable() && volume.mounted());
}

}  // namespace

DesiredStateSync::DesiredStateSync(fuse::Holder& holder) : holder_(holder) {
  // Until the sidecar has reported, report the caches that the previous plugin process retained.
  const node::DesiredState desired = holder.GetView().desired;
  for (const std::string& id : desired.retained_ids()) {
    update_.mutable_report()->add_idle()->set_id(id);
  }
  update_.set_sequence(1);
  UpdateWanted();
}

std::uint64_t DesiredStateSync::Changed() {
  update_.set_sequence(update_.sequence() + 1);
  changed_.NotifyAll();
  return update_.sequence();
}

bool DesiredStateSync::HasSpec(const std::string& volume_id) const {
  return std::ranges::any_of(holder_.GetView().desired.volumes(),
                             [&](const node::VolumeSpec& spec) { return spec.id() == volume_id; });
}

absl::Status DesiredStateSync::Refusal(const std::string& volume_id) const {
  const auto found = replies_.find(volume_id);
  if (found == replies_.end()) return absl::OkStatus();
  return StatusFromProto(found->second.refusal());
}

absl::Status DesiredStateSync::RequestSpec(const std::string& volume_id, const Call& call) {
  // Wait for the sidecar's first report. After a boot, assignments that were not based on a report
  // would retain none of the node's caches.
  while (!reported_ && !HasSpec(volume_id)) {
    if (call.Expired()) {
      return Error(Code::kUnavailable, Reason::kNoSidecar,
                   "warmset's cache sidecar is not running on this node");
    }
    changed_.WaitFor(mutex_, kCancelPollInterval);
  }
  const bool refused = !Refusal(volume_id).ok();
  if (refused || !update_.wanted().contains(volume_id)) {
    (*update_.mutable_wanted())[volume_id] = Changed();
  }
  if (!refused && HasSpec(volume_id)) return absl::OkStatus();

  const std::uint64_t asked_at = update_.wanted().at(volume_id);
  while (replies_[volume_id].asked_at() < asked_at) {
    if (HasSpec(volume_id) && !connection_status_.ok()) return absl::OkStatus();
    if (call.Expired()) {
      return Error(Code::kUnavailable, Reason::kControllerDown,
                   "warmset's controller has not answered{}{}", connection_status_.ok() ? "" : ": ",
                   Message(connection_status_));
    }
    changed_.WaitFor(mutex_, kCancelPollInterval);
  }
  const absl::Status refusal = Refusal(volume_id);
  // Unavailable means a problem in the controller, not in the claim.
  return refusal.code() == Code::kUnavailable && HasSpec(volume_id) ? absl::OkStatus() : refusal;
}

absl::StatusOr<DesiredStateSync::Hold> DesiredStateSync::Acquire(const std::string& volume_id,
                                                                 const Call& call) {
  // Construct the Hold before locking, since its destructor takes the lock.
  Hold hold{.release = {nullptr, [this, volume_id](void*) { Release(volume_id); }}};
  const MutexLock lock(mutex_);
  holds_.insert(volume_id);
  RETURN_IF_ERROR(RequestSpec(volume_id, call.Within(kTimeout)));
  const node::DesiredState desired = holder_.GetView().desired;
  hold.revision = desired.revision();
  const auto spec = std::ranges::find(desired.volumes(), volume_id, &node::VolumeSpec::id);
  if (spec != desired.volumes().end()) hold.claim_namespace = spec->claim_namespace();
  const auto& pod_uids = replies_[volume_id].pod_uids();
  hold.pod_uids = {pod_uids.begin(), pod_uids.end()};
  hold.shared_id = replies_[volume_id].shared_id();
  return hold;
}

std::uint64_t DesiredStateSync::SetMountGroup(const std::string& volume_id,
                                              const std::string& group) {
  const MutexLock lock(mutex_);
  node::DesiredState desired = holder_.GetView().desired;
  const auto spec = std::ranges::find(*desired.mutable_volumes(), volume_id, &node::VolumeSpec::id);
  if (spec == desired.mutable_volumes()->end() || spec->mount_group() == group)
    return desired.revision();
  spec->set_mount_group(group);
  return holder_.SetDesired(std::move(desired));
}

void DesiredStateSync::Release(const std::string& volume_id) {
  {
    const MutexLock lock(mutex_);
    holds_.erase(holds_.find(volume_id));
  }
  UpdateWanted();
}

void DesiredStateSync::UpdateWanted() {
  const MutexLock lock(mutex_);
  std::set<std::string> needed(holds_.begin(), holds_.end());
  auto& wanted = *update_.mutable_wanted();
  std::set<std::string> in_use;
  const fuse::Holder::View view = holder_.GetView();
  for (const auto& connection : view.connections) in_use.insert(connection->volume_id);
  for (const auto* volumes : {&update_.report().volumes(), &update_.report().idle()}) {
    for (const node::VolumeReport& volume : *volumes) {
      if (MayHaveUnsentFiles(volume)) in_use.insert(volume.id());
    }
  }
  // Until the first report, a restarted plugin cannot tell which volumes have unsent files.
  for (const node::VolumeSpec& spec : view.desired.volumes()) {
    if (!reported_ && spec.asks_to_write()) in_use.insert(spec.id());
  }
  for (const std::string& id : in_use) {
    needed.insert(id);
    if (!wanted.contains(id)) wanted[id] = Changed();
  }
  for (auto at = wanted.begin(); at != wanted.end();) {
    if (needed.contains(at->first)) {
      ++at;
    } else {
      at = wanted.erase(at);
      Changed();
    }
  }
  std::erase_if(replies_, [&](const auto& reply) { return !needed.contains(reply.first); });
}

DesiredStateSync::Usage DesiredStateSync::UsageOf(const std::string& volume_id) {
  const MutexLock lock(mutex_);
  Usage usage{.report_is_current = update_.report_is_current()};
  const node::DesiredState desired = holder_.GetView().desired;
  for (const node::VolumeSpec& spec : desired.volumes()) {
    if (spec.id() == volume_id) usage.budget_bytes = spec.budget_bytes();
  }
  for (const node::VolumeReport& volume : update_.report().volumes()) {
    if (volume.id() == volume_id) usage.report = volume;
  }
  return usage;
}

node::VolumeReport DesiredStateSync::LastReportOf(const std::string& volume_id) {
  const MutexLock lock(mutex_);
  for (const auto* volumes : {&update_.report().volumes(), &update_.report().idle()}) {
    for (const node::VolumeReport& volume : *volumes) {
      if (volume.id() == volume_id) return volume;
    }
  }
  return {};
}

void DesiredStateSync::SetReport(node::NodeReport report) {
  const MutexLock lock(mutex_);
  reported_ = true;
  IgnoreSmallCapacityChanges(update_.report(), report);
  ClearMetrics(report);
  for (node::VolumeReport& volume : *report.mutable_volumes())
    IgnoreGrowthOfUnsentFiles(update_.report(), volume);
  if (update_.report_is_current() && MessageDifferencer::Equals(report, update_.report())) return;
  *update_.mutable_report() = std::move(report);
  update_.set_report_is_current(true);
  Changed();
}

void DesiredStateSync::MarkReportStale() {
  const MutexLock lock(mutex_);
  if (!update_.report_is_current()) return;
  update_.set_report_is_current(false);
  Changed();
}

void DesiredStateSync::AddNotice(const std::string& volume_id, cluster::v1::Notice::Kind kind,
                                 std::string_view message, Reason reason) {
  const MutexLock lock(mutex_);
  if (update_.notices_size() >= kMaxNotices) update_.mutable_notices()->DeleteSubrange(0, 1);
  cluster::v1::Notice& notice = *update_.add_notices();
  notice.set_volume_id(volume_id);
  notice.set_kind(kind);
  notice.set_message(Printable(message));
  notice.set_reason(ReasonName(reason));
  Changed();
}

std::optional<cluster::v1::NodeUpdate> DesiredStateSync::NextUpdate(std::uint64_t sent,
                                                                    absl::Duration timeout) {
  const MutexLock lock(mutex_);
  if (update_.sequence() <= sent) changed_.WaitFor(mutex_, timeout);
  if (update_.sequence() <= sent) return std::nullopt;
  std::optional update = update_;
  update_.clear_notices();
  return update;
}

void DesiredStateSync::ApplyAssignment(const cluster::v1::NodeAssignment& assignment,
                                       const node::Identity& identity) {
  UpdateWanted();  // The holder may have learned of a new mount.
  const MutexLock lock(mutex_);
  const node::DesiredState desired = holder_.GetView().desired;
  std::map<std::string, node::VolumeSpec> specs;
  for (const node::VolumeSpec& spec : desired.volumes()) {
    if (update_.wanted().contains(spec.id()) || (assignment.unplanned() && spec.has_warm())) {
      specs[spec.id()] = spec;
    }
  }
  for (node::VolumeSpec spec : assignment.volumes()) {
    node::VolumeSpec& old = specs[spec.id()];
    spec.set_mount_group(old.mount_group());
    if (assignment.unplanned() && old.has_warm()) *spec.mutable_warm() = old.warm();
    if (assignment.unplanned() && old.circle().members_size() > spec.circle().members_size()) {
      if (!spec.has_circle()) *spec.mutable_circle() = old.circle();
      *spec.mutable_circle()->mutable_members() = old.circle().members();
    }
    old = std::move(spec);
  }

  node::DesiredState next;
  next.set_revision(desired.revision());
  for (const auto& [id, spec] : specs) {
    node::VolumeSpec& kept = *next.add_volumes() = spec;
    const auto reply = assignment.answers().find(id);
    if (reply != assignment.answers().end() && !reply->second.keys().empty()) {
      *kept.mutable_keys() = reply->second.keys();
    }
  }
  *next.mutable_retained_ids() = assignment.retained_ids();
  *next.mutable_evictions() = assignment.evictions();
  if (desired.revision() > 0 || reported_) *next.mutable_identity() = identity;
  // The sidecar erases nothing until it has a desired state. Once the sidecar has reported its
  // caches, publish the first state even if it is empty.
  if ((desired.revision() == 0 && reported_) || !MessageDifferencer::Equals(next, desired)) {
    holder_.SetDesired(std::move(next));
  }
  replies_ = {assignment.answers().begin(), assignment.answers().end()};
  connection_status_ = absl::OkStatus();
  changed_.NotifyAll();
}

DesiredStateSync::Links DesiredStateSync::GetLinks() {
  const MutexLock lock(mutex_);
  return {.controller = connection_status_.ok(), .sidecar = update_.report_is_current()};
}

void DesiredStateSync::SetConnectionError(const absl::Status& cause) {
  const MutexLock lock(mutex_);
  connection_status_ = cause;
  changed_.NotifyAll();
}

}  // namespace warmset::csi
