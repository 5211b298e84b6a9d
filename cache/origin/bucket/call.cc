#include "cache/origin/bucket/call.h"

#include <memory>
#include <vector>

namespace warmset::origin {

HttpRequest Call::Complete(HttpRequest request) const {
  request.read_body = read_body;
  request.body_bytes = body_bytes;
  request.may_resend = may_resend;
  request.on_body = on_body;
  request.stall_limit = stall_limit;
  request.stop = stop;
  return request;
}

absl::StatusOr<std::string> Call::DigestOfBody(const EVP_MD* algorithm) const {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  bool hashed = hash && EVP_DigestInit(hash.get(), algorithm) == 1 &&
                EVP_DigestUpdate(hash.get(), body.data(), body.size()) == 1;
  std::vector<char> buffer(std::min<std::uint64_t>(body_bytes, 64 << 10));
  for (std::uint64_t at = 0; hashed && at < body_bytes; at += buffer.size()) {
    if (stop.stop_requested()) return absl::CancelledError("it was cancelled");
    const auto piece = std::span(buffer).first(std::min(buffer.size(), body_bytes - at));
    RETURN_IF_ERROR((peek_body ? peek_body : read_body)(at, piece));
    hashed = EVP_DigestUpdate(hash.get(), piece.data(), piece.size()) == 1;
  }
  std::string digest(EVP_MD_size(algorithm), '\0');
  if (!hashed ||
      EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) != 1) {
    return absl::InternalError("cannot hash a request");
  }
  return digest;
}

Call WithBody(Call call, const Upload& upload, std::uint64_t offset, std::uint64_t size) {
  call.body_bytes = size;
  call.read_body = [&upload, offset](std::uint64_t at, std::span<char> piece) {
    return ReadStaged(upload, offset + at, piece);
  };
  call.peek_body = [&upload, offset](std::uint64_t at, std::span<char> piece) {
    return PeekStaged(upload, offset + at, piece);
  };
  call.stall_limit = absl::Minutes(1);  // The reply comes only once the bytes are durable.
  return call;
}

}  // namespace warmset::origin
