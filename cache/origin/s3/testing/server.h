#pragma once

// Real S3 servers from PATH, on loopback. Each is started at the first call of its Shared(), which
// must come from the main thread, and stopped at exit.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/net/http.h"
#include "base/net/url.h"
#include "test/server_process.h"
#include "test/support.h"

namespace warmset::origin {

class S3Server {
 public:
  S3Server(const S3Server&) = delete;
  S3Server& operator=(const S3Server&) = delete;

  int port() const { return port_; }
  const OriginConfig& config() const { return config_; }
  const Credentials& credentials() const { return credentials_; }

  // Makes an empty bucket, and returns its name.
  std::string NewBucket();

  // A request by the root user for "/bucket" or "/bucket/key". Throws unless it succeeds.
  HttpResponse Call(const std::string& method, const std::string& path, std::string body = "",
                    Query query = {}, Headers headers = {});

 protected:
  S3Server();
  ~S3Server() = default;

  // Runs `command` in `directory_`, and waits until the server that `config` describes is ready.
  void Start(const std::string& command, OriginConfig config);

  const test::TempDir directory_;

 private:
  const int port_;
  const Credentials credentials_;
  OriginConfig config_;
  std::unique_ptr<HttpClient> http_;
  std::optional<test::ServerProcess> process_;
  int buckets_ = 0;
};

// Uses TLS with a private CA, and a custom region. Serves both addressing styles; its certificate
// covers the bucket "hosted" as a virtual host.
class Minio : public S3Server {
 public:
  static Minio& Shared();

 private:
  Minio();
};

class SeaweedFs : public S3Server {
 public:
  static SeaweedFs& Shared();
  ~SeaweedFs();

 private:
  SeaweedFs();

  std::vector<std::string> sockets_;  // SeaweedFS always creates these in /tmp.
};

}  // namespace warmset::origin
