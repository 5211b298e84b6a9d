// These tests make real FUSE mounts that nothing serves, so any system call on one would hang.

#include <sched.h>
#include <sys/mount.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <filesystem>
#include <future>
#include <thread>

#include "base/files.h"
#include "base/net/channel.h"
#include "csi/node/kubelet.h"
#include "csi/node/mounter.h"
#include "csi/node/watchdog.h"
#include "fuse/mount/control.h"
#include "fuse/mount/mount_table.h"
#include "test/support.h"

namespace warmset::csi {
namespace {

using Catch::Contains;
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
              if (!silent) state_sync.ApplyAssignment(AssignmentFor(*update));
            }
          }
        }) {}

  std::atomic<Code> refusal = Code::kOk;
  std::atomic<bool> silent = false;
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

Call ShortCall() { return Call().Within(absl::Milliseconds(300)); }

// A report on the writable volume "pv".
node::NodeReport ReportWithUnsent(std::uint64_t files, bool mounted = false) {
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

TEST_CASE_METHOD(Node, "Every call is idempotent, and each pod start prepares the volume once") {
  for (int i = 0; i < 2; ++i) Ok(Stage());
  for (int i = 0; i < 2; ++i) Ok(Publish("first"));
  CHECK(Live("first"));
  CHECK(server.prepares == 1);
  for (int i = 0; i < 2; ++i) Ok(Publish("later"));
  CHECK(server.prepares == 2);
  CHECK(Mounted().size() == 3);
  CHECK(Stage({}, "another").code() == Code::kAlreadyExists);

  for (const char* pod : {"first", "later", "first", "never"}) Ok(Unpublish(pod));
  for (int i = 0; i < 2; ++i) Ok(Unstage());
  CHECK(Mounted().empty());
  CHECK(Eventually([&] { return !Desired(); }));
  CHECK(server.syncs == 0);  // The volume is read-only.
}

TEST_CASE_METHOD(Node, "50 targets are each unpublished twice in parallel, some already gone") {
  constexpr int kTargets = 50;
  Ok(Stage());
  for (int i = 0; i < kTargets; ++i) Ok(Publish(std::to_string(i)));
  REQUIRE(Mounted().size() == kTargets + 1);
  for (int i = 0; i < kTargets; i += 5) Ok(fuse::Unmount(directory / std::to_string(i)));
  for (int i = 0; i < kTargets; i += 10) std::filesystem::remove(directory / std::to_string(i));

  std::vector<std::future<absl::Status>> calls(2 * kTargets);
  for (int i = 0; i < 2 * kTargets; ++i) {
    calls[i] =
        std::async(std::launch::async, [this, i] { return Unpublish(std::to_string(i / 2)); });
  }
  for (auto& call : calls) Ok(call.get());
  CHECK(Mounted() == std::vector{directory / "staging"});
  CHECK(Ok(ListDirectory(directory.path())) == std::vector<std::string>{"run", "staging"});
}

TEST_CASE_METHOD(Node, "A publish that times out leaves nothing, and its retry mounts") {
  Ok(Stage());
  Ok(Publish("first"));
  server.stalls = true;
  CHECK(Publish("slow", ShortCall()).code() == Code::kDeadlineExceeded);
  CHECK(!std::filesystem::exists(directory / "slow"));

  auto retry = std::async(std::launch::async, [&] { return Publish("slow"); });
  Ok(Unpublish("first"));  // It does not wait behind the retry.
  server.stalls = false;
  Ok(retry.get());
  CHECK(Live("slow"));

  // Kubelet cancels the call while the server is handling Prepare.
  const int before = server.prepares;
  CHECK(!Publish("late", {.cancelled = [&] { return server.prepares > before; }}).ok());
  CHECK(!std::filesystem::exists(directory / "late"));
}

TEST_CASE_METHOD(Node, "A stage that fails says why, and undoes its work") {
  SECTION("the origin refuses") {
    server.fails = true;
    CHECK(Stage() == absl::NotFoundError("no such bucket"));
    CHECK(GotNotice(Notice::MOUNT_FAILED));
  }
  SECTION("the controller refuses") {
    plugin->controller.refusal = Code::kFailedPrecondition;
    CHECK(Stage().code() == Code::kFailedPrecondition);
  }
  SECTION("the controller is unreachable") {
    plugin->controller.silent = true;
    plugin->state_sync.SetConnectionError(absl::UnavailableError("connection refused"));
    CHECK_THAT(Stage(ShortCall()).ToString(), Contains("controller has not answered"));
  }
  SECTION("no sidecar takes the descriptor") {
    sidecar.reset();
    CHECK(!Stage({.cancelled = [&] { return !Mounted().empty(); }}).ok());
  }
  CHECK(Mounted().empty());
  CHECK(Eventually([&] { return !Desired(); }));
}

TEST_CASE_METHOD(Node, "Kubelet is told the reason of every failed mount") {
  const auto message_of = [](const absl::Status& status) {
    return std::string(Message(WithReasonInMessage(status)));
  };
  SECTION("the origin refuses") {
    server.fails = true;
    server.reason = "MissingSource";
    CHECK(message_of(Stage()) == "MissingSource: no such bucket");
    REQUIRE(GotNotice(Notice::MOUNT_FAILED));
    CHECK(plugin->controller.last_notice_reason.load() == Reason::kMissingSource);
  }
  SECTION("a sidecar of another release refuses") {
    server.fails = true;
    server.reason = GENERATE(as<const char*>(), "", "FromANewerRelease");
    CHECK(WithReasonInMessage(Stage()) == absl::NotFoundError("MountFailed: no such bucket"));
  }
  SECTION("the controller refuses") {
    plugin->controller.refusal = Code::kFailedPrecondition;
    CHECK_THAT(message_of(Stage()), Catch::StartsWith("InvalidClaim: "));
  }
  SECTION("the controller is unreachable") {
    plugin->controller.silent = true;
    CHECK_THAT(message_of(Stage(ShortCall())), Catch::StartsWith("ControllerDown: "));
  }
  SECTION("there is no sidecar") {
    const auto reply = fuse::CallServer(
        {.address = directory / "none", .connect_timeout = absl::ZeroDuration()}, {});
    CHECK_THAT(message_of(reply.status()), Catch::StartsWith("NoSidecar: "));
  }
  CHECK(WithReasonInMessage(absl::OkStatus()).ok());
}

TEST_CASE_METHOD(Node, "A mount that falls back to the saved listing sends a notice") {
  server.warns = true;
  Ok(Stage());
  CHECK(GotNotice(Notice::STALE_LISTING));
}

TEST_CASE_METHOD(Node, "A mounted volume survives a plugin restart and any controller reply") {
  Ok(Stage());
  plugin.emplace(run);
  REQUIRE(Eventually([&] { return Desired() && plugin->holder->GetView().held_by_sidecar; }));
  SECTION("the controller is unreachable") {
    plugin->controller.silent = true;
    Ok(Publish("later"));
  }
  SECTION("the controller sends an empty assignment") {
    plugin->controller.silent = true;
    plugin->state_sync.ApplyAssignment({});
    Ok(Publish("later"));
  }
  SECTION("the controller refuses") {
    const Code code = GENERATE(Code::kUnavailable, Code::kFailedPrecondition);
    plugin->controller.refusal = code;
    plugin->state_sync.AddNotice("pv", Notice::MOUNT_FAILED, "");
    REQUIRE(GotNotice(Notice::MOUNT_FAILED));
    plugin->state_sync.AddNotice("pv", Notice::STALE_LISTING, "");
    REQUIRE(GotNotice(Notice::STALE_LISTING));  // The refusal has now arrived too.
    // An invalid claim blocks a new pod, but a controller failure does not.
    CHECK(Publish("later").ok() == (code == Code::kUnavailable));
  }
  CHECK(Desired());
  CHECK(Live("staging"));
}

TEST_CASE_METHOD(Node, "After a boot no desired state is set before the sidecar reports") {
  plugin.reset();
  const auto holder = Ok(Holder::Join(run, Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  const FakeController controller(state_sync);
  CHECK_THAT(state_sync.Acquire("pv", ShortCall()).status().ToString(),
             Contains("sidecar is not running"));
  CHECK(holder->GetView().desired.revision() == 0);
}

TEST_CASE_METHOD(Node, "Prewarm orders stay until a leader with a plan omits them") {
  plugin->controller.silent = true;
  const auto apply = [&](const cluster::v1::NodeAssignment& assignment) {
    plugin->state_sync.ApplyAssignment(assignment);
    return plugin->holder->GetView().desired;
  };
  cluster::v1::NodeAssignment warm;
  warm.add_volumes()->set_id("pv");
  warm.mutable_volumes(0)->mutable_warm()->set_selection("all");
  (*warm.mutable_evictions())["idle"] = "1";
  CHECK(apply(warm).evictions().at("idle") == "1");

  cluster::v1::NodeAssignment unplanned;
  unplanned.set_unplanned(true);
  REQUIRE(apply(unplanned).volumes_size() == 1);
  unplanned.add_volumes()->set_id("pv");
  CHECK(apply(unplanned).volumes(0).warm().selection() == "all");
  CHECK(apply({}).volumes().empty());
}

TEST_CASE_METHOD(Node, "An update is sent only when the report changes or goes stale") {
  plugin.reset();
  const auto holder = Ok(Holder::Join(run, Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  std::uint64_t sent = 0;
  const auto next = [&] {
    auto update = state_sync.NextUpdate(sent, absl::ZeroDuration());
    if (update) sent = update->sequence();
    return update;
  };
  const auto report = [&](std::uint64_t capacity_bytes) {
    node::NodeReport disks;
    disks.add_disks()->set_capacity_bytes(capacity_bytes);
    state_sync.SetReport(disks);
    return next();
  };
  CHECK(!next().value().report_is_current());
  CHECK(report(1'000'000).value().report_is_current());
  CHECK(!report(999'000));
  CHECK(report(900'000).value().report().disks(0).capacity_bytes() == 900'000);

  test::FakeClock clock;
  CHECK(!Watchdog(*holder, state_sync, clock, fuse::ControlAddress(run), absl::Hours(1)).Check());
  CHECK(!next().value().report_is_current());
  CHECK(report(900'000).value().report_is_current());
}

TEST_CASE("Reads and uploads alone send the controller no update") {
  const test::TempDir run;
  const auto holder = Ok(Holder::Join(run.path(), Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  const auto report = [&](std::uint64_t count) {
    node::NodeReport whole;
    node::VolumeReport& volume = *whole.add_volumes();
    volume.set_served_from_cache_bytes(count);
    volume.set_origin_bytes(count);
    volume.set_uploaded_bytes(count);
    volume.add_reads_by_latency(count);
    volume.set_hit_nanoseconds(count);
    volume.set_miss_nanoseconds(count);
    state_sync.SetReport(whole);
  };
  report(1);
  const std::uint64_t sent = state_sync.NextUpdate(0, absl::ZeroDuration()).value().sequence();
  report(2);
  CHECK(!state_sync.NextUpdate(sent, absl::ZeroDuration()));
}

TEST_CASE("A growing file sends the controller an update only when its size has doubled") {
  const test::TempDir run;
  const auto holder = Ok(Holder::Join(run.path(), Holder::Role::kPlugin));
  DesiredStateSync state_sync(*holder);
  std::uint64_t sent = 0;
  const auto sends = [&](std::uint64_t bytes, std::uint64_t stalled_files) {
    node::NodeReport report = ReportWithUnsent(1);
    report.mutable_volumes(0)->set_unsent_bytes(bytes);
    report.mutable_volumes(0)->set_stalled_files(stalled_files);
    state_sync.SetReport(report);
    const auto update = state_sync.NextUpdate(sent, absl::ZeroDuration());
    if (update) sent = update->sequence();
    return update.has_value();
  };
  CHECK(sends(100, 0));
  CHECK(!sends(150, 0));
  CHECK(!sends(199, 0));
  CHECK(sends(200, 0));
  CHECK(sends(201, 1));
  CHECK(state_sync.LastReportOf("pv").unsent_bytes() == 201);
}

TEST_CASE("A volume keeps its spec for as long as it may have unsent files") {
  const test::TempDir run;
  const auto holder = Ok(Holder::Join(run.path(), Holder::Role::kPlugin));
  node::DesiredState desired;
  desired.add_volumes()->set_id("pv");
  desired.mutable_volumes(0)->set_asks_to_write(true);
  holder->SetDesired(desired);

  DesiredStateSync state_sync(*holder);
  const auto survives_an_empty_assignment = [&] {
    state_sync.ApplyAssignment({});
    return !holder->GetView().desired.volumes().empty();
  };
  CHECK(survives_an_empty_assignment());  // The sidecar has not reported yet.
  state_sync.SetReport(ReportWithUnsent(0, /*mounted=*/true));
  CHECK(survives_an_empty_assignment());
  state_sync.SetReport(ReportWithUnsent(1));
  CHECK(survives_an_empty_assignment());
  state_sync.SetReport(ReportWithUnsent(0));
  CHECK(!survives_an_empty_assignment());
}

TEST_CASE_METHOD(Node, "After a boot an idle volume with unsent files is wanted, and holds a pod") {
  node::NodeReport report;
  report.add_idle()->set_id("pv");
  report.mutable_idle(0)->set_unsent_files(1);
  plugin->state_sync.SetReport(report);
  plugin->state_sync.UpdateWanted();
  CHECK(Eventually([&] { return Desired(); }));

  server.sync_code = Code::kFailedPrecondition;
  server.reason = "UnsentFiles";
  CHECK(Unpublish("first").code() == Code::kUnavailable);
}

TEST_CASE_METHOD(Node, "Unpublish and Unstage fail until the origin has what was written") {
  server.writable = true;
  Ok(Stage());
  Ok(Publish("first"));
  const auto check_refused = [](const absl::Status& status) {
    CHECK(status.code() == Code::kUnavailable);
    CHECK(ReasonOf(status) == Reason::kUnsentFiles);
    CHECK_THAT(status.ToString(), Contains("model.pt"));
  };
  server.reason = "UnsentFiles";
  server.sync_code = Code::kPermissionDenied;
  check_refused(Unpublish("first"));
  CHECK(server.skipped_open_files.load());
  CHECK(Live("first"));
  server.sync_code = Code::kOk;
  Ok(Unpublish("first"));

  server.sync_code = Code::kPermissionDenied;
  check_refused(Unstage());
  CHECK(!server.skipped_open_files.load());
  CHECK(Mounted().empty());
  plugin->state_sync.SetReport(ReportWithUnsent(1));
  check_refused(Unstage());
  server.sync_code = Code::kOk;
  Ok(Unstage());
}

TEST_CASE_METHOD(Node, "If the server cannot sync, its last report decides whether a pod may go") {
  server.writable = true;
  Ok(Stage());
  Ok(Publish("first"));
  plugin->state_sync.SetReport(ReportWithUnsent(2, /*mounted=*/true));
  SECTION("it is frozen") {
    server.stalls = true;
    CHECK_THAT(Unpublish("first", ShortCall()).ToString(),
               Contains("UNAVAILABLE") && Contains("2 files"));
    plugin->state_sync.SetReport(ReportWithUnsent(0, /*mounted=*/true));
    CHECK(Unpublish("first").ok());
    server.stalls = false;
  }
  SECTION("it is of the previous release") {
    server.sync_code = Code::kUnimplemented;
    Ok(Unpublish("first"));
    CHECK(ReasonOf(Unstage()) == Reason::kUnsentFiles);
    plugin->state_sync.SetReport(ReportWithUnsent(0));
    Ok(Unstage());
  }
}

TEST_CASE_METHOD(Node, "A pod that waits for its uploads blocks no other call on the volume") {
  server.writable = true;
  Ok(Stage());
  Ok(Publish("first"));
  plugin->state_sync.SetReport(ReportWithUnsent(1, /*mounted=*/true));
  server.stalls = true;
  auto waiting = std::async(std::launch::async, [&] { return Unpublish("first"); });
  CHECK(Eventually([&] { return server.syncs == 1; }));
  CHECK(Stage().ok());
  CHECK(Live("first"));
  server.stalls = false;
  Ok(waiting.get());
}

TEST_CASE_METHOD(Node, "Mounts that every holder has lost are replaced") {
  Ok(Stage());
  Ok(Publish("first"));
  plugin.reset();
  sidecar.reset();
  sidecar = Ok(Holder::Join(run, Holder::Role::kSidecar));
  plugin.emplace(run);
  REQUIRE(!Live("first"));

  Ok(Publish("first"));
  CHECK(Live("first"));
  CHECK(Live("staging"));
  CHECK(Mounted().size() == 2);
}

TEST_CASE_METHOD(Node, "A mount is aborted only after a long time with no server") {
  Ok(Stage());
  test::FakeClock clock;
  Watchdog watchdog(*plugin->holder, plugin->state_sync, clock, fuse::ControlAddress(run),
                    absl::Minutes(10));
  const auto advance = [&](absl::Duration time, bool serving) {
    sidecar->SetServing(serving);
    REQUIRE(Eventually([&] { return plugin->holder->GetView().served == serving; }));
    clock.Advance(time);
    CHECK(watchdog.Check() == serving);
  };
  advance(absl::Minutes(9), false);
  advance(absl::Hours(1), true);
  advance(absl::Minutes(9), false);
  CHECK(Live("staging"));
  SECTION("because there is no sidecar") { advance(absl::Minutes(1), false); }
  SECTION("or because it cannot open the volume") {
    server.has_volume_open = false;
    advance(absl::Minutes(1), true);
  }
  CHECK(!Live("staging"));
  CHECK(GotNotice(Notice::MOUNT_ABORTED));
}

TEST_CASE_METHOD(Node, "A stopping plugin waits while mounts depend on it") {
  test::FakeClock clock;
  const auto wait_time = [&] {
    const absl::Time began = clock.Now();
    WaitUntilSafeToExit(*plugin->holder, clock, absl::Seconds(1));
    return clock.Now() - began;
  };
  Ok(Stage());
  REQUIRE(Eventually([&] { return plugin->holder->GetView().held_by_sidecar; }));
  CHECK(wait_time() == absl::ZeroDuration());
  sidecar->AnnounceLeaving();
  REQUIRE(Eventually([&] { return !plugin->holder->GetView().held_by_sidecar; }));
  CHECK(wait_time() == absl::Seconds(1));
  Ok(Unstage());
  CHECK(wait_time() == absl::ZeroDuration());
}

}  // namespace
}  // namespace warmset::csi
