#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/mutex.h"
#include "csi/controller/provision/dataset.h"
#include "csi/kube/events.h"
#include "csi/kube/informer.h"

namespace warmset::csi {

// What the controller knows of claims, volumes, nodes and Secrets, all of it from the API. Safe to
// call from many threads.
class Catalog {
 public:
  using Keyring = std::map<std::string, Credentials>;  // By the source's name.

  Catalog(kube::Api& api, Clock& clock, kube::EventRecorder& events, Config config,
          std::string driver_namespace);

  // Until then, a volume that seems not to exist may well do so.
  bool synced() const;
  // Rises whenever a claim, a volume or a class changes.
  std::uint64_t generation() const;

  std::uint64_t nodes_generation() const { return nodes_.generation(); }

  std::map<std::string, kube::Node> Nodes() const { return nodes_.All(); }

  // The claims, bound or not, that are warmset's.
  std::vector<kube::Claim> Claims() const;

  bool IsOurs(const kube::Claim& claim) const;

  std::optional<VolumeRecord> FindVolume(const std::string& id) const;
  // Nothing once the claim is deleted, even if another has taken its name.
  std::optional<kube::Claim> FindClaim(const kube::ObjectRef& ref) const;
  std::optional<kube::Claim> FindClaim(const std::string& name_space,
                                       const std::string& name) const;

  // See kube::kRoomKey. For the node whose kube::kTopologyKey is `segment`, or for all if that is
  // empty. 0 for a node that has not reported.
  std::uint64_t RoomOn(const std::string& segment) const;

  // Covers the time from CreateVolume until the provisioner's PersistentVolume is seen. If there is
  // a record of `id` already, that one stays, and is returned.
  VolumeRecord AddVolume(const std::string& id, const VolumeRecord& record);
  void RemoveVolume(const std::string& id);

  // See JudgeClaim.
  absl::StatusOr<Dataset> Resolve(const kube::Claim& claim) const;

  // These two also put what they find wrong on the claim, as an Event.
  absl::StatusOr<Dataset> Judge(const kube::Claim& claim);
  // The Secret is read again if that was last done `max_age` ago. Unavailable is the API's fault.
  absl::StatusOr<Keyring> CredentialsOf(const kube::Claim& claim, absl::Duration max_age);

 private:
  struct Reading {
    absl::Time at;
    absl::StatusOr<kube::TextMap> data;
  };

  absl::StatusOr<Credentials> ReadSecret(const kube::ObjectRef& secret, const std::string& scheme,
                                         absl::Duration max_age);
  absl::StatusOr<kube::TextMap> DataOf(const kube::ObjectRef& secret, absl::Duration max_age);

  kube::Api& api_;
  Clock& clock_;
  kube::EventRecorder& events_;
  const Config config_;
  const std::string driver_namespace_;
  kube::Informer<kube::Claim> claims_;
  kube::Informer<kube::PersistentVolume> volumes_;
  kube::Informer<kube::StorageClass> classes_;
  kube::Informer<kube::Node> nodes_;

  mutable Mutex mutex_;  // Taken before a mirror's.
  std::map<std::string, VolumeRecord> added_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Reading> secrets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::csi
