#include "cli/kubectl/inline_checks.h"

#include <algorithm>
#include <set>

#include "cli/kubectl/remedy.h"

namespace warmset::kubectl {
namespace {

// The uids of the pods that have this volume, under any name.
std::set<std::string> PodsSharing(const ClusterView& cluster, const PodView& pod,
                                  const kube::InlineVolume& volume) {
  const auto is_same = [&](const kube::InlineVolume& other) {
    return other.attributes == volume.attributes && other.secret == volume.secret;
  };
  std::set<std::string> uids = {pod.ref.uid};
  if (!cluster.pods) return uids;
  for (const PodView& other : *cluster.pods) {
    if (other.ref.name_space == pod.ref.name_space && other.fs_group == pod.fs_group &&
        std::ranges::any_of(other.inline_volumes, is_same)) {
      uids.insert(other.ref.uid);
    }
  }
  return uids;
}

}  // namespace

ClaimView AsClaim(const PodView& pod, const kube::InlineVolume& volume) {
  ClaimView claim{{.ref = {pod.ref.name_space, volume.name, pod.ref.uid},
                   .options = volume.attributes,
                   .volume_name = fmt::format(R"("{}")", volume.name),
                   .inline_in = pod.ref}};
  if (!volume.secret.empty()) claim.options["secret"] = volume.secret;
  return claim;
}

std::vector<Finding> DiagnoseInlineVolume(const ClusterView& cluster, const PodView& pod,
                                          const kube::InlineVolume& volume) {
  const std::set<std::string> uids = PodsSharing(cluster, pod, volume);
  const auto concerns_it = [&](const EventView& event) {
    return uids.contains(event.object_uid) && event.node == pod.node;
  };
  std::vector<Finding> findings;
  const EventView* aborted = LatestEvent(cluster.warnings, "MountAborted", concerns_it);
  if (aborted != nullptr && aborted->last_seen > pod.created)
    findings.push_back(MountAborted(*aborted));

  const EventView* fault = LatestEvent(cluster.warnings, "VolumeFault", concerns_it);
  const EventView* recovery = LatestEvent(cluster.recoveries, "VolumeRecovered", concerns_it);
  if (fault != nullptr && cluster.now - fault->last_seen < kStaleWarning &&
      (recovery == nullptr || recovery->last_seen < fault->last_seen)) {
    findings.push_back(
        Interpret(AsClaim(pod, volume), fault->error_reason, fault->message, Reason::kVolumeFault));
  }
  return findings;
}

}  // namespace warmset::kubectl
