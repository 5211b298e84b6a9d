// A node plugin with a fake controller and a fake server. It makes real FUSE mounts that nothing
// serves, so any system call on one would hang.

#pragma once

#include <sched.h>
#include <sys/mount.h>

#include <atomic>
#include <thread>

#include "base/files.h"
#include "base/net/channel.h"
#include "csi/node/mounter.h"
#include "fuse/mount/control.h"
#include "fuse/mount/mount_table.h"
#include "test/support.h"

namespace warmset::csi::testing {

using cluster::v1::Notice;
using fuse::Holder;
using test::Eventually;
using test::Ok;

// A private mount namespace for this thread and the threads it starts. Its mounts end with them.
struct PrivateMounts {
  PrivateMounts() {
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
      Ok(ErrnoError("make a mount namespace"));
    }
  }
};

// Grants every volume, for the pod "first", unless it is told to refuse or be silent.
class FakeController {
 public:
  explicit FakeController(DesiredStateSync& state_sync)
      : thread_([this, &state_sync](const std::stop_token& stop) {
          for (std::uint64_t sent = 0; !stop.stop_requested();) {
            if (const auto update = state_sync.NextUpdate(sent, absl::Milliseconds(10))) {
              sent = update->sequence();
              const MutexLock lock(mutex_);
              if (!silent_) state_sync.ApplyAssignment(AssignmentFor(*update));
            }
          }
        }) {}

  // Waits for an assignment that is being applied, so that none follows the call.
  void SetSilent(bool silent) {
    const MutexLock lock(mutex_);
    silent_ = silent;
  }

  std::atomic<Code> refusal = Code::kOk;
  std::atomic<Reason> last_notice_reason = Reason::kNone;
  std::atomic<Notice::Kind> last_notice = Notice::UNKNOWN;

 private:
  cluster::v1::NodeAssignment AssignmentFor(const cluster::v1::NodeUpdate& update) {
    for (const Notice& notice : update.notices()) {
      last_notice_reason = ParseReason(notice.reason());
      last_notice = notice.kind();
    }
    cluster::v1::NodeAssignment assignment;
    for (const auto& [id, asked_at] : update.wanted()) {
      auto& answer = (*assignment.mutable_answers())[id];
      answer.set_asked_at(asked_at);
      answer.add_pod_uids("first");
      answer.mutable_refusal()->set_code(static_cast<int>(refusal.load()));
      answer.mutable_refusal()->set_reason("InvalidClaim");
      if (answer.refusal().code() == 0) assignment.add_volumes()->set_id(id);
    }
    return assignment;
  }

  Mutex mutex_;
  bool silent_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

// Replies to control requests as its public fields specify.
class FakeServer {
 public:
  explicit FakeServer(const std::string& address)
      : listener_(Ok(Listen(address))), thread_([this](const std::stop_token& stop) {
          while (const std::optional<Channel> channel = Accept(listener_, stop)) Serve(*channel);
        }) {}

  std::atomic<int> prepares = 0;
  std::atomic<bool> stalls = false;
  std::atomic<bool> fails = false;
  std::atomic<const char*> reason = "";
  std::atomic<bool> warns = false;
  std::atomic<bool> has_volume_open = true;
  std::atomic<bool> writable = false;
  std::atomic<int> syncs = 0;
  std::atomic<bool> skipped_open_files = false;  // In the last Sync.
  std::atomic<Code> sync_code = Code::kOk;

 private:
  void Serve(const Channel& channel) {
    const auto request = channel.Receive<node::ControlRequest>();
    prepares += request.ok() && request->has_prepare() ? 1 : 0;
    const bool is_sync = request.ok() && request->has_sync();
    if (is_sync) {
      skipped_open_files = request->sync().skip_open_files();
      ++syncs;
    }
    Eventually([&] { return !stalls; });
    node::ControlReply reply;
    reply.mutable_status()->set_code(fails ? static_cast<int>(Code::kNotFound) : 0);
    reply.mutable_status()->set_message("no such bucket");
    reply.mutable_status()->set_reason(reason.load());
    reply.mutable_report()->add_volumes()->set_id("pv");
    reply.mutable_report()->mutable_volumes(0)->set_open(has_volume_open);
    if (warns) reply.set_warning("the origin is down");
    reply.set_writable(writable);
    if (is_sync) {
      reply.mutable_status()->set_code(static_cast<int>(sync_code.load()));
      reply.mutable_status()->set_message("model.pt is unsent");
    }
    channel.Send(reply).IgnoreError();
  }

  Fd listener_;
  std::jthread thread_;
};

struct Plugin {
  explicit Plugin(const std::string& directory)
      : holder(Ok(Holder::Join(directory, Holder::Role::kPlugin))),
        mounter(*holder, state_sync, fuse::ControlAddress(directory)) {
    state_sync.SetReport({});
  }

  std::unique_ptr<Holder> holder;
  DesiredStateSync state_sync{*holder};
  Mounter mounter;
  FakeController controller{state_sync};
};

inline Call ShortCall() { return Call().Within(absl::Milliseconds(300)); }

// A report on the writable volume "pv".
inline node::NodeReport ReportWithUnsent(std::uint64_t files, bool mounted = false) {
  node::NodeReport report;
  node::VolumeReport& volume = *report.add_volumes();
  volume.set_id("pv");
  volume.set_writable(true);
  volume.set_mounted(mounted);
  volume.set_unsent_files(files);
  return report;
}

struct Node : PrivateMounts {
  Node() { Ok(MakeDirectories(directory / "staging")); }
  ~Node() {
    for (const std::string& name :
         ListDirectory(directory.path()).value_or(std::vector<std::string>())) {
      fuse::Unmount(directory / name).IgnoreError();
    }
  }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  template <typename Request>
  Request MountRequest(const std::string& id) const {
    Request request;
    request.set_volume_id(id);
    request.set_staging_target_path(directory / "staging");
    request.mutable_volume_capability()->mutable_mount();
    request.mutable_volume_capability()->mutable_access_mode()->set_mode(
        spec::VolumeCapability::AccessMode::MULTI_NODE_READER_ONLY);
    return request;
  }

  absl::Status Stage(const Call& call = {}, const std::string& id = "pv") {
    return plugin->mounter.Stage(MountRequest<spec::NodeStageVolumeRequest>(id), call);
  }

  absl::Status Publish(const std::string& pod, const Call& call = {}) {
    auto request = MountRequest<spec::NodePublishVolumeRequest>("pv");
    request.set_target_path(directory / pod);
    (*request.mutable_volume_context())["csi.storage.k8s.io/pod.uid"] = pod;
    return plugin->mounter.Publish(request, call);
  }

  absl::Status Unpublish(const std::string& pod, const Call& call = {}) {
    spec::NodeUnpublishVolumeRequest request;
    request.set_volume_id("pv");
    request.set_target_path(directory / pod);
    return plugin->mounter.Unpublish(request, call);
  }

  absl::Status Unstage() {
    spec::NodeUnstageVolumeRequest request;
    request.set_volume_id("pv");
    request.set_staging_target_path(directory / "staging");
    return plugin->mounter.Unstage(request, {});
  }

  std::vector<std::string> Mounted() const {
    std::vector<std::string> paths;
    for (const fuse::MountEntry& mount : Ok(fuse::ListMounts())) {
      if (mount.path.starts_with(directory.path())) paths.push_back(mount.path);
    }
    return paths;
  }

  bool Live(const std::string& name) const {
    const auto mount = Ok(fuse::FindMount(directory / name));
    return mount &&
           std::ranges::any_of(sidecar->GetView().connections, [&](const auto& connection) {
             return connection->mount_device == mount->device;
           });
  }

  bool Desired() const { return !plugin->holder->GetView().desired.volumes().empty(); }
  bool GotNotice(Notice::Kind kind) const {
    return Eventually([&] { return plugin->controller.last_notice == kind; });
  }

  test::TempDir directory;
  const std::string run = directory / "run";
  std::unique_ptr<Holder> sidecar = Ok(Holder::Join(run, Holder::Role::kSidecar));
  FakeServer server{fuse::ControlAddress(run)};
  std::optional<Plugin> plugin{run};
};

}  // namespace warmset::csi::testing
