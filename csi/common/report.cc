#include "csi/common/report.h"

namespace warmset::csi {

void ClearMetrics(node::NodeReport& report) {
  for (node::VolumeReport& volume : *report.mutable_volumes()) {
    volume.clear_served_from_cache_bytes();
    volume.clear_origin_bytes();
    volume.clear_peer_bytes();
    volume.clear_origin_reads();
    volume.clear_origin_errors();
    volume.clear_uploaded_bytes();
    volume.clear_reads_by_latency();
    volume.clear_hit_nanoseconds();
    volume.clear_miss_nanoseconds();
    volume.clear_index_bytes();
  }
  for (node::DiskReport& disk : *report.mutable_disks()) disk.clear_space();
}

}  // namespace warmset::csi
