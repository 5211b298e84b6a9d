#include "cli/kubectl/remedy.h"

#include <cstddef>
#include <utility>

#include "base/config/names.h"
#include "base/config/units.h"
#include "csi/kube/quantity.h"

namespace warmset::kubectl {
namespace {

// An administrator has written the claim's volume, which names the source and perhaps the Secret.
bool IsStatic(const ClaimView& claim) { return !claim.options.contains("source"); }

std::string CredentialsFix(const ClaimView& claim) {
  if (const std::string account = claim.Option("service-account"); IsKubernetesName(account)) {
    return fmt::format(
        "Give the service account {}, in namespace {}, a cloud identity that trusts it and can "
        "list "
        "and read the source.",
        account, claim.ref.name_space);
  }
  const std::string secret = claim.Option("secret");
  if (secret.empty() && IsStatic(claim)) {
    return fmt::format(
        "The credentials are those that the PersistentVolume {} names. They must be able to list "
        "and read the source.",
        claim.volume_name);
  }
  if (secret.empty()) {
    return fmt::format(
        "The {} names no Secret. Set {} to one whose credentials can list and read the source. If "
        "the origin is configured with its own credentials, ask the administrator to check those.",
        claim.inline_in ? "volume" : "claim",
        claim.inline_in ? "its nodePublishSecretRef" : "warmset.io/secret");
  }
  // Do not print a value that is not a valid name: it may be a credential pasted by mistake.
  return fmt::format(
      "Put credentials that can list and read the source in the Secret {}, in namespace {}. Pods "
      "and prewarms then continue by themselves.",
      IsKubernetesName(secret) ? secret : "that warmset.io/secret names", claim.ref.name_space);
}

std::string_view SourceFix(const ClaimView& claim) {
  if (claim.inline_in) return "correct it in the pod's volume";
  if (IsStatic(claim)) return "ask the administrator to make the PersistentVolume again";
  return "delete the claim and make a new one, since a source cannot be changed";
}

std::string DescribeCommand(const ClaimView& claim) {
  return fmt::format("kubectl describe {} {} -n {}", claim.inline_in ? "pod" : "pvc",
                     claim.inline_in.value_or(claim.ref).name, claim.ref.name_space);
}

Finding NoDriver(const ClaimView& claim, std::string_view cause) {
  return {.reason = "NoDriver",
          .cause = std::string(cause),
          .fix =
              "Run the pod on a node that has warmset, or have the administrator add its node "
              "to the chart's nodes.nodeSelector and nodes.tolerations.",
          .claim_uid = claim.ref.uid};
}

// Text from kubelet and the scheduler, which give no error code for these cases.
constexpr std::string_view kBeforeGrpcMessage = " desc = ";
constexpr std::string_view kDriverNotRegistered = "list of registered CSI drivers";
constexpr std::string_view kOutsideVolumeAffinity = "PersistentVolume's node affinity";

}  // namespace

Finding Interpret(const ClaimView& claim, Reason reason, std::string_view cause, Reason fallback) {
  const auto finding = [&](Reason name, std::string fix, std::string command = "") {
    return Finding{.reason = ReasonName(name),
                   .cause = std::string(cause),
                   .fix = std::move(fix),
                   .command = std::move(command),
                   .claim_uid = claim.ref.uid};
  };
  switch (reason) {
    case Reason::kNoSidecar:
      return finding(reason, InspectHint("sidecar"));
    case Reason::kControllerDown:
      return finding(reason,
                     InspectHint("controller") + " If it runs, let the nodes reach its port 9443.");
    case Reason::kMissingSource:
      return finding(reason,
                     fmt::format("If the source is misspelt, {}. Otherwise put the data there.",
                                 SourceFix(claim)));
    case Reason::kWrongSecret:
      return finding(reason, CredentialsFix(claim));
    case Reason::kClaimTooSmall:
      if (claim.inline_in)
        return finding(reason, "Raise the volume's size, or ask for a larger quota.");
      return finding(reason,
                     "Expand the claim, which is safe while pods are running. If the message "
                     "names less than its size, ask for a larger quota.");
    case Reason::kNoRoom:
      return finding(reason, "Free space on that node's disk, or use a source with fewer files.");
    case Reason::kNoMatch:
      return finding(reason, "Give globs and listed paths that match, from the volume's root",
                     claim.inline_in ? "" : CommandFor("prewarm", claim) + " GLOB");
    case Reason::kNoHistory:
      return finding(reason,
                     "Remove as-of. To pin the present files, set expect to the fingerprint that "
                     "status then shows.");
    case Reason::kWrongFingerprint:
      return finding(
          reason,
          "The source has changed. Set expect to the new fingerprint, if you accept the change.");
    case Reason::kStillListing:
      return finding(reason, "Wait: a pod starts once the pinned source is listed in full.");
    case Reason::kShareNotMounted:
      return finding(Reason::kOriginFault, "Mount the share on that node. warmset keeps trying.");
    case Reason::kThrottled:
    case Reason::kStaleVersion:
    case Reason::kArchived:
    case Reason::kRefused:
    case Reason::kOriginFault:
      return finding(
          Reason::kOriginFault,
          "Fix the origin, or its entry in the chart's config. warmset keeps trying, and "
          "meanwhile serves what is cached.");
    case Reason::kUnsentFiles:
      return finding(
          reason,
          "Do not remove those nodes, and bring back any that is down. Fix any fault of the origin "
          "or the Secret; warmset keeps trying. If a node has rebooted or the Secret has changed, "
          "run a pod that uses the claim on that node, so that it gets the credentials.");
    case Reason::kWriteConflict:
    case Reason::kSetAside:
      return finding(
          Reason::kSetAside,
          "Copy what you need from .warmset-recovered/ under the source, and delete the rest. The "
          "FileSetAside Events name the files and the causes",
          DescribeCommand(claim));
    default:
      return finding(fallback,
                     "Fix the cause, and warmset retries by itself. To see earlier Events",
                     DescribeCommand(claim));
  }
}

Finding InterpretFailedMount(const ClaimView& claim, std::string_view message) {
  if (const std::size_t mark = message.find(kBeforeGrpcMessage); mark != message.npos) {
    message.remove_prefix(mark + kBeforeGrpcMessage.size());
  }
  const auto [reason, cause] = ReasonedMessage::Parse(message);
  if (reason == Reason::kNone && (cause.find(kDriverNotRegistered) != cause.npos ||
                                  cause.find(kOutsideVolumeAffinity) != cause.npos)) {
    return NoDriver(claim, cause);
  }
  return Interpret(claim, reason, cause, Reason::kMountFailed);
}

Finding InterpretUnschedulable(const ClaimView& claim, std::string_view message) {
  if (message.find(kOutsideVolumeAffinity) != message.npos) return NoDriver(claim, message);
  // No claim_uid, since the pods of one claim may have different requirements.
  return {.reason = "Unschedulable",
          .cause = std::string(message),
          .fix =
              "Free or add a node that suits the pod. Lack of cache space never blocks a pod for "
              "long, but with `placement: require` the pod can run only on warm nodes."};
}

Finding TooSmall(const ClaimView& claim, std::uint64_t bytes) {
  if (const auto quota = claim.detail.quota_bytes; quota && bytes > *quota) {
    return {.reason = "ClaimTooSmall",
            .cause = fmt::format("The data takes {}, and the namespace's quota lets a node cache "
                                 "only {}. The rest crosses the network in every epoch.",
                                 FormatBytes(bytes), FormatBytes(*quota)),
            .fix = "Ask the administrator to raise the quota's cachePerNode, or use less data.",
            .claim_uid = claim.ref.uid};
  }
  // A tenth more, for the store's own records and for growth.
  const std::uint64_t unit = bytes > 10 * kGiB ? kGiB : kMiB;
  const std::uint64_t enough = ((bytes + bytes / 10) / unit + 1) * unit;
  return {
      .reason = "ClaimTooSmall",
      .cause = fmt::format("The data takes {}, and the claim lets a node cache only {}. The "
                           "rest crosses the network in every epoch.",
                           FormatBytes(bytes), FormatBytes(claim.requested_bytes)),
      .fix = "Expand the claim, which is safe while pods are running",
      .command = fmt::format("kubectl patch pvc {} -n {} -p "
                             R"('{{"spec":{{"resources":{{"requests":{{"storage":"{}"}}}}}}}}')",
                             claim.ref.name, claim.ref.name_space, kube::FormatQuantity(enough)),
      .claim_uid = claim.ref.uid};
}

Finding MountAborted(const EventView& event) {
  return Problem("MountAborted", event.message,
                 event.node.empty()
                     ? "If the pod runs on that node, delete it. A new one gets a new mount."
                     : "Delete the pod. A new one gets a new mount.");
}

std::string InspectHint(std::string_view component) {
  return fmt::format(
      "The administrator can see why with `kubectl describe pods -A -l "
      "app.kubernetes.io/name=warmset,app.kubernetes.io/component={}`.",
      component);
}

std::string CommandFor(std::string_view verb, const ClaimView& claim) {
  return fmt::format("kubectl warmset {} {} -n {}", verb, claim.ref.name, claim.ref.name_space);
}

}  // namespace warmset::kubectl
