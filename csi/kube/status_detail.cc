#include "csi/kube/status_detail.h"

#include <nlohmann/json.hpp>

#include "base/json_limits.h"

namespace warmset::kube {
namespace {

StatusDetail::Prewarm ParsePrewarm(const Json& json) {
  return {.copies = NumberAt(json, "/copies").value_or(0),
          .bytes_per_copy = NumberAt(json, "/bytesPerCopy"),
          .loaded_bytes = NumberAt(json, "/loadedBytes").value_or(0),
          .spread_over = NumberAt(json, "/spreadOver").value_or(0),
          .bytes_per_second = NumberAt(json, "/bytesPerSecond").value_or(0),
          .seconds_left = NumberAt(json, "/secondsLeft").value_or(0)};
}

Json PrewarmToJson(const StatusDetail::Prewarm& prewarm) {
  Json json = {{"copies", prewarm.copies}, {"loadedBytes", prewarm.loaded_bytes}};
  if (prewarm.bytes_per_copy) json["bytesPerCopy"] = *prewarm.bytes_per_copy;
  if (prewarm.spread_over > 0) json["spreadOver"] = prewarm.spread_over;
  if (prewarm.bytes_per_second > 0) {
    json["bytesPerSecond"] = prewarm.bytes_per_second;
    json["secondsLeft"] = prewarm.seconds_left;
  }
  return json;
}

std::vector<std::string> NodeNamesAt(const Json& json, std::string_view pointer) {
  std::vector<std::string> names;
  for (const Json& name : At(json, pointer)) {
    if (name.is_string()) names.push_back(name.get<std::string>());
  }
  return names;
}

StatusDetail::Unsent ParseUnsent(const Json& json) {
  return {.files = NumberAt(json, "/files").value_or(0),
          .bytes = NumberAt(json, "/bytes").value_or(0),
          .since = TimeAt(json, "/since"),
          .nodes = NodeNamesAt(json, "/nodes"),
          .stalled_nodes = NodeNamesAt(json, "/stalledNodes")};
}

Json UnsentToJson(const StatusDetail::Unsent& unsent) {
  Json json = {{"files", unsent.files}, {"bytes", unsent.bytes}};
  if (unsent.since != absl::UnixEpoch()) {
    json["since"] = FormatTimestamp(unsent.since);
  }
  json["nodes"] = unsent.nodes;
  if (!unsent.stalled_nodes.empty()) json["stalledNodes"] = unsent.stalled_nodes;
  return json;
}

}  // namespace

StatusDetail StatusDetail::Parse(std::string_view text) {
  if (!IsJsonWithinLimits(text)) return {};
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  StatusDetail detail{.reason = ParseReason(TextAt(json, "/reason")),
                      .node_label = TextAt(json, "/nodeLabel"),
                      .bytes = NumberAt(json, "/bytes"),
                      .files = NumberAt(json, "/files").value_or(0),
                      .last_refresh = TextAt(json, "/lastRefresh"),
                      .fingerprint = TextAt(json, "/fingerprint"),
                      .as_of = TextAt(json, "/asOf"),
                      .quota_bytes = NumberAt(json, "/quotaBytes"),
                      .nodes = NumberAt(json, "/nodes").value_or(0),
                      .volume_faults = TextMapAt(json, "/volumeFaults"),
                      .disk_faults = TextMapAt(json, "/diskFaults"),
                      .prewarm = ParsePrewarm(At(json, "/prewarm")),
                      .unsent = ParseUnsent(At(json, "/unsent")),
                      .set_aside_files = NumberAt(json, "/setAsideFiles").value_or(0),
                      .write_race = At(json, "/writeRace") == Json(true)};
  for (const auto& [node, value] : At(json, "/cachedBytes").items()) {
    if (const auto cached = NumberAt(value, "")) detail.cached_bytes[node] = *cached;
  }
  for (const auto& [node, name] : TextMapAt(json, "/volumeFaultReasons")) {
    if (const Reason known = ParseReason(name); known != Reason::kNone) {
      detail.volume_fault_reasons[node] = known;
    }
  }
  return detail;
}

std::string StatusDetail::ToJson() const {
  Json json = Json::object();
  if (reason != Reason::kNone) json["reason"] = ReasonName(reason);
  if (!unsent.nodes.empty()) json["unsent"] = UnsentToJson(unsent);
  if (set_aside_files > 0) json["setAsideFiles"] = set_aside_files;
  if (write_race) json["writeRace"] = true;
  if (!fingerprint.empty()) json["fingerprint"] = fingerprint;
  if (!as_of.empty()) json["asOf"] = as_of;
  if (node_label.empty()) return json.dump();
  json["nodeLabel"] = node_label;
  if (quota_bytes) json["quotaBytes"] = *quota_bytes;
  json["nodes"] = nodes;
  json["cachedBytes"] = cached_bytes;
  if (bytes) {
    json["bytes"] = *bytes;
    json["files"] = files;
    json["lastRefresh"] = last_refresh;
  }
  if (!volume_faults.empty()) json["volumeFaults"] = volume_faults;
  for (const auto& [node, why] : volume_fault_reasons) {
    json["volumeFaultReasons"][node] = ReasonName(why);
  }
  if (!disk_faults.empty()) json["diskFaults"] = disk_faults;
  if (prewarm.copies > 0) json["prewarm"] = PrewarmToJson(prewarm);
  return json.dump();
}

}  // namespace warmset::kube
