#include <catch2/catch.hpp>
#include <future>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "cache/index/key.h"
#include "cache/index/lister.h"
#include "cache/index/merge.h"
#include "cache/index/records.h"
#include "cache/origin/testing/memory_origin.h"
#include "test/support.h"

namespace warmset::index {
namespace {

using Catch::Contains;
using test::Ok;
using Paths = std::set<std::string>;

constexpr absl::Duration kLong = absl::Minutes(1);

// An index, its origin and its lister, with a record of the invalidated names.
struct ListerFixture {
  void Start(bool mounted = false) {
    lister.reset();
    index.reset();
    index = Ok(Index::Open(directory.path(), mounted));
    options.invalidate = [this](std::span<const StaleName> names) {
      const MutexLock lock(mutex);
      RETURN_IF_ERROR(invalidation_error);
      for (const StaleName& stale : names) invalidated.insert(stale.name);
      return absl::OkStatus();
    };
    lister.emplace(*index, origin, Clock::Real(), options);
  }

  absl::Status Refresh() { return lister->Refresh(kLong, {}); }

  std::optional<Node> At(std::string_view path) const {
    const Tree tree = Ok(index->Read());
    std::optional<Node> node = Ok(tree.Get(kRoot));
    for (const std::string_view name : Split(path, "/")) {
      if (node) node = Ok(tree.FindVerified(node->inode, name));
    }
    return node;
  }

  // Directories end in a slash.
  Paths All() const {
    Paths paths;
    const Tree tree = Ok(index->Read());
    Ok(tree.VisitAll({}, [&](const Node& node) {
      paths.insert(Ok(tree.PathOf(node)) + (IsDirectory(node.inode) ? "/" : ""));
      return true;
    }));
    return paths;
  }

  Paths TakeInvalidated() {
    const MutexLock lock(mutex);
    return std::exchange(invalidated, {});
  }

  absl::Status AwaitDirectory(Inode inode) {
    const auto done = std::make_shared<std::promise<absl::Status>>();
    lister->WhenListed(inode, [done](const absl::Status& status) { done->set_value(status); });
    return done->get_future().get();
  }

  test::TempDir directory;
  origin::MemoryOrigin origin;
  Lister::Options options;
  Mutex mutex;
  Paths invalidated;
  absl::Status invalidation_error;
  std::unique_ptr<Index> index;
  std::optional<Lister> lister;
};

TEST_CASE("A key is parsed up to its first invalid name") {
  CHECK(ParseKey("a") == ParsedKey{"", "a"});
  CHECK(ParseKey("a/b c/+%\n") == ParsedKey{"a/b c/", "+%\n"});
  CHECK(ParseKey("a/b/") == ParsedKey{"a/b/"});
  CHECK(ParseKey("a/...") == ParsedKey{"a/", "..."});
  for (const std::string& key : std::vector<std::string>{
           "a//b", "a/./b", "a/..", "a/" + std::string(256, 'x'), std::string("a/\0", 3)}) {
    CAPTURE(key);
    CHECK(ParseKey(key).directories == "a/");
    CHECK(ParseKey(key).name.empty());
    CHECK_FALSE(ParseKey(key).error.empty());
  }
}

TEST_CASE("A version round-trips, and takes half the space if it is hex") {
  const auto encode = [](const char* version) {
    return EncodeNode({.inode = 2, .version = version});
  };
  for (const char* version : {"", "0", "00ff", "00FF", "0ff", "00fg", "00ff-2"}) {
    CHECK(DecodeNode(2, encode(version))->version == version);
  }
  CHECK(encode("00ff").size() + 2 == encode("00FF").size());
}

TEST_CASE_METHOD(ListerFixture, "A refresh updates and invalidates only what changed") {
  for (const char* key : {"same", "replaced", "deleted", "gone/x", "kept/y"}) origin.Put(key, "1");
  Start();
  Ok(Refresh());
  CHECK(TakeInvalidated().empty());
  const Node same = *At("same");
  const Node replaced = *At("replaced");
  const Node gone = *At("gone");

  origin.Put("replaced", "2");
  origin.Remove("deleted");
  origin.Remove("gone/x");
  origin.Put("kept/new", "123");
  Ok(Refresh());

  CHECK(All() == Paths{"same", "replaced", "kept/", "kept/y", "kept/new"});
  CHECK(TakeInvalidated() == Paths{"replaced", "deleted", "gone", "x", "new"});
  CHECK(At("same")->inode == same.inode);
  CHECK(At("replaced")->inode > replaced.inode);
  CHECK(Ok(Ok(index->Read()).Get(replaced.inode))->version == replaced.version);
  CHECK(Ok(index->GetState()).files == 4);
  CHECK(Ok(index->GetState()).bytes == 6);

  origin.Put("gone/z", "");
  Ok(Refresh());
  Ok(index->PurgeRetired());
  CHECK(At("gone")->inode == gone.inode);
  CHECK_FALSE(Ok(Ok(index->Read()).Get(replaced.inode)));
}

TEST_CASE_METHOD(ListerFixture, "A directory hides a file of the same name only while it exists") {
  origin.SetPageSize(1);
  origin.Put("a", "file");
  if (GENERATE(true, false)) {
    Start();
    Ok(Refresh());
  }
  origin.Put("a/b", "");
  Start();
  for (int round = 0; round < 2; ++round) {
    Ok(Refresh());
    CHECK(All() == Paths{"a/", "a/b"});
    CHECK(Ok(index->GetState()).skipped.examples ==
          std::vector<std::string>{R"("a": a directory has the same name)"});
  }
  origin.Remove("a/b");
  Ok(Refresh());
  CHECK(All() == Paths{"a"});
  CHECK(Ok(index->GetState()).skipped.count == 0);
}

TEST_CASE_METHOD(ListerFixture, "An interrupted listing changes nothing") {
  origin.SetPageSize(1);
  for (const char* key : {"a", "b", "c"}) origin.Put(key, "1");
  Start();
  Ok(Refresh());
  const Inode before = At("a")->inode;
  for (const char* key : {"a", "b", "c", "d"}) origin.Put(key, "2");
  origin.SetListHook([](const origin::ListOptions&, std::size_t page) {
    return page < 3 ? absl::OkStatus() : absl::UnavailableError("cut off");
  });

  CHECK_THAT(Refresh().ToString(), Contains("cut off"));
  CHECK(All() == Paths{"a", "b", "c"});
  CHECK(At("a")->inode == before);

  origin.SetListHook(nullptr);
  CHECK(test::Eventually([&] { return At("d").has_value(); }));
}

TEST_CASE_METHOD(ListerFixture, "A failed invalidation is repeated after a restart") {
  origin.Put("a", "");
  Start();
  Ok(Refresh());
  origin.Put("b", "");
  invalidation_error = absl::UnavailableError("the supervisor is gone");
  CHECK_FALSE(Refresh().ok());
  lister.reset();

  invalidation_error = absl::OkStatus();
  const std::uint64_t pages = origin.list_pages();
  Start();
  CHECK(test::Eventually([&] { return TakeInvalidated() == Paths{"b"}; }));
  CHECK(origin.list_pages() == pages);
}

TEST_CASE_METHOD(ListerFixture, "A half-applied refresh is repeated after a restart") {
  origin.Put("old name", "");
  Start();
  Ok(Refresh());
  lister.reset();
  origin.Remove("old name");
  origin.Put("new name", "");
  // The sweep is committed, and the rest is not.
  Ok(Ok(Merge::Begin(*index, "")).ApplyAll({}));
  Ok(index->Edit([](Editor& editor) {
    editor.state().half_applied = true;
    return absl::OkStatus();
  }));

  Start();
  CHECK(test::Eventually([&] { return All() == Paths{"new name"}; }));
  CHECK(test::Eventually([&] { return !Ok(index->GetState()).half_applied; }));
}

TEST_CASE_METHOD(ListerFixture, "A listing too large for memory is spooled, and swept in steps") {
  const auto key = [](int number) { return fmt::format("{}/{:0>100}", number % 7, number); };
  for (int number = 0; number < 45'000; ++number) origin.Put(key(number), "");
  Start();
  Ok(lister->AwaitListing(absl::Minutes(10), {}));
  CHECK(Ok(index->GetState()).files == 45'000);

  for (int number = 0; number < 45'000; number += 1000) origin.Remove(key(number));
  Ok(lister->Refresh(absl::Minutes(10), {}));
  std::size_t walked = 0;
  Ok(index->WalkFiles([&](const File& file) {
    walked += file.path.ends_with("000") ? 0 : 1;
    return absl::OkStatus();
  }));
  CHECK(walked == 45'000 - 45);
  CHECK(Ok(index->GetState()).files == walked);
}

TEST_CASE_METHOD(ListerFixture,
                 "A refresh of thousands of files is applied whole, in several commits") {
  const auto put_all = [&](const std::string& content) {
    for (int number = 0; number < 4500; ++number) origin.Put(std::to_string(number), content);
  };
  put_all("");
  Start();
  Ok(lister->AwaitListing(kLong, {}));
  const std::uint64_t before = Ok(index->GetState()).revision;

  put_all("new");
  Merge merge = Ok(Merge::Begin(*index, ""));
  Ok(origin.List({}, [&](const std::vector<origin::Entry>& page) { return merge.AddPage(page); }));
  Ok(merge.ApplyAll({}));
  const State after = Ok(index->GetState());
  CHECK(after.bytes == 3 * 4500);
  CHECK(after.revision - before == 4);  // Three for the files, and one for the state.
}

TEST_CASE_METHOD(ListerFixture,
                 "A directory that a reader needs is listed before a long listing ends") {
  for (const char* key : {"a/1", "z", "z/1", "z/deep/2"}) origin.Put(key, "x");
  origin.SetPageSize(1);
  origin.SetListHook([](const origin::ListOptions& request, std::size_t page) {
    if (request.directory || page == 0) return absl::OkStatus();
    Clock::Real().SleepFor(absl::InfiniteDuration(), request.stop);
    return absl::CancelledError("stopped");
  });
  options.long_listing_entries = 1;
  Start();

  CHECK_FALSE(Ok(Ok(index->Read()).IsListed(kRoot)));
  Ok(AwaitDirectory(kRoot));
  Ok(AwaitDirectory(At("z")->inode));
  CHECK(All() == Paths{"a/", "z/", "z/1", "z/deep/"});
  CHECK_FALSE(Ok(Ok(index->Read()).IsListed(At("a")->inode)));

  const Inode early = At("z/1")->inode;
  origin.SetListHook(nullptr);
  Start();
  Ok(lister->AwaitListing(kLong, {}));
  CHECK(At("z/1")->inode == early);
  CHECK(At("z/deep/2"));
}

TEST_CASE_METHOD(ListerFixture, "A rebuilt index reuses no file inode number of the lost index") {
  origin.Put("directory/file", "x");
  Start();
  Ok(Refresh());
  const Node old = *At("directory/file");
  lister.reset();
  index.reset();
  Ok(RemoveTree(directory.path()));

  Start(/*mounted=*/true);
  Ok(Refresh());
  CHECK_FALSE(Ok(Ok(index->Read()).Get(old.inode)));
  CHECK(At("directory")->inode == old.parent);
  CHECK(TakeInvalidated() == Paths{"directory", "file"});
}

TEST_CASE_METHOD(ListerFixture, "A flipped bit in a name returns DataLoss, never a missing file") {
  for (const char* key : {"first", "needle", "third"}) origin.Put(key, "x");
  Start();
  Ok(lister->AwaitListing(kLong, {}));
  lister.reset();
  index.reset();

  // The name is stored twice: in its row, after its length, and in a key, after its parent's inode.
  const std::string needle = GENERATE(as<std::string>(), "\x06needle", "\x01needle");
  int flips = 0;
  for (const std::string& name : Ok(ListDirectory(directory.path()))) {
    std::string bytes = Ok(ReadFile(directory / name));
    for (std::size_t at = 0; (at = bytes.find(needle, at)) != std::string::npos; ++flips) {
      bytes[at + 2] ^= 1;
    }
    Ok(ReplaceFile(directory / name, bytes));
  }
  REQUIRE(flips > 0);

  index = Ok(Index::Open(directory.path(), false));
  CHECK(absl::IsDataLoss(Ok(index->Read()).FindVerified(kRoot, "needle").status()));
  Start();
  Ok(lister->AwaitListing(kLong, {}));
  CHECK(All() == Paths{"first", "needle", "third"});
}

}  // namespace
}  // namespace warmset::index
