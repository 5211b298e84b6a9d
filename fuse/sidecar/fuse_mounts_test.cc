#include "fuse/sidecar/fuse_mounts.h"

#include <array>
#include <catch2/catch.hpp>
#include <future>

#include "proto/handover.pb.h"
#include "test/support.h"

namespace warmset::sidecar {
namespace {

TEST_CASE("A volume's invalidations go to the supervisor, and return its reply") {
  std::pair<Fd, Fd> sockets = test::Ok(SocketPair());
  const Channel supervisor(std::move(sockets.first));
  FuseMounts mounts{Channel(std::move(sockets.second))};
  const std::unique_ptr<volume::Kernel> kernel = mounts.KernelOf("pv");
  CHECK(mounts.MountedVolumes().empty());
  CHECK_FALSE(kernel->HasMounts());

  const std::string error = GENERATE(as<std::string>(), "", "it failed");
  const std::array<index::StaleName, 1> names{};
  auto result = std::async(std::launch::async, [&] { return kernel->Invalidate(names); });
  std::vector<Fd> replies;
  const auto receive = [&] {
    std::vector<Fd> fds;
    auto request = test::Ok(supervisor.Receive<handover::Invalidations>(absl::Minutes(1), &fds));
    replies.push_back(std::move(fds.at(0)));
    return request;
  };
  CHECK(receive().volume_id() == "pv");

  // Another volume's invalidation finishes while the first has no reply.
  auto other =
      std::async(std::launch::async, [&] { return mounts.KernelOf("b")->Invalidate(names); });
  CHECK(receive().volume_id() == "b");
  handover::Invalidations reply;
  test::Ok(Channel(std::move(replies.at(1))).Send(reply));
  CHECK(other.get().ok());

  reply.set_error(error);
  test::Ok(Channel(std::move(replies.at(0))).Send(reply));
  CHECK(Message(result.get()) == error);
}

}  // namespace
}  // namespace warmset::sidecar
