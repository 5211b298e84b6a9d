#include "csi/common/driver.h"

#include "base/sha256.h"
#include "base/text.h"
#include "proto/csi.pb.h"

namespace warmset::csi {

std::string TopologySegment(std::string_view node_name) {
  constexpr std::size_t kLongestLabel = 63;
  if (node_name.size() <= kLongestLabel) return std::string(node_name);
  // A node name cannot contain an underscore, so this never equals another node's plain name.
  const std::string digest = "_" + ToHex(Sha256(node_name).substr(0, 8));
  return std::string(node_name.substr(0, kLongestLabel - digest.size())) + digest;
}

absl::Status Require(std::initializer_list<std::pair<std::string_view, bool>> fields) {
  for (const auto& [name, present] : fields) {
    if (!present) return Error(Code::kInvalidArgument, "the request has no {}", name);
  }
  return absl::OkStatus();
}

absl::Status CheckCapability(const spec::VolumeCapability& capability) {
  if (capability.has_block()) {
    return Error(Code::kInvalidArgument,
                 "a dataset is not a block device: remove volumeMode: Block");
  }
  RETURN_IF_ERROR(Require({{"volume capability", capability.has_mount()},
                           {"access mode", capability.access_mode().mode() != 0}}));
  for (const std::string& flag : capability.mount().mount_flags()) {
    if (flag == "ro" || flag == "nosuid" || flag == "nodev") continue;
    // Leave out the option's value, which may be a secret.
    return Error(Code::kInvalidArgument, "the mount option {} is not supported",
                 Quote(flag.substr(0, flag.find('='))));
  }
  return absl::OkStatus();
}

}  // namespace warmset::csi
