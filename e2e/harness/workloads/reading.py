"""Reading through a mount, also while its origin misbehaves."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.servers.proxy import FaultProxy, Reply, Request


def file_names(directory: Path) -> list[str]:
    """The paths of all files below `directory`, sorted. Unlike os.walk, it hides no error."""
    names = []
    for entry in list(os.scandir(directory)):
        if entry.is_dir():
            names += [f"{entry.name}/{name}" for name in file_names(Path(entry))]
        else:
            names.append(entry.name)
    return sorted(names)


def read_tree(directory: Path) -> dict[str, bytes]:
    return {name: (directory / name).read_bytes() for name in file_names(directory)}


def read_from_server(path: Path) -> bytes:
    """Reads a file from the server, whatever the page cache had."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()


@contextlib.contextmanager
def fault(
    proxy: FaultProxy, hook: Callable[[Request], Reply | None]
) -> Iterator[ThreadPoolExecutor]:
    """Applies `hook` within the block, and yields a thread pool for the calls that it blocks.

    Leaving the block removes the hook, and then waits for those calls.
    """
    with ThreadPoolExecutor(max_workers=256) as threads:
        proxy.hook = hook
        try:
            yield threads
        finally:
            proxy.hook = None
