#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "base/config.h"
#include "base/credentials.h"
#include "base/http.h"
#include "test/support.h"

namespace warmset::origin {

// The `minio` on PATH, on loopback, with TLS from a private CA and a region of its own. It serves
// both addressing styles; its certificate covers the bucket "hosted" as a host.
class Minio {
 public:
  static constexpr std::string_view kRegion = "test-north-1";

  // Started at the first call, which must come from the main thread, and stopped at exit.
  static Minio& Shared();

  ~Minio();
  Minio(const Minio&) = delete;
  Minio& operator=(const Minio&) = delete;

  int port() const { return port_; }
  const OriginConfig& config() const { return config_; }
  const Credentials& credentials() const { return credentials_; }

  // Makes an empty bucket, and returns its name.
  std::string NewBucket();

  // A request by the root user for "/bucket" or "/bucket/key". Throws unless it succeeds.
  HttpResponse Call(const std::string& method, const std::string& path, std::string body = "",
                    std::map<std::string, std::string> query = {});

 private:
  Minio();

  const test::TempDir folder_;
  const int port_;
  const Credentials credentials_;
  OriginConfig config_;
  std::unique_ptr<HttpClient> http_;
  pid_t process_ = 0;
  int buckets_ = 0;
};

}  // namespace warmset::origin
