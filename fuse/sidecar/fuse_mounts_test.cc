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
  CHECK(test::Ok(supervisor.Receive<handover::Invalidations>()).volume_id() == "pv");
  handover::Invalidations reply;
  reply.set_error(error);
  test::Ok(supervisor.Send(reply));
  CHECK(Message(result.get()) == error);
}

}  // namespace
}  // namespace warmset::sidecar
