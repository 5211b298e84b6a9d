// Tests of http.h and channel.h. TLS is tested with MinIO, in cache/origin.

#include "base/net/http.h"

#include <httplib.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <future>
#include <thread>

#include "base/files.h"
#include "base/net/channel.h"
#include "base/net/url.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;

class Server {
 public:
  explicit Server(const std::string& address = "127.0.0.1", int port = 0) {
    const auto echo = [](const httplib::Request& request, httplib::Response& response) {
      response.set_header("X-Port", std::to_string(request.remote_port));
      response.set_header("X-Type", "[" + request.get_header_value("content-type") + "]");
      response.set_header("X-Address", request.local_addr);
      response.set_content(fmt::format("{} {} {} {}", request.method, request.target,
                                       request.get_header_value("x-note"), request.body),
                           "text/plain");
    };
    server_.Get("/moved", [](const auto&, auto& response) {
      response.set_redirect("/", 307);
      response.body = "elsewhere";
    });
    server_.Get("/stall", [this](const auto&, auto& response) {
      response.set_chunked_content_provider("text/plain", [this](std::size_t, auto& sink) {
        sink.write("first", 5);
        test::Eventually([this] { return closing_.load(); });
        return false;
      });
    });
    server_.Get("/cut", [](const auto&, auto& response) {
      response.set_content_provider(10, "text/plain", [](std::size_t, std::size_t, auto& sink) {
        sink.write("half", 4);
        return false;
      });
    });
    server_.Get(".*", echo).Patch(".*", echo).set_keep_alive_max_count(1000).set_tcp_nodelay(true);
    server_.set_keep_alive_timeout(60);
    if (port != 0) REQUIRE(server_.bind_to_port(address, port));
    port_ = port != 0 ? port : server_.bind_to_any_port(address);
    url_ = fmt::format("http://{}:{}", address, port_);
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    test::Eventually([this] { return server_.is_running(); });
  }
  ~Server() {
    closing_ = true;
    server_.stop();
  }

  const std::string& url() const { return url_; }
  int port() const { return port_; }

 private:
  httplib::Server server_;
  int port_ = 0;
  std::string url_;
  std::atomic<bool> closing_ = false;
  std::jthread thread_;
};

struct Http {
  Server server;
  const std::string& url = server.url();
  const std::unique_ptr<HttpClient> client = MakeHttpClient({});
};

TEST_CASE("New connections share a lookup, and spread over the host's addresses") {
  const Server first;
  const Server second("127.0.0.2", first.port());
  const Server third("127.0.0.3", first.port());
  const auto lookups = std::make_shared<std::atomic<int>>();
  const auto client = MakeHttpClient({.resolver = [lookups](const std::string&) {
    ++*lookups;
    return std::vector<std::string>{"127.0.0.2", "127.0.0.3"};
  }});
  // Until the lookup ends, libcurl takes this name for 127.0.0.1.
  const HttpRequest request{.url = fmt::format("http://bucket.localhost:{}/", first.port()),
                            .headers = {{"Connection", "close"}}};
  std::map<std::string, int> requests;
  CHECK(test::Eventually([&] {
    ++requests[Ok(client->Send(request)).headers.at("x-address")];
    return requests["127.0.0.2"] >= 10 && requests["127.0.0.3"] >= 10;
  }));
  CHECK(*lookups < 10);
}

TEST_CASE("An address that does not answer is skipped") {
  const Server alive("127.0.0.3");
  // A listener whose queue is full drops every further attempt to connect.
  const Fd dead(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const Fd queued(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(alive.port()), {inet_addr("127.0.0.2")}};
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  REQUIRE((bind(dead.get(), generic, sizeof address) == 0 && listen(dead.get(), 0) == 0 &&
           connect(queued.get(), generic, sizeof address) == 0));

  const auto client = MakeHttpClient({.resolver = [](const std::string&) {
    return std::vector<std::string>{"127.0.0.2", "127.0.0.3"};
  }});
  const HttpRequest request{.url = fmt::format("http://bucket.localhost:{}/", alive.port()),
                            .headers = {{"Connection", "close"}}};
  REQUIRE(test::Eventually([&] { return client->Send(request).ok(); }));
  std::vector<std::future<int>> statuses(8);
  for (auto& status : statuses)
    status = std::async(std::launch::async, [&] { return Ok(client->Send(request)).status; });
  for (auto& status : statuses) CHECK(status.get() == 200);
}

TEST_CASE_METHOD(Http, "A request has no Content-Type unless its caller gives one") {
  HttpRequest request{.method = "PATCH", .url = url + "/p", .body = "{}"};
  CHECK(Ok(client->Send(request)).headers.at("x-type") == "[]");
  request.headers = {{"Content-Type", "a/b"}};
  CHECK(Ok(client->Send(request)).headers.at("x-type") == "[a/b]");
}

TEST_CASE_METHOD(Http, "Requests are sent verbatim, and reuse one connection") {
  const HttpResponse patch = Ok(client->Send(
      {.method = "PATCH", .url = url + "/p", .headers = {{"X-Note", "hi"}}, .body = "{}"}));
  const HttpResponse head = Ok(client->Send({.method = "HEAD", .url = url + "/"}));
  const HttpResponse get = Ok(client->Send({.url = url + "/a/..//./b%2F?q=%20"}));
  CHECK(patch.status == 200);
  CHECK(patch.body == "PATCH /p hi {}");
  CHECK(head.body.empty());
  CHECK(get.body == "GET /a/..//./b%2F?q=%20  ");
  CHECK(get.headers.at("x-port") == patch.headers.at("x-port"));
}

TEST_CASE_METHOD(Http, "A redirect is returned, and its body is not passed to on_body") {
  const HttpResponse reply = Ok(client->Send(
      {.url = url + "/moved", .on_body = [](auto&&...) { return absl::InternalError("called"); }}));
  CHECK(reply.status == 307);
  CHECK(reply.body == "elsewhere");
}

TEST_CASE_METHOD(Http, "Invalid characters in a header, a method or a URL are rejected") {
  CHECK_THAT(Refusal(client->Send({.url = url, .headers = {{"a", "hunter2\r\nb: c"}}})),
             Contains(R"(header "a")") && !Contains("hunter2"));
  CHECK_THAT(Refusal(client->Send({.url = url, .headers = {{"a: b", "c"}}})), Contains("header"));
  CHECK_THAT(Refusal(client->Send({.method = "GET /", .url = url})), Contains("method"));
  CHECK_THAT(Refusal(client->Send({.url = url + "/a b"})), Contains("not encoded"));
  CHECK_THAT(Refusal(client->Send({.url = "file:///dev/null"})), Contains("bad URL"));
  CHECK(UrlEncode("a b+/é~", "/") == "a%20b%2B/%C3%A9~");
}

TEST_CASE_METHOD(Http, "A transfer error names the server, and not the query") {
  CHECK_THAT(Refusal(client->Send({.url = url + "/cut?hunter2"}), Code::kUnavailable),
             Contains(url) && !Contains("hunter2"));
  CHECK_THAT(Refusal(client->Send({.url = url + "/stall", .stall_limit = absl::Milliseconds(50)}),
                     Code::kUnavailable),
             Contains("no data was transferred for 50ms"));
  CHECK_THAT(Refusal(client->Send({.url = url, .max_body_bytes = 3}), Code::kOutOfRange),
             Contains("limit of 3 bytes"));
  CHECK(Ok(client->Send({.url = url})).status == 200);
}

TEST_CASE_METHOD(Http, "A reply is streamed, and on_body or a stop request can abort it") {
  std::promise<std::string> first;
  std::stop_source stop;
  HttpRequest request{
      .url = url + "/stall", .stall_limit = absl::InfiniteDuration(), .stop = stop.get_token()};

  request.on_body = [](auto&&...) { return absl::AbortedError("enough"); };
  CHECK(Refusal(client->Send(request), Code::kAborted) == "enough");

  request.on_body = [&](const HttpResponse& head, std::string_view piece) {
    first.set_value(fmt::format("{} {}", head.status, piece));
    return absl::OkStatus();
  };
  auto sent = std::async(std::launch::async, [&] { return client->Send(request).status(); });
  CHECK(first.get_future().get() == "200 first");
  stop.request_stop();
  CHECK(absl::IsCancelled(sent.get()));
}

TEST_CASE_METHOD(Http, "Loopback is never reached through a proxy") {
  const Server proxy;
  setenv("http_proxy", proxy.url().c_str(), 1);
  unsetenv("no_proxy");
  unsetenv("NO_PROXY");
  const absl::StatusOr<HttpResponse> reply = client->Send({.url = url + "/p"});
  unsetenv("http_proxy");
  CHECK(Ok(reply).body == "GET /p  ");  // A proxy would be sent the whole URL.
}

// The part of protobuf's message interface that a Channel uses.
struct FakeMessage {
  std::string text;
  std::string SerializeAsString() const { return text; }
  bool ParseFromString(const std::string& bytes) {
    text = bytes;
    return true;
  }
};

TEST_CASE("A channel carries messages and descriptors until one end shuts down") {
  const test::TempDir directory;
  const Fd listener = Ok(Listen(directory / "socket"));
  const Channel near = Ok(Channel::Connect(directory / "socket"));
  const Channel far = Accept(listener, {}).value();
  CHECK(Ok(far.PeerUser()) == geteuid());
  CHECK(absl::IsDeadlineExceeded(far.Receive<FakeMessage>(absl::Milliseconds(1)).status()));

  const FakeMessage large{test::RandomBytes(3 << 20, 1)};  // More than a socket holds.
  const Fd file = Ok(OpenFile(directory / "file", O_CREAT | O_WRONLY));
  auto sent =
      std::async(std::launch::async, [&] { return near.Send(large, std::array{file.get()}); });
  std::vector<Fd> fds;
  CHECK((Ok(far.Receive<FakeMessage>(absl::Minutes(1), &fds)).text == large.text));
  Ok(sent.get());
  REQUIRE(fds.size() == 1);
  Ok(WriteAll(fds[0].get(), "through the copy"));
  CHECK(Ok(ReadFile(directory / "file")) == "through the copy");

  CHECK_FALSE(far.Closed());
  near.Shutdown();
  CHECK(far.Closed());
  CHECK(absl::IsUnavailable(far.Receive<FakeMessage>().status()));
}

}  // namespace
}  // namespace warmset
