#include "base/net/server/server.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <catch2/catch.hpp>
#include <functional>
#include <future>
#include <stdexcept>
#include <vector>

#include "base/files.h"
#include "base/net/certificate.h"
#include "base/net/http.h"
#include "base/net/tls.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::http {
namespace {

using Catch::Contains;
using Catch::EndsWith;
using test::Eventually;
using test::Ok;

constexpr absl::Duration kShort = absl::Milliseconds(500);
constexpr absl::Duration kNever = absl::Hours(1);

void Write(const Fd& socket, std::string_view bytes) {
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

// Returns once the server has closed the connection.
std::string ReadAll(const Fd& socket) {
  std::string all;
  std::array<char, 4096> piece{};
  for (ssize_t got = 0; (got = recv(socket.get(), piece.data(), piece.size(), 0)) > 0;) {
    all.append(piece.data(), got);
  }
  return all;
}

// A server on loopback that echoes requests.
class EchoServer {
 protected:
  void Start(const std::string& address = "127.0.0.1:0") {
    Fd listener = Ok(ListenTcpByName(address));
    const std::string bound = Ok(AddressOf(listener));
    port_ = std::stoi(bound.substr(bound.rfind(':') + 1));
    server_ = Ok(Serve(std::move(listener), options_, std::bind_front(&EchoServer::Echo, this)));
  }

  // Writes a new certificate, and returns a client that trusts only that one.
  std::unique_ptr<HttpClient> NewCertificate() {
    options_.certificate_path = directory_ / "tls.crt";
    options_.key_path = directory_ / "tls.key";
    const CertificateAuthority authority = Ok(MakeAuthority(absl::Now(), kNever));
    authority_ = authority.certificate;
    const KeyPair keys = Ok(MakeKeyPair());
    Ok(ReplaceFile(options_.key_path, keys.private_key));
    Ok(ReplaceFile(
        options_.certificate_path,
        Ok(IssueCertificate(authority, keys.public_key, "localhost", absl::Now(), kNever))));
    return MakeHttpClient({.ca_bundle = authority_});
  }

  // The status and the body, or "failed".
  std::string Post(HttpClient& client, const std::string& path, std::string body = "") const {
    const char* scheme = options_.certificate_path.empty() ? "http" : "https";
    const auto reply = client.Send({.method = "POST",
                                    .url = fmt::format("{}://localhost:{}{}", scheme, port_, path),
                                    .body = std::move(body)});
    return reply.ok() ? fmt::format("{} {}", reply->status, reply->body) : "failed";
  }

  Fd Connect() const {
    Fd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port_), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    REQUIRE(connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
            0);
    return client;
  }

  Reply Echo(const Request& request) {
    ++requests_;
    if (request.path == "/throw") throw std::runtime_error("a bug");
    if (request.path == "/slow") Clock::Real().SleepFor(2 * kShort, {});
    if (request.path == "/until-stop") Clock::Real().SleepFor(kNever, request.stop);
    return {.body = fmt::format("{} {} [{}]", request.method, request.path,
                                request.body.value_or("too large"))};
  }

  const test::TempDir directory_;
  const std::unique_ptr<HttpClient> client_ = MakeHttpClient({});
  ServerOptions options_{
      .max_kept_alive = 8, .max_body_bytes = 4, .timeout = kNever, .idle_timeout = kNever};
  std::string authority_;  // The certificate of the authority from the last NewCertificate.
  int port_ = 0;
  std::atomic<int> requests_ = 0;
  std::unique_ptr<Server> server_;
};

TEST_CASE_METHOD(EchoServer, "A handler gets the method, the path and a body within the limit") {
  Start();
  CHECK(Post(*client_, "/a?b=c", "1234") == "200 POST /a [1234]");
  CHECK(Post(*client_, "/a", "12345") == "200 POST /a [too large]");
  CHECK(Post(*client_, "/a", std::string(1 << 20, 'x')) == "200 POST /a [too large]");
  CHECK(Post(*client_, "/a") == "200 POST /a []");
}

TEST_CASE_METHOD(EchoServer, "A handler that throws fails only its own request") {
  Start();
  CHECK(Post(*client_, "/throw") == "500 ");
  CHECK(Post(*client_, "/") == "200 POST / []");
}

TEST_CASE_METHOD(EchoServer, "Headers that are too large never reach the handler") {
  Start();
  const Fd client = Connect();
  Write(client, "GET / HTTP/1.1\r\nX: " + std::string(32 << 10, 'x') + "\r\n\r\n");
  CHECK_THAT(ReadAll(client), !Contains("200 OK"));
  CHECK(requests_ == 0);
}

TEST_CASE_METHOD(EchoServer, "Connections are limited, and not kept alive when many are open") {
  options_.max_connections = 2;
  options_.max_kept_alive = 1;
  Start();
  const Fd first = Connect();
  const Fd second = Connect();
  CHECK(ReadAll(Connect()).empty());
  Write(second, "GET / HTTP/1.1\r\n\r\n");
  CHECK_THAT(ReadAll(second), Contains("Connection: close") && EndsWith("GET / []"));
  CHECK(Eventually([&] { return Post(*client_, "/") == "200 POST / []"; }));
}

TEST_CASE_METHOD(EchoServer, "A client that sends slowly is disconnected") {
  options_.timeout = kShort;
  Start();
  const Fd client = Connect();
  Write(client, GENERATE("GET /", "POST / HTTP/1.1\r\nContent-Length: 100000\r\n\r\n"));
  for (pollfd closed{client.get(), POLLIN}; poll(&closed, 1, 50) == 0;) Write(client, "x");
  CHECK(ReadAll(client).empty());
}

TEST_CASE_METHOD(EchoServer, "An idle connection is closed, but a slow handler is waited for") {
  options_.timeout = options_.idle_timeout = kShort;
  Start();
  const Fd client = Connect();
  Write(client, "GET /slow HTTP/1.1\r\n\r\n");
  CHECK_THAT(ReadAll(client), !Contains("Connection: close") && EndsWith("GET /slow []"));
}

TEST_CASE_METHOD(EchoServer, "A stopping server closes idle connections, and finishes replies") {
  const auto client = NewCertificate();
  Start();
  const Fd silent = Connect();
  auto reply = std::async(std::launch::async, [&] { return Post(*client, "/until-stop"); });
  CHECK(Eventually([&] { return requests_ == 1; }));
  server_.reset();
  CHECK(reply.get() == "200 POST /until-stop []");
  CHECK(Post(*client, "/") == "failed");
}

TEST_CASE_METHOD(EchoServer, "Each TLS connection gets the certificate that is in the files") {
  const auto first = NewCertificate();
  Start();
  CHECK(Post(*first, "/") == "200 POST / []");
  const auto second = NewCertificate();
  Ok(ReplaceFile(options_.key_path, "damaged"));
  CHECK(Post(*second, "/") == "failed");
  CHECK(Post(*NewCertificate(), "/") == "200 POST / []");
  CHECK(Post(*first, "/kept-alive") == "200 POST /kept-alive []");
}

TEST_CASE_METHOD(EchoServer, "A TLS client may be idle after its handshake, but not before") {
  NewCertificate();
  const std::string key = Ok(ReadFile(options_.key_path));
  const std::string certificate = Ok(ReadFile(options_.certificate_path));
  options_.timeout = 4 * kShort;
  Start();
  const auto idle = Ok(TlsSocket::Connect(Ok(TlsIdentity::Make(authority_, certificate, key)),
                                          fmt::format("127.0.0.1:{}", port_), kNever, {}));
  ReadAll(Connect());
  Ok(idle->Write(std::string_view("GET / HTTP/1.1\r\n\r\n"), kNever));
  std::string status(12, ' ');
  Ok(idle->Read(status, kNever));
  CHECK(status == "HTTP/1.1 200");
}

TEST_CASE_METHOD(EchoServer, "A burst of clients is served, on descriptors above 1023") {
  constexpr int kClients = 100;
  rlimit limit{};
  REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  limit.rlim_cur = limit.rlim_max;
  REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  std::vector<Fd> low(1024);
  for (Fd& fd : low) fd = Fd(open("/dev/null", O_RDONLY | O_CLOEXEC));

  options_.max_connections = kClients;
  options_.max_kept_alive = 0;
  Start();
  std::vector<Fd> clients(kClients);
  for (Fd& client : clients) client = Connect();
  for (const Fd& client : clients) Write(client, "GET / HTTP/1.1\r\n\r\n");
  for (const Fd& client : clients) CHECK_THAT(ReadAll(client), EndsWith("GET / []"));
}

TEST_CASE_METHOD(EchoServer, "A server listens at a name, or at every address of IPv4 and IPv6") {
  Start("localhost:0");
  CHECK(Post(*client_, "/") == "200 POST / []");
  Start("[::]:0");
  const Fd ipv4 = Connect();
  Write(ipv4, "GET / HTTP/1.0\r\n\r\n");
  CHECK_THAT(ReadAll(ipv4), EndsWith("GET / []"));

  CHECK_THAT(ListenTcpByName(fmt::format("[::]:{}", port_)).status().ToString(),
             Contains("cannot listen at [::]"));
  for (const char* address : {"9444", "localhost:", "localhost:http", "localhost:65536"}) {
    CHECK_THAT(test::Refusal(ListenTcpByName(address)), Contains("is not HOST:PORT"));
  }
}

}  // namespace
}  // namespace warmset::http
