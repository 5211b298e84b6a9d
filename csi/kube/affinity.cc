#include "csi/kube/affinity.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "csi/kube/status_detail.h"
#include "csi/kube/well_known.h"

namespace warmset::kube {
namespace {

constexpr char kPreferred[] =
    "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
constexpr char kRequiredTerms[] =
    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
constexpr int kMaxTermWeight = 100;
constexpr int kWarmthTerms = 100 / kWarmthStep;

std::string KeyOf(const Json& preferred_term) {
  return TextAt(preferred_term, "/preference/matchExpressions/0/key");
}

Json WithoutWarmthTerms(const Json& preferred) {
  Json terms = Json::array();
  for (const Json& term : preferred) {
    if (!KeyOf(term).starts_with(kWarmthPrefix)) terms.push_back(term);
  }
  return terms;
}

Json WithoutAddedHosts(Json terms) {
  for (Json& term : terms) {
    const Json& expressions = At(term, "/matchExpressions");
    if (expressions.empty() || TextAt(expressions.back(), "/key") != kHostNameLabel) continue;
    term["matchExpressions"].erase(expressions.size() - 1);
    if (term["matchExpressions"].empty()) term.erase("matchExpressions");
  }
  return terms;
}

}  // namespace

void WarmthWeights::Add(const std::string& dataset_id, const Claim& claim) {
  const auto detail = claim.status.find("detail");
  const std::uint64_t listed =
      detail == claim.status.end() ? 0 : StatusDetail::Parse(detail->second).bytes.value_or(0);
  double& bytes = bytes_by_label[WarmthLabel(dataset_id)];
  bytes = std::max({bytes, static_cast<double>(listed > 0 ? listed : claim.requested_bytes), 1.0});
}

void PreferWarmNodes(const WarmthWeights& weights, Json& pod) {
  std::set<std::string> named;
  for (const Json& term : At(pod, kPreferred)) {
    named.insert(KeyOf(term));
  }
  // Only the ratios of weights matter. If the user has terms too, a fully warm node scores as much
  // as one term of the maximum weight. If not, a larger scale is used, which better distinguishes
  // datasets of different sizes.
  const bool no_user_terms = std::ranges::all_of(
      named, [](const std::string& key) { return key.starts_with(kWarmthPrefix); });
  const int scale = no_user_terms ? kMaxTermWeight : kMaxTermWeight / kWarmthTerms;
  double total = 0;
  for (const auto& [label, bytes] : weights.bytes_by_label) total += bytes;

  for (const auto& [label, bytes] : weights.bytes_by_label) {
    if (named.contains(label)) continue;
    const long weight = std::max(1L, std::lround(scale * bytes / total));
    for (int percent = 0; percent < 100; percent += kWarmthStep) {
      const Json warmer = {
          {"key", label}, {"operator", "Gt"}, {"values", Json::array({std::to_string(percent)})}};
      pod[Json::json_pointer(kPreferred)].push_back(
          {{"weight", weight}, {"preference", {{"matchExpressions", Json::array({warmer})}}}});
    }
  }
}

void ExcludeHosts(const std::vector<std::string>& host_names, Json& pod) {
  if (host_names.empty()) return;
  Json& terms = pod[Json::json_pointer(kRequiredTerms)];
  if (terms.empty()) terms = Json::array({Json::object()});
  for (Json& term : terms) {
    term["matchExpressions"].push_back(
        {{"key", kHostNameLabel}, {"operator", "NotIn"}, {"values", host_names}});
  }
}

void RestoreAddedTerms(const Json& stored, Json& pod) {
  const Json& preferred = At(stored, kPreferred);
  if (!preferred.empty() && At(pod, kPreferred) == WithoutWarmthTerms(preferred))
    pod[Json::json_pointer(kPreferred)] = preferred;
  const Json& required = At(stored, kRequiredTerms);
  if (!required.empty() && At(pod, kRequiredTerms) == WithoutAddedHosts(required))
    pod[Json::json_pointer(kRequiredTerms)] = required;
}

}  // namespace warmset::kube
