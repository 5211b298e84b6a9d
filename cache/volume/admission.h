#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/config/credentials.h"
#include "cache/index/index.h"
#include "cache/index/lister.h"
#include "cache/index/listing_source.h"
#include "cache/origin/origin.h"

namespace warmset::volume {

// What a reader that is about to start wants to read, and with which credentials.
struct AdmissionRequest {
  // One of the volume's sources.
  struct Part {
    std::string name;  // Empty if it is the whole volume.
    std::shared_ptr<origin::Origin> origin;
    Credentials credentials;  // Those that `origin` is using.
    std::string role;         // Whatever else decides as whom it reads.
    bool local = false;       // It is mounted on the node, so no other node can check it for us.
  };

  std::vector<Part> parts;
  bool refresh = true;  // The reader must see every change that was made before now.
};

// Decides whether a reader may start on one volume. Safe to call from many threads.
//
// Cached bytes may be another claim's, so new credentials must first be proved: they must list
// every source and read a byte of it. A refusal by an origin always stands, and voids an earlier
// proof. Another node's proof will do, unless the reader wants a refresh and the origin answers.
class Admission {
 public:
  struct Options {
    std::string volume_id;
    index::ListingSource* peers = nullptr;  // Asked for their proofs. May be null.
    bool accept_saved_listing = false;      // As the lister was told.
  };

  Admission(index::Index& index, index::Lister& lister, Options options)
      : index_(index), lister_(lister), options_(std::move(options)) {}

  // Decides within a minute, and refreshes the listing if the request asks for that. An origin that
  // is slow or down stops nobody whose credentials are proved: the result is then a warning, and
  // otherwise empty.
  absl::StatusOr<std::string> Admit(const AdmissionRequest& request, const std::stop_token& stop);

 private:
  index::Index& index_;
  index::Lister& lister_;
  const Options options_;
};

}  // namespace warmset::volume
