// Writers on a share and on MinIO, with no kernel, and with a clock that only the test advances.

#include "cache/write/writer.h"

#include <catch2/catch.hpp>
#include <filesystem>
#include <future>

#include "base/files.h"
#include "cache/origin/open.h"
#include "cache/origin/s3/testing/server.h"
#include "cache/volume/testing/test_node.h"

namespace warmset::writing {
namespace {

class WritingNode : public volume::TestNode {
 public:
  struct Descriptor {
    Inode inode;
    Handle handle;
    bool append;
  };

  explicit WritingNode(const std::string& share)
      : WritingNode("file://" + share, {.prefix = {.scheme = "file"}}, {}) {}

  WritingNode(const std::string& source, OriginConfig config, Credentials credentials)
      : dataset_(test::Ok(ParseDatasetOptions({{"source", source}}))),
        config_(std::move(config)),
        credentials_(std::move(credentials)) {
    config_.writable = true;
    OpenStore();
    kernel->files_open = true;
    Restart("index");
  }

  // A new name for the index loses it.
  void Restart(const std::string& index_name) {
    const bool mounted = writer != nullptr;
    writer.reset();
    parts_.reset();
    parts_ = std::make_shared<volume::Components>(
        volume::Components::Options{.id = "volume", .dataset = dataset_, .writable = true},
        test::Ok(origin::Open(dataset_.sources[0].url, config_, credentials_, Clock::Real())),
        kernel, test::Ok(index::Index::Open(directory / index_name, mounted)),
        volume::Services{*store, memory, Clock::Real()});
    writer = test::Ok(Writer::Open(
        {VolumeOf(parts_), *parts_->index, parts_->lister, parts_->revalidator, *parts_->origin,
         *kernel, *store, memory.fetching, "volume"},
        dataset_,
        {.staging_directory = directory / "staging", .clock = &clock, .run_timers = false}));
  }

  Descriptor Open(const std::string& name, OpenFlags flags) {
    const DirEntry dir_entry{index::kRoot, name};
    Inode inode = test::Ok(writer->directories().Lookup(dir_entry, {})).inode;
    if (inode == 0) {
      inode = test::Ok(writer->files().Create(dir_entry, 0644, flags, ++handles_, {})).inode;
    } else {
      test::Ok(writer->files().Open(inode, flags, /*just_looked_up=*/true, ++handles_, {}));
    }
    return {inode, handles_, flags.append};
  }

  void Write(const Descriptor& file, const std::string& bytes) {
    const std::uint64_t offset = file.append ? test::Ok(writer->Stat(file.inode)).size : 0;
    test::Ok(writer->files().Write(file.inode, offset, bytes, file.append, {}));
  }

  absl::Status Close(const Descriptor& file) {
    std::promise<absl::Status> flushed;
    writer->Flush(file.inode, Waiting::kWriter, {},
                  [&](const auto& got) { flushed.set_value(got); });
    absl::Status status = flushed.get_future().get();
    std::promise<void> released;
    writer->Release(file.inode, file.handle, [&] { released.set_value(); });
    released.get_future().wait();
    return status;
  }

  void Save(const std::string& name, const std::string& bytes) {
    const Descriptor file = Open(name, {.truncate = true});
    Write(file, bytes);
    test::Ok(Close(file));
  }

  void AwaitListed() {
    test::Ok(writer->directories().OpenDirectory(index::kRoot, {}));
    REQUIRE(test::Eventually([&] { return test::Ok(parts_->index->GetState()).listed; }));
  }

  void SyncAll() { test::Ok(writer->SyncAll({}, {})); }

  test::FakeClock clock;
  std::unique_ptr<Writer> writer;  // It keeps `parts_` alive.

 private:
  const DatasetOptions dataset_;
  OriginConfig config_;
  const Credentials credentials_;
  std::shared_ptr<volume::Components> parts_;
  Handle handles_ = 0;
};

struct TwoNodes {
  std::string Stored(const std::string& name) const { return test::Ok(ReadFile(share / name)); }

  std::vector<std::string> SetAside() const {
    std::vector<std::string> contents;
    std::error_code missing;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(share / ".warmset-recovered", missing)) {
      if (entry.is_regular_file()) contents.push_back(test::Ok(ReadFile(entry.path())));
    }
    return contents;
  }

  const test::TempDir share;
  WritingNode a{share.path()};
  WritingNode b{share.path()};
};

TEST_CASE_METHOD(TwoNodes, "Appends to a file that both nodes have open arrive once each") {
  a.Save("log", "0");
  const auto first = a.Open("log", {.append = true});
  const auto second = b.Open("log", {.append = true});
  a.Write(first, "1");
  a.SyncAll();
  b.Write(second, "2");  // The version that it opened is gone by now.
  b.SyncAll();
  a.Write(first, "3");
  b.Write(second, "4");
  test::Ok(a.Close(first));
  test::Ok(b.Close(second));
  CHECK(Stored("log") == "01234");
}

TEST_CASE_METHOD(TwoNodes, "A change to an outdated version gives ESTALE, and is set aside") {
  a.Save("state", "old");
  const auto file = a.Open("state", {});
  a.Write(file, "X");
  b.Save("state", "newer");
  CHECK(origin::ErrnoOf(a.Close(file)) == ESTALE);
  a.SyncAll();
  CHECK(Stored("state") == "newer");
  CHECK(SetAside() == std::vector<std::string>{"Xld"});
  CHECK(a.writer->GetReport().set_aside.files == 1);
  CHECK(a.writer->GetReport().unsent.files == 0);
}

TEST_CASE_METHOD(TwoNodes, "An interval's upload yields to another node's save, but a close wins") {
  const auto file = a.Open("state", {.truncate = true});
  a.Write(file, "slow");
  b.Save("state", "quick");
  a.clock.Advance(absl::Seconds(30));
  a.writer->Poll();
  REQUIRE(test::Eventually([&] { return a.writer->GetReport().unsent.stalled == 1; }));
  CHECK(Stored("state") == "quick");
  test::Ok(a.Close(file));
  CHECK(Stored("state") == "slow");
  CHECK(SetAside().empty());
}

TEST_CASE_METHOD(TwoNodes, "Of two exclusive creations, the second to close gets EEXIST") {
  const auto first = a.Open("lock", {.exclusive = true});
  const auto second = b.Open("lock", {.exclusive = true});
  a.Write(first, "a");
  b.Write(second, "b");
  test::Ok(b.Close(second));
  CHECK(origin::ErrnoOf(a.Close(first)) == EEXIST);
  a.SyncAll();
  CHECK(Stored("lock") == "b");
  CHECK(SetAside() == std::vector<std::string>{"a"});
}

TEST_CASE_METHOD(TwoNodes, "Creating a file that another node has just written leaves it alone") {
  const auto file = a.Open("state", {});
  b.Save("state", "saved");
  test::Ok(a.Close(file));
  CHECK(Stored("state") == "saved");
}

TEST_CASE_METHOD(TwoNodes, "An open that fails when it is replayed leaves the old file") {
  a.Save("state", "old");
  const auto file = a.Open("state", {.truncate = true});
  a.Restart("new index");
  CHECK_FALSE(a.writer->files()
                  .Open(file.inode, {.truncate = true}, true, file.handle, {.repeated = true})
                  .ok());
  a.writer->files().AbandonHandle(file.handle);
  a.SyncAll();
  CHECK(Stored("state") == "old");
  CHECK(a.writer->GetReport().unsent.files == 0);
}

TEST_CASE_METHOD(TwoNodes, "A staged file is delivered after its index is lost") {
  a.Save("log", "0");
  a.Write(a.Open("log", {.append = true}), "1");
  a.Restart("new index");
  a.SyncAll();
  CHECK(Stored("log") == "01");
}

TEST_CASE_METHOD(TwoNodes, "A replayed change of an unsent file fails if the index has been lost") {
  a.Save("state", "old");
  a.Write(a.Open("tmp", {.exclusive = true}), "new");
  a.Restart("new index");
  a.AwaitListed();
  MetadataOperations& names = a.writer->metadata();
  const DirEntry from{index::kRoot, "tmp"};
  CHECK(origin::ErrnoOf(names.Rename(from, {index::kRoot, "state"}, true, {.repeated = true})) ==
        EIO);
  CHECK(origin::ErrnoOf(names.Remove(from, {.repeated = true})) == EIO);
  CHECK(origin::ErrnoOf(names.Remove(from, {})) == ENOENT);
}

TEST_CASE_METHOD(TwoNodes, "A creation that is replayed on a new index makes only one file") {
  const auto first = a.Open("lock", {.exclusive = true});
  a.Restart("new index");
  const DirEntry name{index::kRoot, "lock"};
  const Attributes made = test::Ok(
      a.writer->files().Create(name, 0644, {.exclusive = true}, first.handle, {.repeated = true}));
  test::Ok(a.Close({made.inode, first.handle, false}));
  test::Ok(a.writer->metadata().Remove(name, {}));
  a.SyncAll();
  CHECK_FALSE(std::filesystem::exists(share / "lock"));
}

TEST_CASE_METHOD(TwoNodes, "A replayed symlink accepts only a link to its own target") {
  const DirEntry name{index::kRoot, "latest"};
  test::Ok(b.writer->metadata().MakeLink(name, "b", {}));
  test::Ok(a.writer->directories().Lookup(name, {}));
  CHECK(origin::ErrnoOf(a.writer->metadata().MakeLink(name, "a", {.repeated = true}).status()) ==
        EEXIST);
  test::Ok(a.writer->metadata().MakeLink(name, "b", {.repeated = true}));
}

TEST_CASE_METHOD(TwoNodes, "Only the directories that a node writes to are looked up less often") {
  const auto look_up = [](WritingNode& node, const std::string& name) {
    return test::Ok(node.writer->directories().Lookup({index::kRoot, name}, {}));
  };
  const auto make = [&](const DirEntry& name) {
    return a.writer->directories().NoteMade(
        test::Ok(a.writer->metadata().MakeDirectory(name, 0755, {})));
  };
  CHECK(make({index::kRoot, "run"}).name_lifetime == absl::Seconds(5));
  const Inode step = make({make({index::kRoot, "run-2"}).inode, "step"}).inode;
  a.clock.Advance(absl::Seconds(6));
  const Handle handle = 1;
  const Attributes log = a.writer->directories().NoteMade(
      test::Ok(a.writer->files().Create({step, "log"}, 0644, {}, handle, {})));
  test::Ok(a.Close({log.inode, handle, false}));
  CHECK(log.name_lifetime == absl::ZeroDuration());
  CHECK(look_up(a, "run-2").name_lifetime == absl::Seconds(5));
  CHECK(look_up(a, "run").name_lifetime == absl::Seconds(1));
  CHECK(look_up(b, "run-2").name_lifetime == absl::Seconds(1));

  // The kernel does not use its cache for the name that mkdir(2) is given.
  std::filesystem::remove_all(share / "run-2");
  CHECK(look_up(a, "run-2").inode == 0);
}

TEST_CASE("Files whose parts are sent, rewritten and resumed side by side arrive as written",
          "[minio]") {
  origin::S3Server& server = origin::Minio::Shared();
  const std::string bucket = server.NewBucket();
  WritingNode node("s3://" + bucket, server.config(), server.credentials());
  const std::vector<std::string> names = {"a", "b", "removed"};
  std::vector<WritingNode::Descriptor> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(node.Open(name, {.truncate = true}));
  const std::string piece = test::RandomBytes(kMiB, 1);
  const std::string header = "header";

  // After each piece, a writer goes back and patches the start of the file, as HDF5 does.
  const auto write = [&](const WritingNode::Descriptor& file, std::uint64_t from,
                         std::uint64_t to) {
    for (std::uint64_t at = from; at < to; ++at) {
      RETURN_IF_ERROR(node.writer->files().Write(file.inode, at * kMiB, piece, false, {}));
      RETURN_IF_ERROR(node.writer->files().Write(file.inode, at, header, false, {}));
      node.writer->Poll();
    }
    return absl::OkStatus();
  };
  const auto write_all = [&](std::uint64_t from, std::uint64_t to) {
    std::vector<std::future<absl::Status>> writers;
    writers.reserve(files.size());
    for (const auto& file : files)
      writers.push_back(std::async(std::launch::async, write, file, from, to));
    for (auto& writer : writers) test::Ok(writer.get());
  };
  const auto count_staged = [&](std::string_view suffix) {
    return std::ranges::count_if(test::Ok(ListDirectory(node.directory / "staging")),
                                 [&](const std::string& name) { return name.ends_with(suffix); });
  };
  write_all(0, 20);
  REQUIRE(test::Eventually([&] { return count_staged(".parts") == 3; }));
  node.Restart("index");
  write_all(20, 35);
  test::Ok(node.writer->metadata().Remove({index::kRoot, "removed"}, {}));
  for (const auto& file : files) test::Ok(node.Close(file));
  node.SyncAll();

  std::string expected;
  for (std::size_t at = 0; at < 35; ++at) (expected += piece).replace(at, header.size(), header);
  for (const char* name : {"/a", "/b"}) {
    std::string stored;
    for (std::uint64_t at = 0; at < expected.size(); at += 7 * kMiB) {
      stored += server
                    .Call("GET", "/" + bucket + name, "", {},
                          {{"range", fmt::format("bytes={}-{}", at, at + 7 * kMiB - 1)}})
                    .body;
    }
    CHECK((stored == expected));
  }
  CHECK_THAT(server.Call("GET", "/" + bucket, "", {{"uploads", ""}}).body,
             !Catch::Contains("<Upload>"));
  CHECK(count_staged(".parts") + count_staged(".intent") == 0);
}

}  // namespace
}  // namespace warmset::writing
