"""Writers that save numbered versions of a file without a pause, and tell which were safe.

Each is a process with a directory of its own. Any error ends it, and `Savers.check` then raises.
"""

import multiprocessing
import os
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from harness.content import content
from harness.process import wait_for

WAYS = ("overwrite", "rename", "directory", "append")

_RECORD = 1000


def version(way: str, number: int) -> bytes:
    """What the file `state` of that way holds once the number has been saved."""
    if way == "append":
        return content(way, 1 << 30, length=number * _RECORD)
    return content(way, 200_000 + number % 7 * 100_000, version=number)


def _save_for_ever(
    way: str, directory: Path, saved: "Synchronized[int]", wanted: "Synchronized[int]"
) -> None:
    directory.mkdir()
    log = (
        os.open(directory / "state", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        if way == "append"
        else -1
    )
    while wanted.value:
        number = saved.value + 1
        data = version(way, number)
        if way == "overwrite":
            (directory / "state").write_bytes(data)
        elif way == "rename":
            with (directory / "next").open("xb") as file:
                file.write(data)
                file.flush()
                os.fchmod(file.fileno(), 0o640)
            (directory / "next").replace(directory / "state")
        elif way == "directory":
            (directory / "next").mkdir()
            (directory / "next/state").write_bytes(data)
            (directory / "next").rename(directory / str(number))
        else:
            os.write(log, data[-_RECORD:])
            os.fsync(log)
        saved.value = number


class Savers:
    """One for each of WAYS, in the directory of that name. Use it in a `with`, which ends them."""

    def __init__(self, root: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._wanted = context.Value("q", 1)
        self._saved = {way: context.Value("q", 0) for way in WAYS}
        self._processes = [
            context.Process(
                target=_save_for_ever, args=(way, root / way, saved, self._wanted), name=way
            )
            for way, saved in self._saved.items()
        ]
        for process in self._processes:
            process.start()

    def saved(self, way: str) -> int:
        """The last version whose close or fsync has succeeded."""
        return int(self._saved[way].value)

    def check(self) -> None:
        """Waits until each has saved another."""
        before = {way: self.saved(way) for way in WAYS}

        def all_moved() -> bool:
            if ended := [process for process in self._processes if not process.is_alive()]:
                raise RuntimeError(f"writers have failed: {ended}")
            return all(self.saved(way) > number for way, number in before.items())

        wait_for("every writer to go on", all_moved)

    def finish(self) -> None:
        """Lets each complete what it is saving."""
        self._wanted.value = 0
        for process in self._processes:
            process.join(timeout=120)
        if failed := [process for process in self._processes if process.exitcode != 0]:
            raise RuntimeError(f"writers have failed: {failed}")

    def __enter__(self) -> "Savers":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
