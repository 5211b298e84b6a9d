#include "cache/origin/s3/service.h"

#include "cache/origin/s3/scheme.h"

namespace warmset::origin {
namespace {

// With a dot, the name would not match AWS's certificate.
bool FitsInHostName(std::string_view bucket) {
  return bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
}

}  // namespace

HttpEndpoint AwsServer(std::string_view service, std::string_view region) {
  return {"https", fmt::format("{}.{}.amazonaws.com{}", service, region,
                               region.starts_with("cn-") ? ".cn" : "")};
}

absl::StatusOr<S3Service> S3Service::For(const SourceUrl& source, const OriginConfig& config) {
  const auto& settings = config.Get<S3Settings>();
  S3Service service;
  if (!config.endpoint.empty()) {
    absl::StatusOr<HttpEndpoint> server = HttpEndpoint::Parse(config.endpoint);
    RETURN_IF_ERROR(Annotate(server.status(), "bad endpoint {}", QuoteUrl(config.endpoint)));
    service.endpoint_ = *std::move(server);
  }
  service.oss_ = source.scheme == kOssScheme;
  service.path_style_ = settings.path_style.value_or(
      !service.oss_ && (service.endpoint_ || !FitsInHostName(source.authority)));

  std::string_view region = settings.region;
  // Users write the region both with and without "oss-".
  if (service.oss_ && region.starts_with("oss-")) region.remove_prefix(4);
  if (region.empty()) region = service.oss_ ? "cn-hangzhou" : "us-east-1";
  service.first_region_ = region;
  return service;
}

HttpEndpoint S3Service::ServerIn(std::string_view region) const {
  if (endpoint_) return *endpoint_;
  if (oss_) return {"https", fmt::format("oss-{}.aliyuncs.com", region)};
  return AwsServer("s3", region);
}

std::string S3Service::Name() const {
  if (oss_) return ServerIn("cn-hangzhou").ToString();
  return ServerIn(first_region_.starts_with("cn-")       ? "cn-north-1"
                  : first_region_.starts_with("us-gov-") ? "us-gov-west-1"
                                                         : "us-east-1")
      .ToString();
}

}  // namespace warmset::origin
