// A writable volume on a real directory, through the kernel's FUSE. Writers and server are in one
// process, so that the sanitizers see both.

#include <linux/fuse.h>
#include <sys/mman.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <future>

#include "base/files.h"
#include "cache/origin/posix/origin.h"
#include "cache/volume/testing/test_node.h"
#include "cache/write/writer.h"
#include "fuse/mount/capabilities.h"
#include "fuse/server/session.h"

namespace warmset::fuse {
namespace {

using test::Ok;
using test::RandomBytes;

struct Writable : volume::TestNode {
  Writable() {
    OpenStore();
    store->SetOwner({.name = "volume", .in_use = true});
    kernel->files_open = true;
    for (const std::string& made : {share, path}) Ok(MakeDirectories(made));
    const DatasetOptions dataset = Ok(ParseDatasetOptions({{"source", "file://" + share}}));
    parts = std::make_shared<volume::Components>(
        volume::Components::Options{.id = "volume", .dataset = dataset, .writable = true},
        Ok(origin::OpenPosix(dataset.sources[0].url,
                             {.prefix = {.scheme = "file"}, .writable = true}, Clock::Real())),
        kernel, Ok(index::Index::Open(directory / "index", false)),
        volume::Services{*store, memory, Clock::Real()});
    writer = Ok(writing::Writer::Open(
        {.volume = VolumeOf(parts),
         .index = *parts->index,
         .lister = parts->lister,
         .revalidator = parts->revalidator,
         .origin = *parts->origin,
         .kernel = *kernel,
         .store = *store,
         .buffers = memory.fetching,
         .owner = "volume"},
        dataset, {.staging_directory = directory / "staging", .linger = absl::ZeroDuration()}));
    connection = Ok(Mount({.volume_id = "volume", .source = "test", .writable = true}, path));
  }

  ~Writable() {
    Abort(path).IgnoreError();
    Unmount(path).IgnoreError();
  }

  void Serve(Replay replay = Replay::kAuto) {
    session = Ok(Session::Start(connection, VolumeOf(parts), replay, writer));
  }

  const std::string share = directory / "share";
  const std::string path = directory / "mount";
  std::shared_ptr<volume::Components> parts;
  std::shared_ptr<writing::Writer> writer;
  std::shared_ptr<const Connection> connection;
  std::unique_ptr<Session> session;
};

TEST_CASE_METHOD(
    Writable, "Concurrent writes, renames and refreshes leave each file as it was last written") {
  constexpr int kWriters = 6;
  constexpr int kRounds = 8;
  Serve();
  const auto bytes_of = [](int who, int round) { return RandomBytes(1 + round * 200'000, who); };
  const auto save = [&](int who) {
    bool right = true;
    for (int round = 0; round < kRounds; ++round) {
      const std::string made = fmt::format("{}/{}-next", path, who);
      const std::string done = fmt::format("{}/{}-{}", path, who, round);
      Ok(MakeDirectories(made));
      Ok(ReplaceFile(made + "/state", bytes_of(who, round)));
      const Fd log = Ok(OpenFile(made + "/state", O_WRONLY | O_APPEND));
      Ok(WriteAll(log.get(), "a"));
      std::filesystem::rename(made, done);
      Ok(WriteAll(log.get(), "b"));
      right &= Ok(ReadFile(done + "/state")) == bytes_of(who, round) + "ab";
      if (round > 0) std::filesystem::remove_all(fmt::format("{}/{}-{}", path, who, round - 1));
    }
    return right;
  };
  {
    const std::jthread refresher([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) parts->lister.Refresh(absl::Minutes(1), stop).IgnoreError();
    });
    std::vector<std::future<bool>> writers(kWriters);
    for (int who = 0; who < kWriters; ++who)
      writers[who] = std::async(std::launch::async, save, who);
    for (std::future<bool>& right : writers) CHECK(right.get());
  }
  CHECK(Ok(ListDirectory(share)) == Ok(ListDirectory(path)));
  for (int who = 0; who < kWriters; ++who) {
    CHECK((Ok(ReadFile(fmt::format("{}/{}-{}/state", share, who, kRounds - 1))) ==
           bytes_of(who, kRounds - 1) + "ab"));
  }
  kernel->files_open = false;
  CHECK(test::Eventually([&] { return !writer->HasWork(); }));
  CHECK(Ok(ListDirectory(directory / "staging")).empty());
}

TEST_CASE_METHOD(Writable, "A write past the kernel's cache drops only pages that a mapping has") {
  Serve();
  const Fd file = Ok(OpenFile(path + "/file", O_RDWR | O_CREAT | O_EXCL));
  const bool direct = Offers(Ok(Journal::Map(connection->journal))->init(), kResends);
  std::string bytes = "first";
  Ok(WriteAt(file.get(), 0, bytes));
  Ok(ReadAt(file.get(), 0, bytes));
  Ok(WriteAt(file.get(), 0, bytes));
  CHECK(kernel->page_drops == 0);

  CHECK(Ok(ReadFile(path + "/file")) == "first");
  Ok(WriteAt(file.get(), 0, bytes));
  CHECK(kernel->page_drops == 0);

  void* const mapped = mmap(nullptr, 1, PROT_READ, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  REQUIRE(mapped != MAP_FAILED);
  munmap(mapped, 1);
  Ok(WriteAt(file.get(), 1 << 20, bytes));
  CHECK(kernel->page_drops == 0);
  Ok(WriteAt(file.get(), 5, bytes));
  Ok(WriteAt(file.get(), 10, bytes));
  CHECK(kernel->page_drops == (direct ? 1 : 0));
}

TEST_CASE_METHOD(Writable, "A temporary file can be mapped, whichever release began the mount") {
  if (GENERATE(false, true)) {
    // Like the first release, a dispatcher with no writer does not ask for kMapsDirectFiles.
    const auto first = Ok(Dispatcher::Create(Ok(Requests::Open(connection)), parts->volume));
    std::string init;
    REQUIRE(first->requests().Receive(init));
    first->Dispatch(init);
  }
  Serve();
  const Fd file = Ok(OpenFile(path + "/file", O_RDWR | O_CREAT | O_EXCL));
  Ok(WriteAll(file.get(), "first"));
  void* const mapped = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  REQUIRE(mapped != MAP_FAILED);
  munmap(mapped, 1);
}

TEST_CASE_METHOD(Writable, "A new server does not repeat a change whose reply was saved") {
  Ok(ReplaceFile(share + "/file", "old"));
  Ok(parts->lister.Refresh(absl::Minutes(1), {}));
  auto removal = std::async(std::launch::async, [&] { return unlink((path + "/file").c_str()); });
  {
    const auto dispatcher =
        Ok(Dispatcher::Create(Ok(Requests::Open(connection)), parts->volume, writer.get()));
    std::string request;
    while (dispatcher->requests().Receive(request) && EffectOf(request) != Effect::kChange)
      dispatcher->Dispatch(request);

    // The server dies after saving the reply, but before freeing the slot.
    const fuse_out_header reply{.len = sizeof reply, .unique = UniqueOf(request)};
    const auto journal = Ok(Journal::Map(connection->journal));
    for (std::size_t slot = 0; slot < journal->slots(); ++slot) {
      if (journal->Request(slot) == request)
        journal->SaveReply(slot, {reinterpret_cast<const char*>(&reply), sizeof reply});
    }
  }
  Serve(Replay::kJournal);
  CHECK(removal.get() == 0);
  CHECK(Ok(ReadFile(share + "/file")) == "old");
}

}  // namespace
}  // namespace warmset::fuse
