#include "cli/kubectl/doctor.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/config/options.h"
#include "base/config/units.h"
#include "cli/kubectl/display.h"
#include "cli/kubectl/driver_checks.h"
#include "cli/kubectl/inline_checks.h"
#include "cli/kubectl/remedy.h"
#include "csi/common/driver.h"

namespace warmset::kubectl {
namespace {

using kube::State;
using Stage = PodView::Stage;

// A leader election, and the new leader's wait for the nodes to reconnect, take up to 30 s.
constexpr absl::Duration kMaxStatusDelay = absl::Seconds(30);

constexpr std::uint64_t kWarmEnoughPercent = 90;

Finding UnsentFinding(const ClaimView& claim, absl::Time now) {
  const std::string cause = fmt::format("Written data has not reached the origin: {}.",
                                        UnsentSummary(claim.detail.unsent, now));
  Finding finding = Interpret(claim, Reason::kUnsentFiles, cause, Reason::kUnsentFiles);
  if (claim.detail.unsent.stalled_nodes.empty()) {
    finding.severity = Finding::Severity::kNote;
    finding.fix = "The files are open or being uploaded. Drain a node before you remove it.";
  }
  return finding;
}

class Checker {
 public:
  explicit Checker(const ClusterView& cluster) : cluster_(cluster) {}

  // Returns false if warmset is not installed.
  bool CheckDriver();
  void CheckClaim(const ClaimView& claim);
  // `asked` means that the user named this pod, so it is reported even if it uses no warmset claim.
  void CheckPod(const PodView& pod, bool asked);
  // Only the first call for a node has an effect, so check the nodes that are in use first.
  void CheckNode(const std::string& name, bool in_use);
  // Reports the node's unsent files whose claim is deleted, or in a namespace that was not listed.
  void CheckUnclaimedFiles(const NodeView& node);

  std::vector<Finding> Findings() const;

 private:
  void CheckWrites(const ClaimView& claim);
  // Returns true if unsent files hold up the deletion of this finished pod.
  bool CheckUnmount(const PodView& pod);
  void CheckPrewarm(const ClaimView& claim);
  void CheckInlineVolumes(const PodView& pod);
  void CheckMount(const PodView& pod, const ClaimView& claim);
  void CheckWarmth(const PodView& pod, const ClaimView& claim);

  const EventView* Latest(const kube::ObjectRef& subject, std::string_view reason,
                          const std::function<bool(const EventView&)>& matches = nullptr) const;

  void Add(const std::string& subject, Finding finding);
  void Add(const ClaimView& claim, Finding finding) {
    Add(Name("pvc", claim.ref), std::move(finding));
  }
  void Add(const PodView& pod, Finding finding) { Add(Name("pod", pod.ref), std::move(finding)); }
  std::string Name(std::string_view kind, const kube::ObjectRef& ref) const {
    return fmt::format("{}{}/{}", cluster_.all_namespaces ? ref.name_space + "/" : "", kind,
                       ref.name);
  }

  const ClusterView& cluster_;
  std::vector<Finding> findings_;
  std::map<std::pair<std::string, std::string>, std::size_t>
      finding_index_;  // By reason and topic.
  std::set<std::string> checked_nodes_;
};

void Checker::Add(const std::string& subject, Finding finding) {
  // Merge by claim where possible: an origin's error includes a request id, so the text differs
  // between reports of the same problem.
  const std::string topic = finding.claim_uid.empty() ? finding.cause : finding.claim_uid;
  const auto [place, is_new] =
      finding_index_.try_emplace({finding.reason, topic}, findings_.size());
  if (is_new) findings_.push_back(finding);
  Finding& kept = findings_[place->second];
  if (finding.severity < kept.severity) {
    finding.subjects = std::move(kept.subjects);
    kept = std::move(finding);
  }
  if (!subject.empty() && std::ranges::count(kept.subjects, subject) == 0) {
    kept.subjects.push_back(subject);
  }
}

std::vector<Finding> Checker::Findings() const {
  std::vector<Finding> sorted;
  for (const auto severity : {Finding::Severity::kProblem, Finding::Severity::kNote}) {
    for (const Finding& finding : findings_) {
      if (finding.severity == severity) sorted.push_back(finding);
    }
  }
  return sorted;
}

const EventView* Checker::Latest(const kube::ObjectRef& subject, std::string_view reason,
                                 const std::function<bool(const EventView&)>& matches) const {
  return LatestEvent(cluster_.warnings, reason, [&](const EventView& event) {
    return event.object_uid == subject.uid && (!matches || matches(event));
  });
}

bool Checker::CheckDriver() {
  for (Finding& finding : DiagnoseInstallation(cluster_)) Add("", std::move(finding));
  return IsInstalled(cluster_);
}

void Checker::CheckClaim(const ClaimView& claim) {
  CheckWrites(claim);
  const auto is_its_class = [&](const kube::StorageClass& one) {
    return IsOurs(one) && one.name == claim.storage_class;
  };
  // The claim of a volume that an administrator wrote can have any class, and no annotation.
  const bool has_our_volume = !claim.volume_name.empty() && !claim.message.empty();
  if (cluster_.classes && !has_our_volume &&
      std::ranges::none_of(*cluster_.classes, is_its_class)) {
    return Add(claim, Problem("WrongClass",
                              fmt::format(R"(The claim's storage class, "{}", is not warmset's.)",
                                          claim.storage_class),
                              "Delete the claim, and make it again with `kubectl warmset create` "
                              "or with warmset's storageClassName."));
  }
  // Trust the controller's state over local validation: a newer controller may accept options that
  // this program does not know.
  const absl::Status valid = ParseDatasetOptions(claim.options).status();
  if (!valid.ok() && (!has_our_volume || claim.options.contains("source")) &&
      (claim.state.empty() || claim.Is(State::kFailed))) {
    return Add(claim, Problem("InvalidClaim", std::string(Message(valid)),
                              "Fix the annotation with `kubectl annotate --overwrite`."));
  }
  if (claim.state.empty() && !cluster_.driver && cluster_.now - claim.created > kMaxStatusDelay) {
    Add(claim, Problem("ControllerDown",
                       "warmset's controller has given the claim no status. It is not running, or "
                       "the claim's storage class is not warmset's.",
                       InspectHint("controller")));
  }
  CheckPrewarm(claim);
  if (const EventView* failed = Latest(claim.ref, "ProvisioningFailed");
      failed != nullptr && claim.volume_name.empty() && !claim.Is(State::kFailed)) {
    Add(claim,
        Problem(
            "NotProvisioned", failed->message,
            "Fix the StorageClass, or make the claim again with a spec that warmset supports."));
  }
  if (const EventView* read_only = Latest(claim.ref, "ReadOnly")) {
    Add(claim, Note("ReadOnly", read_only->message, "Pods that write to it get EROFS."));
  }
  for (const auto& [node, fault] : claim.detail.disk_faults) {
    Add("node/" + node, DiskFault(node, fault));
  }
  if (claim.Is(State::kFailed)) return;
  for (const auto& [node, fault] : claim.detail.volume_faults) {
    const auto& reasons = claim.detail.volume_fault_reasons;
    const Reason reason = reasons.contains(node) ? reasons.at(node) : Reason::kNone;
    Add(claim,
        Interpret(claim, reason, fmt::format("On {}: {}", node, fault), Reason::kVolumeFault));
  }

  // No Event reports that a Secret has been fixed, so this is only a note. If the Secret blocks a
  // pod or a prewarm, their checks report the problem.
  const EventView* refused = Latest(claim.ref, "InvalidSecret");
  if (refused != nullptr && cluster_.now - refused->last_seen < kStaleWarning &&
      !claim.Is(State::kWarm) && !claim.Is(State::kListed)) {
    const std::string cause =
        fmt::format("At {}: {}", FormatUtc(refused->last_seen), refused->message);
    Add(claim, AsNote(Interpret(claim, Reason::kWrongSecret, cause, Reason::kWrongSecret)));
  } else if (claim.Is(State::kCold) && !claim.detail.bytes && cluster_.PodsOf(claim).empty()) {
    Add(claim,
        Note("Untried",
             fmt::format("No node has listed {}, so its source and credentials are untested.",
                         claim.ref.name),
             "Test them", CommandFor("prewarm", claim) + " metadata --wait"));
  }
}

void Checker::CheckWrites(const ClaimView& claim) {
  if (!claim.detail.unsent.nodes.empty()) Add(claim, UnsentFinding(claim, cluster_.now));

  // The Event has the names, and may outlast the count. Nothing tells whether someone has dealt
  // with the files, so this is only a note.
  const EventView* event = Latest(claim.ref, "FileSetAside");
  if (event == nullptr && claim.detail.set_aside_files == 0) return;
  const std::string cause =
      event != nullptr
          ? fmt::format("At {}, {}", FormatUtc(event->last_seen), event->message)
          : fmt::format("{} files were set aside, and not stored under their own names.",
                        claim.detail.set_aside_files);
  Add(claim, AsNote(Interpret(claim, Reason::kSetAside, cause, Reason::kSetAside)));
}

bool Checker::CheckUnmount(const PodView& pod) {
  if (!pod.deleting) return false;
  bool held = false;
  for (const ClaimView& claim : cluster_.claims) {
    if (claim.ref.name_space == pod.ref.name_space &&
        std::ranges::count(pod.claims, claim.ref.name) > 0 &&
        std::ranges::count(claim.detail.unsent.nodes, pod.node) > 0) {
      Add(pod, UnsentFinding(claim, cluster_.now));
      held = true;
    }
  }
  return held;
}

void Checker::CheckPrewarm(const ClaimView& claim) {
  if (claim.Is(State::kFailed)) {
    // The detail of a claim that the controller does not accept has a reason at most.
    const bool accepted = !claim.detail.node_label.empty();
    return Add(claim, Interpret(claim, claim.detail.reason, claim.message,
                                accepted ? Reason::kPrewarmFailed : Reason::kInvalidClaim));
  }
  const kube::StatusDetail::Prewarm& prewarm = claim.detail.prewarm;
  const std::uint64_t copy_bytes = prewarm.bytes_per_copy.value_or(0);
  const std::uint64_t bytes = copy_bytes > 0 ? copy_bytes : claim.detail.bytes.value_or(0);
  if (bytes > claim.MaxBytesPerNode()) {
    // A copy that is sharded over several nodes is complete, and may be what the user intended.
    const bool spread = prewarm.spread_over > 0 && !claim.Is(State::kPartial);
    Add(claim, spread ? AsNote(TooSmall(claim, bytes)) : TooSmall(claim, bytes));
  } else if (claim.Is(State::kPartial) && !claim.expanding) {
    // Eviction makes room for a copy that has begun, but provides no further node.
    const bool node_is_full = prewarm.loaded_bytes < prewarm.copies * copy_bytes;
    Add(claim,
        Problem("NoRoom", claim.message,
                node_is_full
                    ? "`kubectl warmset status -A` shows each node's room and what takes it, and "
                      "`kubectl warmset evict --all` frees a claim's share."
                    : "Change the claim's annotations or the nodes, as the message says."));
  }
}

void Checker::CheckPod(const PodView& pod, bool asked) {
  if (pod.stage == Stage::kFinished && CheckUnmount(pod)) return;
  std::vector<const ClaimView*> claims;
  std::vector<std::string> missing = pod.claims;
  for (const ClaimView& claim : cluster_.claims) {
    if (!pod.Uses(claim)) continue;
    std::erase(missing, claim.ref.name);
    if (claim.ours) claims.push_back(&claim);
  }
  const bool has_inline =
      std::ranges::count(pod.inline_volumes, csi::kDriverName, &kube::InlineVolume::driver) > 0;
  if (claims.empty() && !has_inline && !asked && pod.stage != Stage::kGated) return;
  if (pod.stage == Stage::kFinished) {
    return Add(pod, Note("NotWarmset", "The pod has ended.", "See `kubectl logs`."));
  }
  if (!missing.empty()) {
    return Add(pod, Problem("MissingClaim", fmt::format("There is no claim {}.", missing.front()),
                            "Make it with `kubectl warmset create`, or fix the pod's claimName."));
  }
  if (claims.empty() && !has_inline) {
    return Add(pod, Note("NotWarmset", "The pod uses no claim of warmset's.",
                         "See `kubectl describe pod`."));
  }
  if (!pod.node.empty()) CheckNode(pod.node, /*in_use=*/true);

  if (has_inline) CheckInlineVolumes(pod);
  for (const ClaimView* claim : claims) {
    if (pod.stage == Stage::kMounting) CheckMount(pod, *claim);
    if (pod.stage == Stage::kRunning) CheckWarmth(pod, *claim);
    if (pod.stage != Stage::kGated) continue;
    Add(pod, Note("Waiting",
                  fmt::format("Its placement holds the pod until its data is warm. {} says: {}",
                              claim->ref.name, claim->message.empty() ? "nothing" : claim->message),
                  "It starts by itself, at the latest after wait-timeout. To start cold, make the "
                  "pod with the annotation warmset.io/placement: prefer."));
  }
  if (pod.stage == Stage::kUnscheduled && !pod.other_gate.empty()) {
    Add(pod,
        Note("NotWarmset", fmt::format("The scheduling gate {} holds the pod.", pod.other_gate),
             "See the controller that owns the gate, such as a job queue."));
  } else if (pod.stage == Stage::kUnscheduled && !pod.waiting_reason.empty()) {
    Add(pod,
        InterpretUnschedulable(claims.empty() ? ClaimView() : *claims.front(), pod.waiting_reason));
  }
  if (pod.stage == Stage::kStarting && !pod.waiting_reason.empty()) {
    Add(pod, Problem("NotWarmset",
                     fmt::format("The volumes are mounted, and a container waits: {}.",
                                 pod.waiting_reason),
                     "See `kubectl describe pod`."));
  }
}

void Checker::CheckInlineVolumes(const PodView& pod) {
  for (const kube::InlineVolume& volume : pod.inline_volumes) {
    if (volume.driver != csi::kDriverName) continue;
    if (pod.stage == Stage::kMounting) CheckMount(pod, AsClaim(pod, volume));
    if (pod.stage != Stage::kRunning) continue;
    for (Finding& finding : DiagnoseInlineVolume(cluster_, pod, volume))
      Add(pod, std::move(finding));
  }
}

void Checker::CheckMount(const PodView& pod, const ClaimView& claim) {
  // CheckNode has already reported the root cause.
  if (WhyNotReady(cluster_, "plugin", pod.node) || WhyNotReady(cluster_, "sidecar", pod.node))
    return;
  const EventView* failed = Latest(pod.ref, "FailedMount", [&](const EventView& event) {
    // Kubelet names the volume only in its text.
    return !claim.volume_name.empty() && event.message.find(claim.volume_name) != std::string::npos;
  });
  if (failed != nullptr) {
    Finding finding = InterpretFailedMount(claim, failed->message);
    const bool outdated =
        cluster_.driver && (finding.reason == "NoDriver" || finding.reason == "NoSidecar");
    if (!outdated) return Add(pod, std::move(finding));
  }
  Add(pod, Note("Mounting", fmt::format("Kubelet has yet to mount {}.", claim.ref.name),
                "Ask again in two minutes, which is kubelet's longest pause between tries."));
}

void Checker::CheckWarmth(const PodView& pod, const ClaimView& claim) {
  // A version 1 controller does not annotate its Events with the node, so theirs may be any node's.
  const EventView* aborted = Latest(claim.ref, "MountAborted", [&](const EventView& event) {
    return event.node == pod.node || event.node.empty();
  });
  if (aborted != nullptr && aborted->last_seen > pod.created) Add(pod, MountAborted(*aborted));
  const std::optional<std::uint64_t> percent = cluster_.WarmthOf(claim, pod.node);
  if (percent.value_or(100) >= kWarmEnoughPercent || claim.detail.prewarm.spread_over > 0) return;
  // This node can never be warm, and another finding gives the reason.
  const NodeView* node = cluster_.FindNode(pod.node);
  if (claim.detail.bytes > claim.MaxBytesPerNode() || claim.detail.disk_faults.contains(pod.node) ||
      (node != nullptr && node->capacity_bytes == 0U)) {
    return;
  }
  const bool elsewhere = std::ranges::any_of(claim.detail.cached_bytes, [&](const auto& held) {
    return cluster_.WarmthOf(claim, held.first) >= kWarmEnoughPercent;
  });
  Add(pod,
      Note("ColdNode",
           fmt::format("{} holds {}% of {}. The rest comes from {} as it is first read.", pod.node,
                       *percent, claim.ref.name, elsewhere ? "other nodes" : "the origin"),
           "Later epochs are fast. For a fast first one, set warmset.io/placement: require, or "
           "prewarm",
           CommandFor("prewarm", claim) + " --copies all"));
}

void Checker::CheckNode(const std::string& name, bool in_use) {
  if (!checked_nodes_.insert(name).second) return;
  for (Finding& finding : DiagnoseNode(cluster_, name, in_use))
    Add("node/" + name, std::move(finding));
}

void Checker::CheckUnclaimedFiles(const NodeView& node) {
  for (const std::string& id : node.unsent_volumes) {
    const auto owns = [&](const ClaimView& claim) { return claim.volume_name == id; };
    if (std::ranges::any_of(cluster_.claims, owns)) continue;
    Add("node/" + node.name,
        Problem(
            "UnsentFiles",
            fmt::format(
                "Data written to the volume {} has not reached the origin. Its claim is deleted{}.",
                id, cluster_.all_namespaces ? "" : ", or in another namespace"),
            "Do not remove the node. Without the claim, it keeps trying with its last credentials "
            "until it reboots. After that, copy the files from its staging directory."));
  }
}

// Whether `target` matches this object.
bool MatchesTarget(std::string_view target, std::string_view kind, const kube::ObjectRef& ref) {
  return target == ref.name || target == fmt::format("{}/{}", kind, ref.name);
}

}  // namespace

absl::StatusOr<std::vector<Finding>> Diagnose(const ClusterView& cluster, std::string_view target) {
  Checker checker(cluster);
  if (!checker.CheckDriver()) return checker.Findings();

  const bool everything = target.empty();
  bool found = everything;
  std::set<const PodView*> users;  // Of the claims that were asked about.
  for (const ClaimView& claim : cluster.claims) {
    if (!claim.ours) continue;
    const std::vector<const PodView*> pods = cluster.PodsOf(claim);
    const bool asked = MatchesTarget(target, "pvc", claim.ref);
    const auto is_asked = [&](const PodView* pod) {
      return MatchesTarget(target, "pod", pod->ref);
    };
    if (!everything && !asked && std::ranges::none_of(pods, is_asked)) continue;
    checker.CheckClaim(claim);
    if (!asked) continue;
    found = true;
    users.insert(pods.begin(), pods.end());
  }
  if (cluster.pods) {
    for (const PodView& pod : *cluster.pods) {
      const bool asked = MatchesTarget(target, "pod", pod.ref);
      if (everything || asked || users.contains(&pod)) checker.CheckPod(pod, asked);
      found |= asked;
    }
  }
  if (everything && cluster.nodes) {
    for (const NodeView& node : *cluster.nodes) {
      checker.CheckNode(node.name, /*in_use=*/false);
      checker.CheckUnclaimedFiles(node);
    }
  }
  if (found) return checker.Findings();
  return Error(Code::kNotFound, "{} is {} a claim of warmset's in this namespace", target,
               cluster.pods ? "neither a pod nor" : "not");
}

}  // namespace warmset::kubectl
