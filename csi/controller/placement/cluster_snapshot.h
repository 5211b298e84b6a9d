#pragma once

// The cluster at one moment: what the API says, joined with what the nodes report. Everything that
// the leader decides is a function of this, and of its last plan.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "csi/controller/placement/node_state_table.h"
#include "csi/controller/provision/catalog.h"

namespace warmset::csi {

// The space on a node's working disks, as it is handed out. Where a tier is asked for, an empty
// name stands for all that need not be named.
class Room {
 public:
  void Add(const node::DiskReport& disk) { disks_.push_back({&disk, disk.capacity_bytes()}); }

  std::uint64_t In(const std::string& tier) const;

  // Fills the fastest disks first, as the node does. False if some of it did not fit.
  bool Take(const std::string& tier, std::uint64_t bytes);

 private:
  struct Disk {
    bool Suits(const std::string& tier) const;

    const node::DiskReport* report = nullptr;
    std::uint64_t left_bytes = 0;
  };

  std::vector<Disk> disks_;
};

// A node that reports, or did so lately.
struct Host {
  // The bytes that it holds of a dataset, and the percent that its label should show.
  struct Share {
    std::uint64_t bytes = 0;
    int warmth = 0;
  };

  bool live() const { return !news.silent_since; }
  // Where other nodes reach it; empty if they cannot.
  const std::string& address() const { return news.report->peer_address(); }
  bool CanRun(const kube::Pod& pod) const;
  std::uint64_t BytesOf(const std::string& dataset_id) const;

  kube::Node node;
  NodeStateTable::News news;
  Room room;                            // With nothing taken.
  std::uint64_t capacity_bytes = 0;     // Of that, what a claim that names no tier may use.
  std::map<std::string, Share> shares;  // By dataset id.
};

// What is known of a dataset, from all the claims and nodes that have it.
struct Spread {
  const node::VolumeReport* newest = nullptr;  // The report with the latest listing.
  std::vector<const Host*> holders;            // Those that hold the most come first.
};

// One of warmset's claims.
struct ClaimState {
  const DatasetOptions& options() const { return dataset->options; }

  // What its copies hold: what `prewarm` names, and otherwise everything, for pods that wait.
  std::string Selection() const;
  // How far that has got on a node that was told to make a copy, or to keep these `slots` of one.
  node::WarmReport ProgressOn(const Host& host, const std::string& slots = "") const;
  // Whether the host's listing is older than the latest, and differs from it.
  bool LagsOn(const Host& host) const;
  bool MountedOn(const Host& host) const;

  kube::Claim claim;
  absl::StatusOr<Dataset> dataset;  // What follows is set only if this is OK.
  std::string volume_id;            // Empty until it is bound.
  std::uint64_t budget_bytes = 0;
  std::optional<std::uint64_t> selected_bytes;               // Once a node has counted them.
  std::map<std::string, const node::VolumeReport*> reports;  // By node, where it is open.
  std::set<std::string> wanted_on;                           // The nodes that have it for a pod.
  const Host* latest_lister = nullptr;  // Of those that report it, and can lend their listing.
  const Spread* spread = nullptr;
};

// A pod that has yet to start, and has claims.
struct PendingPod {
  kube::Pod pod;
  std::vector<const ClaimState*> subjects;
  std::vector<const ClaimState*> awaited;   // The valid ones whose placement is wait or require.
  std::vector<const ClaimState*> required;  // Of those, the latter.
  bool lacks_claim = false;                 // It names one that does not exist yet.
  absl::Time deadline;
};

// Its parts point at each other, so it stays where it is made.
struct ClusterSnapshot {
  ClusterSnapshot(const Catalog& catalog, const std::map<std::string, NodeStateTable::News>& news,
                  const std::map<std::string, kube::Pod>& pending_pods, absl::Time lost_before);
  ClusterSnapshot(const ClusterSnapshot&) = delete;

  std::map<std::string, Host> hosts;           // By name.
  std::vector<kube::Node> other_nodes;         // Silent since `lost_before`, or never heard from.
  std::map<std::string, Spread> spreads;       // By dataset id.
  std::map<std::string, ClaimState> subjects;  // By ObjectRef::Key.
  std::vector<PendingPod> newcomers;           // Oldest first.
};

}  // namespace warmset::csi
