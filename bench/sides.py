"""What is compared. A new peer is a context manager that yields a warm Side."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.content import pieces
from harness.epochs import read_epoch
from harness.mount import Mount
from harness.process import run


@dataclasses.dataclass(frozen=True)
class Side:
    name: str
    root: Path  # Where the files appear.
    cache_dir: Path | None = None  # Where a cache keeps its copy of them.
    server_pid: int | None = None  # The process that reads that copy.


def local_disk(folder: Path, sizes: Mapping[str, int]) -> Side:
    """The baseline: plain files, named for their file system."""
    for name, size in sizes.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(pieces(name, size))
    os.sync()  # Dirty pages cannot be dropped.
    return Side(run("findmnt", "-no", "FSTYPE", "--target", folder).stdout.split()[-1], folder)


@contextlib.contextmanager
def warmset(folder: Path, source: str, env: Mapping[str, str]) -> Iterator[Side]:
    """Prewarmed, then restarted so that nothing lingers in the server's memory, then verified."""
    mount = Mount(folder, source, [], env)
    try:
        mount.start()
        mount.command("prewarm")
        mount.stop()
        mount.start()
        read_epoch(mount.path)
        os.sync()
        yield Side("warmset", mount.path, mount.cache_dir, mount.server_pid())
        mount.stop()
    finally:
        mount.kill()
