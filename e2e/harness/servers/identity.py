"""Fakes of the services that give a pod its identity: the token issuer and the node's agent."""

import base64
import contextlib
import datetime
import hashlib
import http.server
import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from email.message import Message
from pathlib import Path

from harness.process import run

RequestHandler = Callable[[str, Message], tuple[int, str]]


@contextlib.contextmanager
def serve(handle: RequestHandler) -> Iterator[str]:
    """Yields the URL of a server that replies to each GET or POST with `handle(path, headers)`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def _reply(self) -> None:
            self.rfile.read(int(self.headers.get("content-length", 0)))
            status, body = handle(self.path, self.headers)
            self.send_response_only(status)
            self.send_header("content-length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_POST = _reply

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def replace_file(path: Path, text: str) -> None:
    """Replaces the file atomically, as kubelet does."""
    temporary = path.with_suffix(".new")
    temporary.write_text(text)
    temporary.replace(path)


def agent_reply(credentials: Mapping[str, str], seconds: float) -> tuple[int, str]:
    """The pod identity agent's reply, with `credentials` that expire after `seconds`."""
    expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
    reply = {
        "AccessKeyId": credentials["AWS_ACCESS_KEY_ID"],
        "SecretAccessKey": credentials["AWS_SECRET_ACCESS_KEY"],
        "Token": credentials.get("AWS_SESSION_TOKEN", ""),
        "Expiration": expires.isoformat(),
    }
    return 200, json.dumps(reply)


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class TokenIssuer:
    """An OpenID provider, as the API server is for service accounts. Pass `handle` to `serve`.

    A MinIO with `minio_settings` exchanges its tokens for credentials of `ROLE`, which expire with
    the token.
    """

    AUDIENCE = "warmset"
    ROLE = "arn:minio:iam:::role/" + _base64(hashlib.sha1(AUDIENCE.encode()).digest())

    def __init__(self, directory: Path) -> None:
        self._key = directory / "issuer.key"
        run("openssl", "genrsa", "-out", self._key, "2048")
        modulus = run("openssl", "rsa", "-in", self._key, "-noout", "-modulus").stdout
        self._modulus = bytes.fromhex(modulus.removeprefix("Modulus="))

    def handle(self, path: str, headers: Message) -> tuple[int, str]:
        if path == "/keys":
            key = {"kty": "RSA", "alg": "RS256", "kid": "1", "e": "AQAB"}
            return 200, json.dumps({"keys": [key | {"n": _base64(self._modulus)}]})
        url = f"http://{headers['host']}"
        return 200, json.dumps({"issuer": url, "jwks_uri": f"{url}/keys"})

    def minio_settings(self, url: str) -> dict[str, str]:
        return {
            "MINIO_IDENTITY_OPENID_CONFIG_URL": f"{url}/.well-known/openid-configuration",
            "MINIO_IDENTITY_OPENID_CLIENT_ID": self.AUDIENCE,
            "MINIO_IDENTITY_OPENID_ROLE_POLICY": "readwrite",
        }

    def token(self, seconds: int, audience: str = AUDIENCE) -> str:
        claims = {"sub": "warmset-sidecar", "aud": audience, "exp": int(time.time()) + seconds}
        parts = [{"alg": "RS256", "kid": "1", "typ": "JWT"}, claims]
        text = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        command = ["openssl", "dgst", "-sha256", "-sign", str(self._key)]
        return f"{text}.{_base64(subprocess.check_output(command, input=text.encode()))}"
