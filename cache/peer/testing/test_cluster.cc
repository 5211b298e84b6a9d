#include "cache/peer/testing/test_cluster.h"

#include <future>

#include "base/text.h"

namespace warmset::peer {

using test::Ok;

TestCluster::Node::Node(TestCluster& cluster, const std::string& name, const Timeouts& timeouts)
    : token{name, "volume", "dataset", absl::Now() + absl::Hours(1)},
      network(timeouts),
      client(std::make_shared<PeerClient>(network, cluster.origin, cluster.writable)),
      cluster_(cluster) {
  local.OpenStore();
  local.store->SetOwner({.name = "volume", .in_use = true});
  network.SetIdentity(cluster.IdentityOf(name));
  Fd listener = Ok(ListenTcp("127.0.0.1:0"));
  member.set_node(name);
  member.set_address(Ok(AddressOf(listener)));
  member.set_attends(true);
  member.set_fetches(true);
  const auto roots_of = [&cluster](const std::string& dataset_id) {
    return std::vector<std::string>(dataset_id == "dataset" ? 1 : 0, cluster.root);
  };
  const auto find = [this](const std::string& id) {
    return id == "volume" ? Find() : std::nullopt;
  };
  server.emplace(std::move(listener), network, *local.store, local.memory.serving_peers,
                 Server::Lookups{roots_of, find});
}

volume::Components& TestCluster::Node::Open(bool accept_saved_listing) {
  const volume::Components::Options options{
      .id = "volume",
      .dataset = Ok(ParseDatasetOptions({{"source", "s3://bucket"}})),
      .peers = client,
      .listing_source = client,
      .accept_saved_listing = accept_saved_listing};
  const MutexLock lock(mutex_);
  opened_ = std::make_shared<volume::Components>(
      options, cluster_.origin, local.kernel,
      Ok(index::Index::Open(local.directory / "index", false)),
      volume::Services{*local.store, local.memory, Clock::Real()});
  return *opened_;
}

void TestCluster::Node::Close() {
  const MutexLock lock(mutex_);
  opened_.reset();
}

volume::Components& TestCluster::Node::opened() {
  const MutexLock lock(mutex_);
  return *opened_;
}

std::optional<ServedVolume> TestCluster::Node::Find() {
  const MutexLock lock(mutex_);
  if (!opened_) return std::nullopt;
  return ServedVolume{.origin = opened_->origin,
                      .fetcher = {opened_, &opened_->fetcher},
                      .index = {opened_, opened_->index.get()},
                      .lister = {opened_, &opened_->lister},
                      .client = client};
}

absl::StatusOr<std::string> TestCluster::Node::Read(const std::string& path) {
  volume::Volume& open = opened().volume;
  RETURN_IF_ERROR(opened().lister.AwaitListing(absl::Minutes(1), {}));
  volume::Attributes file{.inode = index::kRoot};
  for (const std::string_view name : Split(path, "/")) {
    ASSIGN_OR_RETURN(const auto found, open.Lookup(file.inode, name));
    if (!found) return absl::NotFoundError(path);
    file = *found;
  }
  std::string bytes;
  while (bytes.size() < file.size) {
    const auto done = std::make_shared<std::promise<absl::Status>>();
    open.Read(file.inode, bytes.size(), store::kBlockBytes, [&bytes, done](const auto& pieces) {
      for (const auto piece : pieces.value_or(volume::Volume::Pieces())) {
        bytes.append(piece.data(), piece.size());
      }
      done->set_value(pieces.status());
    });
    RETURN_IF_ERROR(done->get_future().get());
  }
  return bytes;
}

TestCluster::Node& TestCluster::Add(const Timeouts& timeouts) {
  return nodes.emplace_back(*this, fmt::format("node{}", nodes.size()), timeouts);
}

void TestCluster::PublishPeerGroup() {
  for (Node& node : nodes) {
    node::PeerGroup& peer_group = *node.spec.mutable_circle();
    peer_group.clear_members();
    for (const Node& other : nodes) *peer_group.add_members() = other.member;
    peer_group.set_pass(Ok(IssuePeerToken(authority, node.token)));
    node.client->SetPeerGroup(node.spec.circle());
  }
}

node::Identity TestCluster::IdentityOf(const std::string& name) const {
  const KeyPair keys = Ok(MakeKeyPair());
  node::Identity identity;
  identity.set_authority(authority.certificate);
  identity.set_private_key(keys.private_key);
  identity.set_certificate(Ok(IssueCertificate(authority, keys.public_key, DnsNameOfNode(name),
                                               absl::Now(), absl::Hours(1))));
  return identity;
}

}  // namespace warmset::peer
