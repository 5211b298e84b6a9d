#pragma once

// Chooses the server for a bucket: the configured endpoint, or else AWS or OSS by region.

#include <optional>
#include <string>
#include <string_view>

#include "base/config/config.h"
#include "base/net/http.h"
#include "base/net/url.h"

namespace warmset::origin {

// AWS's server for `service`, such as "s3" or "sts".
HttpEndpoint AwsServer(std::string_view service, std::string_view region);

// The region in AWS_REGION or AWS_DEFAULT_REGION, which a cluster sets in its pods. May be empty.
std::string RegionOfEnvironment();

// A region in which the ARN's resource can be reached: `region` if it is in the ARN's partition.
std::string RegionFor(std::string_view arn, std::string_view region);

class S3Service {
 public:
  static absl::StatusOr<S3Service> For(const SourceUrl& source, const OriginConfig& config);

  bool is_oss() const { return oss_ || HasEndpointAt(".aliyuncs.com"); }
  bool is_google() const { return HasEndpointAt(".googleapis.com"); }
  bool path_style() const { return path_style_; }

  // The region to try first. If none is configured, it is a default region that replies for any
  // bucket, at least with a redirect to the right region.
  const std::string& first_region() const { return first_region_; }

  // The host does not include the bucket's name.
  HttpEndpoint ServerIn(std::string_view region) const;

  // Returns one name for all the servers that share a bucket namespace.
  std::string Name() const;

 private:
  bool HasEndpointAt(std::string_view domain) const {
    return endpoint_ && endpoint_->host.ends_with(domain);
  }

  std::optional<HttpEndpoint> endpoint_;
  bool oss_ = false;
  bool path_style_ = false;
  std::string first_region_;
};

}  // namespace warmset::origin
