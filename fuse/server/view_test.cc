// Tests that owners, modes and edited options are visible through the kernel's caches.

#include <sys/stat.h>

#include <catch2/catch.hpp>
#include <future>

#include "base/files.h"
#include "cache/volume/testing/owned_origin.h"
#include "cache/volume/testing/test_node.h"
#include "fuse/mount/notify.h"
#include "fuse/server/invalidations.h"
#include "fuse/server/session.h"

namespace warmset::fuse {
namespace {

using test::Eventually;
using test::Ok;
using Settings = std::map<std::string, std::string>;

struct RealKernel : volume::Kernel {
  bool HasMounts() const override { return mounted; }
  bool HasInode(index::Inode file) const override { return KernelKnows(*connection, file); }

  absl::Status Invalidate(std::span<const index::StaleName> names) override {
    return mounted ? fuse::Invalidate(*connection, InvalidationsOf(names)) : absl::OkStatus();
  }

  std::shared_ptr<const Connection> connection;
  std::atomic<bool> mounted = false;
};

struct MountedView {
  ~MountedView() {
    Abort(path).IgnoreError();
    Unmount(path).IgnoreError();
  }

  DatasetOptions Options(Settings settings) const {
    settings["source"] = source;
    return Ok(ParseDatasetOptions(settings));
  }

  void Serve() {
    node.OpenStore();
    node.store->SetOwner({.name = "volume", .in_use = true});
    volume = VolumeOf(std::make_shared<volume::Components>(
        volume::Components::Options{.id = "volume", .dataset = Options({})}, origin, kernel,
        Ok(index::Index::Open(node.directory / "index", false)),
        volume::Services{*node.store, node.memory, Clock::Real()}));
    Ok(MakeDirectories(path));
    kernel->connection = Ok(Mount({.volume_id = "volume", .source = "test"}, path));
    kernel->mounted = true;
    session = Ok(Session::Start(kernel->connection, volume, Replay::kAuto));
  }

  // "uid:gid mode"
  std::string Access(const std::string& name) const {
    struct stat status{};
    if (stat((path + "/" + name).c_str(), &status) != 0) return "error";
    return fmt::format("{}:{} {:o}", status.st_uid, status.st_gid, status.st_mode & ALLPERMS);
  }

  std::string Read(const std::string& name) const { return Ok(ReadFile(path + "/" + name)); }

  volume::TestNode node;
  std::string source = "s3://bucket";
  const std::string path = node.directory / "mount";
  const std::shared_ptr<volume::OwnedOrigin> origin = std::make_shared<volume::OwnedOrigin>();
  const std::shared_ptr<RealKernel> kernel = std::make_shared<RealKernel>();
  std::shared_ptr<volume::Volume> volume;
  std::unique_ptr<Session> session;
};

TEST_CASE_METHOD(MountedView, "An edit to the owner or modes shows on a live mount") {
  origin->Put("directory/file", "bytes");
  origin->Put("owned", "bytes");
  origin->SetAccess("owned", {1, 2, 0600});
  Serve();
  CHECK(Read("directory/file") == "bytes");
  CHECK(Access("") == "0:0 555");
  CHECK(Access("directory") == "0:0 555");
  CHECK(Access("directory/file") == "0:0 444");

  volume->Reconfigure(
      Options({{"uid", "7"}, {"gid", "8"}, {"file-mode", "0440"}, {"dir-mode", "0550"}}));
  CHECK(Eventually([&] { return Access("") == "7:8 550"; }));
  CHECK(Eventually([&] { return Access("directory") == "7:8 550"; }));
  CHECK(Eventually([&] { return Access("directory/file") == "7:8 440"; }));
  CHECK(Access("owned") == "1:2 600");

  // The page cache is kept.
  const std::uint64_t served = volume->hit_bytes() + origin->reads();
  CHECK(Read("directory/file") == "bytes");
  CHECK(volume->hit_bytes() + origin->reads() == served);
}

TEST_CASE_METHOD(MountedView,
                 "An edit to always-fresh applies to names that the kernel has cached") {
  origin->Put("code/train.py", "first");
  Serve();
  CHECK(Read("code/train.py") == "first");
  origin->Put("code/train.py", "second");
  CHECK(Read("code/train.py") == "first");

  volume->Reconfigure(Options({{"always-fresh", "*.py"}}));
  REQUIRE(Eventually([&] { return Read("code/train.py") == "second"; }));
  origin->Put("code/train.py", "third");
  CHECK(Read("code/train.py") == "third");

  volume->Reconfigure(Options({}));
  origin->Put("code/train.py", "fourth");
  CHECK(Read("code/train.py") == "third");
}

TEST_CASE_METHOD(MountedView,
                 "A stat waits for a directory's real mode, and never returns a default") {
  source = "file:///share";
  origin->PutDirectory("/", {1, 2, 0750});
  origin->Put("file", "bytes");
  std::promise<void> gate;
  origin->SetListHook([open = gate.get_future().share()](auto&&...) {
    open.wait();
    return absl::OkStatus();
  });
  Serve();
  auto root = std::async(std::launch::async, [&] { return Access(""); });
  CHECK(root.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout);
  gate.set_value();
  CHECK(root.get() == "1:2 750");
}

}  // namespace
}  // namespace warmset::fuse
