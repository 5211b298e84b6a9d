#pragma once

#include <utility>

#include "base/status.h"
#include "csi/common/driver.h"
#include "csi/controller/provision/catalog.h"
#include "proto/csi.pb.h"

namespace warmset::csi {

// CSI's controller service, without gRPC. A volume is only a record of its claim and source:
// making one does not call the origin, and deleting one deletes no data. Safe to call from many
// threads.
class Provisioner {
 public:
  // `node_labels` mark the nodes that run the driver, if not all do. They become each volume's node
  // affinity, and unlike a list of nodes they hold for those that an autoscaler has yet to add.
  Provisioner(kube::Api& api, Catalog& catalog, kube::TextMap node_labels = {})
      : api_(api), catalog_(catalog), node_labels_(std::move(node_labels)) {}

  // A missing Secret does not fail it, since that may come later; a source cannot. Nor does lack of
  // room, or the choice of node: a size is only a limit on what each node may cache.
  absl::StatusOr<spec::CreateVolumeResponse> Create(const spec::CreateVolumeRequest& request);
  absl::Status Delete(const spec::DeleteVolumeRequest& request);
  absl::StatusOr<spec::ValidateVolumeCapabilitiesResponse> Validate(
      const spec::ValidateVolumeCapabilitiesRequest& request);

  // Only agrees. csi-resizer then writes the size to the PersistentVolume, and nodes get it from
  // there.
  absl::StatusOr<spec::ControllerExpandVolumeResponse> Expand(
      const spec::ControllerExpandVolumeRequest& request) const;

  // The room on one node, or on all together if the request names none.
  spec::GetCapacityResponse Capacity(const spec::GetCapacityRequest& request) const;

 private:
  kube::Api& api_;
  Catalog& catalog_;
  const kube::TextMap node_labels_;
};

}  // namespace warmset::csi
