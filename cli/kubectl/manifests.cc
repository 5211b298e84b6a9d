#include "cli/kubectl/manifests.h"

#include <nlohmann/json.hpp>

#include "base/config/options.h"
#include "csi/kube/quantity.h"
#include "csi/kube/well_known.h"

namespace warmset::kubectl {
namespace {

using kube::Json;

Json AnnotationsOf(const kube::TextMap& options) {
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

std::string ManifestOf(const NewClaim& claim) {
  Json manifest = {{"apiVersion", "v1"}, {"kind", "PersistentVolumeClaim"}};
  manifest["metadata"] = {{"name", claim.name}, {"annotations", AnnotationsOf(claim.options)}};
  if (!claim.name_space.empty()) manifest["metadata"]["namespace"] = claim.name_space;
  Json& spec = manifest["spec"];
  spec["storageClassName"] = claim.storage_class;
  spec["accessModes"].push_back(claim.writable ? "ReadWriteMany" : "ReadOnlyMany");
  spec["resources"]["requests"]["storage"] = kube::FormatQuantity(claim.bytes);
  return Dump(manifest, 2) + "\n";
}

std::string PatchOf(const kube::TextMap& options, bool reset_state) {
  Json patch;
  Json& annotations = patch["metadata"]["annotations"] = AnnotationsOf(options);
  if (reset_state) annotations[std::string(kube::kStatusPrefix) + "state"] = nullptr;
  return Dump(patch, -1);
}

}  // namespace warmset::kubectl
