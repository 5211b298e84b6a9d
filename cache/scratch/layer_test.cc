#include "cache/scratch/layer.h"

#include <catch2/catch.hpp>
#include <future>
#include <thread>

#include "base/files.h"
#include "cache/volume/testing/test_node.h"

namespace warmset::scratch {
namespace {

using index::kRoot;
using test::Ok;
using Names = std::vector<std::string>;

constexpr std::uint64_t kLimit = 8 << 20;
constexpr std::uint64_t kCharge = Storage::kChargeBytes;

struct LayerFixture : volume::TestNode {
  LayerFixture() {
    for (const char* key : {"dir/a", "dir/b", "dir/c", "top"}) origin->Put(key, key);
    origin->Put("large", large);
    components = OpenVolume();
    Restart();
    dir = Find(kRoot, "dir");
  }

  void Restart(std::uint64_t keep_free_bytes = 0) {
    layer.reset();
    layer = std::make_shared<Layer>(
        components->volume,
        Storage::Options{.disk = {.directory = path, .keep_free_bytes = keep_free_bytes},
                         .limit_bytes = kLimit,
                         .kernel_knows = [this](Inode) { return kernel->files_open.load(); },
                         .changed_before = changed,
                         .note_changed = [this] { changed = true; }});
  }

  void Refresh() { Ok(components->lister.Refresh(absl::Minutes(1), {})); }

  Inode Find(Inode parent, const std::string& name) {
    Inode found = 0;
    layer->view().LookupAndRevalidate(parent, name,
                                      [&](const auto& got) { found = Ok(got).inode; });
    return found;
  }

  std::string Read(Inode file) {
    const auto result = std::make_shared<std::promise<std::string>>();
    layer->view().Read(file, 0, volume::kBlock, [result](const auto& pieces) {
      std::string bytes = pieces.ok() ? "" : "error";
      for (const auto piece : pieces.value_or(Volume::Pieces()))
        bytes.append(piece.data(), piece.size());
      result->set_value(std::move(bytes));
    });
    return result->get_future().get();
  }

  // Takes one name from each call, and passes it to `between` before the next.
  Names List(Inode parent, const std::function<void(const Attributes&)>& between = nullptr) {
    Names names;
    for (std::uint64_t cookie = 2;;) {
      std::optional<Attributes> child;
      Ok(layer->view().List(parent, cookie, [&](auto& name, auto& attributes, std::uint64_t next) {
        if (child) return false;
        names.push_back(name);
        child = attributes;
        cookie = next;
        return true;
      }));
      if (!child) return names;
      if (between) between(*child);
    }
  }

  Inode Create(Inode parent, std::string_view name, mode_t type = S_IFREG) {
    return Ok(layer->Create({parent, name}, type | 0755, "", {})).inode;
  }

  absl::Status Write(Inode file, std::string_view bytes, std::uint64_t offset = 0) {
    return layer->Write(file, offset, bytes, {});
  }

  const std::string large = test::RandomBytes(3 * volume::kBlock + 5, 1);
  const std::string path = directory / "layer";
  bool changed = false;
  std::shared_ptr<volume::Components> components;
  std::shared_ptr<Layer> layer;
  Inode dir = 0;
};

TEST_CASE_METHOD(LayerFixture, "A layer takes no space until its first change") {
  CHECK(List(dir) == Names{"a", "b", "c"});
  CHECK(Read(Find(dir, "a")) == "dir/a");
  CHECK(Ok(layer->view().Stat(dir)).mode == (S_IFDIR | 0777));
  CHECK(absl::IsNotFound(ListDirectory(path).status()));
}

TEST_CASE_METHOD(LayerFixture, "A new server repeats each change without a second effect") {
  const Attempt again{.repeated = true};
  const Inode file = Create(dir, "new");
  Ok(layer->Link(file, {kRoot, "link"}, {}));
  Ok(layer->Rename({dir, "a"}, {dir, "b"}, {}));
  Ok(layer->Remove({dir, "c"}, {}));
  const std::uint64_t free_bytes = layer->storage().FreeBytes();
  Restart();
  CHECK(Ok(layer->Create({dir, "new"}, S_IFREG, "", again)).inode == file);
  CHECK(Ok(layer->Link(file, {kRoot, "link"}, again)).links == 2);
  Ok(layer->Rename({dir, "a"}, {dir, "b"}, again));
  Ok(layer->Remove({dir, "c"}, again));
  CHECK(List(dir) == Names{"b", "new"});
  CHECK(Read(Find(dir, "b")) == "dir/a");
  CHECK(layer->storage().FreeBytes() == free_bytes);
  CHECK(origin::ErrnoOf(layer->Remove({dir, "c"}, {})) == ESTALE);
}

TEST_CASE_METHOD(LayerFixture, "A listing names each file once, while the files are copied up") {
  Create(dir, "own");
  const auto change = [&](const Attributes& child) { Ok(Write(child.inode, "x")); };
  CHECK(List(dir, change) == Names{"a", "b", "c", "own"});
}

TEST_CASE_METHOD(LayerFixture, "The layer's files outlive their directory at the origin") {
  Ok(Write(Find(dir, "a"), "DIR"));
  for (const char* key : {"dir/a", "dir/b", "dir/c"}) origin->Remove(key);
  Refresh();
  Ok(components->index->PurgeRetired());
  CHECK(List(kRoot) == Names{"large", "top", "dir"});
  CHECK(List(dir) == Names{"a"});
  CHECK(Read(Find(dir, "a")) == "DIR/a");
}

TEST_CASE_METHOD(LayerFixture, "A renamed directory follows the origin, under its new name only") {
  Ok(layer->Rename({kRoot, "dir"}, {kRoot, "moved"}, {}));
  origin->Put("dir/d", "d");
  Refresh();
  CHECK(Find(kRoot, "dir") == 0);
  CHECK(List(Find(kRoot, "moved")) == Names{"a", "b", "c", "d"});
  CHECK(List(Create(kRoot, "dir", S_IFDIR)).empty());
  CHECK(origin::ErrnoOf(layer->Remove({kRoot, "moved"}, {})) == ENOTEMPTY);
}

TEST_CASE_METHOD(LayerFixture, "A file that a refresh has replaced cannot be changed") {
  const Inode old = Find(kRoot, "top");
  CHECK(Read(old) == "top");
  origin->Put("top", "newer");
  Refresh();
  CHECK(origin::ErrnoOf(Write(old, "x")) == ESTALE);
  CHECK(Read(Find(kRoot, "top")) == "newer");
  CHECK(layer->storage().FreeBytes() == kLimit);
}

TEST_CASE_METHOD(LayerFixture, "A removed file keeps its space for as long as it is open") {
  kernel->files_open = true;
  const Inode file = Create(kRoot, "big");
  Ok(Write(file, "x", kLimit - kCharge - 1));
  CHECK(origin::ErrnoOf(Write(file, "x", kLimit - kCharge)) == ENOSPC);
  Ok(layer->Remove({kRoot, "big"}, {}));
  Restart();
  CHECK(origin::ErrnoOf(Write(Find(kRoot, "large"), "x")) == ENOSPC);
  CHECK(Ok(layer->view().Stat(file)).size == kLimit - kCharge);

  kernel->files_open = false;
  Ok(Write(Find(kRoot, "large"), "x"));
  CHECK(Ok(ListDirectory(path + "/data")).size() == 1);
}

TEST_CASE_METHOD(LayerFixture, "A write to a removed file of the volume does not bring it back") {
  kernel->files_open = true;
  const Inode file = Find(kRoot, "top");
  Ok(layer->Remove({kRoot, "top"}, {}));
  Ok(Write(file, "T"));
  CHECK(Read(file) == "Top");
  CHECK(Find(kRoot, "top") == 0);
}

TEST_CASE_METHOD(LayerFixture, "A layer does not take the space that the disk keeps free") {
  Restart(/*keep_free_bytes=*/UINT64_MAX);
  std::stop_source no_wait;
  no_wait.request_stop();
  const auto made = layer->Create({kRoot, "new"}, S_IFREG, "", {.stop = no_wait.get_token()});
  CHECK(origin::ErrnoOf(made.status()) == ENOSPC);
  CHECK(origin::ErrnoOf(layer->Remove({kRoot, "top"}, {.stop = no_wait.get_token()})) == ENOSPC);
  CHECK(Read(Find(kRoot, "top")) == "top");
}

TEST_CASE_METHOD(LayerFixture, "A hole counts against the limit, and needs no room on the disk") {
  const Inode file = Create(kRoot, "sparse");
  Restart(/*keep_free_bytes=*/UINT64_MAX);
  CHECK(Ok(layer->SetAttributes(file, kLimit / 2, {}, {})).size == kLimit / 2);
  CHECK(origin::ErrnoOf(layer->SetAttributes(file, kLimit, {}, {}).status()) == ENOSPC);
}

TEST_CASE_METHOD(LayerFixture, "A lost layer gives errors, and never the volume's bytes") {
  const Inode file = Find(kRoot, "top");
  Ok(Write(file, "T"));
  layer.reset();
  Ok(RemoveTree(path));
  for (int server = 0; server < 2; ++server) {
    Restart();
    CHECK(Read(file) == "error");
    CHECK(origin::ErrnoOf(layer->view().Stat(file).status()) == EIO);
  }
}

TEST_CASE_METHOD(LayerFixture, "A name that the kernel has yet to forget cannot be renamed") {
  kernel->busy = true;
  origin->Put("top", "newer");
  components->lister.Refresh(absl::Minutes(1), {}).IgnoreError();
  CHECK(origin::ErrnoOf(layer->Rename({kRoot, "top"}, {kRoot, "moved"}, {})) == ESTALE);
  kernel->busy = false;
  Refresh();
  Ok(layer->Rename({kRoot, "top"}, {kRoot, "moved"}, {}));
}

TEST_CASE_METHOD(LayerFixture, "A truncation copies only what it keeps") {
  Ok(layer->SetAttributes(Find(kRoot, "large"), 0, {}, {}));
  CHECK(origin->reads() == 0);
  CHECK(Read(Find(kRoot, "large")).empty());
}

TEST_CASE_METHOD(LayerFixture, "Concurrent first writes to one file all take effect") {
  const Inode file = Find(kRoot, "large");
  std::vector<std::future<absl::Status>> writes;
  std::string expected = large;
  for (std::uint64_t at = 0; at < 8; ++at) {
    writes.push_back(std::async(std::launch::async, [&, at] { return Write(file, "w", at); }));
    expected[at] = 'w';
  }
  for (auto& write : writes) Ok(write.get());
  CHECK(Ok(layer->storage().ReadData(file, 0, kLimit)) == expected);
  CHECK(layer->storage().FreeBytes() == kLimit - 3 * volume::kBlock - 2 * kCharge);
}

}  // namespace
}  // namespace warmset::scratch
