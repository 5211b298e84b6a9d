#include "cache/volume/admission.h"

#include <openssl/evp.h>

#include <array>
#include <future>

#include "absl/time/clock.h"
#include "base/backoff.h"
#include "base/bytes.h"
#include "base/config/units.h"

namespace warmset::volume {
namespace {

constexpr absl::Duration kRefreshLimit = absl::Seconds(30);

// An endpoint that is wrong looks just like one that is down, and should be named soon. One that
// asks us to slow down is surely there.
constexpr absl::Duration kOutageTimeout = absl::Seconds(3);
constexpr absl::Duration kThrottleTimeout = absl::Seconds(20);

// One file may be gone or have a policy of its own, so a few are tried.
constexpr int kMaxFilesTried = 16;

// A volume begins to list as it is opened, and a small one may finish before its reader is heard.
constexpr absl::Duration kJustListed = absl::Seconds(3);

constexpr int kDigestRounds = 50'000;

// In the place of a proof that is void.
constexpr char kRefused[] = "refused";

bool IsDenial(const absl::Status& status) {
  return absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status);
}

// It is saved with the index, so it is salted and slow, as for a password.
absl::StatusOr<std::string> IdentityOf(const AdmissionRequest& request,
                                       const std::string& volume_id) {
  std::string secrets;
  for (const auto& [name, origin, keys, role, local] : request.parts) {
    for (const std::string* field :
         {&name, &role, &keys.access_key_id, &keys.secret_access_key, &keys.session_token,
          &keys.delegation_token, &keys.principal, &keys.keytab}) {
      AppendString(secrets, *field);
    }
  }
  std::array<unsigned char, 32> digest;
  if (PKCS5_PBKDF2_HMAC(secrets.data(), static_cast<int>(secrets.size()),
                        reinterpret_cast<const unsigned char*>(volume_id.data()),
                        static_cast<int>(volume_id.size()), kDigestRounds, EVP_sha256(),
                        digest.size(), digest.data()) != 1) {
    return absl::InternalError("cannot make a digest of the credentials");
  }
  return std::string(digest.begin(), digest.end());
}

absl::Status ReadAnyFile(origin::Origin& origin, const std::stop_token& stop) {
  int tried = 0;
  bool enough = false;
  absl::Status read;  // Stays OK if there is no byte at all, and so none to protect.
  const auto try_page = [&](const std::vector<origin::Entry>& page) {
    for (const origin::Entry& entry : page) {
      const bool has_bytes = entry.link_target.empty() && !entry.object.key.ends_with('/');
      if (!has_bytes || entry.object.size == 0) continue;
      std::array<char, 1> byte;
      read = origin.Read(entry.object, 0, byte, stop);
      if (origin::IsArchived(read)) read = absl::OkStatus();
      if (read.ok() || origin::IsTransient(read) || ++tried == kMaxFilesTried) {
        enough = true;
        return absl::CancelledError("that is enough");
      }
    }
    return absl::OkStatus();
  };
  const absl::Status listed = origin.List({.timeout = kOutageTimeout, .stop = stop}, try_page);
  return listed.ok() || enough ? read : listed;
}

absl::Status Prove(const AdmissionRequest::Part& part, const std::stop_token& stop) {
  Clock& clock = Clock::Real();
  const absl::Time began = clock.Now();
  Backoff backoff(absl::Milliseconds(50), absl::Seconds(1));
  absl::Status status;
  while (origin::IsTransient(status = ReadAnyFile(*part.origin, stop)) &&
         clock.Now() - began < (IsThrottled(status) ? kThrottleTimeout : kOutageTimeout) &&
         clock.SleepFor(backoff.Next(), stop)) {
  }
  return part.name.empty() ? status : Annotate(status, "{}", part.name);
}

// All at once, so that many sources take no longer than one.
absl::Status ProveAll(const AdmissionRequest& request, bool only_local,
                      const std::stop_token& stop) {
  std::vector<std::future<absl::Status>> proofs;
  proofs.reserve(request.parts.size());
  for (const AdmissionRequest::Part& part : request.parts) {
    if (only_local && !part.local) continue;
    proofs.push_back(std::async(std::launch::async, Prove, std::cref(part), stop));
  }
  absl::Status status;
  for (auto& proof : proofs) status.Update(proof.get());
  return status;
}

// `peers` may be null.
absl::Status Establish(const AdmissionRequest& request, const std::string& identity,
                       index::ListingSource* peers, bool& origin_is_away,
                       const std::stop_token& stop) {
  const auto vouched = [&] { return peers != nullptr && peers->Vouch(identity, stop); };
  if (!request.refresh) return ProveAll(request, /*only_local=*/vouched(), stop);
  absl::Status status = ProveAll(request, /*only_local=*/false, stop);
  origin_is_away = origin::IsTransient(status);
  return origin_is_away && vouched() ? ProveAll(request, /*only_local=*/true, stop) : status;
}

absl::Status SaveProof(index::Index& index, const std::string& identity) {
  return index.Edit([&](index::Editor& editor) {
    editor.state().proven_identity = identity;
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<std::string> Admission::Admit(const AdmissionRequest& request,
                                             const std::stop_token& stop) {
  ASSIGN_OR_RETURN(index::State state, index_.GetState());
  const bool first = state.proven_identity.empty() &&
                     (!state.listed || absl::Now() - state.listed_at < kJustListed);
  ASSIGN_OR_RETURN(const std::string identity, IdentityOf(request, options_.volume_id));
  bool origin_is_away = false;
  if (identity != state.proven_identity) {
    index::ListingSource* peers = state.proven_identity == kRefused ? nullptr : options_.peers;
    RETURN_IF_ERROR(Establish(request, identity, peers, origin_is_away, stop));
    RETURN_IF_ERROR(SaveProof(index_, identity));
  }
  if (first) {
    lister_.AwaitListing(absl::ZeroDuration(), stop).IgnoreError();
    // The first reader does not wait for a first listing that began no sooner than it did.
    if (!options_.accept_saved_listing && !origin_is_away) return "";
  }

  if (!request.refresh) return "";
  absl::Status status = lister_.Refresh(kRefreshLimit, stop);
  if (status.ok()) return "";
  if (IsDenial(status)) RETURN_IF_ERROR(SaveProof(index_, kRefused));
  if (IsDenial(status) || absl::IsNotFound(status) || absl::IsCancelled(status)) return status;
  ASSIGN_OR_RETURN(state, index_.GetState());
  if (!state.listed) return fmt::format("starting before the first listing: {}", Message(status));
  return fmt::format("starting on the listing of {}: {}", FormatUtc(state.listed_at),
                     Message(status));
}

}  // namespace warmset::volume
