"""Writers that continuously save numbered versions of a file, and report the last durable one.

Each writer is a process with its own directory and I/O pattern. Any error ends the process, and
`StressWriters.check` then raises.
"""

import multiprocessing
import os
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from harness.content import content
from harness.process import wait_for

PATTERNS = ("overwrite", "rename", "directory", "append")

_RECORD = 1000


def version(pattern: str, number: int) -> bytes:
    """The contents of the pattern's file `state` once version `number` has been saved."""
    if pattern == "append":
        return content(pattern, 1 << 30, length=number * _RECORD)
    return content(pattern, 200_000 + number % 7 * 100_000, version=number)


def _save_forever(
    pattern: str, directory: Path, saved: "Synchronized[int]", running: "Synchronized[int]"
) -> None:
    directory.mkdir()
    log = (
        os.open(directory / "state", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        if pattern == "append"
        else -1
    )
    while running.value:
        number = saved.value + 1
        data = version(pattern, number)
        if pattern == "overwrite":
            (directory / "state").write_bytes(data)
        elif pattern == "rename":
            with (directory / "next").open("xb") as file:
                file.write(data)
                file.flush()
                os.fchmod(file.fileno(), 0o640)
            (directory / "next").replace(directory / "state")
        elif pattern == "directory":
            (directory / "next").mkdir()
            (directory / "next/state").write_bytes(data)
            (directory / "next").rename(directory / str(number))
        else:
            os.write(log, data[-_RECORD:])
            os.fsync(log)
        saved.value = number


class StressWriters:
    """One writer for each of PATTERNS, in the directory of that name.

    Use it in a `with`, which ends the writers.
    """

    def __init__(self, root: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._running = context.Value("q", 1)
        self._saved = {pattern: context.Value("q", 0) for pattern in PATTERNS}
        self._processes = [
            context.Process(
                target=_save_forever,
                args=(pattern, root / pattern, saved, self._running),
                name=pattern,
            )
            for pattern, saved in self._saved.items()
        ]
        for process in self._processes:
            process.start()

    def saved(self, pattern: str) -> int:
        """The last version whose close or fsync has succeeded."""
        return int(self._saved[pattern].value)

    def check(self) -> None:
        """Waits until each writer has saved another version."""
        before = {pattern: self.saved(pattern) for pattern in PATTERNS}

        def all_progressed() -> bool:
            if ended := [process for process in self._processes if not process.is_alive()]:
                raise RuntimeError(f"writers have failed: {ended}")
            return all(self.saved(pattern) > number for pattern, number in before.items())

        wait_for("every writer to make progress", all_progressed)

    def finish(self) -> None:
        """Stops each writer after the version that it is saving."""
        self._running.value = 0
        for process in self._processes:
            process.join(timeout=120)
        if failed := [process for process in self._processes if process.exitcode != 0]:
            raise RuntimeError(f"writers have failed: {failed}")

    def __enter__(self) -> "StressWriters":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
