#include "cache/origin/testing/minio.h"

#include <arpa/inet.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "cache/origin/sigv4.h"
#include "test/certificate.h"

namespace warmset::origin {
namespace {

using test::Ok;

int FreePort() {
  const Fd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    Ok(ErrnoError("find a free port"));
  }
  return ntohs(address.sin_port);
}

pid_t Spawn(const std::string& command) {
  const std::array<const char*, 4> arguments = {"sh", "-c", command.c_str(), nullptr};
  pid_t process = 0;
  errno =
      posix_spawnp(&process, "sh", nullptr, nullptr, const_cast<char**>(arguments.data()), environ);
  if (errno != 0) Ok(ErrnoError("start a shell"));
  return process;
}

}  // namespace

Minio& Minio::Shared() {
  static Minio minio;
  return minio;
}

Minio::Minio() : port_(FreePort()), credentials_{"tester", ToHex(test::RandomBytes(16, getpid()))} {
  config_ = {.endpoint = fmt::format("https://127.0.0.1:{}", port_),
             .region = std::string(kRegion),
             .ca_bundle = test::MakeTlsFiles(folder_.path())};
  http_ = MakeHttpClient({.ca_bundle = config_.ca_bundle});
  process_ = Spawn(fmt::format(
      "cd '{}' && MINIO_ROOT_USER={} MINIO_ROOT_PASSWORD={} MINIO_SITE_REGION={} "
      "MINIO_DOMAIN=localhost MINIO_BROWSER=off MINIO_UPDATE=off exec setpriv --pdeathsig KILL "
      "minio server --quiet --address 127.0.0.1:{} --certs-dir . ./data >minio.log 2>&1",
      folder_.path(), credentials_.access_key_id, credentials_.secret_access_key, kRegion, port_));

  bool ready = false;
  test::Eventually([&] {
    const auto reply =
        http_->Send(Sign({.server = Ok(HttpServer::Parse(config_.endpoint)), .path = "/"},
                         credentials_, kRegion, absl::Now()));
    ready = reply.ok() && reply->status == 200;
    return ready || waitpid(process_, nullptr, WNOHANG) != 0;
  });
  if (!ready)
    throw std::runtime_error("MinIO did not start: " + Ok(ReadFile(folder_ / "minio.log")));
}

Minio::~Minio() {
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

std::string Minio::NewBucket() {
  std::string name = fmt::format("bucket-{}", ++buckets_);
  Call("PUT", "/" + name);
  return name;
}

HttpResponse Minio::Call(const std::string& method, const std::string& path, std::string body,
                         std::map<std::string, std::string> query) {
  HttpResponse reply = Ok(http_->Send(Sign({.method = method,
                                            .server = Ok(HttpServer::Parse(config_.endpoint)),
                                            .path = path,
                                            .query = std::move(query),
                                            .body = std::move(body)},
                                           credentials_, kRegion, absl::Now())));
  if (reply.status / 100 != 2) throw std::runtime_error(method + " " + path + ": " + reply.body);
  return reply;
}

}  // namespace warmset::origin
