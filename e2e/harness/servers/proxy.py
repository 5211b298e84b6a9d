"""An HTTP proxy in front of MinIO, which counts the origin's traffic and injects faults.

    proxy.hook = lambda request: s3_error(503, "SlowDown")
    proxy.hook = lambda request: request.forward().cut(100) if request.kind == "list" else None
    proxy.hook = None

The proxy runs in this process, and Python holds its interpreter lock through a page fault. So
access a mapping of an uncached file only from a subprocess. Here, the fault would deadlock.
"""

import contextlib
import dataclasses
import http.client
import http.server
import math
import socket
import socketserver
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator


@dataclasses.dataclass(frozen=True)
class Reply:
    """`headers` have names in lower case. A body short of content-length ends the connection."""

    status: int
    headers: dict[str, str]
    body: Iterable[bytes]

    def read(self) -> bytes:
        """Uses up the body."""
        return b"".join(self.body)

    def with_body(self, body: bytes) -> "Reply":
        return Reply(self.status, self.headers | {"content-length": str(len(body))}, [body])

    def cut(self, length: int) -> "Reply":
        """The same reply, broken off after `length` bytes of its body."""
        return Reply(self.status, self.headers, [self.read()[:length]])


def s3_error(status: int, code: str) -> Reply:
    body = f"<Error><Code>{code}</Code><Message>injected fault</Message></Error>"
    return Reply(status, {"content-type": "application/xml"}, []).with_body(body.encode())


class Request:
    """A path-style S3 request. Its `kind` is "list", "get", "head" or "other"."""

    def __init__(
        self,
        method: str,
        target: str,
        headers: dict[str, str],
        upstream: http.client.HTTPConnection,
        body: bytes | None = None,
    ) -> None:
        path, _, query = target.partition("?")
        self.method = method
        self.target = target
        self.headers = headers  # Names are in lower case.
        self.bucket, _, self.key = urllib.parse.unquote(path[1:]).partition("/")
        self.query = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
        self.kind = {"GET": "get" if self.key else "list", "HEAD": "head"}.get(method, "other")
        self.time = time.time()
        self.body_bytes = len(body or b"")
        self.reply_bytes = 0
        self._upstream = upstream
        self.body = body  # Cleared once the reply is ready.

    def forward(self) -> Reply:
        """Sends the request to MinIO, and returns MinIO's reply."""
        try:
            response = self._send()
        except (OSError, http.client.HTTPException):
            self._upstream.close()  # It was idle for too long, or a hook left a body unread.
            response = self._send()
        headers = {name.lower(): value for name, value in response.getheaders()}
        reply = Reply(response.status, headers, _blocks(response))
        return reply.with_body(reply.read()) if headers.pop("transfer-encoding", None) else reply

    def _send(self) -> http.client.HTTPResponse:
        self._upstream.request(self.method, self.target, self.body, self.headers)
        return self._upstream.getresponse()


def _blocks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    while block := response.read(1 << 20):
        yield block


@dataclasses.dataclass(frozen=True)
class Traffic:
    """Requests, and the bytes in the bodies of their replies. `Traffic()` is none at all."""

    lists: int = 0
    list_bytes: int = 0
    gets: int = 0
    get_bytes: int = 0
    others: int = 0


class FaultProxy(socketserver.ThreadingTCPServer):
    """Serves at `endpoint` until closed.

    `requests` has every request so far. Each is counted before its reply is sent, so the counts are
    exact as soon as a read returns.

    `hook`, if set, is called for each request, on a thread for each connection. It returns a Reply,
    or None to forward the request. It may sleep, or raise ConnectionError to hang up.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, upstream: tuple[str, int], listener: socket.socket | None = None) -> None:
        """Listens on `listener`, or by default on a new loopback port."""
        listener = listener or socket.create_server(("127.0.0.1", 0))
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.server_activate()
        self.upstream = upstream
        self.endpoint = "http://{}:{}".format(*listener.getsockname())
        self.hook: Callable[[Request], Reply | None] | None = None
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    @classmethod
    def for_url(cls, url: str) -> "FaultProxy":
        """A proxy for the server at `url`."""
        host, _, port = urllib.parse.urlsplit(url).netloc.rpartition(":")
        return cls((host, int(port)))

    def traffic(self, since: float = 0, until: float = math.inf, bucket: str = "") -> Traffic:
        """Sums up `requests`; optionally those between two Unix times, or to one bucket."""
        chosen = [r for r in self.requests if since <= r.time < until and bucket in ("", r.bucket)]
        lists = [r.reply_bytes for r in chosen if r.kind == "list"]
        gets = [r.reply_bytes for r in chosen if r.kind == "get"]
        others = len(chosen) - len(lists) - len(gets)
        return Traffic(len(lists), sum(lists), len(gets), sum(gets), others)

    def reset(self) -> None:
        """Counts from zero again."""
        self.requests = []

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FaultProxy

    def handle(self) -> None:
        self._upstream = http.client.HTTPConnection(*self.server.upstream)
        # When either side goes away, so does the connection to the other.
        with (
            contextlib.closing(self._upstream),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            super().handle()

    def _relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        request = Request(self.command, self.path, headers, self._upstream, body or None)
        self.server.requests.append(request)
        hook = self.server.hook
        reply = (hook and hook(request)) or request.forward()
        request.body = None

        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        for block in reply.body:
            request.reply_bytes += len(block)
            self.wfile.write(block)
        if self.command != "HEAD" and reply.headers.get("content-length") != str(
            request.reply_bytes
        ):
            self.close_connection = True

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay
