#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <catch2/catch.hpp>

#include "base/files.h"
#include "fuse/mount/holder.h"
#include "fuse/mount/journal.h"
#include "fuse/mount/mount_table.h"
#include "test/support.h"

namespace warmset::fuse {
namespace {

using test::Eventually;
using test::Ok;
using Role = Holder::Role;

// A real mount that nobody serves.
struct Unserved {
  Unserved() {
    Ok(MakeDirectories(path));
    connection = Ok(Mount({.volume_id = "volume", .source = "s3://a b/"}, path));
  }
  ~Unserved() { Unmount(path).IgnoreError(); }

  std::unique_ptr<Holder> Join(Role role) const {
    return Ok(Holder::Join(directory / "run", role));
  }

  test::TempDir directory;
  const std::string path = directory / "mount point";
  std::shared_ptr<const Connection> connection;
};

TEST_CASE("Parsing the mount table returns only warmset mounts") {
  const std::vector<MountEntry> mounts = ParseMountTable(
      "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
      "90 22 0:51 /sub /a\\040b\\134 ro shared:5 master:2 - fuse.warmset s3://b/ ro,user_id=7\n"
      "91 22 0:52 / /c ro - fuse.other fuse.warmset ro\n");
  REQUIRE(mounts.size() == 1);
  CHECK(mounts[0].path == "/a b\\");
  CHECK(mounts[0].source == "s3://b/");
  CHECK(mounts[0].device == makedev(0, 51));
  CHECK(mounts[0].owner == 7);
}

TEST_CASE_METHOD(Unserved, "Binding, finding and unmounting need no server") {
  const std::string target = directory / "target";
  Ok(MakeDirectories(target));
  Ok(BindMount(path, target, /*read_only=*/false));
  Ok(BindMount(path, target, /*read_only=*/false));
  CHECK(Ok(FindMount(target + "/"))->device == connection->mount_device);
  CHECK(Ok(FindMount(path))->source == "s3://a b/");

  Ok(Unmount(path));
  CHECK(connection->Alive());
  Ok(Unmount(target));
  Ok(Unmount(target));
  CHECK_FALSE(Ok(FindMount(target)));
  CHECK(Eventually([&] { return !connection->Alive(); }));
}

TEST_CASE_METHOD(Unserved, "An aborted mount fails its readers, and stays mounted") {
  Ok(Abort(path));
  struct stat ignored{};
  CHECK((stat(path.c_str(), &ignored) != 0 && errno == ENOTCONN));
  CHECK_FALSE(connection->Alive());
  CHECK(Ok(FindMount(path)));
}

TEST_CASE_METHOD(Unserved, "A mount survives the restart of every holder, one at a time") {
  auto plugin = Join(Role::kPlugin);
  plugin->Add(std::move(connection));
  node::DesiredState desired;
  desired.add_volumes()->set_id("volume");
  const std::uint64_t revision = plugin->SetDesired(desired);
  CHECK_FALSE(plugin->GetView().held_by_sidecar);

  auto sidecar = Join(Role::kSidecar);
  REQUIRE(Eventually(
      [&] { return plugin->GetView().held_by_sidecar && sidecar->GetView().held_by_peer; }));
  CHECK_FALSE(sidecar->GetView().held_by_sidecar);
  sidecar->AnnounceLeaving();
  REQUIRE(Eventually([&] { return !plugin->GetView().held_by_sidecar; }));

  plugin.reset();
  plugin = Join(Role::kPlugin);
  REQUIRE(Eventually([&] { return !plugin->GetView().connections.empty(); }));
  sidecar.reset();
  sidecar = Join(Role::kSidecar);
  sidecar->SetServing(true);
  REQUIRE(
      Eventually([&] { return plugin->GetView().held_by_sidecar && plugin->GetView().served; }));
  CHECK(sidecar->GetView().connections.at(0)->volume_id == "volume");
  CHECK(sidecar->GetView().desired.revision() == revision);
  CHECK(sidecar->GetView().desired.volumes(0).id() == "volume");

  Ok(Unmount(path));
  CHECK(Eventually([&] { return sidecar->GetView().connections.empty(); }));
}

TEST_CASE("A newer version of the handover protocol or the journal is rejected") {
  auto [ours, theirs] = Ok(SocketPair());
  handover::Update update;
  update.set_version(2);
  update.mutable_summary();
  Ok(Channel(std::move(theirs)).Send(update));
  CHECK_THAT(ReceiveHolderUpdate(Channel(std::move(ours))).status().ToString(),
             Catch::Contains("FAILED_PRECONDITION") && Catch::Contains("version 2"));

  const Fd journal = Ok(Journal::Create(/*writable=*/false));
  const std::uint32_t version = 2;
  REQUIRE(pwrite(journal.get(), &version, sizeof version, 4) == sizeof version);
  CHECK(absl::IsFailedPrecondition(Journal::Map(journal).status()));
}

}  // namespace
}  // namespace warmset::fuse
