#include "base/net/http.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <fmt/format.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "absl/strings/ascii.h"
#include "base/clock.h"
#include "base/fiber.h"
#include "base/net/url.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr char kHttpDateFormat[] = "%a, %d %b %Y %H:%M:%S GMT";

constexpr std::size_t kMaxIdleSessions = 256;
constexpr std::size_t kMaxHeaderBytes = 256 << 10;
constexpr long kReceiveBufferBytes = 100 << 10;  // Under the size at which malloc turns to mmap.
constexpr long kSendBufferBytes = kReceiveBufferBytes;

template <typename T, auto kFree>
struct Freer {
  void operator()(T* pointer) const { kFree(pointer); }
};
template <typename T, auto kFree>
using Handle = std::unique_ptr<T, Freer<T, kFree>>;

using TrustStore = Handle<X509_STORE, X509_STORE_free>;
using StringList = Handle<curl_slist, curl_slist_free_all>;

// nullopt means use the proxy environment variables. An empty string means use no proxy.
using Proxy = std::optional<std::string>;

absl::StatusOr<Proxy> ChooseProxy(const HttpOptions& options) {
  if (options.direct) return Proxy("");
  if (options.proxy.empty()) return Proxy();
  ASSIGN_OR_RETURN(const HttpEndpoint server, HttpEndpoint::Parse(options.proxy));
  // Without a port, libcurl would default to the SOCKS port.
  if (!server.port.empty()) return Proxy(server.ToString());
  return Proxy(server.ToString() + (server.scheme == "https" ? ":443" : ":80"));
}

absl::StatusOr<TrustStore> ParseCertificates(std::string_view pem) {
  TrustStore store(X509_STORE_new());
  const Handle<BIO, BIO_free> text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  int count = 0;
  while (const Handle<X509, X509_free> next{
      PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)}) {
    count += X509_STORE_add_cert(store.get(), next.get());
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (!at_end) return Error(Code::kInvalidArgument, "certificate {} is damaged", count + 1);
  if (count == 0) return Error(Code::kInvalidArgument, "it holds no PEM certificate");
  X509_STORE_set_flags(store.get(), X509_V_FLAG_PARTIAL_CHAIN);  // Trust intermediate CAs too.
  return store;
}

// Parsing the system's roots takes tens of milliseconds, so it is done once, when TLS is first
// used.
X509_STORE* SystemRoots() {
  static X509_STORE* const store = [] {
    X509_STORE* roots = X509_STORE_new();
    X509_STORE_set_default_paths(roots);
    return roots;
  }();
  return store;
}

CURLcode UseTrustStore(CURL* /*easy*/, void* context, void* store) {
  SSL_CTX_set1_verify_cert_store(static_cast<SSL_CTX*>(context),
                                 store != nullptr ? store : SystemRoots());
  return CURLE_OK;
}

// The kernel then gives an address up after 1 + 2 + 4 s, and libcurl tries the next. Its own
// connect timeout is for all addresses together, and leaves each later one less time.
int LimitConnectAttempts(void* /*unused*/, curl_socket_t socket, curlsocktype /*purpose*/) {
  const int retransmissions = 2;
  setsockopt(socket, IPPROTO_TCP, TCP_SYNCNT, &retransmissions, sizeof retransmissions);
  return CURL_SOCKOPT_OK;
}

bool IsLoopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == 127;
  return host == "[::1]" || IsLocalhostName(host);
}

bool IsToken(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  });
}

absl::StatusOr<StringList> MakeHeaders(const HttpRequest& request) {
  if (!IsToken(request.method) || !std::ranges::all_of(request.url, absl::ascii_isgraph)) {
    return Error(Code::kInvalidArgument,
                 "the method or the URL has a character that is not encoded");
  }
  // An empty Expect header stops a request with a body from waiting for "100 Continue".
  StringList list(curl_slist_append(nullptr, "Expect:"));
  // libcurl would otherwise add a Content-Type of its own, which no signature covers.
  if (std::ranges::none_of(request.headers, [](const auto& header) {
        return ToLower(header.first) == "content-type";
      })) {
    curl_slist_append(list.get(), "Content-Type:");
  }
  for (const auto& [name, value] : request.headers) {
    if (!IsToken(name) || std::ranges::any_of(value, absl::ascii_iscntrl)) {
      return Error(Code::kInvalidArgument, "the header {} has a character that is not allowed",
                   Quote(name));
    }
    const std::string line = value.empty() ? name + ";" : fmt::format("{}: {}", name, value);
    curl_slist_append(list.get(), line.c_str());
  }
  return list;
}

// The state of one transfer, which libcurl's callbacks update.
struct Transfer {
  const HttpRequest& request;
  HttpResponse response;
  absl::Status failure;  // Why a callback ended the transfer.
  std::size_t header_bytes = 0;
  std::uint64_t body_bytes = 0;
  std::uint64_t sent_bytes = 0;  // Bytes taken from `read_body` so far.

  absl::Status OnHeader(std::string_view line) {
    header_bytes += line.size();
    if (header_bytes > kMaxHeaderBytes) {
      return Error(Code::kUnavailable, "the reply's headers are too long");
    }
    if (line.starts_with("HTTP/")) {  // Discard any earlier 1xx reply.
      const std::string code(line.substr(std::min(line.find(' '), line.size())));
      response = {.status = static_cast<int>(std::strtol(code.c_str(), nullptr, 10))};
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string& value = response.headers[ToLower(line.substr(0, colon))];
      if (!value.empty()) value += ", ";
      value += Trim(line.substr(colon + 1));
    }
    return absl::OkStatus();
  }

  absl::Status OnBody(std::string_view piece) {
    body_bytes += piece.size();
    if (request.on_body && response.status / 100 == 2) return request.on_body(response, piece);
    if (body_bytes > request.max_body_bytes) {
      return Error(Code::kOutOfRange, "the reply is larger than the limit of {} bytes",
                   request.max_body_bytes);
    }
    response.body += piece;
    return absl::OkStatus();
  }

  template <absl::Status (Transfer::*kHandler)(std::string_view)>
  static std::size_t Callback(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    if (size > 0) transfer.failure = (transfer.*kHandler)({data, size});
    return transfer.failure.ok() ? size : CURL_WRITEFUNC_ERROR;
  }

  static std::size_t ReadBody(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    size = std::min<std::uint64_t>(size, transfer.request.body_bytes - transfer.sent_bytes);
    if (size > 0) transfer.failure = transfer.request.read_body(transfer.sent_bytes, {data, size});
    transfer.sent_bytes += size;
    return transfer.failure.ok() ? size : CURL_READFUNC_ABORT;
  }

  // libcurl resends the request if a reused connection turns out to be closed.
  static int Rewind(void* self, curl_off_t offset, int /*from_start*/) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    if (!transfer.request.may_resend && transfer.sent_bytes > 0) return CURL_SEEKFUNC_FAIL;
    transfer.sent_bytes = offset;
    return CURL_SEEKFUNC_OK;
  }
};

// Runs one transfer at a time, and keeps connections open between transfers. libcurl only says
// which sockets it needs, and PollOrYield does the waiting, so on a fiber a transfer takes no
// thread. Each session has its own multi handle, so libcurl's callbacks run on their own request's
// fiber, and may wait.
class Session {
 public:
  Session() {
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &Session::OnSocket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
  }

  absl::StatusOr<HttpResponse> Send(const HttpRequest& request, const HttpEndpoint& server,
                                    curl_slist* addresses, X509_STORE* trusted,
                                    const Proxy& proxy) {
    if (!multi_ || !easy_) return Error(Code::kUnavailable, "cannot start libcurl");
    ASSIGN_OR_RETURN(const StringList headers, MakeHeaders(request));
    Transfer transfer{request};
    curl_easy_reset(easy_.get());
    SetUpConnection(server, trusted, proxy);
    Set(CURLOPT_RESOLVE, addresses);
    SetUpRequest(transfer, headers.get());

    curl_multi_add_handle(multi_.get(), easy_.get());
    const absl::Status status = Run(transfer);
    curl_multi_remove_handle(multi_.get(), easy_.get());
    RETURN_IF_ERROR(transfer.failure);
    RETURN_IF_ERROR(Annotate(status, "request to {}{} failed", server.ToString(),
                             proxy && !proxy->empty() ? " through the proxy " + *proxy : ""));
    return std::move(transfer.response);
  }

 private:
  template <typename T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  void SetUpConnection(const HttpEndpoint& server, X509_STORE* trusted, const Proxy& proxy) {
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_QUICK_EXIT, 1L);  // Or a cancelled request would wait for its DNS lookup.
    Set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    Set(CURLOPT_TCP_KEEPALIVE, 1L);
    Set(CURLOPT_SOCKOPTFUNCTION, &LimitConnectAttempts);
    Set(CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);  // Spreads the sessions over a server's addresses.
    Set(CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    Set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (proxy) {
      Set(CURLOPT_PROXY, proxy->c_str());
      Set(CURLOPT_NOPROXY, "");
    } else if (IsLoopback(server.host)) {
      Set(CURLOPT_PROXY, "");
    }
    // Use our own trust store. By default, libcurl parses the roots again for each connection.
    Set(CURLOPT_CAINFO, static_cast<const char*>(nullptr));
    Set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    Set(CURLOPT_SSL_CTX_FUNCTION, &UseTrustStore);
    Set(CURLOPT_SSL_CTX_DATA, trusted);
  }

  void SetUpRequest(Transfer& transfer, curl_slist* headers) {
    const HttpRequest& request = transfer.request;
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_PATH_AS_IS, 1L);
    Set(CURLOPT_USERAGENT, "warmset");
    Set(CURLOPT_HTTPHEADER, headers);
    Set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    if (request.method == "HEAD") {
      Set(CURLOPT_NOBODY, 1L);
    } else if (request.read_body) {
      Set(CURLOPT_UPLOAD, 1L);
      Set(CURLOPT_UPLOAD_BUFFERSIZE, kSendBufferBytes);
      Set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body_bytes));
      Set(CURLOPT_READFUNCTION, &Transfer::ReadBody);
      Set(CURLOPT_READDATA, &transfer);
      Set(CURLOPT_SEEKFUNCTION, &Transfer::Rewind);
      Set(CURLOPT_SEEKDATA, &transfer);
    } else if (!request.body.empty() || request.method == "PUT" || request.method == "POST") {
      Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      Set(CURLOPT_POSTFIELDS, request.body.data());
    }
    Set(CURLOPT_HEADERFUNCTION, &Transfer::Callback<&Transfer::OnHeader>);
    Set(CURLOPT_HEADERDATA, &transfer);
    Set(CURLOPT_WRITEFUNCTION, &Transfer::Callback<&Transfer::OnBody>);
    Set(CURLOPT_WRITEDATA, &transfer);
    Set(CURLOPT_ERRORBUFFER, error_.data());
    error_[0] = '\0';
  }

  static int OnSocket(CURL* /*easy*/, int socket, int wanted, void* self, void* /*unused*/) {
    std::vector<pollfd>& sockets = static_cast<Session*>(self)->sockets_;
    std::erase_if(sockets, [&](const pollfd& known) { return known.fd == socket; });
    const int events =
        ((wanted & CURL_POLL_IN) != 0 ? POLLIN : 0) | ((wanted & CURL_POLL_OUT) != 0 ? POLLOUT : 0);
    if (events != 0) sockets.push_back({.fd = socket, .events = static_cast<short>(events)});
    return 0;
  }

  // Lets libcurl handle the socket that is ready, or else its timers.
  CURLMcode Advance() {
    const auto ready = std::ranges::find_if(sockets_, &pollfd::revents);
    int running = 0;
    // When a connection fails, libcurl 7.88 picks the next address, but sets no timer to try it.
    if (sockets_.empty()) {
      CURL_IGNORE_DEPRECATION(return curl_multi_socket_all(multi_.get(), &running);)
    }
    if (ready == sockets_.end())
      return curl_multi_socket_action(multi_.get(), CURL_SOCKET_TIMEOUT, 0, &running);
    const int events = std::exchange(ready->revents, 0);
    const int mask = ((events & (POLLIN | POLLHUP | POLLERR)) != 0 ? CURL_CSELECT_IN : 0) |
                     ((events & POLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
    return curl_multi_socket_action(multi_.get(), ready->fd, mask, &running);
  }

  absl::Status Run(const Transfer& transfer) {
    const HttpRequest& request = transfer.request;
    std::uint64_t transferred = 0;
    absl::Time deadline = Clock::Real().Now() + request.stall_limit;
    while (!request.stop.stop_requested()) {
      if (const CURLMcode code = Advance(); code != CURLM_OK) {
        return Error(Code::kUnavailable, "{}", curl_multi_strerror(code));
      }
      int running = 0;
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &running)) {
        return ToStatus(done->data.result);
      }
      curl_off_t sent = 0;
      curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_UPLOAD_T, &sent);
      const absl::Time now = Clock::Real().Now();
      const std::uint64_t total = sent + transfer.header_bytes + transfer.body_bytes;
      if (std::exchange(transferred, total) != total) deadline = now + request.stall_limit;
      if (now >= deadline) {
        return Error(Code::kUnavailable, "timed out: no data was transferred for {}",
                     absl::FormatDuration(request.stall_limit));
      }
      long timer_ms = 1;
      if (!sockets_.empty()) curl_multi_timeout(multi_.get(), &timer_ms);
      const auto timer = timer_ms < 0 ? absl::InfiniteDuration() : absl::Milliseconds(timer_ms);
      PollOrYield(sockets_, std::min(deadline - now, timer), request.stop);
    }
    return Error(Code::kCancelled, "it was cancelled");
  }

  absl::Status ToStatus(CURLcode code) const {
    if (code == CURLE_OK) return absl::OkStatus();
    const std::string cause =
        Printable(error_[0] != '\0' ? error_.data() : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION) {
      return Error(Code::kUnauthenticated, "its certificate is not trusted ({})", cause);
    }
    return Error(code == CURLE_URL_MALFORMAT ? Code::kInvalidArgument : Code::kUnavailable, "{}",
                 cause);
  }

  std::array<char, CURL_ERROR_SIZE> error_{};
  std::vector<pollfd> sockets_;  // Those that libcurl waits for.
  Handle<CURLM, curl_multi_cleanup> multi_{curl_multi_init()};
  Handle<CURL, curl_easy_cleanup> easy_{curl_easy_init()};
};

class CurlClient : public HttpClient {
 public:
  explicit CurlClient(const HttpOptions& options)
      : trusted_(options.ca_bundle.empty() ? TrustStore() : ParseCertificates(options.ca_bundle)),
        proxy_(ChooseProxy(options)),
        addresses_(options.resolver, Clock::Real()) {}

  absl::StatusOr<HttpResponse> Send(const HttpRequest& request) override {
    RETURN_IF_ERROR(Annotate(trusted_.status(), "bad CA bundle"));
    RETURN_IF_ERROR(Annotate(proxy_.status(), "bad proxy"));
    const absl::StatusOr<HttpEndpoint> server = HttpEndpoint::OfUrl(request.url);
    RETURN_IF_ERROR(Annotate(server.status(), "bad URL"));

    std::unique_ptr<Session> session = TakeIdle();
    if (!session) session = std::make_unique<Session>();
    absl::StatusOr<HttpResponse> response =
        session->Send(request, *server, KnownAddresses(*server).get(), trusted_->get(), *proxy_);
    // After a failure, the session has no connection worth keeping.
    const MutexLock lock(mutex_);
    if (response.ok() && idle_.size() < kMaxIdleSessions) idle_.push_back(std::move(session));
    return response;
  }

 private:
  // In the form of CURLOPT_RESOLVE. If there are none, libcurl looks the host up itself.
  StringList KnownAddresses(const HttpEndpoint& server) {
    const bool through_proxy = *proxy_ && !(*proxy_)->empty();
    if (through_proxy || server.host.starts_with('[') ||
        inet_addr(server.host.c_str()) != INADDR_NONE)
      return nullptr;
    const std::vector<std::string> addresses = addresses_.Find(server.host);
    if (addresses.empty()) return nullptr;
    const std::string default_port = server.scheme == "https" ? "443" : "80";
    const std::string entry =
        fmt::format("+{}:{}:{}", server.host, server.port.empty() ? default_port : server.port,
                    fmt::join(addresses, ","));
    return StringList(curl_slist_append(nullptr, entry.c_str()));
  }

  // The most recently used session is the most likely to have a live connection.
  std::unique_ptr<Session> TakeIdle() {
    const MutexLock lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<Session> session = std::move(idle_.back());
    idle_.pop_back();
    return session;
  }

  const absl::StatusOr<TrustStore> trusted_;  // Null for the system's roots.
  const absl::StatusOr<Proxy> proxy_;
  AddressCache addresses_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Session>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<HttpClient> MakeHttpClient(const HttpOptions& options) {
  static std::once_flag started;
  std::call_once(started, curl_global_init, CURL_GLOBAL_DEFAULT);
  return std::make_unique<CurlClient>(options);
}

absl::Status CheckCaBundle(std::string_view pem) { return ParseCertificates(pem).status(); }

std::string FormatHttpDate(absl::Time time) {
  return absl::FormatTime(kHttpDateFormat, time, absl::UTCTimeZone());
}

std::optional<absl::Time> ParseHttpDate(std::string_view text) {
  absl::Time time;
  const bool valid = absl::ParseTime(kHttpDateFormat, std::string(text), &time, nullptr);
  return valid ? std::optional(time) : std::nullopt;
}

}  // namespace warmset
