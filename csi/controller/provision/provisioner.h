#pragma once

#include <utility>

#include "base/status.h"
#include "csi/common/driver.h"
#include "csi/controller/provision/catalog.h"
#include "proto/csi.pb.h"

namespace warmset::csi {

// CSI's controller service, without gRPC. A volume is only a record of its claim and source:
// creating one does not call the origin, and deleting one deletes no data. Thread-safe.
class Provisioner {
 public:
  // `node_labels` select the nodes that run the driver, if not all nodes do. The labels become each
  // volume's node affinity. Unlike a list of nodes, they also match nodes that an autoscaler adds
  // later.
  Provisioner(kube::Api& api, Catalog& catalog, kube::TextMap node_labels = {})
      : api_(api), catalog_(catalog), node_labels_(std::move(node_labels)) {}

  // Requires a valid source, which cannot be changed later. A missing Secret is not an error,
  // because it may be created later. Lack of room and the selected node do not matter either: a
  // volume's size only limits what each node may cache.
  absl::StatusOr<spec::CreateVolumeResponse> Create(const spec::CreateVolumeRequest& request);
  // Writes the claim's PersistentVolume as csi-provisioner would. That program needs a node that
  // runs the driver, which a pool that has scaled to zero gets only once the claim is bound.
  absl::Status CreateWithoutNode(const kube::ObjectRef& claim);

  absl::Status Delete(const spec::DeleteVolumeRequest& request);
  absl::StatusOr<spec::ValidateVolumeCapabilitiesResponse> Validate(
      const spec::ValidateVolumeCapabilitiesRequest& request);

  // Only validates the new size. csi-resizer then writes the size to the PersistentVolume, and
  // nodes get it from there.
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
