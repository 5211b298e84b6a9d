"""The benchmark's origins: a directory served as a bucket, or MinIO, both with added latency."""

import contextlib
import dataclasses
import http.client
import re
import socket
import subprocess
import tempfile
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
        """The number of requests so far. Like `sizes`, it does not work for MinIO."""
        return int(self._get("/requests"))

    def moved_bytes(self) -> tuple[int, int]:
        """What its clients have sent so far, and what they have fetched of objects."""
        sent, fetched = map(int, self._get("/bytes").split())
        return sent, fetched

    def sizes(self) -> dict[str, int]:
        """The first thousand objects."""
        listed = re.findall(r"<Key>(.*?)</Key>.*?<Size>(\d+)", self._get(f"/{BUCKET}"))
        return {key: int(size) for key, size in listed}

    def _get(self, path: str) -> str:
        with contextlib.closing(http.client.HTTPConnection(*self.address)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()


@dataclasses.dataclass(frozen=True)
class Network:
    delay_ms: int  # Before each reply.
    bytes_per_second: int = 0  # For each connection. 0 for no limit.
    tail_ms: int = 0  # The further delay of one reply in a hundred.
    slowdown: int = 1  # Multiplies the delays, and divides the rate.

    def arguments(self) -> list[str]:
        scaled = self.bytes_per_second // self.slowdown, self.tail_ms * self.slowdown
        return [str(self.delay_ms * self.slowdown), *map(str, scaled)]


CLOUD = Network(delay_ms=40, bytes_per_second=80_000_000)
SLOW_MOTION = dataclasses.replace(CLOUD, slowdown=16)


@contextlib.contextmanager
def _started(what: str, network: Network, listener: socket.socket | None) -> Iterator[Origin]:
    with listener or socket.create_server(("127.0.0.1", 0), backlog=1024) as own:
        delay, *limits = network.arguments()
        command = [str(ROOT / "build/bench/bench_origin"), str(own.fileno()), delay, what, *limits]
        with subprocess.Popen(command, pass_fds=[own.fileno()]) as process:
            try:
                yield Origin(own.getsockname(), _DUMMY_CREDENTIALS, (process.pid,))
            finally:
                process.kill()


def served(
    directory: Path, network: Network, listener: socket.socket | None = None
) -> contextlib.AbstractContextManager[Origin]:
    """Serves `directory` as a bucket, on `listener` or by default on a new loopback port."""
    return _started(str(directory), network, listener)


@contextlib.contextmanager
def empty(network: Network) -> Iterator[Origin]:
    with tempfile.TemporaryDirectory() as nothing, served(Path(nothing), network) as origin:
        yield origin


@contextlib.contextmanager
def in_minio(directory: Path, sizes: Mapping[str, int], delay_ms: int) -> Iterator[Origin]:
    """MinIO with the files of `sizes`. Its data stays in `directory` for the next call."""
    seeded = directory.exists()
    minio = Minio(directory)
    try:
        minio.start()
        if not seeded:
            minio.bucket(BUCKET).seed(sizes)
        with _started(str(minio.address[1]), Network(delay_ms), None) as relay:
            yield Origin(relay.address, minio.credentials, (*relay.pids, minio.pid))
    finally:
        minio.stop()
