"""The benchmark's origins: a directory served as a bucket, or MinIO, both with added latency."""

import contextlib
import dataclasses
import http.client
import socket
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.process import ROOT
from harness.servers.minio import Minio

BUCKET = "bench"
_DUMMY_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": "bench"}


@dataclasses.dataclass(frozen=True)
class Origin:
    address: tuple[str, int]
    credentials: Mapping[str, str]
    pids: tuple[int, ...]

    @property
    def endpoint(self) -> str:
        return "http://{}:{}".format(*self.address)

    def requests(self) -> int:
        """The number of requests so far. Works only for `served`, not for MinIO."""
        with contextlib.closing(http.client.HTTPConnection(*self.address)) as connection:
            connection.request("GET", "/requests")
            return int(connection.getresponse().read())


@contextlib.contextmanager
def _started(what: str, delay_ms: int, listener: socket.socket | None) -> Iterator[Origin]:
    with listener or socket.create_server(("127.0.0.1", 0), backlog=1024) as own:
        command = [str(ROOT / "build/bench/bench_origin"), str(own.fileno()), str(delay_ms), what]
        with subprocess.Popen(command, pass_fds=[own.fileno()]) as process:
            try:
                yield Origin(own.getsockname(), _DUMMY_CREDENTIALS, (process.pid,))
            finally:
                process.kill()


def served(
    directory: Path, delay_ms: int, listener: socket.socket | None = None
) -> contextlib.AbstractContextManager[Origin]:
    """Serves `directory` as a bucket, on `listener` or by default on a new loopback port."""
    return _started(str(directory), delay_ms, listener)


@contextlib.contextmanager
def in_minio(directory: Path, sizes: Mapping[str, int], delay_ms: int) -> Iterator[Origin]:
    """MinIO with the files of `sizes`. Its data stays in `directory` for the next call."""
    seeded = directory.exists()
    minio = Minio(directory)
    try:
        minio.start()
        if not seeded:
            minio.bucket(BUCKET).seed(sizes)
        with _started(str(minio.address[1]), delay_ms, None) as relay:
            yield Origin(relay.address, minio.credentials, (*relay.pids, minio.pid))
    finally:
        minio.stop()
