#include "cli/kubectl/remedy.h"

#include <algorithm>
#include <initializer_list>

#include "base/config/names.h"
#include "base/config/units.h"
#include "csi/kube/quantity.h"

namespace warmset::kubectl {
namespace {

std::string MendKeys(const ClaimView& claim) {
  const std::string secret = claim.Option("secret");
  if (secret.empty()) {
    return "The claim names no Secret. Set warmset.io/secret to one whose keys can list and read "
           "the source, unless the origin has keys of its own, which are the administrator's.";
  }
  // Whatever is not a name may be a key that was pasted there.
  return fmt::format(
      "Put keys that can list and read the source in the Secret {}, in namespace {}. Pods and "
      "prewarms then go on by themselves.",
      IsKubernetesName(secret) ? secret : "that warmset.io/secret names", claim.ref.name_space);
}

}  // namespace

Finding Interpret(const ClaimView& claim, std::string_view words, std::string_view otherwise) {
  const auto says = [&](std::initializer_list<std::string_view> phrases) {
    return std::ranges::any_of(
        phrases, [&](std::string_view phrase) { return words.find(phrase) != words.npos; });
  };
  const auto finding = [&](std::string_view reason, std::string cure) {
    return Finding{.reason = std::string(reason),
                   .cause = std::string(words),
                   .cure = std::move(cure),
                   .claim_uid = claim.ref.uid};
  };
  if (says({"list of registered CSI drivers", "PersistentVolume's node affinity"})) {
    return finding("NoDriver",
                   "Run the pod on a node that has warmset, or have the administrator add its node "
                   "to the chart's nodes.nodeSelector and nodes.tolerations.");
  }
  if (says({"sidecar is not running", "sidecar did not take", "cache server is not running"})) {
    return finding("NoSidecar", LookAt("sidecar"));
  }
  if (says({"controller has not answered"})) {
    return finding("ControllerDown",
                   LookAt("controller") + " If it runs, let the nodes reach its port 9443.");
  }
  if (says({"is the share mounted"})) {
    return finding("OriginFault", "Mount the share on that node. warmset keeps trying.");
  }
  if (says({"there is no bucket", "there is nothing there", "there is nothing at"})) {
    return finding("MissingSource",
                   "If the source is misspelt, delete the claim and make a new one, since a source "
                   "cannot be changed. Otherwise put the data there.");
  }
  if (says({"Secret \"", "(AWS_", "access is denied", "refused the login", "DELEGATION_TOKEN"})) {
    return finding("WrongSecret", MendKeys(claim));
  }
  if (says({"no file matches"})) {
    return finding("NoMatch", fmt::format("Give globs that match, from the volume's root: {} GLOB",
                                          CommandFor("prewarm", claim)));
  }
  if (says({"cannot list ", "cannot read ", "cannot look up "})) {
    return finding("OriginFault",
                   "Mend the origin, or its entry in the chart's config. warmset keeps trying, and "
                   "meanwhile serves what is cached.");
  }
  return finding(otherwise, fmt::format("Mend that, and warmset tries again by itself. For the "
                                        "history: kubectl describe pvc {} -n {}",
                                        claim.ref.name, claim.ref.name_space));
}

Finding TooSmall(const ClaimView& claim, std::uint64_t bytes) {
  // A tenth more, for the store's own records and for growth.
  const std::uint64_t unit = bytes > 10 * kGiB ? kGiB : kMiB;
  const std::uint64_t enough = ((bytes + bytes / 10) / unit + 1) * unit;
  return {.reason = "ClaimTooSmall",
          .cause = fmt::format("The data takes {}, and the claim lets a node cache only {}. The "
                               "rest crosses the network in every epoch.",
                               FormatBytes(bytes), FormatBytes(claim.requested_bytes)),
          .cure = fmt::format("Expand it, under running pods too: kubectl patch pvc {} -n {} -p "
                              R"('{{"spec":{{"resources":{{"requests":{{"storage":"{}"}}}}}}}}')",
                              claim.ref.name, claim.ref.name_space, kube::FormatQuantity(enough)),
          .claim_uid = claim.ref.uid};
}

std::string LookAt(std::string_view component) {
  return fmt::format(
      "The administrator can see why with `kubectl describe pods -A -l "
      "app.kubernetes.io/name=warmset,app.kubernetes.io/component={}`.",
      component);
}

std::string CommandFor(std::string_view verb, const ClaimView& claim) {
  return fmt::format("kubectl warmset {} {} -n {}", verb, claim.ref.name, claim.ref.name_space);
}

}  // namespace warmset::kubectl
