#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/config.h"
#include "base/credentials.h"
#include "base/mutex.h"
#include "csi/controller/dataset.h"
#include "csi/kube/events.h"
#include "csi/kube/mirror.h"

namespace warmset::csi {

// What the controller knows of claims, volumes and Secrets, all of it from the API. Safe to call
// from many threads.
class Catalog {
 public:
  Catalog(kube::Api& api, Clock& clock, kube::EventRecorder& events, Config config,
          std::string driver_namespace);

  // Until then, a volume that seems not to exist may well do so.
  bool synced() const;
  // Rises whenever a claim, a volume or a class changes.
  std::uint64_t generation() const;

  // The claims, bound or not, that are warmset's.
  std::vector<kube::Claim> Claims() const;

  std::optional<VolumeRecord> FindVolume(const std::string& id) const;
  // Nothing once the claim is deleted, even if another has taken its name.
  std::optional<kube::Claim> FindClaim(const kube::ObjectRef& ref) const;

  // Covers the time from CreateVolume until the provisioner's PersistentVolume is seen. If there is
  // a record of `id` already, that one stays, and is returned.
  VolumeRecord AddVolume(const std::string& id, const VolumeRecord& record);
  void RemoveVolume(const std::string& id);

  // These two also put what they find wrong on the claim, as an Event.
  absl::StatusOr<Dataset> Judge(const kube::Claim& claim);
  // The Secret is read again if that was last done `most_age` ago. Unavailable is the API's fault.
  absl::StatusOr<Credentials> CredentialsOf(const kube::Claim& claim, absl::Duration most_age);

 private:
  struct Reading {
    absl::Time at;
    absl::StatusOr<Credentials> credentials;
  };

  absl::StatusOr<Credentials> ReadSecret(const kube::ObjectRef& secret, absl::Duration most_age);

  kube::Api& api_;
  Clock& clock_;
  kube::EventRecorder& events_;
  const Config config_;
  const std::string driver_namespace_;
  kube::Mirror<kube::Claim> claims_;
  kube::Mirror<kube::PersistentVolume> volumes_;
  kube::Mirror<kube::StorageClass> classes_;

  mutable Mutex mutex_;  // Taken before a mirror's.
  std::map<std::string, VolumeRecord> added_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Reading> secrets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::csi
