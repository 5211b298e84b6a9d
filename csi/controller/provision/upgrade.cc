#include "csi/controller/provision/upgrade.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/clock.h"
#include "csi/common/driver.h"
#include "csi/controller/provision/dataset.h"
#include "csi/kube/status_detail.h"

namespace warmset::csi {
namespace {

constexpr std::size_t kMaxRefusalsShown = 10;
constexpr int kRecreateAttempts = 30;

class SourceChecker {
 public:
  explicit SourceChecker(const Config& config) : config_(config) {}

  void Check(const std::string& user, const std::string& name_space, const std::string& text) {
    for (const NamedSource& source : ParseSources(text).value_or(std::vector<NamedSource>())) {
      const absl::Status status = FindOrigin(config_, source.url, name_space).status();
      if (!status.ok()) refusals_.insert(fmt::format("{}: {}", user, Message(status)));
    }
  }

  absl::Status Result() const {
    if (refusals_.empty()) return absl::OkStatus();
    std::vector<std::string> shown(refusals_.begin(), refusals_.end());
    shown.resize(std::min(shown.size(), kMaxRefusalsShown));
    return Error(
        Code::kFailedPrecondition,
        "the new config would cut off {} sources that are in use; keep their origins until "
        "their pods have ended and their files are sent: {}",
        refusals_.size(), fmt::join(shown, "; "));
  }

 private:
  const Config& config_;
  std::set<std::string> refusals_;
};

// Whether kubelet has mounted the pod's volumes, and its containers may still read them.
bool IsStarted(const kube::Json& pod) {
  const std::string phase = kube::TextAt(pod, "/status/phase");
  if (phase == "Succeeded" || phase == "Failed") return false;
  return phase == "Running" ||
         !kube::TextAt(pod, "/status/initContainerStatuses/0/containerID").empty();
}

// Kubelet mounts no other volume, so a pod can list any source in one and still run.
std::set<std::string> VolumesThatContainersMount(const kube::Json& pod) {
  std::set<std::string> names;
  for (const char* containers : {"/spec/initContainers", "/spec/containers"}) {
    for (const kube::Json& container : kube::At(pod, containers)) {
      for (const kube::Json& mount : kube::At(container, "/volumeMounts"))
        names.insert(kube::TextAt(mount, "/name"));
    }
  }
  return names;
}

}  // namespace

absl::Status CheckSourcesInUse(kube::Api& api, const Config& config) {
  SourceChecker checker(config);
  std::set<std::string> claims_in_use;
  const auto add_pod = [&](const kube::Json& object) {
    if (!IsStarted(object)) return;
    kube::Pod pod = kube::Pod::Parse(object);
    for (const std::string& name : pod.claims)
      claims_in_use.insert(kube::ObjectRef{pod.ref.name_space, name}.Key());
    for (kube::InlineVolume& volume : pod.inline_volumes) {
      if (volume.driver == kDriverName && VolumesThatContainersMount(object).contains(volume.name))
        checker.Check("pod " + pod.ref.Key(), pod.ref.name_space, volume.attributes["source"]);
    }
  };
  RETURN_IF_ERROR(api.List(std::string(kube::Pod::kCollection), "", add_pod).status());

  const auto add_claim = [&](const kube::Json& object) {
    kube::Claim claim = kube::Claim::Parse(object);
    if (!kube::StatusDetail::Parse(claim.status["detail"]).unsent.nodes.empty())
      claims_in_use.insert(claim.ref.Key());
  };
  RETURN_IF_ERROR(api.List(std::string(kube::Claim::kCollection), "", add_claim).status());

  const auto check_volume = [&](const kube::Json& object) {
    const std::optional<VolumeRecord> record =
        VolumeRecord::Of(kube::PersistentVolume::Parse(object));
    if (record && claims_in_use.contains(record->claim.Key()))
      checker.Check("claim " + record->claim.Key(), record->claim.name_space, record->source);
  };
  RETURN_IF_ERROR(
      api.List(std::string(kube::PersistentVolume::kCollection), "", check_volume).status());
  return checker.Result();
}

absl::Status AllowInlineVolumes(kube::Api& api) {
  const std::string path = fmt::format("/apis/storage.k8s.io/v1/csidrivers/{}", kDriverName);
  absl::StatusOr<kube::Json> driver = api.Get(path);
  if (absl::IsNotFound(driver.status())) return absl::OkStatus();
  RETURN_IF_ERROR(driver.status());
  kube::Json& modes = (*driver)["spec"]["volumeLifecycleModes"];
  if (std::find(modes.begin(), modes.end(), "Ephemeral") != modes.end()) return absl::OkStatus();
  modes.push_back("Ephemeral");
  for (const char* key :
       {"creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"})
    (*driver)["metadata"].erase(key);

  // Create it again at once, and do not leave that to Helm: without the object, no pod with a claim
  // can start. Helm stays the owner of its fields, or its later changes would conflict.
  RETURN_IF_ERROR(api.Delete(path));
  for (int attempt = 1;; ++attempt) {
    const absl::Status status = api.Apply(path, *driver, "helm");
    if (!absl::IsUnavailable(status) || attempt == kRecreateAttempts)
      return Annotate(status, "the CSIDriver is deleted, and upgrading again will create it");
    Clock::Real().SleepFor(absl::Seconds(1), {});
  }
}

}  // namespace warmset::csi
