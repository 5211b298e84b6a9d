#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/config/options.h"
#include "cache/manager/open_volume.h"
#include "cache/manager/volume_workers.h"
#include "cache/volume/admission.h"
#include "proto/node.pb.h"

namespace warmset::writing {
class Writer;
}  // namespace warmset::writing

namespace warmset::manager {

// One row of the volume table. A copy keeps the volume open, and its workers running.
struct VolumeEntry {
  node::VolumeSpec spec;
  Selection prewarm;   // That of the spec's WarmOrder.
  absl::Status error;  // Why the spec could not be applied.

  // From the last spec that could be resolved.
  volume::AdmissionRequest admission;
  std::uint64_t prewarm_bytes_per_second = 0;
  std::string tier;
  bool writable = false;
  std::uint64_t scratch_bytes = 0;
  std::optional<std::uint64_t> namespace_quota_bytes;

  std::uint64_t index_bytes = 0;                       // As last measured.
  std::map<std::string, std::string> applied_options;  // Those that `volume` last got.

  // All are null if it could not be opened. The workers use the volume, so they are declared last.
  std::shared_ptr<OpenVolume> volume;
  std::shared_ptr<writing::Writer> writer;  // Null too unless the spec asks to write.
  std::shared_ptr<VolumeWorkers> workers;   // Null too while it is being closed.
};

using VolumeEntries = std::map<std::string, VolumeEntry>;  // By volume id.

}  // namespace warmset::manager
