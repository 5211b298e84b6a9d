#pragma once

// The client and server sides of the peer requests for listings and credential checks.

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "cache/index/index.h"
#include "cache/index/lister.h"
#include "cache/index/listing_source.h"
#include "cache/peer/link.h"

namespace warmset::peer {

namespace v1 {
class CredentialCheck;
class ListingRequest;
}  // namespace v1

// The client side.
//   Reason::kPeerRefused: the peer was reached, but refused the request.
absl::StatusOr<index::ListingSource::ListingResult> RequestListing(
    const Link& link, const std::string& token, const index::ListingSource::ListingRequest& options,
    const origin::PageSink& sink);
absl::Status RequestCredentialCheck(const Link& link, const std::string& token,
                                    const std::string& identity, const std::stop_token& stop);

// The server side. On success these reply on `channel`. On failure the caller must call
// SendRefusal. `may_wait` returns whether the peer is allowed to wait for this node's listing, and
// is polled during the wait.
absl::Status SendListing(index::Index& index, index::Lister& lister,
                         const v1::ListingRequest& request, const std::function<bool()>& may_wait,
                         FrameChannel& channel);
absl::Status ServeCredentialCheck(index::Index& index, const v1::CredentialCheck& request,
                                  FrameChannel& channel);
void SendRefusal(const absl::Status& cause, FrameChannel& channel);

}  // namespace warmset::peer
