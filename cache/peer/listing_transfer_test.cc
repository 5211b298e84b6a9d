// Listing transfers between nodes, which let one origin listing serve all of them.

#include <catch2/catch.hpp>
#include <future>

#include "cache/peer/testing/test_cluster.h"
#include "cache/volume/admission.h"

namespace warmset::peer {
namespace {

using test::Eventually;
using test::Ok;

constexpr absl::Duration kWaitTimeout = absl::Minutes(1);

struct ListingFixture : TestCluster {
  ListingFixture() {
    for (int file = 0; file < 2500; ++file) origin->Put(fmt::format("{}/{}", file % 3, file), "x");
    origin->PutDirectory("/", {1, 2, 0750});
    origin->PutDirectory("empty/", {3, 4, 0700});
    origin->PutLink("link", "0/0");
    origin->SetAccess("0/0", {5, 6, 0600});
    origin->Put("no//path", "x");
    origin->SetPageSize(10'000);  // Each listing is then one page.
  }

  static index::State StateOf(Node& node) { return Ok(node.opened().index->GetState()); }

  // Everything that a reader could see.
  static std::vector<std::string> Describe(Node& node) {
    std::vector<std::string> lines;
    Ok(ReadAsListing(*node.opened().index, std::nullopt, [&](const auto& page) {
      for (const origin::Entry& entry : page) {
        const origin::Access access = entry.access.value_or(origin::Access());
        lines.push_back(fmt::format("{} {} {} {} {:o}", entry.object.key, entry.object.version,
                                    entry.link_target, access.uid, access.mode));
      }
      return absl::OkStatus();
    }));
    return lines;
  }

  Node& AddListed() {
    Node& node = Add();
    PublishPeerGroup();
    Ok(node.Open().lister.AwaitListing(kWaitTimeout, {}));
    node.member.set_listed(true);
    PublishPeerGroup();
    return node;
  }

  absl::StatusOr<std::string> Admit(Node& node, const std::string& key, bool refresh) {
    return node.opened().admission.Admit(
        {.parts = {{.origin = origin, .credentials = {.access_key_id = key}}}, .refresh = refresh},
        {});
  }

  void TurnOriginOff() {
    origin->SetListHook([](const auto&...) { return absl::UnavailableError("it is off"); });
  }
};

TEST_CASE_METHOD(ListingFixture, "A second node loads the first node's listing, and each refresh") {
  Node& first = AddListed();
  Node& second = AddListed();
  CHECK(origin->list_pages() == 1);
  CHECK(Describe(second).size() == 2507);
  CHECK((Describe(second) == Describe(first)));
  CHECK(StateOf(second).digest == StateOf(first).digest);
  CHECK(StateOf(second).skipped.examples == StateOf(first).skipped.examples);

  const std::uint64_t digest = StateOf(first).digest;
  bool changed = true;
  SECTION("no change") { changed = false; }
  SECTION("a new version") { origin->Put("1/1", "y"); }
  SECTION("a deletion") { origin->Remove("empty/"); }
  SECTION("a new mode") { origin->SetAccess("0/0", {5, 6, 0644}); }
  Ok(second.opened().lister.Refresh(kWaitTimeout, {}));
  CHECK(origin->list_pages() == 2);
  CHECK((StateOf(first).digest != digest) == changed);
  CHECK(StateOf(second).digest == StateOf(first).digest);
  CHECK(StateOf(second).stamp == StateOf(first).stamp);
  CHECK((Describe(second) == Describe(first)));
}

TEST_CASE_METHOD(ListingFixture, "Nodes that start together wait for the oldest to list") {
  for (int node = 0; node < 4; ++node) Add();
  PublishPeerGroup();
  for (Node& node : nodes) node.Open();
  for (Node& node : nodes) CHECK(Ok(node.Read("1/1")) == "x");
  CHECK(origin->list_pages() == 1);
}

TEST_CASE_METHOD(ListingFixture, "A node that needs a fresh listing does not load a saved one") {
  Node& first = AddListed();
  origin->Put("new", "n");
  SECTION("an older member lists for it") {}
  SECTION("it lists the origin itself if that member is gone") { first.server.reset(); }
  Node& second = Add();
  PublishPeerGroup();
  second.Open(/*accept_saved_listing=*/false);
  CHECK(Ok(second.Read("new")) == "n");
  CHECK(origin->list_pages() == 2);
}

TEST_CASE_METHOD(ListingFixture, "An older member loads a newer listing on SyncToNewest") {
  Node& first = AddListed();
  Node& second = AddListed();
  origin->Put("new", "n");
  second.client->SetPeerGroup({});
  Ok(second.opened().lister.Refresh(kWaitTimeout, {}));
  second.member.set_newest_stamp(StateOf(second).stamp);
  PublishPeerGroup();
  TurnOriginOff();
  first.opened().lister.SyncToNewest();
  CHECK(Eventually([&] { return StateOf(first).stamp == StateOf(second).stamp; }));
  CHECK(Ok(first.Read("new")) == "n");
}

TEST_CASE_METHOD(ListingFixture, "A peer serves the listing of a single directory") {
  AddListed();
  Node& second = Add();
  PublishPeerGroup();
  std::vector<std::string> keys;
  const auto fetch_listing = [&](const char* directory) {
    keys.clear();
    return second.client->FetchListing({.directory = directory}, [&](const auto& page) {
      for (const origin::Entry& entry : page) keys.push_back(entry.object.key);
      return absl::OkStatus();
    });
  };
  Ok(fetch_listing(""));
  CHECK(keys == std::vector<std::string>{"/", "0/", "1/", "2/", "empty/", "link", "no/"});
  Ok(fetch_listing("1/"));
  CHECK(keys.size() == 833);
  CHECK_THAT(fetch_listing("link/").status().ToString(), Catch::Contains("there is no directory"));
}

TEST_CASE_METHOD(ListingFixture,
                 "A new node starts without the origin if a peer verified its credentials") {
  Ok(Admit(AddListed(), "verified", /*refresh=*/false));
  TurnOriginOff();
  Node& second = Add();
  PublishPeerGroup();
  const bool refresh = GENERATE(false, true);
  second.Open(/*accept_saved_listing=*/!refresh);
  if (!refresh) CHECK(absl::IsUnavailable(Admit(second, "other", refresh).status()));
  const std::string warning = Ok(Admit(second, "verified", refresh));
  CHECK(warning.starts_with("starting on the listing of") == refresh);
  CHECK(Ok(second.Read("1/1")) == "x");
}

}  // namespace
}  // namespace warmset::peer
