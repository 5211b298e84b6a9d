"""Running pytest, in the foreground or in the background."""

import concurrent.futures
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, NamedTuple, Self
from xml.etree import ElementTree


class Outcome(NamedTuple):
    passed: int
    failed: int
    status: int


def run_pytest(args: Sequence[str], output: IO[bytes] | None = None) -> Outcome:
    with tempfile.NamedTemporaryFile() as report:
        command = ["pytest", f"--junit-xml={report.name}", *args]
        status = subprocess.run(command, stdout=output, stderr=output).returncode
        xml = report.read() or b"<none/>"
    cases = list(ElementTree.fromstring(xml).iter("testcase"))
    # A test that did not run has shown nothing, so a skip counts as a failure.
    failed = sum(any(c.tag in ("failure", "error", "skipped") for c in case) for case in cases)
    return Outcome(len(cases) - failed, failed, status)


class BackgroundPytest:
    """The tests that match `markers`, on several workers, while the caller does other work.

    `preparations` download or build what the tests would otherwise wait for. They begin at once.
    """

    def __init__(self, markers: str, workers: int, preparations: list[list[str]]) -> None:
        # The tests of one file share fixtures and may depend on their order.
        self._args = ["-m", markers, f"--numprocesses={workers}", "--dist=loadfile"]
        self._preparations = preparations

    def __enter__(self) -> Self:
        self._output = tempfile.NamedTemporaryFile(prefix="warmset-pytest-")
        self._closing = threading.Event()
        self._worker = concurrent.futures.ThreadPoolExecutor(1)
        self._worker.submit(self._prepare)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._worker.shutdown(cancel_futures=True)
        self._output.close()

    def start(self) -> None:
        """Call it once the programs are built."""
        self._tests = self._worker.submit(run_pytest, self._args, self._output)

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
        """Ignores a failure: the test that needs the result tries again, and shows the error."""
        for command in self._preparations:
            if not self._closing.is_set():
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
