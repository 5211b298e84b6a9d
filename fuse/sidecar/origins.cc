#include "fuse/sidecar/origins.h"

#include "cache/origin/open.h"

namespace warmset::sidecar {

absl::StatusOr<Origins::Feed> Origins::Open(const std::string& volume_id, const Spec& spec) {
  const Dataset::Part& part = spec.dataset.parts[0];
  if (!part.source.name.empty()) {
    return absl::UnimplementedError("name=URL pairs are not supported by this release");
  }
  std::erase_if(open_, [](const auto& entry) { return entry.second.expired(); });
  Feed feed{.origin = open_[volume_id].lock(),
            .scope = part.scope,
            .applicant = {spec.credentials[0], spec.dataset.options.refresh.on_start}};
  if (feed.origin) {
    feed.origin->SetCredentials(spec.credentials[0]);
  } else {
    ASSIGN_OR_RETURN(feed.origin, origin::Open(part.source.url, part.origin, spec.credentials[0],
                                               Clock::Real()));
    open_[volume_id] = feed.origin;
  }
  return feed;
}

}  // namespace warmset::sidecar
