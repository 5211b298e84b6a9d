#include "csi/controller/catalog.h"

#include "base/text.h"
#include "csi/common/driver.h"

namespace warmset::csi {
namespace {

// Keys that nobody has asked about for this long are dropped from memory.
constexpr absl::Duration kKeepSecrets = absl::Minutes(10);

absl::StatusOr<Credentials> FetchSecret(kube::Api& api, const kube::ObjectRef& secret) {
  const std::string name =
      fmt::format("Secret {} in namespace {}", Quote(secret.name), Quote(secret.name_space));
  const absl::StatusOr<kube::DataObject> read =
      kube::GetData(api, kube::DataObject::Kind::kSecret, secret.name_space, secret.name);
  if (read.status().code() == Code::kNotFound) {
    return Error(Code::kFailedPrecondition, "there is no {}", name);
  }
  RETURN_IF_ERROR(Annotate(read.status(), "cannot read the {}", name));
  absl::StatusOr<Credentials> credentials = Credentials::FromSecret(read->data);
  RETURN_IF_ERROR(Annotate(credentials.status(), "{}", name));
  return credentials;
}

}  // namespace

Catalog::Catalog(kube::Api& api, Clock& clock, kube::EventRecorder& events, Config config,
                 std::string driver_namespace)
    : api_(api),
      clock_(clock),
      events_(events),
      config_(std::move(config)),
      driver_namespace_(std::move(driver_namespace)),
      claims_(api),
      volumes_(api),
      classes_(api) {}

bool Catalog::synced() const {
  return claims_.generation() > 0 && volumes_.generation() > 0 && classes_.generation() > 0;
}

std::uint64_t Catalog::generation() const {
  return claims_.generation() + volumes_.generation() + classes_.generation();
}

std::vector<kube::Claim> Catalog::Claims() const {
  std::vector<kube::Claim> ours;
  for (auto& [key, claim] : claims_.All()) {
    const auto storage_class = classes_.Find(claim.storage_class);
    if ((storage_class && storage_class->provisioner == kDriverName) ||
        FindVolume(claim.volume_name)) {
      ours.push_back(std::move(claim));
    }
  }
  return ours;
}

std::optional<VolumeRecord> Catalog::FindVolume(const std::string& id) const {
  const MutexLock lock(mutex_);
  if (const auto volume = volumes_.Find(id)) return VolumeRecord::Of(*volume);
  const auto found = added_.find(id);
  return found == added_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<kube::Claim> Catalog::FindClaim(const kube::ObjectRef& ref) const {
  std::optional<kube::Claim> claim = claims_.Find(ref.Key());
  return claim && claim->ref == ref ? claim : std::nullopt;
}

VolumeRecord Catalog::AddVolume(const std::string& id, const VolumeRecord& record) {
  if (const auto existing = FindVolume(id)) return *existing;
  const MutexLock lock(mutex_);
  std::erase_if(added_, [&](const auto& entry) { return volumes_.Find(entry.first).has_value(); });
  return added_.try_emplace(id, record).first->second;
}

void Catalog::RemoveVolume(const std::string& id) {
  const MutexLock lock(mutex_);
  added_.erase(id);
}

absl::StatusOr<Dataset> Catalog::Judge(const kube::Claim& claim) {
  absl::StatusOr<Dataset> dataset =
      JudgeClaim(config_, driver_namespace_, claim, FindVolume(claim.volume_name));
  if (!dataset.ok()) {
    events_.Record(claim.ref, {"InvalidClaim", std::string(Message(dataset.status()))});
  }
  return dataset;
}

absl::StatusOr<Credentials> Catalog::CredentialsOf(const kube::Claim& claim,
                                                   absl::Duration most_age) {
  ASSIGN_OR_RETURN(const Dataset dataset, Judge(claim));
  if (!dataset.secret) return Credentials{};
  absl::StatusOr<Credentials> credentials = ReadSecret(*dataset.secret, most_age);
  if (!credentials.ok() && credentials.status().code() != Code::kUnavailable) {
    events_.Record(claim.ref, {"InvalidSecret", std::string(Message(credentials.status()))});
  }
  return credentials;
}

absl::StatusOr<Credentials> Catalog::ReadSecret(const kube::ObjectRef& secret,
                                                absl::Duration most_age) {
  const absl::Time now = clock_.Now();
  {
    const MutexLock lock(mutex_);
    const auto found = secrets_.find(secret.Key());
    if (found != secrets_.end() && now - found->second.at < most_age) {
      return found->second.credentials;
    }
  }
  absl::StatusOr<Credentials> credentials = FetchSecret(api_, secret);
  const MutexLock lock(mutex_);
  std::erase_if(secrets_, [&](const auto& entry) { return now - entry.second.at > kKeepSecrets; });
  secrets_[secret.Key()] = {now, credentials};
  return credentials;
}

}  // namespace warmset::csi
