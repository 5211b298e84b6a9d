#include "fuse/sidecar/metrics.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "base/text.h"
#include "cache/volume/read_meter.h"

namespace warmset::sidecar {
namespace {

using metrics::Families;
using metrics::Series;
using prometheus::ClientMetric;

double Seconds(std::uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

ClientMetric::Histogram Latencies(const node::VolumeReport& volume) {
  const auto& bounds = volume::ReadMeter::kBoundsNanoseconds;
  ClientMetric::Histogram histogram{
      .sample_sum = Seconds(volume.hit_nanoseconds() + volume.miss_nanoseconds())};
  for (const std::uint64_t reads : volume.reads_by_latency()) {
    const std::size_t next = histogram.bucket.size();
    histogram.sample_count += reads;
    histogram.bucket.push_back(
        {histogram.sample_count,
         next < bounds.size() ? Seconds(bounds[next]) : std::numeric_limits<double>::infinity()});
  }
  return histogram;
}

void AddTraffic(const Series& series, const node::VolumeReport& volume) {
  for (const auto& [from, bytes] :
       {std::pair("cache", volume.served_from_cache_bytes()),
        std::pair("peer", volume.peer_bytes()), std::pair("origin", volume.origin_bytes())}) {
    series.With("from", from)
        .Counter("read_bytes_total", bytes,
                 "Bytes served from the cache, or fetched from a peer or the origin.");
  }
  series.Histogram("read_duration_seconds", Latencies(volume),
                   "Latency of the reads that missed the page cache.");
  series.Counter("read_wait_seconds_total", Seconds(volume.miss_nanoseconds()),
                 "Time that reads waited for data that was not cached.");
  series.Counter("origin_reads_total", volume.origin_reads(), "Reads sent to the origin.");
  series.Counter("origin_errors_total", volume.origin_errors(), "Reads of the origin that failed.");
  series.Counter("uploaded_bytes_total", volume.uploaded_bytes(), "Bytes written to the origin.");
  series.Gauge("unsent_files", volume.unsent_files(), "Files with changes that the origin lacks.");
  series.Gauge("unsent_bytes", volume.unsent_bytes(),
               "Total size of the files with changes that the origin lacks.");
  series.Gauge("stalled_files", volume.stalled_files(), "Unsent files whose upload has failed.");
  series.Counter("set_aside_files_total", volume.set_aside_files(),
                 "Files that were stored below .warmset-recovered/ and not under their own names.");
}

void AddContents(const Series& series, const node::VolumeReport& volume) {
  series.Gauge("dataset_files", volume.files(), "Files in the claim's listing.");
  series.Gauge("dataset_bytes", volume.bytes(), "Total size of the files in the claim's listing.");
  series.Gauge("cached_bytes", volume.cached_bytes(),
               "Bytes of the claim's files that are cached on this node.");
  series.Gauge("index_bytes", volume.index_bytes(), "Size of the claim's index on this node.");
  series.Gauge("listed_timestamp_seconds", volume.listed_at_unix_seconds(),
               "When the listing was made.");
}

void AddPrewarm(const Series& series, const node::WarmReport& warm) {
  for (int state = node::WarmReport::State_MIN; state <= node::WarmReport::State_MAX; ++state) {
    series.With("state", ToLower(node::WarmReport::State_Name(state)))
        .Gauge("prewarm_state", warm.state() == state, "1 for the state of this node's copy.");
  }
  series.Gauge("prewarm_target_bytes", warm.bytes() - warm.bytes_elsewhere(),
               "Bytes that this node is to keep.");
  series.Gauge("prewarm_loaded_bytes", warm.cached_bytes(),
               "Bytes of the prewarm target that this node has cached.");
}

void AddVolume(const Series& node, const node::VolumeReport& volume) {
  // The label is not "namespace", which Prometheus sets to the sidecar's own namespace. A recreated
  // claim may be on this node together with its predecessor, and only "volume" tells them apart.
  const Series series = node.With("claim_namespace", volume.claim_namespace())
                            .With("claim", volume.claim_name())
                            .With("volume", volume.id());
  series.Gauge("volume_mounted", volume.mounted(), "1 if the volume is mounted on this node.");
  series.Gauge("volume_open", volume.open(), "0 if the volume cannot be served at all.");
  series.Gauge("volume_faulty", !volume.fault().empty(),
               "1 if the volume or its origin is failing.");
  if (volume.open()) AddTraffic(series, volume);
  if (volume.listed()) AddContents(series, volume);
  if (volume.has_warm()) AddPrewarm(series, volume.warm());
}

void AddDisk(const Series& node, const node::DiskReport& disk) {
  const Series series = node.With("tier", disk.tier()).With("path", disk.path());
  series.Gauge("disk_capacity_bytes", disk.capacity_bytes(),
               "Maximum bytes that the cache may use on the disk.");
  series.Gauge("disk_used_bytes", disk.used_bytes(), "Bytes that the cache uses on the disk.");
  const node::DiskReport::Space& space = disk.space();
  series.Gauge("disk_free_bytes", space.free_bytes(), "Free bytes on the disk's file system.");
  series.Gauge("disk_keep_free_bytes", space.keep_free_bytes(),
               "Bytes that the cache leaves free.");
  series.Gauge("disk_free_inodes", space.free_inodes(), "Free inodes on the disk's file system.");
  series.Gauge("disk_keep_free_inodes", space.keep_free_inodes(),
               "Inodes that the cache leaves free.");
  series.Gauge("disk_faulty", !disk.fault().empty(), "1 while the disk is offline or read-only.");
  series.Counter("disk_evicted_bytes_total", disk.evicted_bytes(), "Bytes evicted to free space.");
  series.Counter("disk_checksum_failures_total", disk.checksum_failures(),
                 "Reads that found cached data damaged.");
}

}  // namespace

Families ToMetrics(const node::NodeReport& report) {
  std::vector<const node::VolumeReport*> volumes;
  for (const bool mounted : {true, false}) {
    for (const node::VolumeReport& volume : report.volumes()) {
      if (volume.mounted() == mounted) volumes.push_back(&volume);
    }
  }
  volumes.resize(std::min(volumes.size(), kMaxMeteredVolumes));

  Families families;
  const Series node(families);
  node.Counter("server_restarts_total", report.server_restarts(),
               "Times that this sidecar has restarted its server.");
  node.Gauge("idle_volumes", report.idle_size(),
             "Volumes that are cached on this node but not in use.");
  node.Gauge("omitted_volumes", report.volumes_size() - std::ssize(volumes),
             "Volumes in use that have no series, since there are too many.");
  for (const node::VolumeReport* volume : volumes) AddVolume(node, *volume);
  for (const node::DiskReport& disk : report.disks()) AddDisk(node, disk);
  return families;
}

}  // namespace warmset::sidecar
