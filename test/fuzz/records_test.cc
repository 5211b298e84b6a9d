// Fuzzes data that comes from origins, the API server, other processes and disks.

#include <sys/mman.h>
#include <sys/socket.h>
#include <xxhash.h>

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/files.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/index/merge.h"
#include "cache/index/records.h"
#include "cache/origin/azure/reply.h"
#include "cache/origin/gcs/reply.h"
#include "cache/origin/hdfs/reply.h"
#include "cache/origin/s3/reply.h"
#include "cache/peer/testing/test_cluster.h"
#include "cache/store/block_map.h"
#include "csi/controller/webhook/admission.h"
#include "csi/kube/testing/fake_server.h"
#include "fuse/mount/holder.h"
#include "fuse/mount/journal.h"
#include "proto/peer.pb.h"
#include "test/fuzz/fuzz.h"
#include "test/refusal.h"

namespace warmset::test {
namespace {

// Origins

TEST_CASE("An S3 listing has no duplicate keys, and its continuation token advances", "[fuzz]") {
  const std::vector<std::string> samples = {
      "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>"
      "<NextContinuationToken>t2</NextContinuationToken><KeyCount>2</KeyCount>"
      "<Contents><Key>p/b%20c</Key><Size>5</Size><ETag>&quot;e&quot;</ETag>"
      "<LastModified>2024-01-02T03:04:05.000Z</LastModified></Contents>"
      "<CommonPrefixes><Prefix>p/d/</Prefix></CommonPrefixes></ListBucketResult>",
      "<ListBucketResult><Marker/><IsTruncated>true</IsTruncated>"
      "<Contents><Key>p/x</Key><Size>0</Size></Contents>"
      "<Contents><Key>p/y</Key><Size>0</Size></Contents></ListBucketResult>"};
  Fuzz(samples, 4000, [](std::string_view body) {
    const auto page = origin::ParseListPage({200, {}, std::string(body)}, "p/", {"t1", "a"});
    if (!Accepted(page.status(), Code::kUnavailable)) return false;
    std::set<std::string> keys = {"a"};
    for (const origin::Entry& entry : page->entries) REQUIRE(keys.insert(entry.object.key).second);
    REQUIRE(page->next_token != "t1");
    return true;
  });
}

TEST_CASE("A listing of GCS or Azure has no duplicate keys, and its token advances", "[fuzz]") {
  const origin::ListQuery query{.base = "p/", .page = {"t1", "a"}};
  const auto check = [](const absl::StatusOr<origin::Page>& page) {
    if (!Accepted(page.status(), Code::kUnavailable)) return false;
    std::set<std::string> keys = {"a"};
    for (const origin::Entry& entry : page->entries) REQUIRE(keys.insert(entry.object.key).second);
    REQUIRE(page->next_token != "t1");
    return true;
  };
  const auto repeats_last_key = origin::ParseGcsPage(
      R"({"kind":"storage#objects","items":[{"name":"p/a","size":"0","generation":"8"}]})", query);
  CHECK(check(repeats_last_key));
  Fuzz({R"({"kind":"storage#objects","nextPageToken":"t2","prefixes":["p/d/"],"items":[)"
        R"({"name":"p/b","size":"5","generation":"7","updated":"2024-01-02T03:04:05.000Z"},)"
        R"({"name":"p/c","size":"0","generation":"8"}]})"},
       2000, [&](std::string_view body) { return check(origin::ParseGcsPage(body, query)); });
  Fuzz({"<EnumerationResults><Blobs><Blob><Name Encoded=\"true\">p/b%20c</Name><Properties>"
        "<Etag>0x1</Etag><Content-Length>5</Content-Length></Properties></Blob>"
        "<BlobPrefix><Name>p/d/</Name></BlobPrefix></Blobs><NextMarker>t2</NextMarker>"
        "</EnumerationResults>"},
       2000, [&](std::string_view body) {
         return check(origin::ParseAzurePage({200, {}, std::string(body)}, query));
       });
}

TEST_CASE("An HDFS listing stays in its directory", "[fuzz]") {
  const std::string sample =
      R"({"DirectoryListing":{"remainingEntries":1,"partialListing":{"FileStatuses":{"FileStatus":[)"
      R"({"pathSuffix":"b","type":"FILE","length":5,"modificationTime":1700000000000,"fileId":7},)"
      R"({"pathSuffix":"c","type":"DIRECTORY","length":0,"modificationTime":1}]}}}})";
  Fuzz({sample}, 3000, [](std::string_view body) {
    const auto batch = origin::ParseBatch(body, {"p/", "a"});
    if (!Accepted(batch.status(), Code::kUnavailable)) return false;
    for (const origin::Entry& entry : batch->entries) {
      const std::string& key = entry.object.key;
      REQUIRE((key.starts_with("p/") && key.find('/', 2) >= key.size() - 1 && key != "p/../"));
    }
    REQUIRE(batch->next_after != "a");
    return true;
  });
}

TEST_CASE("Only an origin's own error code means NotFound, and errors redact tokens", "[fuzz]") {
  Fuzz({"<Error><Code>NoSuchKey</Code><Message>gone</Message></Error>"}, 2000,
       [](std::string_view body) {
         const absl::Status status =
             origin::StatusOfReply({404, {}, std::string(body)}, {.for_object = true});
         REQUIRE_FALSE(status.ok());
         return absl::IsNotFound(status);
       });
  const HttpEndpoint server = Ok(HttpEndpoint::Parse("http://127.0.0.1"));
  Fuzz({R"({"RemoteException":{"exception":"FileNotFoundException","message":"?x=Hunter2 y"}})"},
       2000, [&](std::string_view body) {
         const absl::Status status =
             origin::StatusOfHdfsReply({404, {}, std::string(body)}, server, "Hunter2");
         REQUIRE(Message(status).find("?x=Hunter2") == std::string::npos);
         REQUIRE((!absl::IsNotFound(status) || body.find("FileNotFound") != body.npos));
         return absl::IsNotFound(status);
       });
}

TEST_CASE("A listing of over 100 million files is refused before it is read") {
  const TempDir directory;
  const auto index = Ok(index::Index::Open(directory.path(), false));
  index::Merge merge = Ok(index::Merge::Begin(*index, "file"));
  Ok(merge.AddPage(std::array{origin::Entry{.object = {.key = "first"}}}));
  // The entries would take 12 GB, so map address space with no memory behind it.
  constexpr std::size_t kMore = 100'000'000;
  constexpr std::size_t kBytes = kMore * sizeof(origin::Entry);
  void* entries = mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(entries != MAP_FAILED);
  CHECK_THAT(
      Refusal(merge.AddPage({static_cast<origin::Entry*>(entries), kMore}), Code::kOutOfRange),
      Catch::Contains("limit of 100000000 files"));
  munmap(entries, kBytes);
}

// The webhook

TEST_CASE("An admission request gets a response whose patch applies", "[fuzz]") {
  using kube::Json;
  kube::FakeServer server;
  server.Put("/apis/storage.k8s.io/v1/storageclasses/w", R"({"provisioner": "csi.warmset.io"})");
  const std::string claim =
      R"({"metadata":{"annotations":{"warmset.io/source":"s3://b","warmset.io/prewarm":"all"}},)"
      R"("spec":{"storageClassName":"w","resources":{"requests":{"storage":"1Gi"}}}})";
  server.Put("/api/v1/namespaces/n/persistentvolumeclaims/c", claim);
  FakeClock clock;
  kube::EventRecorder events(server.api(), clock, "fuzz");
  const csi::Catalog catalog(server.api(), clock, events,
                             Ok(ParseConfig("origins: {prefix: 's3://'}")), "system");
  REQUIRE(Eventually([&] { return catalog.synced(); }));

  const auto review = [](const char* kind, const std::string& object) {
    return fmt::format(R"({{"request":{{"uid":"7","kind":{{"kind":"{}"}},"operation":"CREATE",)"
                       R"("namespace":"n","object":{}}}}})",
                       kind, object);
  };
  const std::vector samples = {
      review("PersistentVolumeClaim", claim),
      review("Pod", R"({"metadata":{"annotations":{"warmset.io/placement":"wait"}},"spec":{)"
                    R"("affinity":{"nodeAffinity":null},"schedulingGates":null,"containers":[{)"
                    R"("resources":{"requests":{"cpu":"500m"}}}],"volumes":[)"
                    R"({"persistentVolumeClaim":{"claimName":"c"}}]}})"),
      review("Pod",
             R"({"spec":{"volumes":[{"ephemeral":{"volumeClaimTemplate":)" + claim + "}}]}}")};
  int patches = 0;
  Fuzz(samples, 1000, [&](std::string_view text) {
    const absl::StatusOr<std::string> answer = csi::Admit(server.api(), catalog, text);
    if (!Accepted(answer.status())) return false;
    const Json response = Json::parse(*answer).at("response");
    REQUIRE(response.at("allowed") != response.contains("status"));
    if (!response.contains("patch")) return true;
    std::string patch;
    REQUIRE(absl::Base64Unescape(response.at("patch").get<std::string>(), &patch));
    REQUIRE_NOTHROW(Json::parse(text).at("request").at("object").patch(Json::parse(patch)));
    ++patches;
    return true;
  });
  CHECK(patches > 3);
}

// Disks

// Strip an index row's checksum, and append a correct one. Otherwise every mutant would fail the
// checksum.
std::string WithoutChecksum(const std::string& row) { return row.substr(0, row.size() - 4); }

std::string WithChecksum(std::string_view body, std::uint64_t seed) {
  std::string row(body);
  AppendFixed32(row, XXH3_64bits_withSeed(row.data(), row.size(), seed));
  return row;
}

TEST_CASE("Any index record that decodes can be encoded again", "[fuzz]") {
  const origin::Access access{1000, 100, 0644};
  for (const index::Inode inode : {index::Inode{7}, index::kRoot}) {
    const index::Node sample{
        .inode = inode, .name = "a", .access = access, .version = "00ff", .link_target = "b"};
    Fuzz({WithoutChecksum(EncodeNode(sample))}, 2000, [&](std::string_view body) {
      const auto node = index::DecodeNode(inode, WithChecksum(body, inode));
      if (!node) return false;
      const std::string row = EncodeNode(*node);
      REQUIRE(EncodeNode(index::DecodeNode(inode, row).value()) == row);
      return true;
    });
  }
  Fuzz({WithoutChecksum(
           index::EncodeState({.skipped = {2, {"a", "b"}}, .cached_default_access = "0 0"}))},
       2000, [](std::string_view body) {
         const auto state = index::DecodeState(WithChecksum(body, 0));
         if (!state) return false;
         const std::string row = EncodeState(*state);
         REQUIRE(EncodeState(index::DecodeState(row).value()) == row);
         return true;
       });

  std::string sample;
  index::AppendEntry(sample, {.object = {"a/b", "v", 5}, .access = access});
  index::AppendEntry(sample, {.object = {"c"}, .link_target = "a/b"});
  Fuzz({sample}, 2000, [](std::string_view page) {
    const std::vector<origin::Entry> entries = index::DecodeEntries(page);
    std::string again;
    for (const origin::Entry& entry : entries) index::AppendEntry(again, entry);
    REQUIRE(index::DecodeEntries(again).size() == entries.size());
    return !entries.empty();
  });
}

TEST_CASE("A block map row is valid, or marks the map as damaged", "[fuzz]") {
  const TempDir directory;
  const store::BlockKey key{};
  const auto open_rows = [&] {
    return Ok(Database::Open({directory.path(),
                              "store",
                              store::BlockMap::kVersion,
                              {"blocks", "residents", "segments"}}));
  };
  {
    store::BlockMap map = Ok(store::BlockMap::Open(directory.path()));
    store::BlockMap::Edit edit = Ok(map.Begin());
    Ok(edit.Put(key, {1, 4096, 5000}, "checksum"));
    Ok(edit.PutSegment(1, {"owner", 16384, 5000, 5000}));
    Ok(edit.Commit());
  }
  const Database::Table table = GENERATE(0, 1, 2);
  std::string row_key;
  std::string sample;
  {
    const auto rows = open_rows();
    const Database::Transaction reading = Ok(rows->Read());
    const Database::Row row = Ok(reading.AtOrAfter(table, {"\0", 1})).value();
    row_key = row.key;
    sample = row.value;
  }
  Fuzz({sample}, 50, [&](std::string_view value) {
    {
      const auto rows = open_rows();
      Database::Transaction writing = Ok(rows->Write());
      Ok(writing.Put(table, row_key, value));
      Ok(writing.Commit());
    }
    const store::BlockMap map = Ok(store::BlockMap::Open(directory.path()));
    const auto blocks = map.Blocks(key, 10);
    absl::Status status = blocks.status();
    status.Update(map.Residents(1, 0, 10).status());
    status.Update(map.Segments().status());
    REQUIRE(map.damaged() != status.ok());
    if (!Accepted(status, Code::kDataLoss)) return false;
    for (const auto& [block, place] : *blocks) REQUIRE(place.length - 1 < store::kBlockBytes);
    return true;
  });
}

// Other processes

TEST_CASE("A node replies to any peer request or disconnects, and its data stays intact",
          "[fuzz]") {
  peer::TestCluster cluster;
  const std::string content = RandomBytes(5000, 1);
  cluster.origin->Put("a", content);
  peer::TestCluster::Node& server = cluster.Add();
  const peer::TestCluster::Node& caller = cluster.Add();
  server.Open();
  REQUIRE(Ok(server.Read("a")) == content);
  cluster.PublishPeerGroup();
  const origin::Object object = Ok(cluster.origin->Stat("a", {})).object;

  peer::v1::Request blocks;
  blocks.mutable_want()->set_location(cluster.origin->Locate("a"));
  blocks.mutable_want()->set_key("a");
  blocks.mutable_want()->set_version(object.version);
  blocks.mutable_want()->set_size(object.size);
  blocks.mutable_want()->set_end_block(1);
  blocks.mutable_want()->set_fetch(true);
  peer::v1::Request listing;
  listing.mutable_borrow()->set_has_folder(true);
  listing.mutable_borrow()->set_folder("train/");
  peer::v1::Request identity;
  identity.mutable_vouch()->set_identity("digest");
  peer::v1::Request token;
  token.set_pass(caller.spec.circle().pass());

  // Sends arbitrary bytes, which need not be a valid message. Protobuf parses two concatenated
  // messages as one merged message.
  struct Raw {
    std::string SerializeAsString() const { return bytes; }
    bool ParseFromString(const std::string& /*reply*/) const { return true; }
    std::string bytes;
  };
  constexpr absl::Duration kTimeout = absl::Minutes(1);
  const std::vector samples = {blocks.SerializeAsString(), listing.SerializeAsString(),
                               identity.SerializeAsString()};
  Fuzz(samples, 100, [&](std::string_view request) {
    peer::FrameChannel wire(
        Ok(TlsSocket::Connect(caller.network.self()->tls, server.member.address(), kTimeout, {})),
        kTimeout);
    Raw message{token.SerializeAsString().append(request)};
    // Request numbers start at 1. The error reply to request 0 would be an empty message, which
    // looks like a heartbeat.
    if (peer::v1::Request parsed; parsed.ParseFromString(message.bytes) && parsed.has_want()) {
      parsed.mutable_want()->set_number(parsed.want().number() | 1);
      message.bytes = parsed.SerializeAsString();
    }
    wire.Post(message);
    return Accepted(wire.Receive(message, kTimeout).status(), Code::kUnavailable);
  });
  CHECK(Ok(server.Read("a")) == content);
}

TEST_CASE("A peer token is valid only with the signature of its exact text", "[fuzz]") {
  const CertificateAuthority authority = Ok(MakeAuthority(absl::Now(), absl::Hours(1)));
  const std::string issued = Ok(IssuePeerToken(authority, {"node", "volume", "dataset"}));
  ByteReader reader(issued);
  const std::string sample(reader.String());
  const std::string signature(reader.Rest());
  Fuzz({sample}, 200, [&](std::string_view text) {
    std::string token;
    AppendString(token, text);
    REQUIRE(ReadPeerToken(authority.certificate, token + signature).ok() == (text == sample));
    return Accepted(
        ReadPeerToken(authority.certificate, token + Ok(SignText(authority, text))).status(),
        Code::kPermissionDenied);
  });
}

TEST_CASE("A handover yields no connection without its descriptors", "[fuzz]") {
  handover::Update summary;
  summary.set_version(1);
  summary.mutable_summary()->add_connection_ids("c");
  (*summary.mutable_summary()->mutable_desired()->add_volumes()->mutable_options())["k"] = "v";
  handover::Update connection;
  connection.mutable_connection()->set_id("c");

  const auto framed = [](const handover::Update& update) {
    const auto length = static_cast<std::uint32_t>(update.ByteSizeLong());
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) +
           update.SerializeAsString();
  };
  const google::protobuf::LogSilencer quiet;
  Fuzz({framed(summary), framed(summary) + framed(connection)}, 1000, [](std::string_view stream) {
    auto [sender, receiver] = Ok(SocketPair());
    Ok(WriteAll(sender.get(), stream));
    sender = Fd();
    const Channel channel(std::move(receiver));
    int rounds = 0;
    for (absl::StatusOr<fuse::HolderUpdate> held; (held = fuse::ReceiveHolderUpdate(channel)).ok();
         ++rounds) {
      REQUIRE(held->new_connections.empty());
    }
    return rounds > 0;
  });
}

TEST_CASE("All slots of an inherited journal lie within its file", "[fuzz]") {
  const Fd file = Ok(fuse::Journal::Create(/*writable=*/false));
  {
    const auto journal = Ok(fuse::Journal::Map(file));
    journal->SaveInit("init");
    journal->Grow();
  }
  std::string header(32, '\0');
  Ok(ReadAt(file.get(), 0, header));
  const auto size = static_cast<std::size_t>(lseek(file.get(), 0, SEEK_END));
  Fuzz({header}, 2000, [&](std::string_view mutant) {
    Ok(WriteAt(file.get(), 0, header));
    Ok(WriteAt(file.get(), 0, mutant));
    const auto mapped = fuse::Journal::Map(file);
    if (!mapped.ok()) return false;
    const fuse::Journal& journal = **mapped;
    REQUIRE(journal.init().size() < 4096);
    if (journal.slots() == 0) return true;
    REQUIRE(journal.slots() * journal.Slot(0).size() < size);
    REQUIRE(journal.Request(journal.slots() - 1).size() <= journal.Slot(0).size());
    return true;
  });
}

}  // namespace
}  // namespace warmset::test
