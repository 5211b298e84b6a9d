#include "cli/kubectl/object_views.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/config/units.h"
#include "base/text.h"
#include "csi/common/driver.h"
#include "csi/kube/quantity.h"
#include "csi/kube/well_known.h"

namespace warmset::kubectl {
namespace {

using kube::At;
using kube::Json;
using kube::TextAt;
using kube::TimeAt;
using kube::ValueIn;

// Why one of the pod's containers is waiting. Empty during a normal start.
std::string ContainerWaitingReason(const Json& pod) {
  for (const char* list : {"/status/initContainerStatuses", "/status/containerStatuses"}) {
    for (const Json& container : At(pod, list)) {
      std::string reason = TextAt(container, "/state/waiting/reason");
      if (!reason.empty() && reason != "ContainerCreating" && reason != "PodInitializing") {
        return reason;
      }
    }
  }
  return "";
}

}  // namespace

ClaimView ClaimView::Parse(const Json& object) {
  ClaimView claim{kube::Claim::Parse(object)};
  claim.created = TimeAt(object, "/metadata/creationTimestamp");
  claim.state = ValueIn(claim.status, "state");
  claim.message = ValueIn(claim.status, "message");
  claim.detail = kube::StatusDetail::Parse(ValueIn(claim.status, "detail"));
  const auto capacity_bytes = kube::ParseQuantity(TextAt(object, "/status/capacity/storage"));
  claim.expanding = capacity_bytes && *capacity_bytes < claim.requested_bytes;
  const std::string provisioner =
      TextAt(object, "/metadata/annotations/volume.kubernetes.io~1storage-provisioner");
  claim.ours = !claim.options.empty() || !claim.message.empty() || provisioner == csi::kDriverName;
  return claim;
}

std::string ClaimView::Option(const std::string& key) const { return ValueIn(options, key); }

std::uint64_t ClaimView::MaxBytesPerNode() const {
  return std::min(requested_bytes, detail.quota_bytes.value_or(UINT64_MAX));
}

PodView PodView::Parse(const Json& object) {
  PodView pod{kube::Pod::Parse(object)};
  pod.component = TextAt(object, "/metadata/labels/app.kubernetes.io~1component");
  pod.waiting_reason = ContainerWaitingReason(object);
  for (const Json& gate : At(object, "/spec/schedulingGates")) {
    if (TextAt(gate, "/name") != kube::kWaitGate) pod.other_gate = TextAt(gate, "/name");
  }
  bool mounted = !pod.waiting_reason.empty();
  for (const Json& condition : At(object, "/status/conditions")) {
    const std::string type = TextAt(condition, "/type");
    const bool is_true = TextAt(condition, "/status") == "True";
    if (type == "Ready") pod.ready = is_true;
    if (type == "PodReadyToStartContainers") mounted |= is_true;
    if (type == "PodScheduled" && !is_true) pod.waiting_reason = TextAt(condition, "/message");
  }
  if (TextAt(object, "/status/phase") != "Pending") {
    pod.stage = pod.finished ? Stage::kFinished : Stage::kRunning;
  } else if (pod.node.empty()) {
    pod.stage = pod.gated ? Stage::kGated : Stage::kUnscheduled;
  } else {
    pod.stage = mounted ? Stage::kStarting : Stage::kMounting;
  }
  return pod;
}

bool PodView::Uses(const ClaimView& claim) const {
  return stage != Stage::kFinished && ref.name_space == claim.ref.name_space &&
         std::ranges::count(claims, claim.ref.name) > 0;
}

NodeView NodeView::Parse(const Json& object) {
  NodeView node{kube::Node::Parse(object)};
  node.created = TimeAt(object, "/metadata/creationTimestamp");
  for (const auto& [key, percent] : node.labels) {
    if (!key.starts_with(kube::kWarmthPrefix)) continue;
    node.warmth[key] = ParseCount(percent, 10, 100).value_or(0);
  }
  node.room_bytes = kube::ParseQuantity(ValueIn(node.status, kube::kRoomKey));
  node.capacity_bytes = kube::ParseQuantity(ValueIn(node.status, kube::kCapacityKey));
  node.fault = ValueIn(node.status, kube::kFaultKey);
  node.disconnected_since = ValueIn(node.status, kube::kDisconnectedKey);
  for (const Json& condition : At(object, "/status/conditions")) {
    node.down |= TextAt(condition, "/type") == "Ready" && TextAt(condition, "/status") != "True";
  }
  const std::string unsent = ValueIn(node.status, kube::kUnsentKey);
  for (const std::string_view id : SplitList(unsent, ",")) node.unsent_volumes.emplace_back(id);
  return node;
}

EventView EventView::Parse(const Json& object) {
  const TextMap annotations = kube::TextMapAt(object, "/metadata/annotations");
  return {.object_uid = TextAt(object, "/involvedObject/uid"),
          .reason = TextAt(object, "/reason"),
          .message = TextAt(object, "/message"),
          .last_seen = std::max({TimeAt(object, "/lastTimestamp"), TimeAt(object, "/eventTime"),
                                 TimeAt(object, "/series/lastObservedTime")}),
          .node = ValueIn(annotations, kube::kEventNodeKey),
          .object_name = TextAt(object, "/involvedObject/name"),
          .error_reason = ParseReason(ValueIn(annotations, kube::kEventReasonKey))};
}

WorkloadView WorkloadView::Parse(const Json& object) {
  const auto count = [&](const char* pointer) {
    return kube::NumberAt(object, pointer).value_or(0);
  };
  return {.name = TextAt(object, "/metadata/name"),
          .lacks_pods =
              count("/status/updatedNumberScheduled") < count("/status/desiredNumberScheduled") ||
              count("/status/updatedReplicas") < count("/spec/replicas")};
}

CsiDriverView CsiDriverView::Parse(const Json& object) {
  return {TextAt(object, "/metadata/name")};
}

LeaseView LeaseView::Parse(const Json& object) { return {TimeAt(object, "/spec/renewTime")}; }

bool IsOurs(const kube::StorageClass& storage_class) {
  return storage_class.provisioner == csi::kDriverName;
}

template <typename T>
absl::StatusOr<std::vector<T>> ParseAll(std::string_view json) {
  std::vector<T> objects;
  if (Trim(json).empty()) return objects;
  const Json parsed = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) return Error(Code::kUnknown, "kubectl's output is not a JSON object");
  if (!parsed.contains("items")) objects.push_back(T::Parse(parsed));
  for (const Json& item : At(parsed, "/items")) objects.push_back(T::Parse(item));
  return objects;
}

template absl::StatusOr<std::vector<ClaimView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<PodView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<NodeView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<EventView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<CsiDriverView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<WorkloadView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<LeaseView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<kube::StorageClass>> ParseAll(std::string_view);

}  // namespace warmset::kubectl
