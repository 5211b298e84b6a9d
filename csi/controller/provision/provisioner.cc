#include "csi/controller/provision/provisioner.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

constexpr std::string_view kProvisionerPrefix = "csi.storage.k8s.io/";

absl::StatusOr<kube::Claim> ClaimOf(kube::Api& api, const spec::CreateVolumeRequest& request) {
  kube::TextMap parameters;
  for (const auto& [key, value] : request.parameters()) {
    if (!key.starts_with(kProvisionerPrefix)) {
      return Error(Code::kInvalidArgument,
                   "the StorageClass has the parameter {}, but takes none: annotate the claim",
                   Quote(key));
    }
    parameters[key.substr(kProvisionerPrefix.size())] = value;
  }
  const std::string& name_space = parameters["pvc/namespace"];
  const std::string& name = parameters["pvc/name"];
  if (name_space.empty() || name.empty()) {
    return Error(Code::kInvalidArgument,
                 "the request names no claim: run csi-provisioner with --extra-create-metadata");
  }
  // Bypass the catalog, which may be stale: the source that is read now can never be changed.
  return kube::GetClaim(api, name_space, name);
}

bool Fits(std::int64_t size, const spec::CapacityRange& range) {
  return size >= range.required_bytes() &&
         (range.limit_bytes() == 0 || size <= range.limit_bytes());
}

// Returns the size to grant to a volume whose size is now `current`.
absl::StatusOr<std::int64_t> SizeIn(const spec::CapacityRange& range, std::int64_t current = 0) {
  const std::int64_t asked =
      range.required_bytes() != 0 ? range.required_bytes() : range.limit_bytes();
  const std::int64_t size = std::max(asked, current);
  if (asked < 0 || !Fits(size, range)) {
    return Error(Code::kOutOfRange, "no size is at least {} and at most {}",
                 std::max(range.required_bytes(), current), range.limit_bytes());
  }
  return size;
}

}  // namespace

absl::StatusOr<spec::CreateVolumeResponse> Provisioner::Create(
    const spec::CreateVolumeRequest& request) {
  RETURN_IF_ERROR(Require({{"name", !request.name().empty()},
                           {"volume capabilities", !request.volume_capabilities().empty()}}));
  for (const auto& capability : request.volume_capabilities()) {
    RETURN_IF_ERROR(CheckCapability(capability));
  }
  if (request.has_volume_content_source()) {
    return Error(Code::kInvalidArgument, "a dataset cannot be a clone: remove dataSource");
  }
  ASSIGN_OR_RETURN(const std::int64_t size, SizeIn(request.capacity_range()));
  ASSIGN_OR_RETURN(const kube::Claim claim, ClaimOf(api_, request));
  const absl::StatusOr<Dataset> dataset = catalog_.Validate(claim);
  // After InvalidArgument, csi-provisioner would not retry soon, even if the claim were fixed.
  if (!dataset.ok()) return WithCode(dataset.status(), Code::kFailedPrecondition);

  const std::string source = FormatSources(dataset->options.sources);
  const VolumeRecord record =
      catalog_.AddVolume(request.name(), {claim.ref, source, static_cast<std::uint64_t>(size)});
  const auto capacity = static_cast<std::int64_t>(record.capacity_bytes);
  if (record.claim != claim.ref || record.source != source ||
      !Fits(capacity, request.capacity_range())) {
    return Error(Code::kAlreadyExists, "volume {} exists, as {} bytes of {} for claim {}",
                 request.name(), capacity, record.source, record.claim.Key());
  }
  spec::CreateVolumeResponse response;
  response.mutable_volume()->set_volume_id(request.name());
  response.mutable_volume()->set_capacity_bytes(capacity);
  const kube::TextMap attributes = record.Attributes();
  response.mutable_volume()->mutable_volume_context()->insert(attributes.begin(), attributes.end());
  if (!node_labels_.empty()) {
    spec::Topology& topology = *response.mutable_volume()->add_accessible_topology();
    topology.mutable_segments()->insert(node_labels_.begin(), node_labels_.end());
  }
  return response;
}

absl::Status Provisioner::CreateWithoutNode(const kube::ObjectRef& claim) {
  using kube::At;
  using kube::Json;
  ASSIGN_OR_RETURN(const Json object, api_.Get(kube::PathOf("/api/v1", claim.name_space,
                                                            "persistentvolumeclaims", claim.name)));
  const kube::Claim current = kube::Claim::Parse(object);
  if (current.ref != claim || !current.volume_name.empty()) return absl::OkStatus();
  if (At(object, "/spec/volumeMode") == "Block" || !At(object, "/spec/dataSourceRef").is_null()) {
    return Error(Code::kInvalidArgument, "a dataset is neither a block device nor a clone");
  }
  ASSIGN_OR_RETURN(const Dataset dataset, catalog_.Validate(current));
  ASSIGN_OR_RETURN(
      const Json storage_class,
      api_.Get(fmt::format("{}/{}", kube::StorageClass::kCollection, current.storage_class)));

  const std::string name = "pvc-" + claim.uid;
  const VolumeRecord record{claim, FormatSources(dataset.options.sources)};
  Json spec = {{"accessModes", At(object, "/spec/accessModes")},
               {"capacity", {{"storage", std::to_string(current.requested_bytes)}}},
               {"claimRef",
                {{"apiVersion", "v1"},
                 {"kind", "PersistentVolumeClaim"},
                 {"namespace", claim.name_space},
                 {"name", claim.name},
                 {"uid", claim.uid}}},
               {"csi",
                {{"driver", kDriverName},
                 {"volumeHandle", name},
                 {"volumeAttributes", record.Attributes()}}},
               {"mountOptions", At(storage_class, "/mountOptions")},
               {"persistentVolumeReclaimPolicy", At(storage_class, "/reclaimPolicy")},
               {"storageClassName", current.storage_class}};
  for (const auto& [key, value] : node_labels_) {
    spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"].push_back(
        {{"key", key}, {"operator", "In"}, {"values", Json::array({value})}});
  }
  // The annotation makes csi-provisioner delete the volume with its claim.
  const Json metadata = {{"name", name},
                         {"annotations", {{"pv.kubernetes.io/provisioned-by", kDriverName}}}};
  return api_
      .Create(std::string(kube::PersistentVolume::kCollection), {{"apiVersion", "v1"},
                                                                 {"kind", "PersistentVolume"},
                                                                 {"metadata", metadata},
                                                                 {"spec", spec}})
      .status();
}

absl::Status Provisioner::Delete(const spec::DeleteVolumeRequest& request) {
  RETURN_IF_ERROR(Require({{"volume id", !request.volume_id().empty()}}));
  // No need to wait for nodes: each erases the volume's cache once the id is not in `retained_ids`.
  catalog_.RemoveVolume(request.volume_id());
  return absl::OkStatus();
}

absl::StatusOr<spec::ValidateVolumeCapabilitiesResponse> Provisioner::Validate(
    const spec::ValidateVolumeCapabilitiesRequest& request) {
  RETURN_IF_ERROR(Require({{"volume id", !request.volume_id().empty()},
                           {"volume capabilities", !request.volume_capabilities().empty()}}));
  if (!catalog_.FindVolume(request.volume_id())) {
    return Error(Code::kNotFound, "there is no volume {}", request.volume_id());
  }
  spec::ValidateVolumeCapabilitiesResponse response;
  for (const auto& capability : request.volume_capabilities()) {
    if (const absl::Status status = CheckCapability(capability); !status.ok()) {
      response.set_message(std::string(Message(status)));
      return response;
    }
  }
  *response.mutable_confirmed()->mutable_volume_capabilities() = request.volume_capabilities();
  return response;
}

absl::StatusOr<spec::ControllerExpandVolumeResponse> Provisioner::Expand(
    const spec::ControllerExpandVolumeRequest& request) const {
  RETURN_IF_ERROR(Require({{"volume id", !request.volume_id().empty()},
                           {"capacity range", request.has_capacity_range()}}));
  if (request.has_volume_capability()) {
    RETURN_IF_ERROR(CheckCapability(request.volume_capability()));
  }
  const std::optional<VolumeRecord> record = catalog_.FindVolume(request.volume_id());
  if (!record) return Error(Code::kNotFound, "there is no volume {}", request.volume_id());
  ASSIGN_OR_RETURN(
      const std::int64_t size,
      SizeIn(request.capacity_range(), static_cast<std::int64_t>(record->capacity_bytes)));
  spec::ControllerExpandVolumeResponse response;
  response.set_capacity_bytes(size);
  return response;
}

spec::GetCapacityResponse Provisioner::Capacity(const spec::GetCapacityRequest& request) const {
  spec::GetCapacityResponse response;
  for (const auto& capability : request.volume_capabilities()) {
    if (!CheckCapability(capability).ok()) return response;
  }
  const auto& segments = request.accessible_topology().segments();
  const auto node = segments.find(kube::kTopologyKey);
  const std::uint64_t room = catalog_.RoomOn(node == segments.end() ? "" : node->second);
  constexpr std::uint64_t kMax = std::numeric_limits<std::int64_t>::max();
  response.set_available_capacity(static_cast<std::int64_t>(std::min(room, kMax)));
  return response;
}

}  // namespace warmset::csi
