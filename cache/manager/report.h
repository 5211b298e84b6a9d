#pragma once

#include <optional>
#include <string>

#include "cache/manager/index_registry.h"
#include "cache/volume/inventory.h"
#include "cache/volume/volume.h"
#include "cache/write/writer.h"
#include "proto/node.pb.h"

namespace warmset::manager {

// `volume` is null if `fault` kept it from opening.
node::VolumeReport ReportVolume(const std::string& id, volume::Volume* volume,
                                const volume::CacheCounts& census, absl::Status fault);

node::VolumeReport ReportIdle(const std::string& id, const IndexRegistry::VolumeMetadata& card,
                              const std::optional<volume::CacheCounts>& census);

void AddWrites(const writing::Writer::Report& writes, node::VolumeReport& report);

node::DiskReport ReportDisk(const store::DiskReport& disk);

}  // namespace warmset::manager
