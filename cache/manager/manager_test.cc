// A cluster node's cache, on a real disk and with a directory for its origin. Nothing is mounted.

#include "cache/manager/manager.h"

#include <catch2/catch.hpp>
#include <filesystem>
#include <map>
#include <set>

#include "base/config/units.h"
#include "base/files.h"
#include "cache/manager/commands.h"
#include "cache/write/records.h"
#include "test/support.h"

namespace warmset::manager {
namespace {

using Catch::Contains;
using node::WarmReport;
using test::Eventually;
using test::Ok;

// The test says which volumes are mounted. The kernel caches nothing.
class FakeMounts : public Mounts {
 public:
  void Set(std::set<std::string> volume_ids) {
    const MutexLock lock(mutex_);
    mounted_ = std::move(volume_ids);
  }

  std::set<std::string> MountedVolumes() override {
    const MutexLock lock(mutex_);
    return mounted_;
  }

  std::unique_ptr<volume::Kernel> KernelOf(const std::string& /*volume_id*/) override {
    return std::make_unique<EmptyKernel>();
  }

 private:
  struct EmptyKernel : volume::Kernel {
    bool HasMounts() const override { return false; }
    bool HasInode(index::Inode /*file*/) const override { return false; }
    absl::Status Invalidate(std::span<const index::StaleName> /*names*/) override { return {}; }
  };

  Mutex mutex_;
  std::set<std::string> mounted_ ABSL_GUARDED_BY(mutex_);
};

class Node {
 protected:
  Node() {
    Ok(MakeDirectories(directory_ / "state"));
    for (int file = 0; file < 4; ++file) {
      Put(fmt::format("a/{}", file));
      Put(fmt::format("b/{}", file));
    }
    Restart();
  }

  // Writes a file of 1 MiB to the origin.
  void Put(const std::string& name) {
    const std::filesystem::path path = directory_ / ("share/" + name);
    Ok(MakeDirectories(path.parent_path(), 0755));
    Ok(ReplaceFile(path, test::RandomBytes(kMiB, ++puts_), 0644));
  }

  std::string Url(const std::string& path) const {
    return "file://" + directory_ / ("share/" + path);
  }

  std::string StagingRoot() const { return directory_ / "state/warmset-staging"; }

  void Restart(const std::string& size = "64Mi", const std::string& retain_for = "1h") {
    manager_.reset();
    Manager::Options options{.state_directory = directory_ / "state",
                             .memory_directory = directory_ / "memory"};
    options.config_yaml = fmt::format(
        "tiers: [{{name: ssd, paths: ['{}'], size: {}, keepFree: 1Mi}}]\n"
        "retainFor: {}\n"
        "origins: [{{prefix: '{}', namespaces: ['*']}}]\n",
        options.state_directory, size, retain_for, Url(""));
    manager_ = Ok(Manager::Open(options, mounts));
    Apply();
  }

  // Desires a volume, from the next Apply on. Its claim exists until it is taken from `claims`.
  node::VolumeSpec& Want(const std::string& id, const std::string& source,
                         const std::string& selection = "all") {
    node::VolumeSpec& spec = specs[id];
    spec.set_id(id);
    spec.set_claim_namespace("team");
    (*spec.mutable_options())["source"] = source;
    spec.mutable_warm()->set_selection(selection);
    claims.insert(id);
    return spec;
  }

  void Apply() {
    node::DesiredState desired;
    desired.set_revision(++revision_);
    for (const auto& [id, spec] : specs) *desired.add_volumes() = spec;
    for (const std::string& id : claims) desired.add_retained_ids(id);
    desired.mutable_evictions()->insert(evictions.begin(), evictions.end());
    table().Apply(desired);
  }

  // Runs maintenance, and reports on an open or idle volume. The id is empty if there is none.
  node::VolumeReport ReportOf(const std::string& id) {
    manager_->maintenance().RunOnce({});
    const node::NodeReport report = manager_->reporter().Report(/*exact=*/true, {});
    for (const auto* volumes : {&report.volumes(), &report.idle()}) {
      for (const node::VolumeReport& volume : *volumes) {
        if (volume.id() == id) return volume;
      }
    }
    return {};
  }

  node::VolumeReport Await(const std::string& id,
                           const std::function<bool(const node::VolumeReport&)>& condition) {
    node::VolumeReport report;
    if (!Eventually([&] { return condition(report = ReportOf(id)); })) FAIL(report.DebugString());
    return report;
  }

  node::VolumeReport AwaitState(const std::string& id, WarmReport::State state) {
    Apply();
    return Await(id, [&](const auto& volume) { return volume.warm().state() == state; });
  }

  node::VolumeReport AwaitCached(const std::string& id, std::uint64_t mebibytes) {
    return Await(id, [&](const auto& volume) {
      return volume.listed() && volume.cached_bytes() == mebibytes * kMiB;
    });
  }

  void LeaveIdle(const std::string& id, const std::string& source) {
    Want(id, source);
    AwaitState(id, WarmReport::DONE);
    specs.erase(id);
    Apply();
    Await(id, [](const auto& volume) { return !volume.open() && volume.listed(); });
  }

  VolumeTable& table() { return manager_->volumes(); }

  FakeMounts mounts;
  std::map<std::string, node::VolumeSpec> specs;
  std::set<std::string> claims;
  std::map<std::string, std::string> evictions;

 private:
  test::TempDir directory_;
  std::unique_ptr<Manager> manager_;
  std::uint64_t revision_ = 0;
  int puts_ = 0;
};

TEST_CASE("An object has one cache location within a namespace, and another in other namespaces") {
  const Config config =
      Ok(ParseConfig("origins: [{prefix: 's3://', endpoint: 'http://127.0.0.1:1'}]"));
  const auto locate = [&](const char* name_space, const char* source, const char* key) {
    const Spec spec{Ok(ResolveDataset(config, name_space, {{"source", source}})), {Credentials()}};
    return Ok(Origins().Open("pv", spec)).origin->Locate(key);
  };
  CHECK(locate("a", "s3://b/p", "x") == locate("a", "all=s3://b", "all/p/x"));
  CHECK(locate("a", "s3://b/p", "x") != locate("other", "s3://b/p", "x"));
}

TEST_CASE_METHOD(Node, "A prewarm fetches its selection, and nothing twice across a restart") {
  Want("pv", Url(""), "metadata");
  node::VolumeReport report = AwaitState("pv", WarmReport::DONE);
  CHECK(report.files() == 8);
  CHECK(report.origin_bytes() == 0);
  CHECK(!report.dataset_id().empty());

  Want("pv", Url(""), "*.jpg");
  CHECK_THAT(AwaitState("pv", WarmReport::FAILED).warm().cause(), Contains("no file matches"));
  CHECK(AwaitState("pv", WarmReport::FAILED).warm().reason() == "NoMatch");

  Want("pv", Url(""), "a/");
  report = AwaitState("pv", WarmReport::DONE);
  CHECK(report.warm().selection() == "a/");
  CHECK(report.warm().files() == 4);
  CHECK(report.cached_bytes() == 4 * kMiB);

  Want("pv", Url(""), "all");
  Restart();
  report = AwaitState("pv", WarmReport::DONE);
  CHECK(report.warm().cached_bytes() == 8 * kMiB);
  CHECK(report.origin_bytes() == 4 * kMiB);
}

TEST_CASE_METHOD(Node, "A volume is served though its tier has left the configuration") {
  (*Want("pv", Url("")).mutable_options())["tier"] = "renamed";
  CHECK(AwaitState("pv", WarmReport::DONE).cached_bytes() == 8 * kMiB);
}

TEST_CASE_METHOD(Node, "An open volume is not served under its name with another source") {
  Want("pv", Url("a/"));
  AwaitState("pv", WarmReport::DONE);
  Want("pv", Url(""));
  Apply();
  CHECK_THAT(table().Find("pv", 0).status().ToString(), Contains("another source"));
}

TEST_CASE_METHOD(Node, "A new prewarm lists the origin again, but a restart does not") {
  LeaveIdle("pv", Url(""));
  Put("new");
  Want("pv", Url(""));
  CHECK(AwaitState("pv", WarmReport::DONE).warm().files() == 9);
  Put("newer");
  Restart();
  CHECK(AwaitState("pv", WarmReport::DONE).warm().files() == 9);
}

TEST_CASE_METHOD(Node, "A prewarm of a source that is not allowed fails with the cause") {
  Want("pv", "s3://elsewhere/").set_budget_bytes(kGiB);
  const WarmReport warm = AwaitState("pv", WarmReport::FAILED).warm();
  CHECK_THAT(warm.cause(), Contains("s3://elsewhere"));
  CHECK(warm.reason() == "InvalidClaim");
  CHECK(warm.budget_bytes() == kGiB);
}

TEST_CASE_METHOD(Node, "A new bandwidth applies to a prewarm in progress") {
  Want("pv", Url("")).mutable_warm()->set_bytes_per_second(1);
  Apply();
  Await("pv", [](const auto& volume) { return volume.warm().files() == 8; });
  CHECK(ReportOf("pv").warm().state() == WarmReport::WARMING);
  CHECK(ReportOf("pv").origin_bytes() == 0);
  specs["pv"].mutable_warm()->set_bytes_per_second(kGiB);
  AwaitState("pv", WarmReport::DONE);
}

TEST_CASE_METHOD(Node, "A prewarm fills a budget that is too small, and reports it as the cause") {
  Want("pv", Url("")).set_budget_bytes(5 * kMiB);
  const WarmReport warm = AwaitState("pv", WarmReport::NO_ROOM).warm();
  CHECK_THAT(warm.cause(), Contains("budget"));
  CHECK(warm.reason() == "NoRoom");
  CHECK(warm.cached_bytes() == 5 * kMiB);
  CHECK(warm.bytes() == 8 * kMiB);

  SECTION("until it grows") { specs["pv"].set_budget_bytes(kGiB); }
  SECTION("or until less is selected, and the rest is evicted") { Want("pv", Url(""), "b/"); }
  AwaitState("pv", WarmReport::DONE);
}

TEST_CASE_METHOD(Node, "Prewarmed data is evicted only after its prewarm is removed") {
  Restart("8Mi");
  LeaveIdle("fetcher", Url("a/"));
  Want("first", Url("a/"));  // It uses the blocks that "fetcher" cached.
  CHECK(AwaitState("first", WarmReport::DONE).origin_bytes() == 0);
  Want("second", Url("b/"));
  CHECK_THAT(AwaitState("second", WarmReport::NO_ROOM).warm().cause(), Contains("is full"));
  CHECK(ReportOf("first").cached_bytes() == 4 * kMiB);
  CHECK(ReportOf("first").origin_bytes() == 0);

  specs.erase("first");
  AwaitState("second", WarmReport::DONE);
  Await("first", [](const auto& idle) { return idle.listed() && idle.cached_bytes() < 4 * kMiB; });
}

TEST_CASE_METHOD(Node, "Each value of refresh-now lists once, across restarts") {
  auto& options = *Want("pv", Url("")).mutable_options();
  options["refresh-now"] = "1";
  AwaitState("pv", WarmReport::DONE);
  Put("new");
  options["refresh-now"] = "2";
  const WarmReport warm = AwaitState("pv", WarmReport::DONE).warm();
  CHECK(warm.refresh_now() == "2");
  CHECK(warm.cached_bytes() == 9 * kMiB);

  Put("newer");
  Restart();
  CHECK(AwaitState("pv", WarmReport::DONE).files() == 9);
  options["refresh-now"] = "3";
  Restart();
  CHECK(AwaitState("pv", WarmReport::DONE).files() == 10);
}

TEST_CASE_METHOD(Node, "A prewarm's failure is reported only with the pin that it had") {
  auto& options = *Want("pv", Url("")).mutable_options();
  const std::string right = AwaitState("pv", WarmReport::DONE).fingerprint();
  options["expect"] = std::string(32, '0');
  CHECK(AwaitState("pv", WarmReport::FAILED).warm().pin() == options["expect"]);
  options["expect"] = right;
  Apply();
  const WarmReport warm = ReportOf("pv").warm();
  CHECK(warm.state() != WarmReport::FAILED);
  CHECK(warm.pin() == right);
}

TEST_CASE_METHOD(Node, "A shard that lacks only a missing name caches other slots again") {
  Want("pv", Url(""), "a/,missing/").mutable_warm()->set_slots(EncodeSlots(AllSlots() >> 1));
  CHECK(AwaitState("pv", WarmReport::FAILED).warm().cached_bytes() > 0);
  fetch::Fetcher& fetcher = Ok(table().Find("pv")).volume->ForWorkers().fetcher;
  CHECK(Eventually([&] { return fetcher.GetConditions().room_bytes > 0; }));
}

TEST_CASE_METHOD(Node, "An idle cache is counted after a restart, and evicted once for a value") {
  evictions["pv"] = "before";
  LeaveIdle("pv", Url(""));
  Restart();
  const node::VolumeReport idle = AwaitCached("pv", 8);
  CHECK(idle.files() == 8);
  CHECK(idle.listed_at_unix_seconds() > 0);
  CHECK(!idle.dataset_id().empty());

  evictions["pv"] = "now";
  Apply();
  AwaitCached("pv", 0);
  LeaveIdle("pv", Url(""));
  Restart();
  CHECK(ReportOf("pv").cached_bytes() == 8 * kMiB);
}

TEST_CASE_METHOD(Node, "An eviction spares what a prewarm or another claim keeps") {
  LeaveIdle("pv", Url(""));
  SECTION("its own prewarm") { Want("pv", Url(""), "a/"); }
  SECTION("another claim") { LeaveIdle("other", "x=" + Url("b/0") + ",y=" + Url("a/")); }
  evictions["pv"] = "now";
  Apply();
  AwaitCached("pv", specs.empty() ? 5 : 4);
}

TEST_CASE_METHOD(Node, "Bytes are erased after their last claim, whoever fetched them") {
  LeaveIdle("wide", Url(""));
  LeaveIdle("narrow", Url("a/"));
  claims.erase("wide");
  Restart();
  CHECK(ReportOf("wide").cached_bytes() == 8 * kMiB);

  Restart("64Mi", /*retain_for=*/"0");
  AwaitCached("wide", 4);
  CHECK(ReportOf("narrow").cached_bytes() == 4 * kMiB);

  claims.clear();
  Apply();
  for (const char* id : {"wide", "narrow"}) Await(id, [](auto& gone) { return gone.id().empty(); });
  Want("again", Url(""));
  CHECK(AwaitState("again", WarmReport::DONE).origin_bytes() == 8 * kMiB);
}

TEST_CASE_METHOD(Node, "A volume that is no longer desired stays open while it is in use") {
  Want("pv", Url(""));
  AwaitState("pv", WarmReport::DONE);
  std::shared_ptr<const void> user;
  volume::Inventory files;
  SECTION("by a mount") { mounts.Set({"pv"}); }
  SECTION("by a session") { user = Ok(table().Find("pv")).volume->ForMount(); }
  SECTION("by another node") { user = table().FindForPeers("pv").value().fetcher; }
  SECTION("by a writer") { user = Ok(table().Find("pv")).volume->ForWriter().volume; }
  SECTION("by the reclaimer") { files = table().Live().in_use.at("pv").files; }
  specs.clear();
  Apply();
  CHECK(ReportOf("pv").open());
  CHECK(table().FindForPeers("pv").has_value() == ReportOf("pv").mounted());

  mounts.Set({});
  user = nullptr;
  files = nullptr;
  CHECK_FALSE(ReportOf("pv").open());
  CHECK(absl::IsUnavailable(table().Find("pv").status()));
}

TEST_CASE_METHOD(Node, "A client can prepare, refresh and prewarm a volume") {
  Want("pv", Url("")).clear_warm();
  Apply();
  const Prepared prepared = Ok(PrepareVolume(table(), "pv", /*revision=*/0, {}));
  CHECK(prepared.warning.empty());
  CHECK_FALSE(prepared.writable);

  Put("new");
  Ok(RefreshVolume(table(), "pv", {}));
  CHECK(ReportOf("pv").files() == 9);

  volume::CacheCounts last;
  Ok(PrewarmVolume(table(), "pv", {Globs::All()}, [&](const auto& counts) { last = counts; }, {}));
  CHECK(last.cached_bytes == 9 * kMiB);
  CHECK(absl::IsUnavailable(RefreshVolume(table(), "other", {})));
}

TEST_CASE_METHOD(Node, "An open volume whose new spec is bad stays open, but cannot be prepared") {
  Want("pv", Url(""));
  AwaitState("pv", WarmReport::DONE);
  (*specs["pv"].mutable_options())["uid"] = "not a number";
  CHECK(AwaitState("pv", WarmReport::FAILED).open());
  CHECK(table().Find("pv").ok());
  CHECK_FALSE(PrepareVolume(table(), "pv", /*revision=*/0, {}).ok());
}

TEST_CASE_METHOD(Node, "A deleted claim's volume stays, and is reported, while a file is unsent") {
  LeaveIdle("pv", Url("a"));
  const std::string file = StagingRoot() + "/pv/0000000000000007";
  Ok(MakeDirectories(StagingRoot() + "/pv"));
  Ok(ReplaceFile(file + ".data", "precious"));
  Ok(ReplaceFile(file + ".draft", writing::Encode(writing::StagedFileRecord{
                                      .filled = true, .dirty = true, .base = {"model"}})));
  claims.clear();
  Restart("64Mi", "0s");
  for (int round = 0; round < 3; ++round) CHECK(ReportOf("pv").unsent_bytes() == 8);
  AwaitCached("pv", 4);

  Ok(RemoveTree(file + ".draft"));
  Await("pv", [](const auto& volume) { return volume.id().empty(); });
  CHECK_FALSE(std::filesystem::exists(file + ".data"));
}

}  // namespace
}  // namespace warmset::manager
