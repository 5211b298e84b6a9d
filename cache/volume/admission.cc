#include "cache/volume/admission.h"

#include <array>

#include "base/backoff.h"
#include "base/sha256.h"
#include "base/units.h"

namespace warmset::volume {
namespace {

constexpr absl::Duration kRefreshLimit = absl::Seconds(30);

// An endpoint that is wrong looks just like one that is down, and should be named soon. One that
// asks us to slow down is surely there.
constexpr absl::Duration kOutagePatience = absl::Seconds(3);
constexpr absl::Duration kThrottlePatience = absl::Seconds(20);

// One file may be gone or have a policy of its own, so a few are tried.
constexpr int kMostFilesTried = 3;

bool IsRefusal(const absl::Status& status) {
  return absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status) ||
         absl::IsNotFound(status) || absl::IsCancelled(status);
}

absl::Status ReadAnyFile(origin::Origin& origin, const std::stop_token& stop) {
  int tried = 0;
  absl::Status read;  // Stays OK if there is no byte at all, and so none to protect.
  const auto try_page = [&](const std::vector<origin::Entry>& page) {
    for (const origin::Entry& entry : page) {
      if (entry.object.size == 0 || entry.object.key.ends_with('/')) continue;
      std::array<char, 1> byte;
      read = origin.Read(entry.object, 0, byte, stop);
      if (absl::IsUnimplemented(read)) read = absl::OkStatus();
      if (read.ok() || origin::IsTransient(read) || ++tried == kMostFilesTried) {
        return absl::AbortedError("that is enough");
      }
    }
    return absl::OkStatus();
  };
  const absl::Status listed = origin.List({.patience = kOutagePatience, .stop = stop}, try_page);
  return listed.ok() || absl::IsAborted(listed) ? read : listed;
}

absl::Status Prove(Volume& volume, const std::string& identity, const std::stop_token& stop) {
  Clock& clock = Clock::Real();
  const absl::Time began = clock.Now();
  Backoff backoff(absl::Milliseconds(50), absl::Seconds(1));
  absl::Status status;
  while (origin::IsTransient(status = ReadAnyFile(volume.origin(), stop)) &&
         clock.Now() - began <
             (absl::IsUnavailable(status) ? kOutagePatience : kThrottlePatience) &&
         clock.SleepFor(backoff.Next(), stop)) {
  }
  RETURN_IF_ERROR(status);
  return volume.index().Edit([&](index::Editor& editor) {
    editor.state().proven_identity = identity;
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<std::string> Admit(Volume& volume, const Applicant& applicant,
                                  const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const index::State state, volume.index().GetState());
  const std::string identity = Sha256(applicant.credentials.access_key_id);
  absl::Status status;
  if (identity != state.proven_identity) status = Prove(volume, identity, stop);

  if (state.proven_identity.empty()) {
    // The first reader does not wait for the first listing, which began no sooner than it did.
    RETURN_IF_ERROR(status);
    volume.lister().AwaitListing(absl::ZeroDuration(), stop).IgnoreError();
    return "";
  }
  if (status.ok() && applicant.refresh) status = volume.lister().Refresh(kRefreshLimit, stop);
  if (status.ok()) return "";
  if (IsRefusal(status)) return status;
  if (!state.listed) return fmt::format("starting before the first listing: {}", Message(status));
  return fmt::format("starting on the listing of {}: {}", FormatUtc(state.listed_at),
                     Message(status));
}

}  // namespace warmset::volume
