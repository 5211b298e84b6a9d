#pragma once

#include "base/status.h"
#include "csi/common/driver.h"
#include "csi/controller/catalog.h"
#include "proto/csi.pb.h"

namespace warmset::csi {

// CSI's controller service, without gRPC. A volume is only a record of its claim and source:
// making one does not call the origin, and deleting one deletes no data. Safe to call from many
// threads.
class Provisioner {
 public:
  Provisioner(kube::Api& api, Catalog& catalog) : api_(api), catalog_(catalog) {}

  // A missing Secret does not fail it, since that may come later; a source cannot.
  absl::StatusOr<spec::CreateVolumeResponse> Create(const spec::CreateVolumeRequest& request);
  absl::Status Delete(const spec::DeleteVolumeRequest& request);
  absl::StatusOr<spec::ValidateVolumeCapabilitiesResponse> Validate(
      const spec::ValidateVolumeCapabilitiesRequest& request);

 private:
  kube::Api& api_;
  Catalog& catalog_;
};

}  // namespace warmset::csi
