#include "cli/kubectl/object_views.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/config/options.h"
#include "base/config/units.h"
#include "base/text.h"
#include "csi/common/driver.h"
#include "csi/kube/marks.h"

namespace warmset::kubectl {
namespace {

using Json = nlohmann::json;

// Null, which has no items, if there is nothing at `path`. Its keys are joined by slashes.
const Json& At(const Json& json, std::string_view path) {
  static const Json nothing;
  const Json* at = &json;
  for (const std::string_view key : SplitList(path, "/")) {
    const auto found = at->find(key);
    if (found == at->end()) return nothing;
    at = &*found;
  }
  return *at;
}

std::string TextAt(const Json& json, std::string_view path) {
  const Json& value = At(json, path);
  return value.is_string() ? value.get<std::string>() : "";
}

std::uint64_t NumberAt(const Json& json, std::string_view path) {
  const Json& value = At(json, path);
  return value.is_number_unsigned() ? value.get<std::uint64_t>() : 0;
}

// The epoch if there is none.
absl::Time TimeAt(const Json& json, std::string_view path) {
  absl::Time time;
  return absl::ParseTime(absl::RFC3339_full, TextAt(json, path), &time, nullptr) ? time
                                                                                 : absl::Time();
}

// The entries whose keys begin with `prefix`, without it.
TextMap MapAt(const Json& json, std::string_view path, std::string_view prefix = "") {
  TextMap found;
  if (!At(json, path).is_object()) return found;
  for (const auto& [key, value] : At(json, path).items()) {
    if (key.starts_with(prefix)) found[key.substr(prefix.size())] = TextAt(value, "");
  }
  return found;
}

std::optional<std::uint64_t> BytesIn(std::string_view quantity) {
  // Kubernetes writes a size that is no whole number of bytes, such as 1.1Gi, in thousandths.
  const bool milli = quantity.ends_with('m');
  const absl::StatusOr<std::uint64_t> bytes =
      ParseBytes(quantity.substr(0, quantity.size() - (milli ? 1 : 0)));
  return bytes.ok() ? std::optional(*bytes / (milli ? 1000 : 1)) : std::nullopt;
}

Ref RefOf(const Json& object) {
  return {TextAt(object, "metadata/namespace"), TextAt(object, "metadata/name"),
          TextAt(object, "metadata/uid")};
}

Detail DetailIn(const std::string& text) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  Detail detail{.files = NumberAt(json, "files"),
                .last_refresh = TextAt(json, "lastRefresh"),
                .node_label = TextAt(json, "nodeLabel"),
                .nodes = NumberAt(json, "nodes"),
                .volume_faults = MapAt(json, "volumeFaults"),
                .disk_faults = MapAt(json, "diskFaults"),
                .prewarm = {.copies = NumberAt(json, "prewarm/copies"),
                            .bytes_per_copy = NumberAt(json, "prewarm/bytesPerCopy"),
                            .loaded_bytes = NumberAt(json, "prewarm/loadedBytes"),
                            .spread_over = NumberAt(json, "prewarm/spreadOver"),
                            .bytes_per_second = NumberAt(json, "prewarm/bytesPerSecond"),
                            .seconds_left = NumberAt(json, "prewarm/secondsLeft")}};
  if (At(json, "bytes").is_number_unsigned()) detail.bytes = NumberAt(json, "bytes");
  for (const auto& [node, bytes] : At(json, "cachedBytes").items()) {
    if (bytes.is_number_unsigned()) detail.cached_bytes[node] = NumberAt(bytes, "");
  }
  return detail;
}

void Read(const Json& object, ClaimView& claim) {
  TextMap status = MapAt(object, "metadata/annotations", kube::kStatusPrefix);
  claim = {
      .ref = RefOf(object),
      .created = TimeAt(object, "metadata/creationTimestamp"),
      .deleting = !TextAt(object, "metadata/deletionTimestamp").empty(),
      .options = MapAt(object, "metadata/annotations", kAnnotationPrefix),
      .storage_class = TextAt(object, "spec/storageClassName"),
      .volume_name = TextAt(object, "spec/volumeName"),
      .requested_bytes = BytesIn(TextAt(object, "spec/resources/requests/storage")).value_or(0),
      .state = status["state"],
      .message = status["message"],
      .detail = DetailIn(status["detail"])};
  claim.expanding = BytesIn(TextAt(object, "status/capacity/storage")).value_or(UINT64_MAX) <
                    claim.requested_bytes;
  TextMap volume = MapAt(object, "metadata/annotations", "volume.kubernetes.io/");
  claim.ours = !claim.options.empty() || !claim.message.empty() ||
               volume["storage-provisioner"] == csi::kDriverName;
}

// Why one of its containers waits, if that is not just the usual start.
std::string ContainerHoldup(const Json& pod) {
  for (const char* list : {"status/initContainerStatuses", "status/containerStatuses"}) {
    for (const Json& container : At(pod, list)) {
      std::string reason = TextAt(container, "state/waiting/reason");
      if (!reason.empty() && reason != "ContainerCreating" && reason != "PodInitializing") {
        return reason;
      }
    }
  }
  return "";
}

void Read(const Json& object, PodView& pod) {
  pod.ref = RefOf(object);
  pod.created = TimeAt(object, "metadata/creationTimestamp");
  pod.node = TextAt(object, "spec/nodeName");
  pod.component = MapAt(object, "metadata/labels", "app.kubernetes.io/")["component"];
  for (const Json& volume : At(object, "spec/volumes")) {
    if (volume.contains("persistentVolumeClaim")) {
      pod.claims.push_back(TextAt(volume, "persistentVolumeClaim/claimName"));
    } else if (volume.contains("ephemeral")) {
      pod.claims.push_back(pod.ref.name + "-" + TextAt(volume, "name"));
    }
  }

  pod.holdup = ContainerHoldup(object);
  bool mounted = !pod.holdup.empty();
  for (const Json& condition : At(object, "status/conditions")) {
    const std::string type = TextAt(condition, "type");
    const bool holds = TextAt(condition, "status") == "True";
    if (type == "Ready") pod.ready = holds;
    if (type == "PodReadyToStartContainers") mounted |= holds;
    if (type == "PodScheduled" && !holds) pod.holdup = TextAt(condition, "message");
  }
  const std::string phase = TextAt(object, "status/phase");
  if (phase != "Pending") {
    pod.stage = phase == "Succeeded" || phase == "Failed" ? PodView::Stage::kFinished
                                                          : PodView::Stage::kRunning;
  } else if (pod.node.empty()) {
    pod.stage = PodView::Stage::kUnscheduled;
    for (const Json& gate : At(object, "spec/schedulingGates")) {
      if (TextAt(gate, "name") == kube::kWaitGate) pod.stage = PodView::Stage::kGated;
    }
  } else {
    pod.stage = mounted ? PodView::Stage::kStarting : PodView::Stage::kMounting;
  }
}

void Read(const Json& object, NodeView& node) {
  TextMap status = MapAt(object, "metadata/annotations", kube::kStatusPrefix);
  node = {.name = TextAt(object, "metadata/name"),
          .room_bytes = BytesIn(status[kube::kRoomKey]),
          .capacity_bytes = BytesIn(status[kube::kCapacityKey]),
          .fault = status[kube::kFaultKey]};
  for (const auto& [id, percent] : MapAt(object, "metadata/labels", kube::kWarmthPrefix)) {
    node.warmth[kube::WarmthLabel(id)] = ParseCount(percent, 10, 100).value_or(0);
  }
}

void Read(const Json& object, EventView& event) {
  event = {.subject_uid = TextAt(object, "involvedObject/uid"),
           .reason = TextAt(object, "reason"),
           .message = TextAt(object, "message"),
           .last_seen = std::max({TimeAt(object, "lastTimestamp"), TimeAt(object, "eventTime"),
                                  TimeAt(object, "series/lastObservedTime")})};
}

void Read(const Json& object, StorageClass& storage_class) {
  storage_class = {TextAt(object, "metadata/name"),
                   TextAt(object, "provisioner") == csi::kDriverName};
}

void Read(const Json& object, LeaseView& lease) {
  lease.renewed = TimeAt(object, "spec/renewTime");
}

Json AnnotationsOf(const TextMap& options) {
  Json annotations = Json::object();
  for (const auto& [key, value] : options) {
    annotations[std::string(kAnnotationPrefix) + key] = value.empty() ? Json() : Json(value);
  }
  return annotations;
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

std::string ClaimView::Option(const std::string& key) const {
  const auto found = options.find(key);
  return found == options.end() ? "" : found->second;
}

bool PodView::Uses(const ClaimView& claim) const {
  return stage != Stage::kFinished && ref.name_space == claim.ref.name_space &&
         std::ranges::count(claims, claim.ref.name) > 0;
}

template <typename T>
absl::StatusOr<std::vector<T>> ParseAll(std::string_view json) {
  std::vector<T> objects;
  if (Trim(json).empty()) return objects;
  const Json parsed = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) return Error(Code::kUnknown, "what kubectl printed is no JSON object");
  if (!parsed.contains("items")) Read(parsed, objects.emplace_back());
  for (const Json& item : At(parsed, "items")) Read(item, objects.emplace_back());
  return objects;
}

template absl::StatusOr<std::vector<ClaimView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<PodView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<NodeView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<EventView>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<StorageClass>> ParseAll(std::string_view);
template absl::StatusOr<std::vector<LeaseView>> ParseAll(std::string_view);

std::string ManifestOf(const NewClaim& claim) {
  Json manifest = {{"apiVersion", "v1"}, {"kind", "PersistentVolumeClaim"}};
  manifest["metadata"] = {{"name", claim.name}, {"annotations", AnnotationsOf(claim.options)}};
  if (!claim.name_space.empty()) manifest["metadata"]["namespace"] = claim.name_space;
  Json& spec = manifest["spec"];
  spec["storageClassName"] = claim.storage_class;
  spec["accessModes"].push_back(claim.writable ? "ReadWriteMany" : "ReadOnlyMany");
  spec["resources"]["requests"]["storage"] = QuantityOf(claim.bytes);
  return Dump(manifest, 2) + "\n";
}

std::string PatchOf(const TextMap& options, bool forget_state) {
  Json patch;
  Json& annotations = patch["metadata"]["annotations"] = AnnotationsOf(options);
  if (forget_state) annotations[std::string(kube::kStatusPrefix) + "state"] = nullptr;
  return Dump(patch, -1);
}

std::string QuantityOf(std::uint64_t bytes) {
  std::string_view unit;
  for (const std::string_view next : {"Ki", "Mi", "Gi", "Ti"}) {
    if (bytes == 0 || bytes % kKiB != 0) break;
    bytes /= kKiB;
    unit = next;
  }
  return fmt::format("{}{}", bytes, unit);
}

}  // namespace warmset::kubectl
