#include "csi/controller/webhook/admission.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/escaping.h"
#include "base/config/names.h"
#include "base/config/units.h"
#include "base/json_limits.h"
#include "base/text.h"
#include "csi/kube/state.h"
#include "csi/kube/status_detail.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::At;
using kube::Json;
using kube::State;
using kube::TextAt;
using Warnings = std::vector<std::string>;

constexpr char kPreferred[] =
    "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
constexpr int kMaxTermWeight = 100;
constexpr int kWarmthTerms = 100 / kube::kWarmthStep;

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

absl::StatusOr<kube::Claim> ClaimOf(kube::Api& api, const Catalog& catalog,
                                    const std::string& name_space, const Json& volume) {
  if (volume.contains("ephemeral")) {
    return ClaimIn(name_space, At(volume, "/ephemeral/volumeClaimTemplate"));
  }
  const std::string name = TextAt(volume, "/persistentVolumeClaim/claimName");
  if (!IsKubernetesName(name)) return Error(Code::kNotFound, "the volume has no valid claimName");
  if (std::optional<kube::Claim> claim = catalog.FindClaim(name_space, name)) return *claim;
  // The catalog may not have seen a claim that the same `kubectl apply` has just created.
  return kube::GetClaim(api, name_space, name);
}

double BytesOf(const kube::Claim& claim) {
  const std::uint64_t listed =
      kube::StatusDetail::Parse(ValueOf(claim.status, "detail")).bytes.value_or(0);
  return static_cast<double>(listed > 0 ? listed
                                        : std::max<std::uint64_t>(claim.requested_bytes, 1));
}

// Adds one preferred affinity term for each step of the warmth label. A node matches one more term
// per step, so its score is proportional to the bytes that it caches.
void PreferWarmNodes(const std::map<std::string, double>& bytes_by_label, Json& pod) {
  std::set<std::string> named;
  for (const Json& term : At(pod, kPreferred)) {
    named.insert(TextAt(term, "/preference/matchExpressions/0/key"));
  }
  // Only the ratios of weights matter. If the user has terms too, a fully warm node scores as much
  // as one term of the maximum weight. If not, a larger scale is used, which better distinguishes
  // datasets of different sizes.
  const bool no_user_terms = std::ranges::all_of(
      named, [](const std::string& key) { return key.starts_with(kube::kWarmthPrefix); });
  const int scale = no_user_terms ? kMaxTermWeight : kMaxTermWeight / kWarmthTerms;
  double total = 0;
  for (const auto& [label, bytes] : bytes_by_label) total += bytes;

  for (const auto& [label, bytes] : bytes_by_label) {
    if (named.contains(label)) continue;
    const long weight = std::max(1L, std::lround(scale * bytes / total));
    for (int percent = 0; percent < 100; percent += kube::kWarmthStep) {
      const Json warmer = {
          {"key", label}, {"operator", "Gt"}, {"values", Json::array({std::to_string(percent)})}};
      pod[Json::json_pointer(kPreferred)].push_back(
          {{"weight", weight}, {"preference", {{"matchExpressions", Json::array({warmer})}}}});
    }
  }
}

void AddGate(Json& pod) {
  Json& gates = pod["spec"]["schedulingGates"];
  const Json gate = {{"name", kube::kWaitGate}};
  if (std::find(gates.begin(), gates.end(), gate) == gates.end()) gates.push_back(gate);
}

absl::Status AdmitPod(kube::Api& api, const Catalog& catalog, const std::string& name_space,
                      Json& pod, Warnings& warnings) {
  const kube::Pod parsed = kube::Pod::Parse(pod);
  if (!parsed.node.empty()) return absl::OkStatus();
  const absl::StatusOr<std::optional<Placement>> own = OwnPlacement(parsed.options);
  RETURN_IF_ERROR(Annotate(own.status(), "the pod's {} annotations", kAnnotationPrefix));

  std::map<std::string, double> bytes_by_label;
  bool waits = false;
  for (const Json& volume : At(pod, "/spec/volumes")) {
    const bool ephemeral = volume.contains("ephemeral");
    if (!ephemeral && !volume.contains("persistentVolumeClaim")) continue;
    const absl::StatusOr<kube::Claim> claim = ClaimOf(api, catalog, name_space, volume);
    // Assume that an unreadable claim belongs to another driver, unless the pod sets a placement.
    if (claim.ok() ? !catalog.IsOurs(*claim) : !own->has_value()) continue;
    const absl::StatusOr<Dataset> dataset = claim.ok() ? catalog.Resolve(*claim) : claim.status();
    if (!dataset.ok()) {
      const std::string name = Quote(TextAt(volume, "/name"));
      if (ephemeral) return Annotate(dataset.status(), "volume {}", name);
      warnings.push_back(fmt::format("warmset ignores volume {} when placing the pod: {}", name,
                                     Printable(Message(dataset.status()))));
      continue;
    }
    const Placement placement = own->value_or(dataset->options.placement);
    if (placement == Placement::kNone) continue;
    waits = waits || placement != Placement::kPrefer;
    double& bytes = bytes_by_label[kube::WarmthLabel(dataset->id)];
    bytes = std::max(bytes, BytesOf(*claim));
  }
  PreferWarmNodes(bytes_by_label, pod);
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
         (was.prewarm_copies != asked.prewarm_copies ||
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

  Json& annotations = object["metadata"]["annotations"];
  const auto status_key = [](std::string_view key) {
    return std::string(kube::kStatusPrefix).append(key);
  };
  if (created) {
    for (const auto& [key, copied] : claim.status) annotations.erase(status_key(key));
  }
  if (IsNewRequest(before, claim, dataset->options)) {
    const auto [state, message] = InitialStatus(dataset->options.prewarm);
    annotations[status_key("state")] = NameOf(state);
    annotations[status_key("message")] = message;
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

}  // namespace

absl::StatusOr<std::string> Admit(kube::Api& api, const Catalog& catalog, std::string_view review) {
  const Json parsed = Parse(review);
  if (TextAt(parsed, "/request/uid").empty()) {
    return Error(Code::kInvalidArgument, "the body is not an AdmissionReview");
  }
  try {
    return Dump({{"apiVersion", "admission.k8s.io/v1"},
                 {"kind", "AdmissionReview"},
                 {"response", Respond(api, catalog, At(parsed, "/request"))}});
  } catch (const Json::exception&) {
    return Error(Code::kInvalidArgument, "a field of the object has the wrong type");
  }
}

}  // namespace warmset::csi
