#include "csi/controller/uninstall.h"

#include <fmt/format.h>

#include <vector>

#include "csi/common/driver.h"
#include "csi/kube/objects.h"

namespace warmset::csi {
namespace {

struct Remains {
  std::vector<std::string> staying;
  std::vector<std::string> going;
};

absl::StatusOr<Remains> FindRemains(kube::Api& api) {
  std::vector<kube::PersistentVolume> volumes;
  const auto add = [&](const kube::Json& object) {
    kube::PersistentVolume volume = kube::PersistentVolume::Parse(object);
    if (volume.driver == kDriverName && !volume.claim.name.empty()) {
      volumes.push_back(std::move(volume));
    }
  };
  RETURN_IF_ERROR(api.List(std::string(kube::PersistentVolume::kCollection), "", add).status());

  Remains remains;
  for (const kube::PersistentVolume& volume : volumes) {
    const auto claim = kube::GetClaim(api, volume.claim.name_space, volume.claim.name);
    if (claim.status().code() != Code::kNotFound) RETURN_IF_ERROR(claim.status());
    if (claim.ok() && claim->ref == volume.claim) {
      (claim->deleting ? remains.going : remains.staying).push_back(claim->ref.Key());
    } else if (volume.deleted_with_claim) {
      remains.going.push_back(volume.name);
    }
  }
  return remains;
}

}  // namespace

absl::Status WaitForNoVolumes(kube::Api& api, Clock& clock, absl::Duration limit) {
  const absl::Time deadline = clock.Now() + limit;
  for (;; clock.SleepFor(absl::Seconds(1), {})) {
    ASSIGN_OR_RETURN(const Remains remains, FindRemains(api));
    if (!remains.staying.empty()) {
      return Error(Code::kFailedPrecondition,
                   "cannot uninstall while these claims exist; delete them, and their pods: {}",
                   fmt::join(remains.staying, ", "));
    }
    if (remains.going.empty()) return absl::OkStatus();
    if (clock.Now() >= deadline) {
      return Error(Code::kDeadlineExceeded,
                   "cannot uninstall while these are still being deleted; a claim waits for its "
                   "pods: {}",
                   fmt::join(remains.going, ", "));
    }
  }
}

}  // namespace warmset::csi
