#include "cache/origin/s3/client.h"

#include <openssl/evp.h>

#include <array>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cache/origin/s3/reply.h"
#include "cache/origin/s3/sigv4.h"

namespace warmset::origin {
namespace {

absl::StatusOr<std::string> HashOfBody(const S3Client::Call& call) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  bool hashed = hash && EVP_DigestInit(hash.get(), EVP_sha256()) == 1;
  std::vector<char> buffer(std::min<std::uint64_t>(call.body_bytes, 64 << 10));
  for (std::uint64_t at = 0; hashed && at < call.body_bytes; at += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), call.body_bytes - at));
    RETURN_IF_ERROR(call.read_body(at, piece));
    hashed = EVP_DigestUpdate(hash.get(), piece.data(), piece.size()) == 1;
  }
  std::array<unsigned char, 32> digest;
  if (!hashed || EVP_DigestFinal(hash.get(), digest.data(), nullptr) != 1) {
    return absl::InternalError("cannot hash a request");
  }
  return ToHex({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace

S3Client::S3Client(SourceUrl source, S3Service service, bool region_is_set, Credentials credentials,
                   std::unique_ptr<TemporaryCredentials> own_credentials,
                   std::unique_ptr<HttpClient> http)
    : source_(std::move(source)),
      service_(std::move(service)),
      configured_region_(region_is_set ? service_.first_region() : ""),
      root_(source_.path.empty() ? "" : source_.path + "/"),
      own_credentials_(std::move(own_credentials)),
      http_(std::move(http)),
      google_(service_.is_google()),
      signer_{std::move(credentials), service_.first_region()} {}

void S3Client::SetCredentials(const Credentials& credentials) {
  const MutexLock lock(mutex_);
  signer_.credentials = credentials;
}

std::string S3Client::Describe(std::string_view key) const {
  return Printable(SourceUrl{source_.scheme, source_.authority, FullKey(key)}.ToString());
}

absl::StatusOr<S3Client::Signer> S3Client::CurrentSigner(const std::stop_token& stop) const {
  Signer signer = [this] {
    const MutexLock lock(mutex_);
    return signer_;
  }();
  if (own_credentials_) {
    ASSIGN_OR_RETURN(signer.credentials, own_credentials_->Get(stop));
  }
  return signer;
}

void S3Client::MoveToRegion(const std::string& region) {
  const MutexLock lock(mutex_);
  if (std::exchange(signer_.region, region) == configured_region_) {
    LogWarning("the bucket {} is in region {}, not in {} as configured; using {}",
               source_.authority, region, configured_region_, region);
  }
}

absl::StatusOr<HttpResponse> S3Client::SendAs(const Signer& signer, const Call& call) {
  S3Request s3{.method = call.method,
               .server = service_.ServerIn(signer.region),
               .path = "/" + call.key,
               .query = call.query,
               .headers = call.headers,
               .body = call.body};
  if (service_.path_style()) {
    s3.path = "/" + source_.authority + (call.key.empty() ? "" : s3.path);
  } else {
    s3.server.host = source_.authority + "." + s3.server.host;
  }
  if (call.read_body) {
    // TLS protects the bytes in transit, so skip the extra pass that hashing them would take.
    ASSIGN_OR_RETURN(s3.body_hash, s3.server.scheme == "https" ? std::string("UNSIGNED-PAYLOAD")
                                                               : HashOfBody(call));
  }
  HttpRequest request = Sign(std::move(s3), signer.credentials, signer.region, absl::Now());
  // Unless the request accepts gzip, Google decompresses an object that is stored with gzip and
  // ignores the range. The header is not signed, because Google and proxies rewrite it.
  request.headers.emplace_back("accept-encoding",
                               google_ && !call.key.empty() ? "gzip" : "identity");
  request.read_body = call.read_body;
  request.body_bytes = call.body_bytes;
  request.may_resend = call.may_resend;
  request.on_body = call.on_body;
  request.stall_limit = call.stall_limit;
  request.stop = call.stop;
  return http_->Send(request);
}

void S3Client::DetectServer(const HttpResponse& reply) {
  if (IsFromCeph(reply)) ceph_ = true;
  if (IsFromGoogle(reply)) google_ = true;
  if (IsFromSeaweed(reply)) seaweed_ = true;
}

absl::StatusOr<HttpResponse> S3Client::Send(const Call& call) {
  ASSIGN_OR_RETURN(Signer signer, CurrentSigner(call.stop));
  ASSIGN_OR_RETURN(HttpResponse reply, SendAs(signer, call));
  if (const auto region = RegionOfReply(reply); region && *region != signer.region) {
    signer.region = *region;
    MoveToRegion(*region);
    ASSIGN_OR_RETURN(reply, SendAs(signer, call));
  }
  DetectServer(reply);
  if (reply.status / 100 == 2) return reply;
  if (call.method == "HEAD" && reply.status < 500 && reply.status != 429) return reply;
  if (call.method != "GET" && call.method != "HEAD") RETURN_IF_ERROR(PermanentWriteError(reply));

  absl::Status status =
      StatusOfReply(reply, {.for_object = !call.key.empty(),
                            .anonymous = signer.credentials.anonymous(),
                            .endpoint = service_.ServerIn(signer.region).ToString(),
                            .bucket = source_.authority,
                            .region = signer.region});
  if (!own_credentials_ || !(absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status))) {
    return status;
  }
  if (absl::IsUnauthenticated(status)) own_credentials_->ReportRejected(signer.credentials);
  return Annotate(status, "with the driver's own identity");
}

// Some releases of Ceph do not encode directory names, even in a reply that says it is encoded.
absl::StatusOr<HttpResponse> S3Client::SendListing(Call call) {
  const bool by_directory = call.query.contains("delimiter");
  if (!by_directory || !ceph_) {
    call.query["encoding-type"] = "url";
    absl::StatusOr<HttpResponse> reply = Send(call);
    if (!reply.ok() || !by_directory || !IsFromCeph(*reply)) return reply;
    call.query.erase("encoding-type");
  }
  return Send(call);
}

}  // namespace warmset::origin
