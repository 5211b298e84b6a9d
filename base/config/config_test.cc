// Tests of config.h and options.h.

#include "base/config/config.h"

#include <algorithm>
#include <catch2/catch.hpp>

#include "base/config/dataset.h"
#include "base/config/options.h"
#include "base/config/units.h"
#include "base/text.h"
#include "test/certificate.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

constexpr std::string_view kConfig = R"(---
tiers:  # fastest first
  - {name: memory, paths: /dev/shm/warmset, size: 16GiB, keepFree: 1G}
  - name: ssd
    paths: ["/mnt/nvme*", /data]
    keepFree: 10 %
retainFor: 7D
origins:
  - prefix: s3://
  - prefix: S3://datasets/
    endpoint: HTTPS://MinIO.corp:443/
    region: eu-1
    pathStyle: FALSE
    credentials: claim
    writable: false
  - prefix: s3://datasets/speech
    credentials: {secret: speech-keys}
    namespaces: [speech, audio]
    shareAcrossNamespaces: yes
)";

std::string EndLinesWith(std::string_view text, std::string_view ending) {
  std::string result;
  for (const std::string_view line : Split(text, "\n")) result += fmt::format("{}{}", line, ending);
  return result;
}

// ASCII text in UTF-8, UTF-16 or UTF-32, whose code units are 1, 2 or 4 bytes wide.
std::string Encode(std::string_view ascii, std::size_t width, bool big_endian, bool with_bom) {
  std::string bytes;
  const auto append = [&](std::string unit) {
    unit.resize(width);
    if (big_endian) std::ranges::reverse(unit);
    bytes += unit;
  };
  if (with_bom && width == 1) bytes = "\xef\xbb\xbf";
  if (with_bom && width > 1) append("\xff\xfe");
  for (const char c : ascii) append(std::string(1, c));
  return bytes;
}

TEST_CASE("A configuration loads in every encoding, with every line ending") {
  const std::size_t width = GENERATE(1, 2, 4);
  const bool big_endian = GENERATE(false, true);
  const bool with_bom = GENERATE(false, true);
  const std::string ending = GENERATE(as<std::string>(), "\n", "\r\n", "\r");
  CAPTURE(width, big_endian, with_bom, Printable(ending));
  const auto parse = [&](std::string_view text) {
    return ParseConfig(Encode(EndLinesWith(text, ending), width, big_endian, with_bom));
  };
  const Config config = Ok(parse("# note\n" + std::string(kConfig)));
  CHECK(config.tiers.size() == 2);
  CHECK(config.origins.at(2).secret == "speech-keys");
  CHECK_THAT(Refusal(parse("# note\n\nxyzzy: 1")), Contains("line 3: "));
}

TEST_CASE("A UTF-16 character that contains the byte of a CR is read unchanged") {
  constexpr std::u16string_view kText =
      u"\ufeffretainFor: 1h\r\norigins: [{prefix: 's3://b/č不'}]\r\n";
  const Config config =
      Ok(ParseConfig({reinterpret_cast<const char*>(kText.data()), 2 * kText.size()}));
  CHECK(config.origins.at(0).prefix.path == "č不");
}

TEST_CASE("A configuration parses the same with any white space, line endings or byte-order mark") {
  const std::string text = GENERATE(std::string(kConfig), EndLinesWith(kConfig, "  \n"),
                                    "# note\r" + EndLinesWith(kConfig, "\r"),
                                    "\xef\xbb\xbf" + EndLinesWith(kConfig, "\r\n"));
  const Config config = Ok(ParseConfig(text));

  REQUIRE(config.tiers.size() == 2);
  CHECK(config.tiers[0].paths == Strings{"/dev/shm/warmset"});
  CHECK(config.tiers[0].size_bytes == 16 * kGiB);
  CHECK(config.tiers[0].keep_free.bytes == 1'000'000'000);
  CHECK(config.tiers[1].name == "ssd");
  CHECK(config.tiers[1].paths == Strings{"/mnt/nvme*", "/data"});
  CHECK_FALSE(config.tiers[1].size_bytes);
  CHECK(config.tiers[1].keep_free.fraction == 0.1);
  CHECK(config.retain_for == absl::Hours(168));

  REQUIRE(config.origins.size() == 3);
  CHECK(config.origins[1].prefix == SourceUrl{"s3", "datasets"});
  CHECK(config.origins[1].endpoint == "https://minio.corp");
  CHECK(config.origins[2].secret == "speech-keys");
  CHECK(config.origins[2].share_across_namespaces);
}

TEST_CASE("An empty configuration has the defaults") {
  for (const char* text : {"", "# nothing\n", "{}", "tiers:\norigins: []\n"}) {
    CHECK(Ok(ParseConfig(text)).retain_for == absl::Hours(24));
  }
}

TEST_CASE("A configuration error names the line, the field and the cause") {
  const std::string tier = "tiers:\n- name: a\n  paths: [/a]\n  ";
  const std::string origin = "origins:\n- prefix: s3://b\n  ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"just words", "line 1: expected keys and values"},
      {"tiers:\n  - [a\n", "not valid YAML"},
      {"tiers:\n\t- name: a", "indent with spaces, not tabs"},
      {std::string(5000, '['), "not valid YAML"},
      {"```yaml\nretainFor: 1h\n```", "take out the ``` on line 1"},
      {"tiers:\n- name:\u00a0a\n  paths: /a", "line 2 has a no-break space"},
      {"tiers:\n- name: a\n\u00a0\u00a0paths: /a", "line 3 has a no-break space"},
      {"tiers: &self [*self]", "line 1: with aliases written out"},
      {std::string(kMaxConfigBytes + 1, '#'), "limit of 1 MiB"},
      {"retainFor: 1h\n---\ntiers: []", "line 3: a second YAML document"},
      {"\nRetainfor: 1h", R"(line 2: unknown key "Retainfor"; did you mean "retainFor"?)"},
      {"xyzzy: 1", "the keys are tiers, retainFor, memory, origins"},
      {"memory: 512", R"(memory: "512" is neither auto nor a size of at least 64Mi)"},
      {"retainFor: 1h\nretainFor: 2h", "line 2: retainFor: it is given twice"},
      {"retainFor:\ntiers: []", "line 1: retainFor: it has no value"},
      {"retainFor: [1h]", "retainFor: it must be a single value"},
      {"tiers:\n- name: a", "line 2: tiers[0]: paths is missing"},
      {"tiers: [{name: a, paths: []}]", "tiers[0].paths: it is empty"},
      {"tiers: [{name: a, paths: [/a, b]}]", R"(tiers[0].paths[1]: "b" is not an absolute path)"},
      {tier + "size: lots", R"(line 4: tiers[0].size: "lots" is not a size)"},
      {tier + "size: 16", "give a unit"},
      {tier + "keepFree: 10", "give a unit"},
      {tier + "keepFree: 100%", "line 4: tiers[0].keepFree"},
      {tier + "\n- {name: a, paths: /b}", "line 5: tiers[1]: an earlier entry has the same name"},
      {origin + "\n- prefix: s3a://b/", "the same prefix"},
      {origin + "endpont: x", R"(line 3: origins[0]: unknown key "endpont"; did you mean)"},
      {origin + "xyzzy: 1",
       "the keys are prefix, namespaces, shareAcrossNamespaces, bandwidthPerNode, writable, "
       "credentials, caBundle, proxy, endpoint, region, pathStyle, stsEndpoint, "},
      {origin + "readAs: {uid: 1, gid: 1}", "origins[0].readAs: it does not apply to s3://"},
      {"origins: {prefix: 'file:///a'}", "it has a host path, so it must list its namespaces"},
      {origin + "endpoint: minio:9000", "http:// or https://"},
      {origin + "endpoint: http://minio/bucket", "no path"},
      {origin + "endpoint: http://minio:99999", "port"},
      {origin + "region: a/b", "origins[0].region"},
      {origin + "pathStyle: maybe", "neither true nor false"},
      {origin + "namespaces: [Team A]", "origins[0].namespaces[0]"},
      {origin + "credentials: {secret: keys}", "line 2: origins[0]: it has credentials"},
      {origin + "caBundle: /no/such.pem", "/no/such.pem"},
      {origin + "caBundle: /dev/null", "no PEM certificate"},
      {origin + R"(caBundle: "-----BEGIN CERTIFICATE-----\nAAAA")", "certificate 1 is damaged"},
  };
  for (const auto& [text, cause] : cases) CHECK_THAT(Refusal(ParseConfig(text)), Contains(cause));
}

TEST_CASE("An origin is writable only if it is configured to be") {
  const Config config =
      Ok(ParseConfig("origins: [{prefix: s3://a}, {prefix: s3://b, writable: true}]"));
  CHECK(!config.origins[0].writable);
  CHECK(config.origins[1].writable);

  const auto resolve = [&](const char* source, bool asks_to_write) {
    return Ok(ResolveDataset(config, "", {{"source", source}, {"dir-mode", "750"}}, asks_to_write));
  };
  CHECK(!resolve("s3://a", true).writable);
  CHECK(!resolve("s3://b", false).writable);
  CHECK(resolve("s3://b", false).options.file_mode == 0444);
  const Dataset mixed = resolve("a=s3://a,b=s3://b", true);
  CHECK(mixed.writable);
  CHECK(mixed.options.file_mode == 0666);
  CHECK(mixed.options.dir_mode == 0750);
}

TEST_CASE("A secret pasted into the configuration is not echoed in the error") {
  for (const char* line : {"endpoint: https://id:Hunter2@minio", "credentials: id:Hunter2",
                           "credentials: {secret: Hunter2}", "credentials: {secretKey: Hunter2}",
                           "credentials: {secretKey:Hunter2}", "secretKey: Hunter2"}) {
    CHECK_THAT(Refusal(ParseConfig(fmt::format("origins:\n- prefix: s3://b\n  {}", line))),
               Contains("line 3") && !Contains("Hunter2"));
  }
}

TEST_CASE("caBundle is PEM text or a path to it") {
  const test::TempDir directory;
  const std::string pem = test::MakeTlsFiles(directory.path());
  for (const std::string& value : {directory / "ca.crt", "|\n    " + EndLinesWith(pem, "\n    ")}) {
    const Config config = Ok(ParseConfig("origins:\n- prefix: s3://\n  caBundle: " + value));
    CHECK(config.origins.at(0).ca_bundle == pem);
  }
}

TEST_CASE("The longest prefix by whole segments wins, and only its namespaces apply") {
  Config config = Ok(ParseConfig(kConfig));
  if (GENERATE(false, true)) std::swap(config.origins.front(), config.origins.back());
  const auto find = [&](const char* source, const char* name_space) {
    return FindOrigin(config, Ok(SourceUrl::Parse(source)), name_space);
  };
  CHECK(Ok(find("s3://datasets2", "a")).prefix.ToString() == "s3://");
  CHECK(Ok(find("s3://datasets/speech2", "a")).prefix.ToString() == "s3://datasets");
  CHECK(Ok(find("s3://datasets/speech", "audio")).secret == "speech-keys");
  CHECK(Ok(find("s3://datasets/speech/x", "")).secret == "speech-keys");
  CHECK_THAT(Refusal(find("s3://datasets/speech/x", "vision"), Code::kPermissionDenied),
             Contains(R"(not open to namespace "vision")"));
  config.origins.clear();
  CHECK_THAT(Refusal(find("s3://b", "a"), Code::kPermissionDenied), Contains("no origin covers"));
}

TEST_CASE("Options tolerate white space and mixed case") {
  const DatasetOptions options = Ok(ParseDatasetOptions({{"source", " s3://b/p/\n"},
                                                         {"secret", "reader "},
                                                         {"refresh", "Never"},
                                                         {"uid", "1000"},
                                                         {"gid", "100"},
                                                         {"file-mode", "0440"},
                                                         {"dir-mode", "550"},
                                                         {"prewarm", "False"},
                                                         {"placement", "none"}}));
  CHECK(options.sources.at(0).url.ToString() == "s3://b/p");
  CHECK(options.sources.at(0).secret == "reader");
  CHECK_FALSE(options.refresh.on_start);
  CHECK(options.uid == 1000);
  CHECK(options.gid == 100);
  CHECK(options.file_mode == 0440);
  CHECK(options.dir_mode == 0550);
}

TEST_CASE("An option error names the key and the cause") {
  const auto refusal = [](const std::string& key, const std::string& value) {
    return Refusal(ParseDatasetOptions({{key, value}, {"source", "s3://b"}}));
  };
  CHECK_THAT(Refusal(ParseDatasetOptions({})), Contains("source: it is missing"));
  CHECK_THAT(Refusal(ParseDatasetOptions({{"sorce", "s3://b"}})), Contains(R"(mean "source"?)"));
  CHECK_THAT(refusal("FILE_MODE", "0444"), Contains(R"(did you mean "file-mode"?)"));
  CHECK_THAT(refusal("source", "b"), Contains("source: bad URL"));
  CHECK_THAT(refusal("secret", "wJalr/Hunter2"), Contains("secret: ") && !Contains("Hunter2"));
  CHECK_THAT(refusal("uid", "-1"), Contains(R"(uid: "-1" is not a number)"));
  CHECK_THAT(refusal("gid", "4294967295"), Contains("gid: "));
  CHECK_THAT(refusal("file-mode", "4755"), Contains("octal mode"));
  CHECK_THAT(refusal("dir-mode", "0558"), Contains("octal mode"));
  CHECK_THAT(refusal("write-quota", "lots"), Contains("write-quota: "));
}

TEST_CASE("A namespace has the first quota that covers it, and a host has none") {
  const Config config = test::Ok(ParseConfig(R"(
quotas:
  - {namespaces: speech, cachePerNode: 1Ti}
  - {namespaces: ["*"], cachePerNode: 10Gi, prewarmCopies: 2, prewarmNodes: pool=shared}
)"));
  CHECK(config.QuotaOf("speech").bytes_per_node == 1024 * kGiB);
  CHECK(config.QuotaOf("speech").prewarm_copies == UINT32_MAX);
  CHECK(config.QuotaOf("other").prewarm_copies == 2);
  CHECK(!config.QuotaOf("other").prewarm_nodes.Match({{"pool", "gpu"}}));
  CHECK(!config.QuotaOf("").bytes_per_node);
  for (const char* bad :
       {"{cachePerNode: 1Gi}", "{namespaces: a, prewarmCopies: 0}",
        "{namespaces: a, cachePerNode: 5}", "{namespaces: a, prewarmNodes: 'a in'}"}) {
    CHECK_THAT(ParseConfig(fmt::format("quotas: [{}]", bad)).status().ToString(),
               Catch::Contains("line 1: quotas[0]"));
  }
}

}  // namespace
}  // namespace warmset
