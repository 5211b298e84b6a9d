#include "fuse/sidecar/metrics.h"

#include <fmt/core.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <optional>
#include <set>

#include "base/metrics/service.h"
#include "base/net/http.h"
#include "base/net/tls.h"
#include "base/text.h"
#include "base/threads.h"
#include "test/support.h"

namespace warmset::sidecar {
namespace {

using Catch::Contains;
using test::Eventually;
using test::Ok;

node::VolumeReport& AddVolume(node::NodeReport& report, const std::string& id) {
  node::VolumeReport& volume = *report.add_volumes();
  volume.set_id(id);
  volume.set_claim_namespace("vision");
  volume.set_claim_name("images");
  return volume;
}

std::string TextOf(const node::NodeReport& report) { return metrics::ToText(ToMetrics(report)); }

// The value of the first series whose line starts with `series`.
std::optional<double> Value(const node::NodeReport& report, const std::string& series) {
  const std::string text = TextOf(report);
  for (const std::string_view line : Split(text, "\n")) {
    if (line.starts_with("warmset_" + series)) {
      return std::stod(std::string(line.substr(line.rfind(' '))));
    }
  }
  return std::nullopt;
}

std::optional<double> OfVolume(const node::NodeReport& report, std::string_view name,
                               std::string_view more_labels = "") {
  return Value(report, fmt::format(R"({}{{claim_namespace="vision",claim="images",volume="pv"{})",
                                   name, more_labels));
}

TEST_CASE("Each statistic of a volume is a series labelled with its claim") {
  node::NodeReport report;
  node::VolumeReport& volume = AddVolume(report, "pv");
  volume.set_open(true);
  volume.set_listed(true);
  volume.set_served_from_cache_bytes(1);
  volume.set_peer_bytes(2);
  volume.set_origin_bytes(3);
  volume.set_origin_reads(4);
  volume.set_origin_errors(5);
  volume.set_uploaded_bytes(6);
  volume.set_unsent_files(7);
  volume.set_unsent_bytes(8);
  volume.set_files(9);
  volume.set_bytes(10'000'000'000'001);
  volume.set_cached_bytes(11);
  volume.set_listed_at_unix_seconds(1'800'000'001);

  CHECK(OfVolume(report, "read_bytes_total", R"(,from="cache")") == 1);
  CHECK(OfVolume(report, "read_bytes_total", R"(,from="peer")") == 2);
  CHECK(OfVolume(report, "read_bytes_total", R"(,from="origin")") == 3);
  CHECK(OfVolume(report, "origin_reads_total") == 4);
  CHECK(OfVolume(report, "origin_errors_total") == 5);
  CHECK(OfVolume(report, "uploaded_bytes_total") == 6);
  CHECK(OfVolume(report, "unsent_files") == 7);
  CHECK(OfVolume(report, "unsent_bytes") == 8);
  CHECK(OfVolume(report, "dataset_files") == 9);
  CHECK(OfVolume(report, "dataset_bytes") == 10'000'000'000'001);
  CHECK(OfVolume(report, "cached_bytes") == 11);
  CHECK(OfVolume(report, "listed_timestamp_seconds") == 1'800'000'001);
  CHECK(OfVolume(report, "volume_faulty") == 0);
  CHECK(!OfVolume(report, "prewarm_state"));
}

TEST_CASE("Latency buckets are cumulative, and only misses count as waiting") {
  node::NodeReport report;
  node::VolumeReport& volume = AddVolume(report, "pv");
  volume.set_open(true);
  for (const int reads : {5, 0, 0, 0, 0, 0, 0, 2, 0, 0, 1}) volume.add_reads_by_latency(reads);
  volume.set_hit_nanoseconds(250'000'000);
  volume.set_miss_nanoseconds(12'500'000'000);

  CHECK(OfVolume(report, "read_duration_seconds_bucket") == 5);
  CHECK(OfVolume(report, "read_duration_seconds_bucket", R"(,le="0.5")") == 7);
  CHECK(OfVolume(report, "read_duration_seconds_bucket", R"(,le="10")") == 7);
  CHECK(OfVolume(report, "read_duration_seconds_bucket", R"(,le="+Inf")") == 8);
  CHECK(OfVolume(report, "read_duration_seconds_count") == 8);
  CHECK(OfVolume(report, "read_duration_seconds_sum") == 12.75);
  CHECK(OfVolume(report, "read_wait_seconds_total") == 12.5);
}

TEST_CASE("The prewarm target of a spread copy is this node's share") {
  node::NodeReport report;
  node::WarmReport& warm = *AddVolume(report, "pv").mutable_warm();
  warm.set_state(node::WarmReport::NO_ROOM);
  warm.set_bytes(100);
  warm.set_bytes_elsewhere(60);
  warm.set_cached_bytes(30);

  CHECK(OfVolume(report, "prewarm_target_bytes") == 40);
  CHECK(OfVolume(report, "prewarm_loaded_bytes") == 30);
  CHECK(OfVolume(report, "prewarm_state", R"(,state="no_room")") == 1);
  CHECK(OfVolume(report, "prewarm_state", R"(,state="listing")") == 0);
}

TEST_CASE("A volume that cannot be opened is faulty, with no error text or false zeros") {
  node::NodeReport report;
  node::VolumeReport& volume = AddVolume(report, "pv");
  volume.set_source("s3://private");
  volume.set_fault("private: AccessDenied");

  CHECK(OfVolume(report, "volume_faulty") == 1);
  CHECK(OfVolume(report, "volume_open") == 0);
  CHECK(!OfVolume(report, "dataset_bytes"));
  CHECK(!OfVolume(report, "read_duration_seconds_count"));
  CHECK_THAT(TextOf(report), !Contains("private"));
}

TEST_CASE("A disk's path is escaped in its label") {
  node::NodeReport report;
  node::DiskReport& disk = *report.add_disks();
  disk.set_tier("ssd");
  disk.set_path(R"(/mnt/"a\b)");
  disk.set_capacity_bytes(1);
  disk.set_used_bytes(2);
  disk.set_evicted_bytes(3);
  disk.set_checksum_failures(4);
  disk.set_fault("EIO");

  const std::string labels = R"({tier="ssd",path="/mnt/\"a\\b"})";
  CHECK(Value(report, "disk_capacity_bytes" + labels) == 1);
  CHECK(Value(report, "disk_used_bytes" + labels) == 2);
  CHECK(Value(report, "disk_evicted_bytes_total" + labels) == 3);
  CHECK(Value(report, "disk_checksum_failures_total" + labels) == 4);
  CHECK(Value(report, "disk_faulty" + labels) == 1);
}

TEST_CASE("Series are distinct and bounded, and mounted volumes are omitted last") {
  node::NodeReport report;
  for (std::size_t n = 0; n < kMaxMeteredVolumes + 2; ++n) AddVolume(report, std::to_string(n));
  AddVolume(report, "pv").set_mounted(true);

  CHECK(OfVolume(report, "volume_mounted") == 1);
  CHECK(Value(report, "omitted_volumes") == 3);
  for (const auto& [name, family] : ToMetrics(report)) {
    std::set<std::vector<prometheus::ClientMetric::Label>> distinct;
    for (const prometheus::ClientMetric& series : family.metric) distinct.insert(series.label);
    CHECK(distinct.size() == family.metric.size());
    CHECK(distinct.size() <= kMaxMeteredVolumes);
  }
}

class Scraper {
 protected:
  // Each test's port is in use until `occupant_` is closed.
  Fd occupant_ = Ok(ListenTcp("127.0.0.1:0"));
  const std::string address_ = Ok(AddressOf(occupant_));

  absl::StatusOr<HttpResponse> Get(const std::string& path, const std::string& header = "x") {
    return MakeHttpClient({})->Send(
        {.url = "http://" + address_ + path, .headers = {{"X", header}}});
  }

  void FreePort() {
    occupant_ = Fd();
    REQUIRE(Eventually([&] { return Get("/").ok(); }));
  }
};

TEST_CASE_METHOD(Scraper, "Metrics are served in full once the port is free") {
  node::NodeReport report;
  report.set_server_restarts(7);
  for (std::size_t n = 0; n < kMaxMeteredVolumes; ++n) {
    AddVolume(report, std::to_string(n)).set_open(true);
  }
  const metrics::Service service(address_,
                                 [&](const std::stop_token&) { return ToMetrics(report); });
  FreePort();

  const HttpResponse response = Ok(Get("/metrics"));
  CHECK(response.status == 200);
  CHECK((response.body == TextOf(report)));
  CHECK_THAT(response.body, Contains("\nwarmset_server_restarts_total 7\n"));
  CHECK(Ok(Get("/metrics?x=1")).status == 200);
  CHECK(Ok(Get("/metricsx")).status == 404);
  // The connection may be reset before the client has read the refusal.
  const auto oversized = Get("/metrics", std::string(32 << 10, 'x'));
  CHECK((!oversized.ok() || oversized->status == 431));
}

TEST_CASE_METHOD(Scraper, "Hung scrapes use a bounded number of threads, and end at shutdown") {
  std::atomic<int> hanging = 0;
  ThreadGroup callers;
  const metrics::Service service(address_, [&](const std::stop_token& stop) {
    ++hanging;
    Clock::Real().SleepFor(absl::InfiniteDuration(), stop);
    return metrics::Families();
  });
  FreePort();

  for (int n = 0; n < metrics::Service::kMaxConnections; ++n) {
    callers.Spawn([&](const std::stop_token& stop) {
      while (hanging < metrics::Service::kMaxConnections && !stop.stop_requested()) {
        Get("/metrics").IgnoreError();
      }
    });
  }
  REQUIRE(Eventually([&] { return hanging == metrics::Service::kMaxConnections; }));
  CHECK(!Get("/").ok());
}

}  // namespace
}  // namespace warmset::sidecar
