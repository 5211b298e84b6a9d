#include "csi/controller/nodes/health.h"

#include <fmt/format.h>

#include <algorithm>

namespace warmset::csi {
namespace {

using cluster::v1::Notice;

std::string EventReasonOf(Notice::Kind kind) {
  switch (kind) {
    case Notice::MOUNT_FAILED:
      return "MountFailed";
    case Notice::STALE_LISTING:
      return "StaleListing";
    case Notice::MOUNT_ABORTED:
      return "MountAborted";
    default:
      return "NodeNotice";  // From a newer release.
  }
}

template <typename T>
const T* Find(const google::protobuf::RepeatedPtrField<T>& reports,
              const std::string& (T::*key)() const, const std::string& value) {
  const auto found = std::ranges::find(reports, value, key);
  return found == reports.end() ? nullptr : &*found;
}

void AddVolumeEvents(const node::VolumeReport* before, const node::VolumeReport& now,
                     std::vector<kube::Event>& events) {
  if (!now.fault().empty()) {
    events.push_back({.reason = "VolumeFault",
                      .message = now.fault(),
                      .error_reason = ParseReason(now.fault_reason())});
  } else if (before != nullptr && !before->fault().empty()) {
    events.push_back({"VolumeRecovered", "the volume is served again", false});
  }
  if (now.listed() && now.skipped() > 0) {
    events.push_back(
        {"KeysSkipped", fmt::format("{} keys cannot be shown as files: {}", now.skipped(),
                                    fmt::join(now.skipped_examples(), "; "))});
  }
}

void AddDiskEvents(const node::DiskReport* before, const node::DiskReport& now,
                   std::vector<kube::Event>& events) {
  const std::string cache = now.path().empty() ? "the cache" : "the cache at " + now.path();
  if (!now.fault().empty()) {
    events.push_back({"DiskFault", cache + " is offline, so reads are slower: " + now.fault()});
  } else if (before != nullptr && !before->fault().empty()) {
    events.push_back({"DiskRecovered", cache + " is in use again", false});
  }
  if (before != nullptr && now.checksum_failures() > before->checksum_failures()) {
    events.push_back({"CacheDamaged", "damaged data in " + cache + " was fetched again"});
  }
}

void AddNodeName(const std::string& node_name, std::vector<kube::Event>& events) {
  for (kube::Event& event : events) {
    event.message = fmt::format("on {}: {}", node_name, event.message);
    event.node = node_name;
  }
}

}  // namespace

std::vector<kube::Event> HealthEvents(const std::string& node_name, const std::string& volume_id,
                                      const node::NodeReport& before,
                                      const cluster::v1::NodeUpdate& update) {
  std::vector<kube::Event> events;
  for (const Notice& notice : update.notices()) {
    if (notice.volume_id() == volume_id) {
      events.push_back({.reason = EventReasonOf(notice.kind()),
                        .message = notice.message(),
                        .error_reason = ParseReason(notice.reason())});
    }
  }
  constexpr auto kId = &node::VolumeReport::id;
  if (const node::VolumeReport* volume = Find(update.report().volumes(), kId, volume_id)) {
    AddVolumeEvents(Find(before.volumes(), kId, volume_id), *volume, events);
    for (const node::DiskReport& disk : update.report().disks()) {
      AddDiskEvents(Find(before.disks(), &node::DiskReport::path, disk.path()), disk, events);
    }
  }
  AddNodeName(node_name, events);
  return events;
}

std::vector<kube::Event> WriteEvents(const std::string& node_name,
                                     const node::VolumeReport& volume) {
  std::vector<kube::Event> events;
  if (volume.stalled_files() > 0) {
    const char* fix = volume.open() ? "warmset keeps trying; a changed Secret reaches the node "
                                      "only while a pod there uses the claim"
                                    : "to upload them, run a pod that uses the claim on that node";
    events.push_back(
        {.reason = "UnsentFiles",
         .message = fmt::format(
             "{} written files have not reached the origin, so do not remove the node; {}",
             volume.stalled_files(), fix),
         .error_reason = Reason::kUnsentFiles});
  }
  if (volume.set_aside_files() > 0) {
    events.push_back({.reason = "FileSetAside",
                      .message = fmt::format(
                          "{} files were set aside, and not stored under their own names: {}",
                          volume.set_aside_files(), fmt::join(volume.set_aside_examples(), "; ")),
                      .error_reason = Reason::kSetAside});
  }
  AddNodeName(node_name, events);
  return events;
}

}  // namespace warmset::csi
