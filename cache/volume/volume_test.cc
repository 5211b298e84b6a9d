#include <sys/stat.h>

#include <catch2/catch.hpp>
#include <future>
#include <random>

#include "base/text.h"
#include "cache/volume/retired_files.h"
#include "cache/volume/testing/test_node.h"

namespace warmset::volume {
namespace {

using test::Ok;
using test::RandomBytes;

absl::StatusOr<std::string> Read(Volume& volume, Inode file, std::uint64_t offset = 0,
                                 std::size_t size = kBlock) {
  const auto result = std::make_shared<std::promise<absl::StatusOr<std::string>>>();
  volume.Read(file, offset, size, [result](const absl::StatusOr<Volume::Pieces>& pieces) {
    if (!pieces.ok()) return result->set_value(pieces.status());
    std::string bytes;
    for (const std::span<const char> piece : *pieces) bytes.append(piece.data(), piece.size());
    result->set_value(std::move(bytes));
  });
  return result->get_future().get();
}

// Returns 0 if the path does not exist.
Inode Find(Volume& volume, std::string_view path) {
  Inode inode = index::kRoot;
  for (const std::string_view name : Split(path, "/")) {
    inode = Ok(volume.Lookup(inode, name)).value_or(Attributes()).inode;
  }
  return inode;
}

// Collects the size of every file, listing a few names at a time as the kernel does.
void Walk(Volume& volume, Inode directory, const std::string& path,
          std::map<std::string, std::size_t>& sizes) {
  for (std::uint64_t cookie = 0;;) {
    std::vector<std::pair<std::string, Attributes>> page;
    Ok(volume.List(directory, cookie, [&](const std::string& name, auto child, std::uint64_t next) {
      if (page.size() == 3) return false;
      page.emplace_back(name, child);
      cookie = next;
      return true;
    }));
    if (page.empty()) return;
    for (const auto& [name, child] : page) {
      if (S_ISREG(child.mode)) REQUIRE(sizes.emplace(path + name, child.size).second);
      if (S_ISDIR(child.mode) && name[0] != '.')
        Walk(volume, child.inode, path + name + "/", sizes);
    }
  }
}

void Refresh(Components& components) { Ok(components.lister.Refresh(absl::Minutes(1), {})); }

void DropRetired(Components& components) {
  Ok(DropRetiredFiles(*components.index, *components.origin, *components.kernel,
                      components.services.store,
                      /*erase=*/true));
}

// Random changes, refreshes, restarts, evictions and reads, against plain maps.
class Model : public TestNode {
 public:
  explicit Model(std::uint64_t seed) : random_(seed) {
    Put("anchor");
    Restart();
    RefreshAndCompare();
  }

  void Step() {
    const std::uint64_t choice = Below(100);
    if (choice < 20) return Put(RandomPath());
    if (choice < 28) return Remove(RandomPath());
    if (choice < 34) return RefreshAndCompare();
    if (choice < 36) return Restart();
    if (choice < 37) return store->Evict("volume");
    if (choice < 39) return DropRetired(*components_);
    ReadAnyVersion();
  }

  int successful_reads = 0;

 private:
  using Bytes = std::shared_ptr<const std::string>;
  struct Opened {
    Inode inode;
    std::string path;
    Bytes bytes;
  };

  std::uint64_t Below(std::uint64_t limit) { return random_() % limit; }

  std::string RandomPath() {
    constexpr const char* kNames[] = {"a", "a.b", "b +%"};
    std::string path = kNames[Below(3)];
    for (std::uint64_t depth = Below(3); depth > 0; --depth) (path += '/') += kNames[Below(3)];
    return path;
  }

  void Put(const std::string& path) {
    constexpr std::size_t kEdges[] = {2, 2, 4096, 4096, 70'000, 70'000, kBlock, 2 * kBlock + 9};
    const std::size_t size = kEdges[Below(8)] + Below(5) - 2;
    at_origin_[path] = std::make_shared<std::string>(RandomBytes(size, random_()));
    origin->Put(path, *at_origin_[path]);
  }

  void Remove(const std::string& path) {
    at_origin_.erase(path);
    origin->Remove(path);
  }

  void Restart() {
    components_.reset();
    OpenStore(/*capacity_bytes=*/8 << 20);
    components_ = OpenVolume();
  }

  void RefreshAndCompare() {
    Refresh(*components_);
    std::map<std::string, std::size_t> expected;
    for (const auto& [path, bytes] : at_origin_) {
      const auto below = at_origin_.lower_bound(path + "/");
      if (below != at_origin_.end() && below->first.starts_with(path + "/")) continue;
      expected[path] = bytes->size();
      opened_.push_back({Find(components_->volume, path), path, bytes});
    }
    std::map<std::string, std::size_t> walked;
    Walk(components_->volume, index::kRoot, "", walked);
    REQUIRE(walked == expected);
  }

  // An old inode must return the bytes of its own version, or report that the version is gone.
  void ReadAnyVersion() {
    const Opened& file = opened_[opened_.size() - 1 - Below(std::min(opened_.size(), 40UL))];
    const std::size_t offset = Below(file.bytes->size() + 1);
    const std::size_t size = Below(2) == 0 ? kBlock : Below(10'000);
    CAPTURE(file.path, offset, size);
    const absl::StatusOr<std::string> got = Read(components_->volume, file.inode, offset, size);
    if (got.ok()) {
      REQUIRE((*got == file.bytes->substr(offset, size)));
      ++successful_reads;
    } else {
      REQUIRE((absl::IsFailedPrecondition(got.status()) || absl::IsNotFound(got.status())));
      REQUIRE((!at_origin_.contains(file.path) || at_origin_[file.path] != file.bytes));
    }
  }

  std::mt19937_64 random_;
  std::map<std::string, Bytes> at_origin_;
  std::vector<Opened> opened_;
  std::shared_ptr<Components> components_;
};

TEST_CASE("Random trees and reads match the origin") {
  const std::uint64_t seed = test::NumberFromEnvironment("WARMSET_SEED", 1) + GENERATE(0, 1, 2);
  CAPTURE(seed);
  Model model(seed);
  for (int step = 0; step < 600; ++step) model.Step();
  CHECK(model.successful_reads > 200);
}

TEST_CASE_METHOD(TestNode, "A replaced file keeps its cached bytes until the kernel forgets it") {
  const std::string old = RandomBytes(2 * kBlock, 1);
  origin->Put("file", old);
  const auto components = OpenVolume();
  const Inode opened = Find(components->volume, "file");
  Ok(Read(components->volume, opened, 0, 10));
  origin->Put("file", RandomBytes(2 * kBlock, 2));
  Refresh(*components);

  kernel->files_open = true;
  DropRetired(*components);
  store->Flush();
  CHECK(Ok(Read(components->volume, opened, 5, 10)) == old.substr(5, 10));
  CHECK(absl::IsFailedPrecondition(Read(components->volume, opened, kBlock - 5, 10).status()));

  kernel->files_open = false;
  DropRetired(*components);
  CHECK(test::Eventually([&] { return !Read(components->volume, opened, 5, 10).ok(); }));
}

TEST_CASE("A warm stream takes its next blocks from memory") {
  constexpr std::size_t kReadBytes = kBlock / 2 + 1000;  // So that some reads span two blocks.
  TestNode node(/*memory_bytes=*/1 << 30);
  const std::string bytes = RandomBytes(16 * kBlock + 5000, 1);
  const fetch::SourceObject source{
      .id = fetch::Identify(node.origin->Locate("file"), node.origin->Put("file", bytes))};
  std::shared_ptr<Components> components = node.OpenVolume();
  Ok(PrewarmAll(*components));
  const Inode file = Find(components->volume, "file");
  std::size_t at = 0;
  const auto read_up_to = [&](std::size_t end) {
    for (; at < end; at += kReadBytes)
      REQUIRE((Ok(Read(components->volume, file, at, kReadBytes)) == bytes.substr(at, kReadBytes)));
  };
  const auto is_in_memory = [&](std::uint32_t block) {
    return node.memory.disk_read_ahead.Take(source.Key(block), 0, 0).has_value();
  };
  // On a busy machine, a try may be too slow to count as a fast stream.
  CHECK(test::Eventually([&] {
    components.reset();
    components = node.OpenVolume();
    at = 0;
    read_up_to(12 * kBlock);
    return is_in_memory(14);
  }));
  read_up_to(bytes.size());
  CHECK_FALSE(is_in_memory(14));
}

TEST_CASE_METHOD(TestNode, "A hung origin holds up no other volume") {
  constexpr int kHungReads = 40;  // Together, more than the node's memory for fetches.
  for (int file = 0; file < kHungReads; ++file)
    origin->Put(fmt::format("hung{}", file), std::string(kBlock, 'h'));
  const std::string bytes = RandomBytes(kBlock, 1);
  origin->Put("other", bytes);
  origin->SetReadHook([](const origin::Object& object, auto, auto, const std::stop_token& stop) {
    const bool stopped = object.key != "other" && !Clock::Real().SleepFor(absl::Hours(1), stop);
    return stopped ? absl::CancelledError("stopped") : absl::OkStatus();
  });
  std::atomic<int> answers = 0;
  const auto hung = OpenVolume("hung");
  for (int file = 0; file < kHungReads; ++file) {
    hung->volume.Read(Find(hung->volume, fmt::format("hung{}", file)), 0, kBlock,
                      [&](const auto&) { ++answers; });
  }
  REQUIRE(test::Eventually([&] { return origin->reads() >= kHungReads / 2; }));

  const auto other = OpenVolume("other");
  CHECK((Ok(Read(other->volume, Find(other->volume, "other"))) == bytes));
  CHECK(answers == 0);
}

TEST_CASE_METHOD(TestNode, "A volume's totals are those of its listing") {
  origin->Put("a", "123");
  origin->Put("directory/b", "45");
  const Volume::Totals totals = Ok(OpenVolume()->volume.GetTotals());
  CHECK(totals.files == 2);
  CHECK(totals.bytes == 5);
}

// Returns the time from the start of the restart to the end of the first read.
absl::Duration RestartWith(int files) {
  TestNode node;
  const auto name = [](int file) { return fmt::format("{}/{}", file / 1000, file); };
  for (int file = 0; file < files; ++file) node.origin->Put(name(file), name(file));
  node.OpenStore(/*capacity_bytes=*/std::uint64_t{4} << 30);
  Ok(PrewarmAll(*node.OpenVolume()));
  node.store.reset();
  const std::uint64_t requests = node.origin->reads() + node.origin->list_pages();

  const absl::Time began = Clock::Real().Now();
  node.OpenStore(/*capacity_bytes=*/std::uint64_t{4} << 30);
  const auto components = node.OpenVolume();
  CHECK(Ok(Read(components->volume, Find(components->volume, name(files - 1)))) == name(files - 1));
  const absl::Duration took = Clock::Real().Now() - began;
  CHECK(node.origin->reads() + node.origin->list_pages() == requests);
  return took;
}

TEST_CASE("A restart neither lists nor fetches") { RestartWith(2000); }

TEST_CASE("A restart with a million files cached neither lists nor fetches", "[.soak]") {
  WARN("first read after " << RestartWith(1000) << " with a thousand files, and after "
                           << RestartWith(1'000'000) << " with a million");
}

}  // namespace
}  // namespace warmset::volume
