// Block transfers between nodes: which node fetches, which serves, and the effect of a bad node.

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

struct BlocksFixture : TestCluster {
  void Seed(int small_files, std::size_t large_bytes = 0) {
    for (int file = 0; file < small_files; ++file) Put(fmt::format("small/{}", file), 3000 + file);
    if (large_bytes > 0) Put("large", large_bytes);
  }

  void Put(const std::string& key, std::size_t size) {
    origin->Put(key, files[key] = test::RandomBytes(size, files.size()));
    bytes += size;
  }

  // Reads and checks all the files, in an order that is specific to the node.
  bool ReadsAll(Node& node) const {
    std::vector<std::string> keys;
    keys.reserve(files.size());
    for (const auto& [key, content] : files) keys.push_back(key);
    std::ranges::shuffle(keys, std::mt19937(node.member.node().back()));
    return std::ranges::all_of(
        keys, [&](const std::string& key) { return node.Read(key).value_or("") == files.at(key); });
  }

  // Adds the first node, with all the files cached.
  Node& AddWarmPeer() {
    Node& warm_peer = Add();
    Ok(PrewarmAll(warm_peer.Open()));
    warm_peer.member.set_holds(node::Member::ALL);
    warm_peer.member.set_listed(true);
    return warm_peer;
  }

  // Adds a node that lists the origin itself, so that it depends on its peers only for blocks.
  Node& AddReader(const Timeouts& timeouts = kLong) {
    Node& reader = Add(timeouts);
    Ok(reader.Open().lister.AwaitListing(absl::Minutes(1), {}));
    return reader;
  }

  void BreakOrigin() {
    origin->SetReadHook([](const auto&...) { return absl::PermissionDeniedError("it is off"); });
  }

  std::map<std::string, std::string> files;
  std::uint64_t bytes = 0;
};

TEST_CASE_METHOD(BlocksFixture, "Nodes that start cold together read the origin once") {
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

TEST_CASE_METHOD(BlocksFixture,
                 "Nodes that each consider the other a block's owner do not deadlock") {
  Seed(100);
  AddReader();
  AddReader();
  PublishPeerGroup();
  for (int self = 0; self < 2; ++self) {
    nodes[self].spec.mutable_circle()->mutable_members(self)->set_fetches(false);
    nodes[self].client->SetPeerGroup(nodes[self].spec.circle());
  }
  for (const auto& [key, content] : files) {
    auto concurrent = std::async([&] { return nodes[1].Read(key); });
    CHECK((Ok(nodes[0].Read(key)) == content && Ok(concurrent.get()) == content));
  }
}

TEST_CASE_METHOD(BlocksFixture, "A node fills its cache from a peer, with no origin") {
  Seed(200, 9 * kBlockBytes);
  Node& warm_peer = AddWarmPeer();
  SECTION("that has the volume open") {}
  SECTION("that is idle") {
    warm_peer.Close();
    warm_peer.member.set_attends(false);
    warm_peer.member.set_fetches(false);
  }
  Node& node = AddReader();
  PublishPeerGroup();
  BreakOrigin();
  Ok(PrewarmAll(node.opened()));
  warm_peer.server.reset();
  CHECK(ReadsAll(node));
}

TEST_CASE_METHOD(BlocksFixture,
                 "A spread copy is read whole from any node, which may store only its part") {
  Seed(100, 33 * kBlockBytes);
  for (std::size_t part = 0; part < 3; ++part) {
    Slots slots;
    for (std::size_t slot = part; slot < kSlots; slot += 3) slots.set(slot);
    AddReader().member.set_slots(EncodeSlots(slots));
  }
  PublishPeerGroup();
  std::vector<std::shared_ptr<const void>> restrictions;
  std::uint64_t kept = 0;
  for (Node& node : nodes) {
    const Slots slots = DecodeSlots(node.member.slots());
    const volume::CacheCounts part = CountsOf(node.opened(), Globs::All(), slots);
    Ok(volume::FetchMissing(*node.local.store, node.opened().fetcher,
                            {FilesOf(node.opened()), slots}, part, [](const auto&) {}, {}));
    CHECK(part.bytes + part.bytes_elsewhere == bytes);
    restrictions.push_back(node.opened().fetcher.RestrictToSlots(slots));
  }
  BreakOrigin();
  for (Node& node : nodes) {
    CHECK(ReadsAll(node));
    node.local.store->Flush();
    kept += CountsOf(node.opened()).cached_bytes;
  }
  CHECK(kept == bytes);
}

TEST_CASE_METHOD(BlocksFixture, "Among many nodes, the one that wrote a large file is found") {
  Seed(0, 65 * kBlockBytes);
  writable = true;
  AddWarmPeer();
  while (nodes.size() < 12) AddReader();
  for (Node& node : nodes) node.member.set_holds(node::Member::SOME);
  PublishPeerGroup();
  BreakOrigin();
  CHECK(ReadsAll(nodes.back()));
}

TEST_CASE_METHOD(BlocksFixture, "Reads succeed when a peer fails") {
  Seed(40, 3 * kBlockBytes);
  Node& warm_peer = AddWarmPeer();
  Node& node = AddReader({absl::Seconds(2), kShort, kShort});
  const Fd unresponsive = Ok(ListenTcp("127.0.0.1:0"));
  SECTION("it is gone") { warm_peer.server.reset(); }
  SECTION("it never replies") { warm_peer.member.set_address(Ok(AddressOf(unresponsive))); }
  SECTION("its address is invalid") { warm_peer.member.set_address("node0.example:9444"); }
  SECTION("another node has its address") { warm_peer.member.set_node("departed"); }
  SECTION("its disk hangs") { warm_peer.local.disk.Stall(store::FaultyFileSystem::Calls::kReads); }
  PublishPeerGroup();
  const std::uint64_t before = origin->read_bytes();
  CHECK(ReadsAll(node));
  CHECK(origin->read_bytes() - before >= bytes);
  warm_peer.local.disk.Release();
}

TEST_CASE_METHOD(BlocksFixture, "Reads survive a peer's death, and use the peer once it returns") {
  Seed(0, 2 * kBlockBytes);
  Put("later", 10);
  Node& warm_peer = AddWarmPeer();
  Node& node = AddReader();
  PublishPeerGroup();
  warm_peer.local.disk.Stall(store::FaultyFileSystem::Calls::kReads);
  auto read = std::async([&] { return node.Read("large"); });
  REQUIRE(Eventually([&] { return warm_peer.local.disk.stalled() > 0; }));
  auto shutdown = std::async([&] { warm_peer.server.reset(); });
  CHECK((Ok(read.get()) == files["large"]));
  warm_peer.local.disk.Release();
  shutdown.get();

  origin->SetReadHook([](const auto&...) { return absl::UnavailableError("the origin is down"); });
  read = std::async([&] { return node.Read("later"); });
  warm_peer.server.emplace(
      Ok(ListenTcp(warm_peer.member.address())), warm_peer.network, *warm_peer.local.store,
      warm_peer.local.memory.serving_peers,
      Server::Lookups{[&](const auto&) { return std::vector{root}; },
                      [](const auto&) { return std::optional<ServedVolume>(); }});
  CHECK(Ok(read.get()) == files["later"]);
}

TEST_CASE_METHOD(BlocksFixture,
                 "A node reads the origin itself if the owner's fetch hangs or fails") {
  Seed(1);
  AddReader();
  Node& node = AddReader({kLong.silence, kLong.reply, kShort});
  node.member.set_fetches(false);
  PublishPeerGroup();
  const bool hangs = GENERATE(true, false);
  const fetch::Fetcher::Counters& own = node.opened().fetcher.counters();
  origin->SetReadHook([&](const auto&, auto, auto, const std::stop_token& stop) {
    // On a busy machine, the node may give up on the owner before that has reached the origin.
    if (own.reads > 0) return absl::OkStatus();
    if (hangs) Clock::Real().SleepFor(absl::Hours(1), stop);
    return absl::PermissionDeniedError("not from there");
  });
  CHECK(ReadsAll(node));
  CHECK(own.bytes == bytes);
  nodes.pop_front();  // The owner's fetch may still use `own`.
  nodes.clear();
}

TEST_CASE_METHOD(BlocksFixture, "A block that fails its checksum on arrival is fetched again") {
  Seed(1);
  Node& bad_peer = Add();
  bad_peer.member.set_holds(node::Member::ALL);
  const Fd listener = Ok(ListenTcp("127.0.0.1:0"));
  bad_peer.member.set_address(Ok(AddressOf(listener)));
  Node& node = AddReader();
  PublishPeerGroup();
  auto read = std::async([&] { return ReadsAll(node); });

  FrameChannel channel(Ok(TlsSocket::Accept(bad_peer.network.self()->tls, AcceptTcp(listener, {}),
                                            kLong.silence, {})),
                       kLong.silence);
  v1::Request request;
  Ok(channel.Receive(request));
  const std::string wrong(bytes, 'x');
  v1::BlockReply reply;
  reply.set_number(request.want().number());
  reply.set_outcome(v1::BlockReply::SENT);
  reply.set_checksum(ChecksumOf(store::BlockKey(), wrong));  // Seeded with another block's key.
  channel.Post(reply, {nullptr, wrong});
  CHECK(read.get());
  CHECK(origin->read_bytes() == bytes);
  channel.Close();
  nodes.clear();
}

TEST_CASE_METHOD(BlocksFixture, "A node can read only what its own peer token grants") {
  Seed(1);
  Node& warm_peer = AddWarmPeer();
  Node& node = AddReader();
  bool allowed = false;
  SECTION("a valid token is accepted") { allowed = true; }
  SECTION("another node's token is refused") { node.token.node = warm_peer.token.node; }
  SECTION("an expired token is refused") { node.token.expires = absl::Now() - absl::Minutes(1); }
  SECTION("a token for another dataset is refused") { node.token.dataset_id = "other"; }
  SECTION("an object outside the dataset is refused") { root += "sma"; }
  SECTION("a token from another authority is refused") {
    authority = Ok(MakeAuthority(absl::Now(), absl::Hours(1)));
  }
  SECTION("a certificate from another authority is refused") {
    node::Identity untrusted = TestCluster().IdentityOf(node.member.node());
    untrusted.set_authority(authority.certificate);
    node.network.SetIdentity(untrusted);
  }
  PublishPeerGroup();
  BreakOrigin();
  CHECK(ReadsAll(node) == allowed);
}

TEST_CASE("Ownership is balanced, and a member that leaves moves only its own stripes") {
  node::PeerGroup peer_group;
  for (int i = 0; i < 8; ++i) {
    peer_group.add_members()->set_node(fmt::format("node{}", i));
    peer_group.mutable_members(i)->set_fetches(true);
  }
  const RoutingTable routes(peer_group, "outsider");
  std::vector<int> stripes(8);
  int moved = 0;
  for (std::uint32_t stripe = 0; stripe < 4000; ++stripe) {
    const store::BlockKey key{.index = stripe * fetch::kStripeBlocks};
    const std::size_t owner = *routes.OwnerOf(key, [](std::size_t) { return true; });
    ++stripes[owner];
    moved += routes.OwnerOf(key, [](std::size_t i) { return i != 3; }) != owner ? 1 : 0;
  }
  CHECK(moved == stripes[3]);
  CHECK(std::ranges::min(stripes) > 400);
}

}  // namespace
}  // namespace warmset::peer
