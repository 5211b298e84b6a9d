#include "csi/kube/lease.h"

#include <nlohmann/json.hpp>

#include "base/log.h"

namespace warmset::kube {
namespace {

constexpr std::string_view kGroup = "/apis/coordination.k8s.io/v1";
constexpr char kAddressAnnotation[] = "warmset.io/leader-address";
constexpr int kTriesPerDuration = 6;

std::string MicroTime() {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone());
}

}  // namespace

bool Lease::held() const {
  const MutexLock lock(mutex_);
  return clock_.Now() < held_until_;
}

void Lease::HoldUntil(absl::Time time) {
  const MutexLock lock(mutex_);
  held_until_ = time;
  leader_address_.clear();
}

std::string Lease::LeaderAddress() const {
  const MutexLock lock(mutex_);
  return clock_.Now() < follow_until_ ? leader_address_ : "";
}

void Lease::Follow(std::string address, absl::Time until) {
  const MutexLock lock(mutex_);
  held_until_ = absl::InfinitePast();
  leader_address_ = std::move(address);
  follow_until_ = until;
}

void Lease::Run(const std::stop_token& stop) {
  bool was_leader = false;
  do {
    // Aborted means that another replica won the race.
    if (const absl::Status status = TryAcquireOrRenew();
        !status.ok() && status.code() != Code::kAborted) {
      LogWarning("cannot acquire or renew the lease: {}", Message(status));
    }
    if (held() != was_leader)
      LogInfo("this replica {}", (was_leader = !was_leader) ? "leads" : "no longer leads");
  } while (clock_.SleepFor(options_.duration / kTriesPerDuration, stop));
  if (const absl::Status status = Release(); !status.ok()) {
    LogWarning("cannot give up the lease: {}", Message(status));
  }
}

absl::Status Lease::TryAcquireOrRenew() {
  const absl::Time started = clock_.Now();
  const std::string path = PathOf(kGroup, options_.name_space, "leases", options_.name);
  absl::StatusOr<Json> read = api_.Get(path);
  if (read.status().code() == Code::kNotFound) {
    read = api_.Create(PathOf(kGroup, options_.name_space, "leases"),
                       {{"metadata", {{"name", options_.name}}}});
  }
  RETURN_IF_ERROR(read.status());

  const std::string version = TextAt(*read, "/metadata/resourceVersion");
  if (std::exchange(seen_version_, version) != version) seen_at_ = clock_.Now();
  const std::string holder = TextAt(*read, "/spec/holderIdentity");
  const Json& seconds = At(*read, "/spec/leaseDurationSeconds");
  if (!holder.empty() && holder != options_.identity && seconds.is_number_integer() &&
      clock_.Now() < seen_at_ + absl::Seconds(seconds.get<int>())) {
    Follow(TextMapAt(*read, "/metadata/annotations")[kAddressAnnotation],
           seen_at_ + absl::Seconds(seconds.get<int>()));
    return absl::OkStatus();
  }

  Json spec = {{"holderIdentity", options_.identity},
               {"leaseDurationSeconds",
                absl::ToInt64Seconds(absl::Ceil(options_.duration, absl::Seconds(1)))},
               {"renewTime", MicroTime()}};
  if (holder != options_.identity) spec["acquireTime"] = spec["renewTime"];
  const Json metadata = {{"resourceVersion", version},
                         {"annotations", {{kAddressAnnotation, options_.address}}}};
  ASSIGN_OR_RETURN(const Json written, api_.Patch(path, {{"metadata", metadata}, {"spec", spec}}));
  seen_version_ = TextAt(written, "/metadata/resourceVersion");
  // A leader that cannot renew stops leading well before another replica may take the lease.
  HoldUntil(started + options_.duration * 2 / 3);
  return absl::OkStatus();
}

absl::Status Lease::Release() {
  if (!held()) return absl::OkStatus();
  HoldUntil(absl::InfinitePast());
  return api_
      .Patch(PathOf(kGroup, options_.name_space, "leases", options_.name),
             {{"metadata", {{"resourceVersion", seen_version_}}},
              {"spec", {{"holderIdentity", nullptr}}}})
      .status();
}

}  // namespace warmset::kube
