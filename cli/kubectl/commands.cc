#include "cli/kubectl/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "absl/time/clock.h"
#include "base/config/names.h"
#include "base/config/options.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/kubectl/display.h"
#include "cli/kubectl/json.h"
#include "cli/kubectl/manifests.h"
#include "cli/kubectl/progress_printer.h"
#include "cli/kubectl/remedy.h"
#include "cli/kubectl/wait.h"

namespace warmset::kubectl {
namespace {

constexpr char kDefaultClass[] = "warmset";

absl::Status Print(std::string_view text) {
  return Annotate(WriteAll(STDOUT_FILENO, text), "standard output");
}

// `kubectl get -o name` spells the kind out.
std::string Abbreviated(const std::string& name) {
  constexpr std::string_view kKind = "persistentvolumeclaim/";
  return name.starts_with(kKind) ? "pvc/" + name.substr(kKind.size()) : name;
}

// Such a name cannot be taken for a flag by kubectl.
absl::StatusOr<std::string> ClaimName(const std::string& typed) {
  std::string text = Abbreviated(typed);
  if (text.starts_with("pvc/")) text.erase(0, 4);
  if (IsKubernetesName(text)) return text;
  return Error(Code::kInvalidArgument,
               "{} is not a claim's name: lower-case letters, digits, dashes and dots",
               QuoteUrl(text));
}

// What all the commands that write take.
struct Order {
  static absl::StatusOr<Order> Of(const Request& request);

  std::string name;
  TextMap options;  // An empty one is to be removed.
  bool json = false;
  std::optional<absl::Duration> wait;
};

absl::StatusOr<Order> Order::Of(const Request& request) {
  Order order{.options = request.options, .json = !request.output.empty()};
  ASSIGN_OR_RETURN(order.name, ClaimName(request.name));
  std::erase_if(order.options, [](const auto& option) { return option.second.empty(); });
  const absl::StatusOr<absl::Duration> timeout = ParseDuration(request.timeout);
  RETURN_IF_ERROR(Annotate(timeout.status(), "--timeout"));
  if (request.wait) order.wait = *timeout;
  return order;
}

Client::Arguments Get(const std::string& name) {
  return {"get", "pvc", name, "--ignore-not-found", "--output=json"};
}

absl::StatusOr<ClaimView> ParseOurClaim(const std::string& name,
                                        const absl::StatusOr<std::string>& json) {
  RETURN_IF_ERROR(json.status());
  ASSIGN_OR_RETURN(std::vector<ClaimView> claims, ParseAll<ClaimView>(*json));
  if (claims.empty()) return Error(Code::kNotFound, "there is no claim {} in this namespace", name);
  if (claims.front().ours) return std::move(claims.front());
  return Error(Code::kFailedPrecondition, "the claim {} is not warmset's", name);
}

Selection SelectionOf(const ClaimView& claim) {
  return Selection::Parse(claim.Option("prewarm")).value_or(Selection());
}

// A value that `refresh-now` and `evict-now` have not had.
std::string NewToken() {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone());
}

// Waits if it was told to, and says how things stand. `done` is what was done to the claim.
absl::StatusOr<Exit> WaitAndReport(const Client& client, const Order& order, ClaimView claim,
                                   Goal goal, std::string_view done) {
  if (!order.json) RETURN_IF_ERROR(Print(fmt::format("{}: {}\n", order.name, done)));
  Outcome outcome = Outcome::kReached;
  if (order.wait) {
    ProgressPrinter printer(STDERR_FILENO);
    const auto read = [&](absl::Duration limit) {
      return ParseOurClaim(order.name, client.Try(Get(order.name), limit));
    };
    const auto show = [&](const ClaimView& now) {
      if (goal == Goal::kWarm) return printer.Show(Progress(now), Summary(now));
      const std::string left = fmt::format("Nodes that hold some of it: {}", now.detail.nodes);
      printer.Show(left, left);
    };
    ASSIGN_OR_RETURN(outcome, WaitForClaim({goal, *order.wait, read, show}, Clock::Real(), claim));
  }
  if (order.json) RETURN_IF_ERROR(Print(ClaimAsJson({}, claim)));

  if (outcome == Outcome::kReached) {
    const std::string end = goal == Goal::kWarm ? Summary(claim) : "No node holds any of it.";
    if (order.wait && !order.json) RETURN_IF_ERROR(Print(end + "\n"));
    return Exit::kDone;
  }
  if (outcome == Outcome::kTimedOut) {
    fmt::print(stderr, "The wait ended after {}, and the request stands.\n",
               absl::FormatDuration(*order.wait));
  }
  if (outcome == Outcome::kTimedOut && goal == Goal::kEmpty && !claim.state.empty()) {
    fmt::print(stderr, "Data stays where another claim has it too, or a pod reads it again.\n");
  } else {
    fmt::print(stderr, "{}\nFor the cure: {}\n", Summary(claim), CommandFor("doctor", claim));
  }
  return outcome == Outcome::kTimedOut ? Exit::kTimedOut : Exit::kFailed;
}

absl::StatusOr<Exit> Submit(const Client& client, const Order& order, Goal goal,
                            std::string_view done) {
  // The webhook resets the state too, but it fails open, and a wait must never see an old Warm.
  const std::string patch = PatchOf(order.options, /*forget_state=*/order.wait.has_value());
  ASSIGN_OR_RETURN(ClaimView claim,
                   ParseOurClaim(order.name, client.Run({"patch", "pvc", order.name, "--type=merge",
                                                         "--patch=" + patch, "--output=json"})));
  return WaitAndReport(client, order, std::move(claim), goal, done);
}

absl::StatusOr<std::string> FindClass(const Client& client) {
  const absl::StatusOr<std::string> json =
      client.Try({"get", "storageclasses", "--output=json"}, absl::Seconds(10));
  if (!json.ok()) return kDefaultClass;  // Not everybody may list them.
  ASSIGN_OR_RETURN(std::vector<kube::StorageClass> classes, ParseAll<kube::StorageClass>(*json));
  std::erase_if(classes, [](const kube::StorageClass& one) { return !IsOurs(one); });
  if (classes.empty()) {
    return Error(Code::kFailedPrecondition,
                 "no storage class of this cluster is warmset's; install the Helm chart first");
  }
  const bool usual = std::ranges::count(classes, kDefaultClass, &kube::StorageClass::name) > 0;
  return usual ? kDefaultClass : classes.front().name;
}

absl::Status AddSettings(const std::vector<std::string>& settings, TextMap& options) {
  for (const std::string_view setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string_view::npos || Trim(setting.substr(equals + 1)).empty()) {
      return Error(Code::kInvalidArgument, "--set takes key=value, as in placement=wait");
    }
    std::string_view key = Trim(setting.substr(0, equals));
    if (key.starts_with(kAnnotationPrefix)) key.remove_prefix(kAnnotationPrefix.size());
    if (!options.emplace(key, Trim(setting.substr(equals + 1))).second) {
      return Error(Code::kInvalidArgument, "{} is given twice", Quote(key));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Exit> Create(const Client& client, const Request& request) {
  ASSIGN_OR_RETURN(Order order, Order::Of(request));
  order.options["source"] = fmt::to_string(fmt::join(request.words, ","));
  const auto is_pair = [](std::string_view word) { return word.find('=') < word.find("://"); };
  if (request.words.size() > 1 && !std::ranges::all_of(request.words, is_pair)) {
    return Error(Code::kInvalidArgument, "each of several sources needs a name, as in train=URL");
  }
  RETURN_IF_ERROR(AddSettings(request.settings, order.options));
  ASSIGN_OR_RETURN(const DatasetOptions options, ParseDatasetOptions(order.options));
  if (order.wait && options.prewarm.none()) {
    return Error(Code::kInvalidArgument, "there is nothing to --wait for without --prewarm");
  }
  const absl::StatusOr<std::uint64_t> bytes = ParseBytes(request.size);
  RETURN_IF_ERROR(Annotate(bytes.status(), "--size"));
  if (*bytes < kMiB) {
    return Error(Code::kInvalidArgument, "--size: {} is under 1Mi; give a unit, as in 200Gi",
                 Quote(request.size));
  }

  NewClaim claim{order.name, request.name_space, order.options, request.storage_class,
                 *bytes,     request.writable};
  if (claim.storage_class.empty()) {
    ASSIGN_OR_RETURN(claim.storage_class, request.dry_run ? kDefaultClass : FindClass(client));
  }
  if (request.dry_run) {
    RETURN_IF_ERROR(Print(ManifestOf(claim)));
    return Exit::kDone;
  }
  ASSIGN_OR_RETURN(ClaimView made,
                   ParseOurClaim(order.name, client.Run({"create", "--filename", Client::kInput,
                                                         "--output=json"},
                                                        ManifestOf(claim))));
  return WaitAndReport(client, order, std::move(made), Goal::kWarm, "created");
}

absl::StatusOr<Exit> Prewarm(const Client& client, const Request& request) {
  ASSIGN_OR_RETURN(Order order, Order::Of(request));
  std::string& what = order.options["prewarm"] = fmt::to_string(fmt::join(request.words, ","));
  TextMap sample = order.options;
  sample["source"] = "s3://bucket";  // No other option is valid without one.
  ASSIGN_OR_RETURN(const DatasetOptions options, ParseDatasetOptions(sample));
  const bool stop = !request.words.empty() && options.prewarm.none();
  if (stop && order.wait) {
    return Error(Code::kInvalidArgument, "there is nothing to --wait for with none");
  }

  ASSIGN_OR_RETURN(const ClaimView claim, ParseOurClaim(order.name, client.Run(Get(order.name))));
  if (stop) {
    what.clear();
    return Submit(client, order, Goal::kWarm, "no longer kept warm; what is cached stays");
  }
  if (request.words.empty()) {
    // So that waiting, or asking for more copies, never widens a choice of files.
    const Selection chosen = SelectionOf(claim);
    const bool has_files = !chosen.none() && chosen.text != Selection::kMetadata;
    what = has_files ? claim.Option("prewarm") : Selection::kAll;
  }
  return Submit(client, order, Goal::kWarm, "prewarm requested of " + Printable(what));
}

absl::StatusOr<Exit> Refresh(const Client& client, const Request& request) {
  ASSIGN_OR_RETURN(Order order, Order::Of(request));
  ASSIGN_OR_RETURN(const ClaimView claim, ParseOurClaim(order.name, client.Run(Get(order.name))));
  if (order.wait && SelectionOf(claim).none()) {
    return Error(Code::kFailedPrecondition,
                 "nodes confirm a refresh only of a prewarmed claim; leave out --wait, or first "
                 "run: {} metadata",
                 CommandFor("prewarm", claim));
  }
  order.options["refresh-now"] = NewToken();
  return Submit(client, order, Goal::kWarm, "refresh requested");
}

absl::StatusOr<Exit> Evict(const Client& client, const Request& request) {
  ASSIGN_OR_RETURN(Order order, Order::Of(request));
  ASSIGN_OR_RETURN(const ClaimView claim, ParseOurClaim(order.name, client.Run(Get(order.name))));
  const Selection kept = request.all ? Selection() : SelectionOf(claim);
  const bool keeps_data = !kept.none() && kept.text != Selection::kMetadata;
  if (kept.text == Selection::kAll) {
    return Error(Code::kFailedPrecondition,
                 "the claim's prewarm keeps all of its data; --all ends the prewarm too");
  }
  if (keeps_data && order.wait) {
    return Error(Code::kFailedPrecondition,
                 "--wait waits until nothing is cached, but the claim's prewarm keeps some files; "
                 "leave it out, or end the prewarm too with --all");
  }
  order.options["evict-now"] = NewToken();
  if (request.all) order.options["prewarm"] = "";
  return Submit(
      client, order, Goal::kEmpty,
      keeps_data ? "eviction requested, of all but what is prewarmed" : "eviction requested");
}

absl::StatusOr<Exit> Status(const Client& client, const Request& request) {
  const bool json = !request.output.empty();
  ASSIGN_OR_RETURN(const std::string name, request.name.empty() ? "" : ClaimName(request.name));
  ASSIGN_OR_RETURN(const ClusterView cluster,
                   FetchClusterView(client, Depth::kStatus, request.all_namespaces));
  if (name.empty()) {
    RETURN_IF_ERROR(Print(json ? OverviewAsJson(cluster) : Overview(cluster)));
    return Exit::kDone;
  }
  for (const ClaimView& claim : cluster.claims) {
    if (!claim.ours || claim.ref.name != name) continue;
    RETURN_IF_ERROR(Print(json ? ClaimAsJson(cluster, claim) : ClaimDetails(cluster, claim)));
    return Exit::kDone;
  }
  return Error(Code::kNotFound, "there is no claim {} of warmset's in this namespace", name);
}

absl::StatusOr<Exit> Doctor(const Client& client, const Request& request) {
  ASSIGN_OR_RETURN(const ClusterView cluster,
                   FetchClusterView(client, Depth::kDoctor, request.all_namespaces));
  ASSIGN_OR_RETURN(const std::vector<Finding> findings,
                   Diagnose(cluster, Abbreviated(request.name)));
  RETURN_IF_ERROR(
      Print(request.output.empty() ? Report(cluster, findings) : ReportAsJson(cluster, findings)));
  const bool ill = !findings.empty() && findings.front().severity == Finding::Severity::kProblem;
  if (ill) return Exit::kFailed;
  for (const auto& [what, why] : cluster.unseen) {
    if (!cluster.forbidden.contains(what))
      return Error(Code::kUnavailable, "cannot check {}: {}", what, why);
  }
  return Exit::kDone;
}

}  // namespace warmset::kubectl
