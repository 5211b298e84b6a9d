// The values of dataset options: options.h, schedule.h, selector.h and dataset.h.

#include <catch2/catch.hpp>

#include "base/config/dataset.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;

absl::Time At(const std::string& text) {
  absl::Time time;
  REQUIRE(absl::ParseTime("%Y-%m-%d %H:%M", text, &time, nullptr));
  return time;
}

TEST_CASE("Several sources have one normal form, and each may have a Secret") {
  const DatasetOptions options = Ok(ParseDatasetOptions(
      {{"source", " z = S3://b/dt=2024/ ,\r\n a=file:///mnt/x\nh=hdfs://prod/y,"},
       {"secret", "z=keys, h=token"}}));
  CHECK(FormatSources(options.sources) == "a=file:///mnt/x,h=hdfs://prod/y,z=s3://b/dt=2024");
  CHECK(options.sources[0].secret.empty());
  CHECK(options.sources[1].secret == "token");
  CHECK(options.sources[2].secret == "keys");
  CHECK(Ok(ParseSources("s3://b/dt=2024")).at(0).name.empty());
  CHECK(FormatSources(Ok(ParseSources("s3://b/space /"))) == "s3://b/space /");
}

TEST_CASE("prewarm takes words and globs") {
  const auto text = [](const char* value) { return Ok(Selection::Parse(value)).text; };
  CHECK(text("False").empty());
  CHECK(text(" TRUE ") == "all");
  CHECK(text("Metadata") == "metadata");
  CHECK(text("ALL,\r\n") == "all");
  CHECK(text("train") == "train");
  CHECK(text("train/, !*.tmp\r\n") == "train/\n!*.tmp");
}

TEST_CASE("A rate and a quota accept decimal and binary units in any case") {
  const auto [size, bytes] = GENERATE(table<std::string, std::uint64_t>({{"10GB", 10'000'000'000},
                                                                         {"10g", 10'000'000'000},
                                                                         {"10Gi", 10ULL << 30},
                                                                         {"10 GIB", 10ULL << 30}}));
  const DatasetOptions options = Ok(ParseDatasetOptions(
      {{"source", "s3://b"}, {"write-quota", size + " \r\n"}, {"prewarm-bandwidth", size + "/S"}}));
  CHECK(options.write_quota_bytes == bytes);
  CHECK(options.prewarm_bytes_per_second == bytes);
}

TEST_CASE("A bad value is refused with its key and its cause") {
  std::string many;
  for (int i = 0; i < 65; ++i) many += fmt::format("s{}=s3://b,", i);
  const std::vector<std::array<std::string, 3>> cases = {
      {"source", many, "limit of 64"},
      {"source", "a=s3://b,a=s3://c", "given twice"},
      {"source", "..=s3://b", "not a valid directory name"},
      {"source", "a=s3://b,s3://c", "not a name=URL pair"},
      {"source", "a=file:///mnt/../etc", "segment"},
      {"secret", "c=keys", "a source's name: a, f"},
      {"secret", "f=keys", "takes no Secret"},
      {"prewarm", "alll", R"(did you mean "all"?)"},
      {"prewarm", "metdata", R"(did you mean "metadata"?)"},
      {"prewarm", "all\u00a0", "no-break space"},
      {"prewarm", "\ufeffall", "byte-order mark"},
      {"prewarm-copies", "0", "from 1 up"},
      {"prewarm-nodes", "zone in a", "not a label selector"},
      {"prewarm-bandwidth", "fast", "fast"},
      {"placement", "requier", R"(did you mean "require"?)"},
      {"wait-timeout", "soon", "soon"},
      {"refresh", "onstart", R"(did you mean "on-start"?)"},
      {"refresh", "never; 1h", "cannot be combined"},
      {"refresh", "0 24 * * *", R"(the hour "24")"},
      {"refresh", "0 0 * *", "has 4"},
      {"refresh", "0 0 30 feb *", "matches no date"},
      {"refresh", "10ms", "shorter than 1s"},
      {"evict-now", std::string(257, 'x'), "longer than 256"},
      {"write-quota", "lots", "lots"},
      {"consistency", "close-to-opn", R"(did you mean "close-to-open")"},
      {"upload-interval", "10ms", "shorter than 1s"},
  };
  for (const auto& [key, value, cause] : cases) {
    CHECK_THAT(Refusal(ParseDatasetOptions({{key, value}, {"source", "a=s3://b,f=file:///f"}})),
               Catch::StartsWith(key + ": ") && Contains(cause));
  }
}

TEST_CASE("A refresh is due at the earliest time of any of its schedules") {
  const auto next = [](const char* policy) {
    return Ok(RefreshPolicy::Parse(policy)).Next(At("2027-01-29 03:00"));  // A Friday.
  };
  CHECK(next("on-start") == absl::InfiniteFuture());
  CHECK(next("0 3 * * *") == At("2027-01-30 03:00"));
  CHECK(next("*/20 9-17 * * mon-fri") == At("2027-01-29 09:00"));
  CHECK(next("0 0 * * 7") == At("2027-01-31 00:00"));
  CHECK(next("0 0 13 * tue") == At("2027-02-02 00:00"));
  CHECK(next("0 0 29 2 *") == At("2028-02-29 00:00"));
  CHECK(next("@monthly; 90m") == At("2027-01-29 04:30"));
  CHECK(Ok(RefreshPolicy::Parse("1h; on-start")).on_start);
  CHECK(!Ok(RefreshPolicy::Parse("1h")).on_start);
}

TEST_CASE("Label selectors match as they do in kubectl") {
  const auto selects = [](const char* selector) {
    return Ok(LabelSelector::Parse(selector)).Match({{"pool", "gpu"}, {"x.io/cards", "8"}});
  };
  for (const char* yes : {"", "pool", "pool == gpu, !spot", "zone!=a",
                          "pool in (cpu, gpu),x.io/cards>4", "zone notin (a)"}) {
    CHECK(selects(yes));
  }
  for (const char* no :
       {"zone", "!pool", "pool=gpu,zone=a", "pool notin (gpu)", "x.io/cards<8", "pool>1"}) {
    CHECK(!selects(no));
  }
}

TEST_CASE("Claims have the same dataset ID exactly when they share cached data") {
  const Config config = Ok(ParseConfig(R"(origins:
  - {prefix: "s3://own/"}
  - {prefix: "s3://public/", shareAcrossNamespaces: true}
  - {prefix: "s3://lake/", credentials: ambient, namespaces: ["*"]})"));
  const auto id = [&](const char* name_space, const char* source) {
    return Ok(ResolveDataset(config, name_space, {{"source", source}})).id;
  };
  CHECK(id("a", "s3://own/p") == id("a", "S3://own/p/"));
  CHECK(id("a", "s3://own/p") == id("a", "x=s3://own/p"));
  CHECK(id("a", "s3://own/p") != id("a", "s3://own/q"));
  CHECK(id("a", "s3://own/p") != id("b", "s3://own/p"));
  CHECK(id("a", "s3://public/p") == id("b", "s3://public/p"));
  CHECK(id("a", "s3://lake/p") == id("b", "s3://lake/p"));
}

TEST_CASE("A claim may name only a tier that is configured") {
  Config config = Ok(ParseConfig(R"(
tiers: [{name: memory, paths: /dev/shm/w}, {name: ssd, paths: /mnt/ssd}]
origins: [{prefix: "s3://"}])"));
  const auto resolve = [&](const char* tier) {
    return ResolveDataset(config, "a", {{"source", "s3://b"}, {"tier", tier}});
  };
  CHECK(Ok(resolve(" memory ")).options.tier == "memory");
  CHECK(Ok(resolve("ssd")).id == Ok(resolve("")).id);
  CHECK_THAT(Refusal(resolve("memroy")),
             Catch::StartsWith("tier: ") && Contains(R"(did you mean "memory"?)"));
  CHECK_THAT(Refusal(resolve("tape-robot")), Contains("memory, ssd"));
  config.tiers.clear();
  CHECK_THAT(Refusal(resolve("ssd")), Contains("no tiers are configured"));
}

TEST_CASE("A claim's Secret is ignored if the origin has its own identity") {
  const Config config = Ok(ParseConfig(R"(origins:
  - {prefix: "s3://"}
  - {prefix: "hdfs://prod/", namenodes: "http://nn:1", user: training, namespaces: ["*"]})"));
  const Dataset dataset =
      Ok(ResolveDataset(config, "a", {{"source", "b=s3://b,h=hdfs://prod/p"}, {"secret", "keys"}}));
  CHECK(dataset.parts[0].source.secret == "keys");
  CHECK(dataset.parts[1].source.secret.empty());
}

}  // namespace
}  // namespace warmset
