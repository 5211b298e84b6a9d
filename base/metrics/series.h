#pragma once

#include <prometheus/metric_family.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace warmset::metrics {

// The metrics of one scrape, by their names without "warmset_".
using Families = std::map<std::string, prometheus::MetricFamily>;

// Adds series that all have the same labels to `families`.
class Series {
 public:
  explicit Series(Families& families) : families_(families) {}

  Series With(std::string label, std::string value) const {
    Series narrower = *this;
    narrower.labels_.push_back({std::move(label), std::move(value)});
    return narrower;
  }

  void Gauge(const char* name, auto value, const char* help) const {
    Add(name, prometheus::MetricType::Gauge, help).gauge.value = static_cast<double>(value);
  }

  void Counter(const char* name, auto value, const char* help) const {
    Add(name, prometheus::MetricType::Counter, help).counter.value = static_cast<double>(value);
  }

  void Histogram(const char* name, prometheus::ClientMetric::Histogram value,
                 const char* help) const {
    Add(name, prometheus::MetricType::Histogram, help).histogram = std::move(value);
  }

 private:
  prometheus::ClientMetric& Add(const char* name, prometheus::MetricType type,
                                const char* help) const {
    prometheus::MetricFamily& family = families_[name];
    if (family.metric.empty()) family = {std::string("warmset_") + name, help, type};
    return family.metric.emplace_back(prometheus::ClientMetric{.label = labels_});
  }

  Families& families_;
  std::vector<prometheus::ClientMetric::Label> labels_;
};

}  // namespace warmset::metrics
