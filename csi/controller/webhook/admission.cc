#include "csi/controller/webhook/admission.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/config/names.h"
#include "base/config/units.h"
#include "base/json_limits.h"
#include "base/text.h"
#include "csi/common/driver.h"
#include "csi/controller/provision/inline_volume.h"
#include "csi/kube/affinity.h"
#include "csi/kube/state.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::At;
using kube::Json;
using kube::State;
using kube::TextAt;
using Warnings = std::vector<std::string>;

// Returns null if `text` is malformed, or exceeds the limits in base/json_limits.h.
Json Parse(std::string_view text) {
  if (!IsJsonWithinLimits(text)) return nullptr;
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return json.is_discarded() ? nullptr : std::move(json);
}

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string_view ValueOf(const kube::TextMap& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? "" : Trim(found->second);
}

// The object's own namespace may be blank until it is stored.
kube::Claim ClaimIn(const std::string& name_space, const Json& object) {
  kube::Claim claim = kube::Claim::Parse(object);
  claim.ref.name_space = name_space;
  return claim;
}

// Pods

// Validates the pod's annotations, and returns its placement. Returns nullopt if the pod sets none,
// in which case each claim's placement applies.
absl::StatusOr<std::optional<Placement>> OwnPlacement(const kube::TextMap& options) {
  static constexpr auto kKeys = std::to_array<std::string_view>({"placement", "wait-timeout"});
  for (const auto& [key, value] : options) {
    if (std::ranges::count(kKeys, key) == 0) return UnknownKey(key, kKeys);
  }
  if (const std::string_view timeout = ValueOf(options, "wait-timeout"); !timeout.empty()) {
    RETURN_IF_ERROR(Annotate(ParseDuration(timeout).status(), "wait-timeout"));
  }
  if (ValueOf(options, "placement").empty()) return std::nullopt;
  const absl::StatusOr<Placement> placement = ParsePlacement(ValueOf(options, "placement"));
  RETURN_IF_ERROR(Annotate(placement.status(), "placement"));
  return *placement;
}

absl::StatusOr<kube::Claim> ClaimOf(kube::Api& api, const Catalog& catalog, const kube::Pod& pod,
                                    const Json& volume) {
  const std::string& name_space = pod.ref.name_space;
  if (volume.contains("csi")) return InlineClaimOf(pod, kube::InlineVolume::Parse(volume));
  if (volume.contains("ephemeral")) {
    return ClaimIn(name_space, At(volume, "/ephemeral/volumeClaimTemplate"));
  }
  const std::string name = TextAt(volume, "/persistentVolumeClaim/claimName");
  if (!IsKubernetesName(name))
    return Error(Code::kInvalidArgument, "the volume has no valid claimName");
  if (std::optional<kube::Claim> claim = catalog.FindClaim(name_space, name)) return *claim;
  // The catalog may not have seen a claim that the same `kubectl apply` has just created.
  return kube::GetClaim(api, name_space, name);
}

void AddGate(Json& pod) {
  Json& gates = pod["spec"]["schedulingGates"];
  const Json gate = {{"name", kube::kWaitGate}};
  if (std::find(gates.begin(), gates.end(), gate) == gates.end()) gates.push_back(gate);
}

// In a user namespace, runc refuses a read-only file system unless the pod mounts it `readOnly`.
void MountReadOnly(const std::string& volume_name, Json& pod) {
  for (auto& [field, containers] : pod["spec"].items()) {
    if (field != "containers" && field != "initContainers") continue;
    for (Json& container : containers) {
      if (!container.contains("volumeMounts")) continue;
      for (Json& mount : container["volumeMounts"]) {
        if (TextAt(mount, "/name") == volume_name) mount["readOnly"] = true;
      }
    }
  }
}

absl::Status AdmitPod(kube::Api& api, const Catalog& catalog, const std::string& name_space,
                      Json& pod, Warnings& warnings) {
  kube::Pod parsed = kube::Pod::Parse(pod);
  parsed.ref.name_space = name_space;
  if (!parsed.node.empty()) return absl::OkStatus();
  const absl::StatusOr<std::optional<Placement>> own = OwnPlacement(parsed.options);
  RETURN_IF_ERROR(Annotate(own.status(), "the pod's {} annotations", kAnnotationPrefix));

  kube::WarmthWeights weights;
  bool waits = false;
  for (const Json& volume : At(pod, "/spec/volumes")) {
    const bool named = volume.contains("persistentVolumeClaim");
    if (!named && !volume.contains("ephemeral") && TextAt(volume, "/csi/driver") != kDriverName)
      continue;
    const absl::StatusOr<kube::Claim> claim = ClaimOf(api, catalog, parsed, volume);
    // The claim may be next in the same `kubectl apply`, and a gate cannot be added later. The pod
    // could not be scheduled without its claim anyway.
    if (absl::IsNotFound(claim.status())) waits = waits || Waits(own->value_or(Placement::kWait));
    // Assume that an unreadable claim belongs to another driver, unless the pod sets a placement.
    if (claim.ok() ? !catalog.IsOurs(*claim) : named && !own->has_value()) continue;
    const absl::StatusOr<Dataset> dataset = claim.ok() ? catalog.Resolve(*claim) : claim.status();
    if (!dataset.ok()) {
      const std::string name = Quote(TextAt(volume, "/name"));
      if (!named) return Annotate(dataset.status(), "volume {}", name);
      warnings.push_back(fmt::format("warmset cannot place the pod by volume {} now: {}", name,
                                     Printable(Message(dataset.status()))));
      continue;
    }
    if (dataset->read_only() && At(pod, "/spec/hostUsers") == false)
      MountReadOnly(TextAt(volume, "/name"), pod);
    const Placement placement = own->value_or(dataset->options.placement);
    if (placement == Placement::kNone) continue;
    waits = waits || (Waits(placement) && !claim->inline_in);
    weights.Add(dataset->id, *claim);
  }
  kube::PreferWarmNodes(weights, pod);
  if (waits) AddGate(pod);
  return absl::OkStatus();
}

// Claims

// Rejects a change of source. The catalog does that for a bound claim; this check also covers an
// unbound one. A source that was never valid may be corrected.
absl::Status CheckSameSource(const Catalog& catalog, kube::Claim before, const Dataset& dataset) {
  std::erase_if(before.options, [](const auto& option) { return option.first != "source"; });
  const absl::StatusOr<Dataset> accepted = catalog.Resolve(before);
  if (!accepted.ok()) return absl::OkStatus();
  const std::string was = FormatSources(accepted->options.sources);
  const std::string is = FormatSources(dataset.options.sources);
  if (was == is) return absl::OkStatus();
  return Error(Code::kFailedPrecondition,
               "{}source cannot be changed: keep {}, and make a new claim for {}",
               kAnnotationPrefix, Quote(was), Quote(is));
}

// Whether the edit asks for a different prewarm, which makes the claim's status out of date.
bool IsNewRequest(const kube::Claim& before, const kube::Claim& claim,
                  const DatasetOptions& asked) {
  const DatasetOptions was = ParseDatasetOptions(before.options).value_or(DatasetOptions());
  if (was.prewarm.text != asked.prewarm.text) return true;
  return !asked.prewarm.none() &&
         (was.prewarm_copies != asked.prewarm_copies || was.pin != asked.pin ||
          ValueOf(before.options, "prewarm-nodes") != ValueOf(claim.options, "prewarm-nodes") ||
          (was.refresh_now != asked.refresh_now && !asked.refresh_now.empty()));
}

std::pair<State, std::string_view> InitialStatus(const Selection& prewarm) {
  if (prewarm.none()) return {State::kCold, "No prewarm is asked for; reads still fill the cache."};
  if (prewarm.text == Selection::kMetadata) {
    return {State::kListing, "The request is accepted, and listing is about to begin."};
  }
  return {State::kWarming, "The request is accepted, and warming is about to begin."};
}

// `old_object` is null at creation.
absl::Status AdmitClaim(const Catalog& catalog, const std::string& name_space,
                        const Json& old_object, Json& object, Warnings& warnings) {
  const kube::Claim before = ClaimIn(name_space, old_object);
  const kube::Claim claim = ClaimIn(name_space, object);
  const bool created = old_object.is_null();
  if (!catalog.IsOurs(claim) || before.deleting || (!created && before.options == claim.options)) {
    return absl::OkStatus();
  }
  const absl::StatusOr<Dataset> dataset = catalog.Resolve(claim);
  if (dataset.ok()) {
    RETURN_IF_ERROR(CheckSameSource(catalog, before, *dataset));
  } else if (!created && claim.options.contains("source") &&
             std::ranges::includes(before.options, claim.options) &&
             !catalog.Resolve(before).ok()) {
    // Invalid annotations that were stored without passing the webhook may be removed one at a
    // time.
    warnings.push_back("the claim is still not valid: " + Printable(Message(dataset.status())));
    return absl::OkStatus();
  } else {
    return dataset.status();
  }

  if (const std::uint32_t copies = dataset->options.prewarm_copies;
      copies != DatasetOptions::kAllCopies && copies > dataset->quota.prewarm_copies) {
    warnings.push_back(
        fmt::format("the namespace's quota allows only {} of the {} prewarmed copies",
                    dataset->quota.prewarm_copies, copies));
  }

  Json& annotations = object["metadata"]["annotations"];
  if (created) {
    for (const auto& [key, copied] : claim.status) annotations.erase(kube::StatusKey(key));
  }
  if (IsNewRequest(before, claim, dataset->options)) {
    const auto [state, message] = InitialStatus(dataset->options.prewarm);
    annotations[kube::StatusKey("state")] = NameOf(state);
    annotations[kube::StatusKey("message")] = message;
  }
  return absl::OkStatus();
}

Json Respond(kube::Api& api, const Catalog& catalog, const Json& request) {
  const std::string kind = TextAt(request, "/kind/kind");
  const std::string operation = TextAt(request, "/operation");
  const std::string name_space = TextAt(request, "/namespace");
  const Json& submitted = At(request, "/object");
  Json object = submitted;
  Warnings warnings;
  absl::Status result;
  if (kind == "Pod" && operation == "CREATE") {
    result = AdmitPod(api, catalog, name_space, object, warnings);
  } else if (kind == "Pod" && operation == "UPDATE") {
    kube::RestoreAddedTerms(At(request, "/oldObject"), object);
  } else if (kind == "CSIDriver" && operation == "UPDATE") {
    // The first release lists fewer modes. The field is immutable, so a rollback to it would fail.
    object["spec"]["volumeLifecycleModes"] = At(request, "/oldObject/spec/volumeLifecycleModes");
  } else if (kind == "PersistentVolumeClaim" && (operation == "CREATE" || operation == "UPDATE")) {
    result = AdmitClaim(catalog, name_space, At(request, "/oldObject"), object, warnings);
  }

  Json response = {{"uid", TextAt(request, "/uid")}, {"allowed", result.ok()}};
  if (!warnings.empty()) response["warnings"] = warnings;
  if (!result.ok()) {
    response["status"] = {{"code", 400}, {"message", Printable(Message(result))}};
  } else if (object != submitted) {
    response["patchType"] = "JSONPatch";
    response["patch"] = absl::Base64Escape(Dump(Json::diff(submitted, object)));
  }
  return response;
}

void CountAdmission(const std::string& kind, const Json& response,
                    metrics::OutcomeCounters& counters) {
  const bool known = kind == "Pod" || kind == "PersistentVolumeClaim";
  const char* admitted = response.contains("patch") ? "changed" : "unchanged";
  counters.Count(known ? kind : "other", response.at("allowed").get<bool>() ? admitted : "refused");
}

}  // namespace

absl::StatusOr<std::string> Admit(kube::Api& api, const Catalog& catalog, std::string_view review,
                                  metrics::OutcomeCounters* counters) {
  const Json parsed = Parse(review);
  if (TextAt(parsed, "/request/uid").empty()) {
    return Error(Code::kInvalidArgument, "the body is not an AdmissionReview");
  }
  try {
    const Json response = Respond(api, catalog, At(parsed, "/request"));
    if (counters != nullptr)
      CountAdmission(TextAt(parsed, "/request/kind/kind"), response, *counters);
    return Dump({{"apiVersion", "admission.k8s.io/v1"},
                 {"kind", "AdmissionReview"},
                 {"response", response}});
  } catch (const Json::exception&) {
    return Error(Code::kInvalidArgument, "a field of the object has the wrong type");
  }
}

}  // namespace warmset::csi
