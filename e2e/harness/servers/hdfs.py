"""A real HDFS, with two NameNodes."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from harness.content import content
from harness.process import ROOT, run

_RUN = ROOT / "tools/hdfs/run.sh"


class Hdfs:
    """hdfs://test/, with its data and hdfs.log in `directory`. It runs from `start` until `stop`.

    For a cluster, give it BRIDGE_IP and start it in `cluster.network()`. It is driven through a
    pipe, so the caller needs no route to it, and it dies with this process.
    """

    def __init__(
        self,
        directory: Path,
        address: str = "127.0.0.1",
        kerberos: bool = False,
    ) -> None:
        self.directory = directory
        self.namenodes: list[str] = []  # The first is active at the start.
        security = "kerberos" if kerberos else "simple"
        self._command = [str(_RUN), str(directory), address, security]
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> None:
        """Returns when HDFS is ready."""
        run(_RUN, "--install", timeout=1800)
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "hdfs.log").touch()
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.namenodes = self._reply().split()

    def stop(self) -> None:
        if self._process:
            self._process.communicate(timeout=60)
            self._process = None

    def url(self, path: str = "") -> str:
        return f"hdfs://test/{path}"

    def origin(self) -> dict[str, Any]:
        """An entry for the configuration's `origins`, with simple authentication."""
        return {
            "prefix": self.url(),
            "namenodes": self.namenodes,
            "user": "training",
            "namespaces": ["*"],
        }

    def seed(self, sizes: Mapping[str, int], prefix: str = "", version: int = 0) -> None:
        """Stores `content(name, size, version=version)` at `prefix + name`, for each name."""
        with tempfile.TemporaryDirectory(dir=self.directory) as staging:
            for name, size in sizes.items():
                file = Path(staging, prefix + name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content(name, size, version=version))
            for top in Path(staging).iterdir():
                self.command("put", str(top), f"/{top.name}")

    def delete(self, path: str) -> None:
        self.command("delete", f"/{path}")

    def failover(self) -> None:
        """Returns when the two NameNodes have changed roles."""
        self.command("failover")

    def command(self, *words: str) -> str:
        """Runs one of the commands in tools/hdfs/TestHdfs.java."""
        assert self._process
        assert self._process.stdin
        print(*map(quote, words), file=self._process.stdin, flush=True)
        return self._reply()

    def _reply(self) -> str:
        assert self._process
        assert self._process.stdout
        line: str = self._process.stdout.readline()
        if not line.startswith("ok "):
            log = (self.directory / "hdfs.log").read_text(errors="replace")
            raise RuntimeError(f"HDFS failed: {line}\n{log[-5000:]}")
        return line.removeprefix("ok ").strip()
