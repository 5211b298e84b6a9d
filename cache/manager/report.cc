#include "cache/manager/report.h"

#include <algorithm>

#include "base/text.h"

namespace warmset::manager {

node::VolumeReport ReportOpen(const ReportedVolume& volume, const volume::CacheCounts& counts,
                              absl::Status fault) {
  const absl::StatusOr<index::State> saved = volume.index.GetState();
  const index::State state = saved.value_or(index::State());
  const index::Lister::Health lister = volume.lister.health();
  const fetch::Fetcher::Counters& fetched = volume.fetcher.counters();
  fault.Update(saved.status());
  fault.Update(volume.fetcher.Fault());
  fault.Update(lister.error);

  node::VolumeReport report;
  report.set_open(true);
  report.set_source(Printable(FormatSources(volume.sources)));
  report.set_listed(state.listed);
  report.set_listing(lister.listing);
  report.set_listed_at_unix_seconds(absl::ToUnixSeconds(state.listed_at));
  report.set_files(state.files);
  report.set_bytes(state.bytes);
  // The counts may be of the previous listing.
  report.set_cached_files(std::min(counts.cached_files, state.files));
  report.set_cached_bytes(std::min(counts.cached_bytes, state.bytes));
  report.set_index_bytes(volume.index.FileBytes());
  report.set_skipped(state.skipped.count);
  for (const std::string& example : state.skipped.examples) report.add_skipped_examples(example);
  report.set_served_from_cache_bytes(volume.hit_bytes);
  report.set_origin_bytes(fetched.bytes);
  report.set_peer_bytes(fetched.peer_bytes);
  report.set_origin_reads(fetched.reads);
  report.set_origin_errors(fetched.errors);
  for (const auto& reads : volume.meter.buckets()) report.add_reads_by_latency(reads);
  report.set_hit_nanoseconds(volume.meter.hit_nanoseconds());
  report.set_miss_nanoseconds(volume.meter.miss_nanoseconds());
  SetFault(fault, report);
  return report;
}

void AddUnsent(const writing::UnsentFiles& unsent, node::VolumeReport& report) {
  report.set_unsent_files(unsent.files);
  report.set_unsent_bytes(unsent.bytes);
  report.set_stalled_files(unsent.stalled);
  if (unsent.files > 0) report.set_unsent_since_unix_seconds(absl::ToUnixSeconds(unsent.since));
}

void AddWrites(const writing::Writer::Report& writes, node::VolumeReport& report) {
  AddUnsent(writes.unsent, report);
  report.set_set_aside_files(writes.set_aside.files);
  for (const std::string& example : writes.set_aside.latest)
    report.add_set_aside_examples(Printable(example));
  report.set_write_race(writes.has_write_race);
  report.set_uploaded_bytes(writes.uploaded_bytes);
  if (report.fault().empty()) SetFault(writes.upload_error, report);
}

node::VolumeReport ReportIdle(const std::string& id, const VolumeMetadata& metadata,
                              const std::optional<volume::CacheCounts>& counts) {
  node::VolumeReport report;
  report.set_id(id);
  if (!counts) return report;
  report.set_dataset_id(metadata.dataset_id);
  report.set_listed(true);
  report.set_listed_at_unix_seconds(metadata.listed_at_unix_seconds);
  report.set_files(counts->files);
  report.set_bytes(counts->bytes);
  report.set_cached_files(counts->cached_files);
  report.set_cached_bytes(counts->cached_bytes);
  return report;
}

void SetFault(const absl::Status& fault, node::VolumeReport& report) {
  report.set_fault(Printable(Message(fault)));
  report.set_fault_reason(ReasonName(ReasonOf(fault, Reason::kVolumeFault)));
}

void SetCause(const absl::Status& cause, node::WarmReport& report) {
  report.set_cause(Printable(Message(cause)));
  report.set_reason(ReasonName(ReasonOf(cause, Reason::kPrewarmFailed)));
}

node::DiskReport ReportDisk(const store::DiskReport& disk) {
  node::DiskReport report;
  report.set_path(Printable(disk.path));
  report.set_tier(Printable(disk.tier));
  report.set_capacity_bytes(disk.capacity_bytes);
  report.set_used_bytes(disk.used_bytes);
  report.set_fault(Printable(disk.fault));
  report.set_checksum_failures(disk.checksum_failures);
  report.set_evicted_bytes(disk.evicted_bytes);
  report.set_only_when_named(disk.only_when_named);
  node::DiskReport::Space& space = *report.mutable_space();
  space.set_free_bytes(disk.free_bytes);
  space.set_keep_free_bytes(disk.keep_free_bytes);
  space.set_free_inodes(disk.free_inodes);
  space.set_keep_free_inodes(disk.keep_free_inodes);
  return report;
}

}  // namespace warmset::manager
