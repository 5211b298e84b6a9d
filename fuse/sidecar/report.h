#pragma once

#include <string>

#include "cache/volume/prewarm.h"
#include "cache/volume/volume.h"
#include "proto/node.pb.h"

namespace warmset::sidecar {

// `volume` is null if `fault` kept it from opening.
node::VolumeReport ReportVolume(const std::string& id, volume::Volume* volume,
                                const volume::Census& census, absl::Status fault);

node::DiskReport ReportDisk(const store::DiskReport& disk);

}  // namespace warmset::sidecar
