#pragma once

// What the controller and the node plugin agree on.

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace csi::v1 {
class VolumeCapability;
}

namespace warmset::csi {

namespace spec = ::csi::v1;

inline constexpr char kDriverName[] = "csi.warmset.io";

// The key of the authority's certificate, in its Secret and in the ConfigMap that publishes it.
inline constexpr char kAuthorityCertificateKey[] = "ca.crt";

// A node's value for kube::kTopologyKey: its name, or if no label can hold that, the start of the
// name and a digest of it all.
std::string TopologySegment(std::string_view node_name);

// InvalidArgument names the first of a request's fields that is not there.
absl::Status Require(std::initializer_list<std::pair<std::string_view, bool>> fields);

// InvalidArgument says why no volume can be used that way. Every access mode is accepted, and is
// served read-only.
absl::Status CheckCapability(const spec::VolumeCapability& capability);

}  // namespace warmset::csi
