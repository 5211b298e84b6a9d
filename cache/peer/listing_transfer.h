#pragma once

// Both ends of the calls that are about a volume's index.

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
class Borrow;
class Vouch;
}  // namespace v1

// Reason::kPeerRefused: the node was reached, and would not.
absl::StatusOr<index::ListingSource::ListingResult> RequestListing(
    const Link& lender, const std::string& pass, const index::ListingSource::ListingRequest& wish,
    const origin::PageSink& sink);
absl::Status AskToVouch(const Link& lender, const std::string& pass, const std::string& identity,
                        const std::stop_token& stop);

// These answer on `wire`, unless they fail; then it is for the caller to Refuse. `may_wait` says
// whether the other node may be kept waiting for a listing, and is asked again and again.
absl::Status SendListing(index::Index& index, index::Lister& lister, const v1::Borrow& request,
                         const std::function<bool()>& may_wait, FrameChannel& wire);
absl::Status AnswerVouch(index::Index& index, const v1::Vouch& request, FrameChannel& wire);
void Refuse(const absl::Status& cause, FrameChannel& wire);

}  // namespace warmset::peer
