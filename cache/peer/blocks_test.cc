// Blocks between nodes: who fetches, who lends, and what a bad node costs.

#include <catch2/catch.hpp>
#include <future>
#include <random>

#include "cache/peer/testing/test_cluster.h"
#include "cache/volume/prewarm.h"
#include "proto/peer.pb.h"

namespace warmset::peer {
namespace {

using store::kBlockBytes;
using test::Eventually;
using test::Ok;

constexpr absl::Duration kShort = absl::Milliseconds(200);

struct Peers : TestCluster {
  void Seed(int small_files, std::size_t large_bytes = 0) {
    for (int file = 0; file < small_files; ++file) Put(fmt::format("small/{}", file), 3000 + file);
    if (large_bytes > 0) Put("large", large_bytes);
  }

  void Put(const std::string& key, std::size_t size) {
    origin->Put(key, files[key] = test::RandomBytes(size, files.size()));
    bytes += size;
  }

  // In an order of the node's own.
  bool ReadsAll(Node& node) const {
    std::vector<std::string> keys;
    keys.reserve(files.size());
    for (const auto& [key, content] : files) keys.push_back(key);
    std::ranges::shuffle(keys, std::mt19937(node.member.node().back()));
    return std::ranges::all_of(
        keys, [&](const std::string& key) { return node.Read(key).value_or("") == files.at(key); });
  }

  // The first node, with all of it on disk.
  Node& AddHolder() {
    Node& holder = Add();
    Ok(PrewarmAll(holder.Open()));
    holder.member.set_holds(node::Member::ALL);
    holder.member.set_listed(true);
    return holder;
  }

  // It lists for itself, so that only its blocks depend on the others.
  Node& AddReader(const Timeouts& timeout = kLong) {
    Node& reader = Add(timeout);
    Ok(reader.Open().lister.AwaitListing(absl::Minutes(1), {}));
    return reader;
  }

  void BreakOrigin() {
    origin->SetReadHook([](const auto&...) { return absl::PermissionDeniedError("it is off"); });
  }

  std::map<std::string, std::string> files;
  std::uint64_t bytes = 0;
};

TEST_CASE_METHOD(Peers, "Nodes that start cold together read the origin once") {
  Seed(120, 20 * kBlockBytes + 5);
  for (int node = 0; node < 3; ++node) AddReader();
  PublishPeerGroup();
  std::vector<std::future<bool>> readers;
  readers.reserve(nodes.size());
  for (Node& node : nodes) readers.push_back(std::async([&] { return ReadsAll(node); }));
  for (auto& reader : readers) CHECK(reader.get());
  CHECK(origin->read_bytes() == bytes);
  for (Node& node : nodes) {
    const fetch::Fetcher::Counters& counters = node.opened().fetcher.counters();
    CHECK(counters.reads > 20);
    CHECK(counters.bytes + counters.peer_bytes == bytes);
  }
}

TEST_CASE_METHOD(Peers, "Nodes that each take the other for a block's home do not wait for it") {
  Seed(100);
  AddReader();
  AddReader();
  PublishPeerGroup();
  for (int self = 0; self < 2; ++self) {
    nodes[self].spec.mutable_circle()->mutable_members(self)->set_fetches(false);
    nodes[self].client->SetPeerGroup(nodes[self].spec.circle());
  }
  for (const auto& [key, content] : files) {
    auto rival = std::async([&] { return nodes[1].Read(key); });
    CHECK((Ok(nodes[0].Read(key)) == content && Ok(rival.get()) == content));
  }
}

TEST_CASE_METHOD(Peers, "A node fills its cache from a holder, with no origin") {
  Seed(200, 9 * kBlockBytes);
  Node& holder = AddHolder();
  SECTION("that has the volume open") {}
  SECTION("that is idle") {
    holder.Close();
    holder.member.set_attends(false);
    holder.member.set_fetches(false);
  }
  Node& node = AddReader();
  PublishPeerGroup();
  BreakOrigin();
  Ok(PrewarmAll(node.opened()));
  holder.server.reset();
  CHECK(ReadsAll(node));
}

TEST_CASE_METHOD(Peers,
                 "A spread copy is read whole from any node, which may store only its part") {
  Seed(100, 33 * kBlockBytes);
  for (std::size_t part = 0; part < 3; ++part) {
    Slots slots;
    for (std::size_t slot = part; slot < kSlots; slot += 3) slots.set(slot);
    AddReader().member.set_slots(EncodeSlots(slots));
  }
  PublishPeerGroup();
  std::vector<std::shared_ptr<const void>> confinements;
  std::uint64_t kept = 0;
  for (Node& node : nodes) {
    const Slots slots = DecodeSlots(node.member.slots());
    const volume::CacheCounts part = CountsOf(node.opened(), Globs::All(), slots);
    Ok(volume::FetchMissing(*node.parts.store, node.opened().fetcher,
                            {FilesOf(node.opened()), slots}, part, [](const auto&) {}, {}));
    CHECK(part.bytes + part.bytes_elsewhere == bytes);
    confinements.push_back(node.opened().fetcher.RestrictToSlots(slots));
  }
  BreakOrigin();
  for (Node& node : nodes) {
    CHECK(ReadsAll(node));
    node.parts.store->Flush();
    kept += CountsOf(node.opened()).cached_bytes;
  }
  CHECK(kept == bytes);
}

TEST_CASE_METHOD(Peers, "A node that fails costs no read") {
  Seed(40, 3 * kBlockBytes);
  Node& holder = AddHolder();
  Node& node = AddReader({absl::Seconds(2), kShort, kShort});
  const Fd deaf = Ok(ListenTcp("127.0.0.1:0"));
  SECTION("it is gone") { holder.server.reset(); }
  SECTION("it never answers") { holder.member.set_address(Ok(AddressOf(deaf))); }
  SECTION("its address is no address") { holder.member.set_address("node0.example:9444"); }
  SECTION("another node has its address") { holder.member.set_node("departed"); }
  SECTION("its disk hangs") { holder.parts.disk.Stall(store::FaultyFileSystem::Calls::kReads); }
  PublishPeerGroup();
  const std::uint64_t before = origin->read_bytes();
  CHECK(ReadsAll(node));
  CHECK(origin->read_bytes() - before >= bytes);
  holder.parts.disk.Release();
}

TEST_CASE_METHOD(Peers, "A node that dies under its callers costs no read, and is used once back") {
  Seed(0, 2 * kBlockBytes);
  Put("later", 10);
  Node& holder = AddHolder();
  Node& node = AddReader();
  PublishPeerGroup();
  holder.parts.disk.Stall(store::FaultyFileSystem::Calls::kReads);
  auto read = std::async([&] { return node.Read("large"); });
  REQUIRE(Eventually([&] { return holder.parts.disk.stalled() > 0; }));
  auto death = std::async([&] { holder.server.reset(); });
  CHECK((Ok(read.get()) == files["large"]));
  holder.parts.disk.Release();
  death.get();

  origin->SetReadHook([](const auto&...) { return absl::UnavailableError("it is away"); });
  read = std::async([&] { return node.Read("later"); });
  holder.server.emplace(Ok(ListenTcp(holder.member.address())), holder.network, *holder.parts.store,
                        holder.parts.memory.serving_peers,
                        Server::Lookups{[&](const auto&) { return std::vector{root}; },
                                        [](const auto&) { return std::optional<ServedVolume>(); }});
  CHECK(Ok(read.get()) == files["later"]);
}

TEST_CASE_METHOD(Peers, "A home whose fetch hangs or fails leaves the other to try for itself") {
  Seed(1);
  AddReader();
  Node& node = AddReader({kLong.silence, kLong.answer, kShort});
  node.member.set_fetches(false);
  PublishPeerGroup();
  const bool hangs = GENERATE(true, false);
  std::atomic<int> reads = 0;
  origin->SetReadHook([&](const auto&, auto, auto, const std::stop_token& stop) {
    if (++reads > 1) return absl::OkStatus();
    if (hangs) Clock::Real().SleepFor(absl::Hours(1), stop);
    return absl::PermissionDeniedError("not from there");
  });
  CHECK(ReadsAll(node));
  CHECK(node.opened().fetcher.counters().bytes == bytes);
  nodes.clear();
}

TEST_CASE_METHOD(Peers, "A block that is wrong on arrival is fetched again") {
  Seed(1);
  Node& liar = Add();
  liar.member.set_holds(node::Member::ALL);
  const Fd listener = Ok(ListenTcp("127.0.0.1:0"));
  liar.member.set_address(Ok(AddressOf(listener)));
  Node& node = AddReader();
  PublishPeerGroup();
  auto read = std::async([&] { return ReadsAll(node); });

  FrameChannel wire(
      Ok(TlsSocket::Accept(liar.network.self()->tls, AcceptTcp(listener, {}), kLong.silence, {})),
      kLong.silence);
  v1::Request request;
  Ok(wire.Receive(request));
  const std::string wrong(bytes, 'x');
  v1::BlockReply reply;
  reply.set_number(request.want().number());
  reply.set_outcome(v1::BlockReply::SENT);
  reply.set_checksum(ChecksumOf(store::BlockKey(), wrong));  // As of another file's block.
  wire.Post(reply, {nullptr, wrong});
  CHECK(read.get());
  CHECK(origin->read_bytes() == bytes);
  wire.Close();
  nodes.clear();
}

TEST_CASE_METHOD(Peers, "A node gets only what its own pass is for") {
  Seed(1);
  Node& holder = AddHolder();
  Node& node = AddReader();
  bool allowed = false;
  SECTION("which is this") { allowed = true; }
  SECTION("not with another node's") { node.pass.node = holder.pass.node; }
  SECTION("nor one that has expired") { node.pass.expires = absl::Now() - absl::Minutes(1); }
  SECTION("nor one for another dataset") { node.pass.dataset_id = "other"; }
  SECTION("nor what lies beside its dataset") { root += "sma"; }
  SECTION("nor with one from another authority") {
    authority = Ok(MakeAuthority(absl::Now(), absl::Hours(1)));
  }
  SECTION("nor with a certificate from another") {
    node::Identity stranger = TestCluster().IdentityOf(node.member.node());
    stranger.set_authority(authority.certificate);
    node.network.SetIdentity(stranger);
  }
  PublishPeerGroup();
  BreakOrigin();
  CHECK(ReadsAll(node) == allowed);
}

TEST_CASE("Homes are even, and a member that goes moves only its own stripes") {
  node::PeerGroup circle;
  for (int i = 0; i < 8; ++i) {
    circle.add_members()->set_node(fmt::format("node{}", i));
    circle.mutable_members(i)->set_fetches(true);
  }
  const Route route(circle, "outsider");
  std::vector<int> stripes(8);
  int moved = 0;
  for (std::uint32_t stripe = 0; stripe < 4000; ++stripe) {
    const store::BlockKey key{.index = stripe * fetch::kStripeBlocks};
    const std::size_t home = *route.HomeOf(key, [](std::size_t) { return true; });
    ++stripes[home];
    moved += route.HomeOf(key, [](std::size_t i) { return i != 3; }) != home ? 1 : 0;
  }
  CHECK(moved == stripes[3]);
  CHECK(std::ranges::min(stripes) > 400);
}

}  // namespace
}  // namespace warmset::peer
