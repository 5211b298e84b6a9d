#pragma once

// Names and request checks that the controller and the node plugin share.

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

// The start of the id of an inline volume.
inline constexpr std::string_view kInlineIdPrefix = "inline-";

// The key of the CA certificate, both in the CA's Secret and in the ConfigMap that publishes it.
inline constexpr char kAuthorityCertificateKey[] = "ca.crt";

// A node's value for kube::kTopologyKey. This is the node's name or, if the name is too long for a
// label, a prefix of the name followed by a digest of the whole name.
std::string TopologySegment(std::string_view node_name);

// Takes pairs of (field name, is present). InvalidArgument names the first missing field.
absl::Status Require(std::initializer_list<std::pair<std::string_view, bool>> fields);

// Returns InvalidArgument, with the cause, if warmset does not support the capability. Every access
// mode is accepted: this check does not decide whether the volume is writable.
absl::Status CheckCapability(const spec::VolumeCapability& capability);

}  // namespace warmset::csi
