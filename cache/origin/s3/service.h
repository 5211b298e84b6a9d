#pragma once

// Where a bucket is reached: at the configured endpoint, or else at AWS or OSS by its region.

#include <optional>
#include <string>
#include <string_view>

#include "base/config/config.h"
#include "base/net/http.h"

namespace warmset::origin {

// AWS's server for `service`, such as "s3" or "sts".
HttpEndpoint AwsServer(std::string_view service, std::string_view region);

class S3Service {
 public:
  static absl::StatusOr<S3Service> For(const SourceUrl& source, const OriginConfig& config);

  bool is_oss() const { return oss_; }
  bool is_google() const { return endpoint_ && endpoint_->host.ends_with(".googleapis.com"); }
  bool path_style() const { return path_style_; }

  // Where to ask first. With no region set, it is one that answers for any bucket, if only to name
  // the right one.
  const std::string& first_region() const { return first_region_; }

  // Without the bucket's name.
  HttpEndpoint ServerIn(std::string_view region) const;

  // One name for all the servers that share their buckets' names.
  std::string Name() const;

 private:
  std::optional<HttpEndpoint> endpoint_;
  bool oss_ = false;
  bool path_style_ = false;
  std::string first_region_;
};

}  // namespace warmset::origin
