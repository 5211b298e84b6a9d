"""A real kube-apiserver and etcd on loopback. Nothing else runs, so no object changes by itself."""

import contextlib
import http.client
import json
import secrets
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.process import free_port, run, wait_for

Object = dict[str, Any]

# These admission plugins need a kubelet or a controller, or would call a Service that has no pods.
_PLUGINS_OFF = "MutatingAdmissionWebhook,ServiceAccount,TaintNodesByCondition"
_MAX_IDLE_SECONDS = 30  # The server hangs up after 90.


class Daemon:
    """A program that runs for the length of a `with` block, and logs to a file."""

    def __init__(self, log: Path, command: Sequence[str | Path], **options: Any) -> None:
        self.log = log
        with log.open("w") as output:
            options.setdefault("stdout", output)
            self.process = subprocess.Popen(command, stderr=output, **options)

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.process.kill()
        self.process.wait()
        if error:
            last = self.log.read_text(errors="replace").splitlines()[-5:]
            error.add_note("\n".join([f"The end of {self.log.name}:", *last]))

    def check(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.log.stem} exited with {self.process.returncode}")


class ControlPlane:
    """An API server that records every write by `audited_user` in its audit log."""

    def __init__(self, directory: Path, audited_user: str) -> None:
        self.port = free_port()
        self.certificate = directory / "api.crt"
        self._directory = directory
        self._audited_user = audited_user
        self._token = secrets.token_hex()
        self._threads = threading.local()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = ["etcd", f"--data-dir={self._directory}/etcd", "--unsafe-no-fsync"]
        etcd += [f"--{kind}-client-urls={clients}" for kind in ("listen", "advertise")]
        etcd += [f"--listen-peer-urls={peers}"]
        with (
            Daemon(self._directory / "etcd.log", etcd),
            Daemon(self._directory / "kube-apiserver.log", self._command(clients)) as server,
        ):

            def ready() -> bool:
                server.check()
                with contextlib.suppress(OSError, RuntimeError):
                    return self._send("GET", "/readyz") == b"ok"
                return False

            wait_for("the API server", ready, timeout=300)
            yield

    def get(self, path: str) -> Any:
        return json.loads(self._send("GET", path))

    def post(self, path: str, body: Object) -> Any:
        return json.loads(self._send("POST", path, body))

    def put(self, path: str, body: Object) -> None:
        self._send("PUT", path, body)

    def create(self, manifests: str) -> None:
        flags = [f"--server=https://127.0.0.1:{self.port}", f"--token={self._token}"]
        flags += [f"--certificate-authority={self.certificate}", "--kubeconfig=/dev/null"]
        flags += [f"--cache-dir={self._directory}/kubectl", "--validate=false"]
        run("kubectl", "create", *flags, "--filename=-", stdin=manifests)

    def writes(self) -> list[str]:
        """The audited writes so far, as "verb resource", including rejected ones."""
        lines = (self._directory / "audit.log").read_text().split("\n")[:-1]
        return [f"{e['verb']} {e['objectRef']['resource']}" for e in map(json.loads, lines)]

    def _command(self, etcd: str) -> list[str]:
        key = self._directory / "api.key"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=api"]
        request += ["-addext", "subjectAltName=IP:127.0.0.1"]
        run("openssl", *request, "-keyout", key, "-out", self.certificate)
        (self._directory / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        verbs = ["create", "update", "patch", "delete", "deletecollection"]
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "users": [self._audited_user], "verbs": verbs}],
        }
        (self._directory / "policy").write_text(json.dumps(policy))
        return [
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self._directory}/tokens",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            f"--disable-admission-plugins={_PLUGINS_OFF}",
            "--service-account-issuer=bench",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--audit-policy-file={self._directory}/policy",
            f"--audit-log-path={self._directory}/audit.log",
        ]

    def _send(self, method: str, path: str, body: Object | None = None) -> bytes:
        # The connection is removed while in use, so that a failed one is never reused.
        connection, used_at = vars(self._threads).pop("kept", (None, 0))
        if not connection or time.monotonic() - used_at > _MAX_IDLE_SECONDS:
            context = ssl.create_default_context(cafile=self.certificate)
            connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=120, context=context
            )
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        connection.request(method, path, json.dumps(body).encode() if body else None, headers)
        response = connection.getresponse()
        reply: bytes = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {reply[:500]!r}")
        self._threads.kept = connection, time.monotonic()
        return reply
