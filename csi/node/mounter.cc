#include "csi/node/mounter.h"

#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/log.h"
#include "fuse/mount/control.h"
#include "fuse/mount/mount_table.h"

namespace warmset::csi {
namespace {

using cluster::v1::Notice;
using Usage = spec::NodeGetVolumeStatsResponse::Usage;

constexpr char kPodUidKey[] = "csi.storage.k8s.io/pod.uid";
constexpr char kPodNamespaceKey[] = "csi.storage.k8s.io/pod.namespace";
constexpr char kEphemeralKey[] = "csi.storage.k8s.io/ephemeral";
constexpr absl::Duration kServerTimeout = absl::Seconds(60);
constexpr absl::Duration kHandoverTimeout = absl::Seconds(10);
// How long a dead or frozen server may delay an unmount, if no file is known to be unsent.
constexpr absl::Duration kQuickSyncTimeout = absl::Seconds(3);
// Less than kServerTimeout, so that the server's reply, which names the files, arrives in time.
constexpr std::uint32_t kSyncRetrySeconds = 30;

absl::Status CheckNotExpired(const Call& call) {
  // Kubelet may already have moved on to unmounting, and would never learn of a later mount.
  if (call.Expired()) return Error(Code::kDeadlineExceeded, "the call ran out of time");
  return absl::OkStatus();
}

absl::Status RemoveTarget(const std::string& path) {
  RETURN_IF_ERROR(fuse::Unmount(path));
  if (rmdir(path.c_str()) != 0 && errno != ENOENT) return ErrnoError("remove {}", path);
  return absl::OkStatus();
}

// Ignores the access mode. Kubelet passes only a claim's first mode, so a read-only mode does not
// prove that the claim is read-only.
bool IsReadOnly(const spec::NodePublishVolumeRequest& request) {
  const auto& flags = request.volume_capability().mount().mount_flags();
  return request.readonly() || std::ranges::count(flags, "ro") > 0;
}

// The id of the volume that kubelet knows as `id`. For an inline volume the two differ.
absl::StatusOr<std::string> VolumeIdAt(const std::string& path, const std::string& id) {
  ASSIGN_OR_RETURN(const std::optional<fuse::MountEntry> mount, fuse::FindMount(path));
  return mount && mount->source.starts_with(kInlineIdPrefix) ? mount->source : id;
}

Usage UsageIn(Usage::Unit unit, std::uint64_t used, std::uint64_t total) {
  Usage usage;
  usage.set_unit(unit);
  usage.set_used(static_cast<std::int64_t>(used));
  usage.set_total(static_cast<std::int64_t>(total));
  // `used` includes bytes that another claim cached, so it may exceed this claim's budget.
  usage.set_available(std::max<std::int64_t>(usage.total() - usage.used(), 0));
  return usage;
}

}  // namespace

// Held while a volume's mounts change. Never held while waiting for the controller or the origin,
// so that a pod that cannot start does not block the termination of another.
class Mounter::VolumeLock {
 public:
  VolumeLock(Mounter& mounter, const std::string& volume_id)
      : mounter_(mounter), volume_id_(volume_id) {
    const MutexLock lock(mounter_.mutex_);
    while (!mounter_.locked_.insert(volume_id_).second) mounter_.unlocked_.Wait(mounter_.mutex_);
  }
  ~VolumeLock() {
    const MutexLock lock(mounter_.mutex_);
    mounter_.locked_.erase(volume_id_);
    mounter_.unlocked_.NotifyAll();
  }
  VolumeLock(const VolumeLock&) = delete;
  VolumeLock& operator=(const VolumeLock&) = delete;

 private:
  Mounter& mounter_;
  const std::string& volume_id_;
};

// False for a plain directory, and for a dead mount: one whose connection no holder has.
absl::StatusOr<bool> Mounter::IsLive(const std::string& volume_id, const std::string& path) const {
  ASSIGN_OR_RETURN(const std::optional<fuse::MountEntry> mount, fuse::FindMount(path));
  if (!mount) return false;
  for (const auto& connection : holder_.GetView().connections) {
    if (connection->mount_device != mount->device) continue;
    if (connection->volume_id == volume_id) return true;
    return Error(Code::kAlreadyExists, "volume {} is mounted at {}", connection->volume_id, path);
  }
  return false;
}

// Adds the volume to the desired state, and then asks the server whether a pod may start on it.
absl::StatusOr<DesiredStateSync::Hold> Mounter::Prepare(
    const std::string& volume_id, const Call& call, const std::optional<std::string>& mount_group) {
  // No notice for this error: the controller records its own refusals on the claim.
  ASSIGN_OR_RETURN(DesiredStateSync::Hold hold, state_sync_.Acquire(volume_id, call));
  if (mount_group) hold.revision = state_sync_.SetMountGroup(volume_id, *mount_group);
  node::ControlRequest request;
  request.mutable_prepare()->set_volume_id(volume_id);
  request.mutable_prepare()->set_revision(hold.revision);
  const absl::StatusOr<node::ControlReply> reply =
      fuse::CallServer({.address = control_address_,
                        .timeout = call.Left(),
                        .connect_timeout = kServerTimeout,
                        .stop = call.stop},
                       request);
  if (!reply.ok()) {
    if (!call.stop.stop_requested()) {
      state_sync_.AddNotice(volume_id, Notice::MOUNT_FAILED, Message(reply.status()),
                            ReasonOf(reply.status(), Reason::kMountFailed));
    }
    return reply.status();
  }
  if (!reply->warning().empty())
    state_sync_.AddNotice(volume_id, Notice::STALE_LISTING, reply->warning());
  hold.writable = reply->writable();
  hold.scratch_bytes = reply->scratch_bytes();
  return hold;
}

absl::Status Mounter::MountUnlessLive(const std::string& volume_id, const std::string& path,
                                      bool writable, const Call& call,
                                      std::uint64_t scratch_bytes) {
  ASSIGN_OR_RETURN(const bool live, IsLive(volume_id, path));
  if (live) return absl::OkStatus();
  RETURN_IF_ERROR(fuse::Unmount(path));
  ASSIGN_OR_RETURN(auto connection, fuse::Mount({.volume_id = volume_id,
                                                 .source = volume_id,
                                                 .writable = writable,
                                                 .scratch_bytes = scratch_bytes,
                                                 .selinux_context = selinux_context_},
                                                path));
  holder_.Add(std::move(connection));

  // Wait until a sidecar has the descriptor too. Otherwise the mount would die with this process.
  for (const Call wait = call.Within(kHandoverTimeout); !holder_.GetView().held_by_sidecar;) {
    if (wait.Expired()) {
      RETURN_IF_ERROR(fuse::Unmount(path));
      return Error(Code::kUnavailable, Reason::kNoSidecar,
                   "warmset's cache sidecar did not take the mount");
    }
    Clock::Real().SleepFor(absl::Milliseconds(5), wait.stop);
  }
  LogInfo("mounted {}", volume_id);
  return absl::OkStatus();
}

// If Stage's call to Prepare covered this pod, returns the size of its scratch layer, or 0. It does
// so at most once for each pod.
std::optional<std::uint64_t> Mounter::TakePrepared(const std::string& volume_id,
                                                   const std::string& pod_uid) {
  const MutexLock lock(mutex_);
  const auto found = prepared_.find(volume_id);
  if (found == prepared_.end() || found->second.pod_uids.erase(pod_uid) == 0) return std::nullopt;
  return found->second.scratch_bytes;
}

// Also asks the last report, because `path` is not mounted after a reboot or a failed Unstage.
absl::StatusOr<bool> Mounter::TakesWrites(const std::string& volume_id, const std::string& path) {
  ASSIGN_OR_RETURN(const std::optional<fuse::MountEntry> mount, fuse::FindMount(path));
  const node::VolumeReport report = state_sync_.LastReportOf(volume_id);
  return (mount && mount->writable) || report.writable() || report.unsent_files() > 0;
}

absl::Status Mounter::WaitForUploads(const std::string& volume_id, bool skip_open_files,
                                     const Call& call) {
  node::ControlRequest request;
  request.mutable_sync()->set_volume_id(volume_id);
  request.mutable_sync()->set_skip_open_files(skip_open_files);
  request.mutable_sync()->set_retry_seconds(kSyncRetrySeconds);
  const bool known_unsent = state_sync_.LastReportOf(volume_id).unsent_files() > 0;
  const Call wait = call.Within(known_unsent ? kServerTimeout : kQuickSyncTimeout);
  const absl::StatusOr<node::ControlReply> reply =
      fuse::CallServer({.address = control_address_,
                        .timeout = wait.Left(),
                        .connect_timeout = kQuickSyncTimeout,
                        .stop = call.stop},
                       request);
  if (reply.ok()) {
    if (!reply->warning().empty()) LogWarning("{}: {}", volume_id, reply->warning());
    return absl::OkStatus();
  }
  if (ReasonOf(reply.status()) == Reason::kUnsentFiles || call.stop.stop_requested()) {
    return WithCode(reply.status(), Code::kUnavailable);
  }
  // A server that is too old for Sync does not report which of the unsent files are open.
  if (skip_open_files && absl::IsUnimplemented(reply.status())) return absl::OkStatus();

  // The server gave no verdict, so its last report decides.
  const std::uint64_t unsent_files = state_sync_.LastReportOf(volume_id).unsent_files();
  if (unsent_files == 0) return absl::OkStatus();
  return Error(Code::kUnavailable, Reason::kUnsentFiles,
               "{} files written to {} have not reached the origin: {}", unsent_files, volume_id,
               Message(reply.status()));
}

absl::Status Mounter::Stage(const spec::NodeStageVolumeRequest& request, const Call& call) {
  const std::string& id = request.volume_id();
  const std::string& path = request.staging_target_path();
  RETURN_IF_ERROR(Require({{"volume id", !id.empty()}, {"staging path", !path.empty()}}));
  RETURN_IF_ERROR(CheckCapability(request.volume_capability()));
  {
    const VolumeLock lock(*this, id);
    ASSIGN_OR_RETURN(const bool live, IsLive(id, path));
    if (live) return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const DesiredStateSync::Hold hold,
                   Prepare(id, call, request.volume_capability().mount().volume_mount_group()));

  const VolumeLock lock(*this, id);
  RETURN_IF_ERROR(CheckNotExpired(call));
  RETURN_IF_ERROR(MountUnlessLive(id, path, hold.writable, call));
  const MutexLock state_lock(mutex_);
  prepared_[id] = {hold.pod_uids, hold.scratch_bytes};
  return absl::OkStatus();
}

absl::Status Mounter::Unstage(const spec::NodeUnstageVolumeRequest& request, const Call& call) {
  const std::string& id = request.volume_id();
  const std::string& path = request.staging_target_path();
  RETURN_IF_ERROR(Require({{"volume id", !id.empty()}, {"staging path", !path.empty()}}));
  ASSIGN_OR_RETURN(const bool takes_writes, TakesWrites(id, path));
  {
    const VolumeLock lock(*this, id);
    RETURN_IF_ERROR(fuse::Unmount(path));
    LogInfo("unmounted {}", id);
    state_sync_.UpdateWanted();
    const MutexLock state_lock(mutex_);
    prepared_.erase(id);
  }
  return takes_writes ? WaitForUploads(id, /*skip_open_files=*/false, call) : absl::OkStatus();
}

absl::Status Mounter::Publish(const spec::NodePublishVolumeRequest& request, const Call& call) {
  const std::string& id = request.volume_id();
  const std::string& staging = request.staging_target_path();
  const std::string& target = request.target_path();
  RETURN_IF_ERROR(Require({{"volume id", !id.empty()}, {"target path", !target.empty()}}));
  RETURN_IF_ERROR(CheckCapability(request.volume_capability()));
  const auto ephemeral = request.volume_context().find(kEphemeralKey);
  if (ephemeral != request.volume_context().end() && ephemeral->second == "true")
    return PublishInline(id, target, IsReadOnly(request), call);
  if (staging.empty()) return Error(Code::kFailedPrecondition, "the request has no staging path");

  std::optional<std::uint64_t> prepared;
  {
    const VolumeLock lock(*this, id);
    ASSIGN_OR_RETURN(const bool published, IsLive(id, target));
    if (published) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool staged, IsLive(id, staging));
    const auto pod = request.volume_context().find(kPodUidKey);
    if (staged && pod != request.volume_context().end()) prepared = TakePrepared(id, pod->second);
  }
  ASSIGN_OR_RETURN(const DesiredStateSync::Hold hold,
                   prepared ? state_sync_.Acquire(id, call) : Prepare(id, call));
  const auto name_space = request.volume_context().find(kPodNamespaceKey);
  if (name_space != request.volume_context().end() && name_space->second != hold.claim_namespace) {
    return Error(Code::kPermissionDenied,
                 "volume {} belongs to another namespace; a PersistentVolume's volumeHandle must "
                 "be its own name",
                 id);
  }

  const VolumeLock lock(*this, id);
  RETURN_IF_ERROR(CheckNotExpired(call));
  // Kubelet stages a volume once, and does not notice if that mount dies.
  ASSIGN_OR_RETURN(const bool staged, IsLive(id, staging));
  if (prepared && !staged) return Error(Code::kUnavailable, "the volume's mount has just ended");
  RETURN_IF_ERROR(MountUnlessLive(id, staging, hold.writable, call));
  ASSIGN_OR_RETURN(const bool published, IsLive(id, target));
  if (published) return absl::OkStatus();
  RETURN_IF_ERROR(fuse::Unmount(target));
  RETURN_IF_ERROR(MakeDirectories(target, 0750));
  ASSIGN_OR_RETURN(const std::optional<fuse::MountEntry> mount, fuse::FindMount(staging));
  const bool read_only = mount && mount->writable && IsReadOnly(request);
  // A pod with a scratch layer has a FUSE mount of its own.
  const std::uint64_t scratch_bytes =
      IsReadOnly(request) ? 0 : prepared.value_or(hold.scratch_bytes);
  const absl::Status mounted =
      scratch_bytes > 0 ? MountUnlessLive(id, target, /*writable=*/true, call, scratch_bytes)
                        : fuse::BindMount(staging, target, read_only);
  if (!mounted.ok()) RemoveTarget(target).IgnoreError();
  return mounted;
}

// The request's attributes and secrets are not used: the controller reads them from the pod.
absl::Status Mounter::PublishInline(const std::string& kubelet_id, const std::string& target,
                                    bool read_only, const Call& call) {
  ASSIGN_OR_RETURN(const std::string mounted_id, VolumeIdAt(target, kubelet_id));
  ASSIGN_OR_RETURN(const bool published, IsLive(mounted_id, target));
  if (published) return absl::OkStatus();
  std::string id;
  {
    ASSIGN_OR_RETURN(const DesiredStateSync::Hold asked, state_sync_.Acquire(kubelet_id, call));
    id = asked.shared_id;
  }
  if (id.empty()) return Error(Code::kInvalidArgument, "{} is not an inline volume", kubelet_id);
  ASSIGN_OR_RETURN(const DesiredStateSync::Hold hold, Prepare(id, call));

  const VolumeLock lock(*this, id);
  RETURN_IF_ERROR(CheckNotExpired(call));
  const absl::Status mounted = MountOrBind(id, target, read_only ? 0 : hold.scratch_bytes, call);
  // Kubelet promises no later call that would clean up.
  if (!mounted.ok()) RemoveTarget(target).IgnoreError();
  return mounted;
}

// Pods share a mount, unless they have scratch layers. Only those mounts are writable here.
absl::Status Mounter::MountOrBind(const std::string& volume_id, const std::string& target,
                                  std::uint64_t scratch_bytes, const Call& call) {
  ASSIGN_OR_RETURN(const bool published, IsLive(volume_id, target));
  if (published) return absl::OkStatus();
  RETURN_IF_ERROR(fuse::Unmount(target));
  RETURN_IF_ERROR(MakeDirectories(target, 0750));
  if (scratch_bytes > 0)
    return MountUnlessLive(volume_id, target, /*writable=*/true, call, scratch_bytes);
  ASSIGN_OR_RETURN(const std::vector<fuse::MountEntry> mounts, fuse::ListMounts());
  for (const fuse::MountEntry& mount : mounts) {
    if (mount.source == volume_id && mount.whole && !mount.writable &&
        IsLive(volume_id, mount.path).value_or(false))
      return fuse::BindMount(mount.path, target, /*read_only=*/false);
  }
  return MountUnlessLive(volume_id, target, /*writable=*/false, call);
}

absl::Status Mounter::Unpublish(const spec::NodeUnpublishVolumeRequest& request, const Call& call) {
  const std::string& target = request.target_path();
  RETURN_IF_ERROR(
      Require({{"volume id", !request.volume_id().empty()}, {"target path", !target.empty()}}));
  ASSIGN_OR_RETURN(const std::string id, VolumeIdAt(target, request.volume_id()));
  ASSIGN_OR_RETURN(const bool takes_writes, TakesWrites(id, target));
  if (takes_writes) RETURN_IF_ERROR(WaitForUploads(id, /*skip_open_files=*/true, call));
  const VolumeLock lock(*this, id);
  return RemoveTarget(target);
}

absl::StatusOr<spec::NodeGetVolumeStatsResponse> Mounter::Stats(
    const spec::NodeGetVolumeStatsRequest& request) {
  const std::string& path = request.volume_path();
  RETURN_IF_ERROR(
      Require({{"volume id", !request.volume_id().empty()}, {"volume path", !path.empty()}}));
  ASSIGN_OR_RETURN(const std::string id, VolumeIdAt(path, request.volume_id()));
  ASSIGN_OR_RETURN(const std::optional<fuse::MountEntry> mount, fuse::FindMount(path));
  if (!mount || mount->source != id) {
    return Error(Code::kNotFound, "volume {} is not mounted at {}", id, path);
  }
  const DesiredStateSync::Usage known = state_sync_.UsageOf(id);
  const node::VolumeReport report = known.report.value_or(node::VolumeReport());
  spec::NodeGetVolumeStatsResponse response;
  *response.add_usage() = UsageIn(Usage::BYTES, report.cached_bytes(),
                                  known.budget_bytes != 0 ? known.budget_bytes : report.bytes());
  *response.add_usage() = UsageIn(Usage::INODES, report.cached_files(), report.files());
  return response;
}

}  // namespace warmset::csi
