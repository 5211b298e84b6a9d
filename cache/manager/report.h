#pragma once

// Encodes what the cache knows as the messages of a node::NodeReport.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/config/options.h"
#include "cache/fetch/fetcher.h"
#include "cache/index/index.h"
#include "cache/index/lister.h"
#include "cache/manager/volume_metadata.h"
#include "cache/volume/inventory.h"
#include "cache/volume/read_meter.h"
#include "cache/write/writer.h"
#include "proto/node.pb.h"

namespace warmset::manager {

// Where the figures of an open volume come from.
struct ReportedVolume {
  const std::vector<NamedSource>& sources;
  index::Index& index;
  const index::Lister& lister;
  const fetch::Fetcher& fetcher;
  const volume::ReadMeter& meter;
  std::uint64_t hit_bytes = 0;
};

// `fault` is reported ahead of any fault of the index or the origin. The id is left unset.
node::VolumeReport ReportOpen(const ReportedVolume& volume, const volume::CacheCounts& counts,
                              absl::Status fault);

// `counts` is nothing if the cache has not been counted.
node::VolumeReport ReportIdle(const std::string& id, const VolumeMetadata& metadata,
                              const std::optional<volume::CacheCounts>& counts);

void AddUnsent(const writing::UnsentFiles& unsent, node::VolumeReport& report);
void AddWrites(const writing::Writer::Report& writes, node::VolumeReport& report);

// Each sets a message and its reason, or clears both for OK.
void SetFault(const absl::Status& fault, node::VolumeReport& report);
void SetCause(const absl::Status& cause, node::WarmReport& report);

node::DiskReport ReportDisk(const store::DiskReport& disk);

}  // namespace warmset::manager
