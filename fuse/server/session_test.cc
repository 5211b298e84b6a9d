// These tests go through the kernel's FUSE. Reader and server are in one process, so that the
// sanitizers see both.

#include "fuse/server/session.h"

#include <catch2/catch.hpp>
#include <future>
#include <random>

#include "base/files.h"
#include "cache/volume/testing/test_node.h"
#include "fuse/server/dispatcher.h"

namespace warmset::fuse {
namespace {

using test::Eventually;
using test::Ok;
using test::RandomBytes;

struct Mounted : volume::TestNode {
  ~Mounted() {
    disk.Release();
    Abort(path).IgnoreError();
    Unmount(path).IgnoreError();
  }

  void Attach() {
    volume = VolumeOf(OpenVolume());
    Ok(MakeDirectories(path));
    connection = Ok(Mount({.volume_id = "volume", .source = "test"}, path));
  }

  void Serve(Replay replay = Replay::kAuto) {
    if (!connection) Attach();
    session = Ok(Session::Start(connection, volume, replay));
  }

  // O_DIRECT bypasses the page cache, and the kernel's retry after an error.
  absl::StatusOr<std::string> Read(const std::string& name, off_t offset, std::size_t size) const {
    ASSIGN_OR_RETURN(const Fd file, OpenFile(path + "/" + name, O_RDONLY | O_DIRECT));
    std::string bytes(size, '\0');
    const ssize_t count = pread(file.get(), bytes.data(), size, offset);
    if (count < 0) return ErrnoError("read {}", name);
    return bytes.substr(0, count);
  }

  std::future<absl::StatusOr<std::string>> StartRead(const std::string& name) const {
    return std::async(std::launch::async, [=, this] { return Read(name, 0, 100); });
  }

  void BlockOriginReads() {
    origin->SetReadHook([](const auto&, auto, auto, const std::stop_token& stop) {
      Clock::Real().SleepFor(absl::InfiniteDuration(), stop);
      return absl::CancelledError("stopped");
    });
  }

  const std::string path = directory / "mount";
  std::shared_ptr<const Connection> connection;
  std::shared_ptr<volume::Volume> volume;
  std::unique_ptr<Session> session;
};

TEST_CASE_METHOD(Mounted, "Many readers get the right bytes from a small cache that fails") {
  std::vector<std::string> files;
  for (std::size_t file = 0; file < 12; ++file) {
    files.push_back(RandomBytes(1 + file * 400'000, file));
    origin->Put(std::to_string(file), files.back());
  }
  OpenStore(/*capacity_bytes=*/8 << 20);
  Serve();
  disk.Fail(GENERATE(0.0, 0.1));

  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> readers(64);
    for (std::size_t seed = 0; seed < readers.size(); ++seed) {
      readers[seed] = std::jthread([&, seed] {
        std::mt19937 random(seed);
        for (int read = 0; read < 20; ++read) {
          const std::size_t file = random() % files.size();
          const std::size_t offset = random() % files[file].size();
          const std::size_t size = 1 + random() % 300'000;
          const auto got = Read(std::to_string(file), static_cast<off_t>(offset), size);
          if (!got.ok() || *got != files[file].substr(offset, size)) ++wrong;
        }
      });
    }
  }
  CHECK(wrong == 0);
  CHECK(Ok(ListDirectory(path)).size() == files.size());
}

TEST_CASE_METHOD(Mounted, "Hits are served while more misses wait than there are threads") {
  for (int file = 0; file < 100; ++file) origin->Put(std::to_string(file), "cold");
  origin->Put("hit", "warm");
  Serve();
  Ok(Read("hit", 0, 100));
  BlockOriginReads();
  const std::uint64_t before = origin->reads();
  std::vector<std::future<absl::StatusOr<std::string>>> misses(100);
  for (int file = 0; file < 100; ++file) misses[file] = StartRead(std::to_string(file));
  constexpr std::uint64_t kLimit = fetch::ConcurrencyLimiter::kInitial;
  CHECK(Eventually([&] { return origin->reads() - before >= kLimit; }));
  // The first fetch replies before it ends. If it ends among these, it raises the limit by one.
  CHECK(origin->reads() - before <= kLimit + 1);
  CHECK(Read("hit", 0, 100).value_or("") == "warm");

  // Shutdown must work with those misses still in flight.
  Ok(Abort(path));
  session.reset();
  volume.reset();
  for (auto& miss : misses) CHECK_FALSE(miss.get().ok());
}

TEST_CASE_METHOD(Mounted,
                 "Reads go to the origin while the disk hangs, and to the disk once it recovers") {
  for (int file = 0; file < 24; ++file) origin->Put(std::to_string(file), "bytes");
  Serve();
  for (int file = 0; file < 24; ++file) Ok(Read(std::to_string(file), 0, 100));
  store->Flush();

  disk.Stall();
  std::vector<std::future<absl::StatusOr<std::string>>> reads(24);
  for (int file = 0; file < 24; ++file) reads[file] = StartRead(std::to_string(file));
  for (auto& read : reads) CHECK(read.get().value_or("") == "bytes");
  CHECK(disk.stalled() > 0);
  CHECK_FALSE(store->Report().front().fault.empty());

  disk.Release();
  REQUIRE(Eventually([&] { return store->Report().front().fault.empty(); }));
  const std::uint64_t hits = volume->hit_bytes();
  CHECK(Ok(Read("0", 0, 100)) == "bytes");
  CHECK(Eventually([&] { return volume->hit_bytes() > hits; }));
}

TEST_CASE_METHOD(Mounted, "A new server replies to the requests that a dead server had read") {
  origin->Put("file", "bytes");
  Attach();
  auto read = StartRead("file");
  {
    // Simulates a server that dies after reading the first request, or the second, and so on.
    const int replied = GENERATE(0, 1, 2, 4);
    const auto dispatcher = Ok(Dispatcher::Create(Ok(Requests::Open(connection)), *volume));
    std::string request;
    for (int count = 0; dispatcher->requests().Receive(request) && count < replied; ++count) {
      dispatcher->Dispatch(request);
    }
  }
  Serve(GENERATE(Replay::kAuto, Replay::kJournal));
  const bool done = read.wait_for(std::chrono::minutes(1)) == std::future_status::ready;
  if (!done) Ok(Abort(path));
  CHECK(Ok(read.get()) == "bytes");
}

}  // namespace
}  // namespace warmset::fuse
