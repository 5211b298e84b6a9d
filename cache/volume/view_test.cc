#include <sys/stat.h>

#include <catch2/catch.hpp>
#include <future>
#include <set>

#include "base/text.h"
#include "cache/index/merge.h"
#include "cache/volume/testing/owned_origin.h"
#include "cache/volume/testing/test_node.h"

namespace warmset::volume {
namespace {

using index::kRoot;
using test::Eventually;
using test::Ok;
using Settings = std::map<std::string, std::string>;

// Records the inodes whose attributes are invalidated.
struct RecordingKernel : FakeKernel {
  absl::Status Invalidate(std::span<const index::StaleName> names) override {
    const MutexLock lock(mutex);
    for (const index::StaleName& stale : names) invalidated.insert(stale.child);
    return absl::OkStatus();
  }

  std::set<Inode> Invalidated() {
    const MutexLock lock(mutex);
    return invalidated;
  }

  Mutex mutex;
  std::set<Inode> invalidated;
};

struct ViewFixture {
  void Open(Settings settings = {}, bool await = true) {
    components.reset();
    settings.try_emplace("source", "file:///share");
    if (!node.store) node.OpenStore();
    kernel = std::make_shared<RecordingKernel>();
    components = std::make_unique<Components>(
        Components::Options{.id = "volume", .dataset = Ok(ParseDatasetOptions(settings))}, origin,
        kernel, Ok(index::Index::Open(node.directory / "index", false)),
        Services{*node.store, node.memory, Clock::Real()});
    if (await) Ok(components->lister.AwaitListing(absl::Minutes(1), {}));
  }

  void Refresh() const { Ok(components->lister.Refresh(absl::Minutes(1), {})); }

  std::future<Attributes> StartLookup(Inode directory, const std::string& name) const {
    const auto result = std::make_shared<std::promise<Attributes>>();
    components->volume.LookupAndRevalidate(
        directory, name, [result](const absl::StatusOr<Attributes>& found) {
          result->set_value(found.value_or(Attributes{.inode = UINT64_MAX}));
        });
    return result->get_future();
  }

  Attributes At(std::string_view path) const {
    Attributes found{.inode = kRoot};
    for (const std::string_view name : Split(path, "/")) {
      found = StartLookup(found.inode, std::string(name)).get();
    }
    return found;
  }

  // Blocks all listings until the volume closes.
  void BlockListings() const {
    origin->SetListHook([](const origin::ListOptions& request, std::size_t) {
      Clock::Real().SleepFor(absl::InfiniteDuration(), request.stop);
      return absl::CancelledError("stopped");
    });
  }

  TestNode node;
  const std::shared_ptr<OwnedOrigin> origin = std::make_shared<OwnedOrigin>();
  std::shared_ptr<RecordingKernel> kernel;
  std::unique_ptr<Components> components;
};

bool IsReady(const std::future<Attributes>& reply) {
  return reply.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

TEST_CASE_METHOD(ViewFixture,
                 "A change of owner or mode keeps the inode, and invalidates only it") {
  origin->PutDirectory("/", {1, 1, 0755});
  origin->PutDirectory("d/", {1, 1, 0755});
  for (const char* key : {"d/file", "d/other"}) {
    origin->Put(key, "x");
    origin->SetAccess(key, {1, 1, 0644});
  }
  Open({{"uid", "9"}});
  const Inode file = At("d/file").inode;
  CHECK(Ok(components->index->GetState()).skipped.count == 0);

  origin->SetAccess("/", {2, 3, 0711});
  origin->SetAccess("d/", {2, 3, 0700});
  origin->SetAccess("d/file", {2, 3, 0600});
  Refresh();
  CHECK(kernel->Invalidated() == std::set<Inode>{kRoot, At("d").inode, file});
  CHECK(Ok(components->volume.Stat(kRoot)).mode == (S_IFDIR | 0711));
  CHECK(At("d").mode == (S_IFDIR | 0700));
  CHECK(At("d/file").inode == file);
  CHECK(At("d/file").mode == (S_IFREG | 0600));
  CHECK(At("d/file").uid == 2);
  CHECK(At("d/other").uid == 1);
}

TEST_CASE_METHOD(ViewFixture, "A link has a target, and no bytes to load") {
  origin->Put("file", "x");
  origin->PutLink("link", "../far/away");
  Open();
  const Attributes link = At("link");
  CHECK(link.mode == (S_IFLNK | 0777));
  CHECK(link.size == 11);
  CHECK(Ok(components->volume.ReadLink(link.inode)) == "../far/away");

  origin->PutLink("link", "file");
  Refresh();
  CHECK(At("link").inode != link.inode);
  CHECK(Ok(components->volume.ReadLink(At("link").inode)) == "file");
  std::vector<std::string> files;
  Ok(components->index->WalkFiles([&](const index::File& file) {
    files.push_back(file.path);
    return absl::OkStatus();
  }));
  CHECK(files == std::vector<std::string>{"file"});
  CHECK(Ok(components->index->GetState()).files == 1);
  CHECK(Ok(components->index->GetState()).bytes == 1);
}

TEST_CASE_METHOD(ViewFixture, "A share's directory has no permissions until its mode is known") {
  BlockListings();
  Open({{"source", "bucket=s3://bucket,share=file:///share"}}, /*await=*/false);
  const auto apply = [&](const std::vector<origin::Entry>& entries) {
    index::Merge merge = Ok(index::Merge::Begin(*components->index, ""));
    Ok(merge.AddPage(entries));
    Ok(merge.ApplyDirectory(kRoot, {}));
  };
  apply({{.object = {.key = "bucket/d/file"}}, {.object = {.key = "share/d/file"}}});
  CHECK(Ok(components->volume.Stat(kRoot)).mode == (S_IFDIR | 0555));
  CHECK(At("bucket/d").mode == (S_IFDIR | 0555));
  for (const Attributes& unknown :
       {At("share"), At("share/d"), Ok(components->volume.Stat(index::kDirectoryBit | 7))}) {
    CHECK(unknown.mode == S_IFDIR);
    CHECK(unknown.provisional);
  }

  apply({{.object = {.key = "share/d/"}, .access = origin::Access{1, 1, 0750}}});
  CHECK(At("share/d").mode == (S_IFDIR | 0750));
  CHECK_FALSE(At("share/d").provisional);
}

TEST_CASE_METHOD(ViewFixture,
                 "A directory that warmset may not read is reported, and never looks empty") {
  BlockListings();
  Open({}, /*await=*/false);
  index::Merge merge = Ok(index::Merge::Begin(*components->index, ""));
  const std::vector<origin::Entry> entries = {
      {.object = {.key = "d/"}, .access = origin::Access{1, 1, origin::Access::kUnreadable}}};
  Ok(merge.AddPage(entries));
  Ok(merge.ApplyAll({}));
  CHECK(Ok(components->index->GetState()).skipped.count == 1);
  const Attributes directory = At("d");
  CHECK(directory.mode == S_IFDIR);
  CHECK(absl::IsPermissionDenied(components->volume.Lookup(directory.inode, "file").status()));
  CHECK(absl::IsPermissionDenied(
      components->volume.List(directory.inode, 0, [](auto&&...) { return true; })));
}

TEST_CASE_METHOD(ViewFixture, "Options changed while no server ran invalidate the kernel's cache") {
  origin->Put("file", "x");
  Open();
  Open({{"file-mode", "0400"}});
  CHECK(Eventually(
      [&] { return kernel->Invalidated() == std::set<Inode>{kRoot, At("file").inode}; }));
}

TEST_CASE_METHOD(ViewFixture, "Only always-fresh names are revalidated") {
  for (const char* key : {"d/a.py", "d/data", "directory.py/x"}) origin->Put(key, "1");
  Open({{"always-fresh", "*.py"}});
  const Inode first = At("d/a.py").inode;
  CHECK(At("d/a.py").inode == first);
  origin->Put("d/a.py", "22");
  CHECK(At("d/a.py").size == 2);
  origin->Remove("d/a.py");
  CHECK(At("d/a.py").inode == 0);
  CHECK(At("d/a.py").always_fresh);
  origin->Put("d/a.py", "333");
  const Inode last = At("d/a.py").inode;
  Refresh();
  CHECK(At("d/a.py").inode == last);

  BlockListings();
  for (const char* name : {"data", "missing"}) CHECK(IsReady(StartLookup(At("d").inode, name)));
  CHECK(IsReady(StartLookup(kRoot, "directory.py")));
}

TEST_CASE_METHOD(ViewFixture, "A source that is one file can be always fresh") {
  origin->Put("", "1");
  Open({{"source", "s3://bucket/conf.yaml"}, {"always-fresh", "*"}});
  origin->Put("", "22");
  CHECK(At("conf.yaml").size == 2);
  origin->Remove("");
  CHECK(At("conf.yaml").inode == 0);
  origin->Put("", "333");
  CHECK(At("conf.yaml").size == 3);
}

TEST_CASE_METHOD(ViewFixture, "A lookup does not use a revalidation that began before it") {
  origin->Put("a.py", "1");
  Open({{"always-fresh", "*.py"}});
  std::promise<void> gate;
  origin->SetListHook([open = gate.get_future().share()](auto&&...) {
    open.wait();
    return absl::OkStatus();
  });
  const std::uint64_t before = origin->list_pages();
  StartLookup(kRoot, "a.py");
  CHECK(Eventually([&] { return origin->list_pages() > before; }));

  origin->Put("a.py", "22");
  std::vector<std::future<Attributes>> late(20);
  for (auto& reply : late) reply = StartLookup(kRoot, "a.py");
  gate.set_value();
  for (auto& reply : late) CHECK(reply.get().size == 2);
  CHECK(origin->list_pages() == before + 2);
}

TEST_CASE_METHOD(ViewFixture, "After one timeout, lookups do not wait until the origin recovers") {
  origin->Put("a.py", "1");
  Open({{"always-fresh", "*.py"}});
  origin->Put("a.py", "22");
  std::promise<void> gate;
  origin->SetListHook([open = gate.get_future().share()](auto&&...) {
    open.wait();
    return absl::UnavailableError("the origin was down");
  });
  CHECK(At("a.py").size == 1);
  CHECK(IsReady(StartLookup(kRoot, "a.py")));

  origin->SetListHook(nullptr);
  gate.set_value();
  CHECK(Eventually([&] { return At("a.py").size == 2; }));
}

TEST_CASE_METHOD(ViewFixture, "A file found during a listing is removed with its directory") {
  for (const char* key : {"kept", "d/old"}) origin->Put(key, "1");
  Open({{"always-fresh", "*.py"}});
  index::Merge merge = Ok(index::Merge::Begin(*components->index, ""));
  Ok(merge.AddPage(std::array{Ok(origin->Stat("kept", {}))}));
  origin->Put("d/new.py", "1");
  CHECK(At("d/new.py").size == 1);
  Ok(merge.ApplyAll({}));
  CHECK(Ok(components->index->GetState()).files == 1);
}

}  // namespace
}  // namespace warmset::volume
