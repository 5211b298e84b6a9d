#pragma once

#include <map>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "cache/volume/admission.h"
#include "cache/volume/prewarm.h"
#include "cache/volume/volume.h"
#include "fuse/sidecar/index_shelf.h"
#include "fuse/sidecar/mounts.h"
#include "fuse/sidecar/origins.h"
#include "fuse/sidecar/spec.h"
#include "proto/handover.pb.h"
#include "proto/node.pb.h"

namespace warmset::sidecar {

// A node's store, and the volumes that are open on it. Safe to call from many threads.
class NodeCache {
 public:
  // Fails only for a bad configuration. With a store that cannot be opened a cluster's node goes on
  // without one, since it may have mounts to serve; on a host, every volume reports the error.
  static absl::StatusOr<std::unique_ptr<NodeCache>> Open(const handover::ServerSetup& setup,
                                                         Mounts& mounts);

  // Opens the volumes that are desired, and closes those that are neither desired nor mounted.
  void Apply(const node::DesiredState& desired);

  // The volume, once the desired state is at `revision`. One that failed to open is tried again.
  absl::StatusOr<std::shared_ptr<volume::Volume>> Find(const std::string& id,
                                                       std::uint64_t revision = 0);

  // See node::ControlRequest::Prepare. Returns a warning, or nothing.
  absl::StatusOr<std::string> Prepare(const std::string& id, std::uint64_t revision,
                                      const std::stop_token& stop);

  node::NodeReport Report(bool exact, const std::stop_token& stop);

  // The chores, for one thread to do every few seconds.
  void Tidy(const std::stop_token& stop);

  void Flush() { store_->Flush(); }

 private:
  struct Entry {
    node::VolumeSpec spec;
    std::shared_ptr<volume::Volume> volume;  // Null if it could not be opened.
    absl::Status fault;                      // Why not.
    volume::Applicant applicant;

    volume::Census census;
    std::pair<std::uint64_t, std::uint64_t> census_revisions;  // Of the store and the index.
    absl::Time next_census = absl::InfinitePast();
  };

  NodeCache(const handover::ServerSetup& setup, Config config, Mounts& mounts);

  absl::Status Update(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseUnwanted();
  void Count(const Entry& entry, bool now, const std::stop_token& stop);
  void ExpireIdle();
  void ChargeIndexes();
  std::map<std::string, Entry> Entries();

  const handover::ServerSetup setup_;
  const Config config_;
  const IndexShelf shelf_;
  const absl::Time started_ = Clock::Real().Now();
  Mounts& mounts_;
  fetch::Memory memory_;
  std::unique_ptr<store::Store> store_;
  absl::Status store_fault_;

  Mutex mutex_;
  CondVar applied_;
  Origins origins_ ABSL_GUARDED_BY(mutex_);
  node::DesiredState desired_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::sidecar
