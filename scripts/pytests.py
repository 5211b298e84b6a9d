"""Running pytest, in the foreground or beside other work."""

import concurrent.futures
import shutil
import subprocess
import sys
import tempfile
import threading
from typing import IO, NamedTuple, Self
from xml.etree import ElementTree

# What tests would otherwise fetch or build when they first need it.
_PREPARATIONS = [
    ["scripts/image.sh", "reader"],
    ["tools/hdfs/run.sh", "--install"],
    ["scripts/image.sh", "provisioner"],
    ["scripts/image.sh", "resizer"],
    ["tools/promtool.sh", "--version"],
]


class Outcome(NamedTuple):
    passed: int
    failed: int
    status: int


def run_pytest(args: list[str], output: IO[bytes] | None = None) -> Outcome:
    with tempfile.NamedTemporaryFile() as report:
        command = ["pytest", f"--junit-xml={report.name}", *args]
        status = subprocess.run(command, stdout=output, stderr=output).returncode
        xml = report.read() or b"<none/>"
    cases = list(ElementTree.fromstring(xml).iter("testcase"))
    # A test that did not run has shown nothing, so a skip counts against us.
    failed = sum(any(c.tag in ("failure", "error", "skipped") for c in case) for case in cases)
    return Outcome(len(cases) - failed, failed, status)


class ClusterLane:
    """The tests that need a cluster, in the background. What they need is made at once."""

    def __enter__(self) -> Self:
        self._output = tempfile.NamedTemporaryFile()
        self._closing = threading.Event()
        self._worker = concurrent.futures.ThreadPoolExecutor(1)
        self._worker.submit(self._prepare)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._worker.shutdown(cancel_futures=True)
        self._output.close()

    def start(self) -> None:
        """Call it once build/warmset is built."""
        self._tests = self._worker.submit(run_pytest, ["-m", "cluster and not soak"], self._output)

    def follow(self) -> Outcome:
        """Prints the output so far, and then the rest as it comes."""
        with open(self._output.name, "rb") as output:
            running = True
            while running:
                running = bool(concurrent.futures.wait([self._tests], timeout=1).not_done)
                shutil.copyfileobj(output, sys.stdout.buffer)
                sys.stdout.flush()
        return self._tests.result()

    def _prepare(self) -> None:
        """Says nothing of a failure: the test that needs the thing tries again, and shows why."""
        for command in _PREPARATIONS:
            if not self._closing.is_set():
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
