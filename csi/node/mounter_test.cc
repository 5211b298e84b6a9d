#include <catch2/catch.hpp>
#include <filesystem>
#include <future>

#include "csi/node/kubelet.h"
#include "csi/node/testing/test_node.h"

namespace warmset::csi::testing {
namespace {

using Catch::Contains;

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
    plugin->controller.SetSilent(true);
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
    plugin->controller.SetSilent(true);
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
    plugin->controller.SetSilent(true);
    Ok(Publish("later"));
  }
  SECTION("the controller sends an empty assignment") {
    plugin->controller.SetSilent(true);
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

}  // namespace
}  // namespace warmset::csi::testing
