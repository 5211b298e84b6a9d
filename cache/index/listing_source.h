#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "cache/index/node.h"

namespace warmset::index {

// The other nodes that have the same volume open. Safe to call from many threads.
class ListingSource {
 public:
  enum class Which {
    kSaved,   // One that is there now, of any age.
    kFirst,   // The first one, of the node that lists for all.
    kFresh,   // One that begins after the call.
    kNewest,  // The cluster's newest, while this node's is another.
  };

  struct ListingRequest {
    Which which = Which::kSaved;
    std::optional<std::string> directory;  // As in ListOptions; for kSaved alone.
    std::uint64_t digest = 0;              // A listing with this one need not be sent.
    std::stop_token stop;
  };

  struct ListingResult {
    bool unchanged = false;
    std::uint64_t stamp = 0;
    absl::Duration age;
    Skipped skipped;
  };

  virtual ~ListingSource() = default;

  // Like Origin::List, but every directory is listed. Reason::kNoPeer: there is nobody to ask.
  virtual absl::StatusOr<ListingResult> Borrow(const ListingRequest& wish,
                                               const origin::PageSink& sink) = 0;

  // Whether one of them has this for its State::proven_identity.
  virtual bool Vouch(const std::string& identity, const std::stop_token& stop) = 0;
};

}  // namespace warmset::index
