"""Readers that keep a mount's server busy, and check every byte that they read.

Each reader is a process that opens its files once, and then reads them continuously with one I/O
pattern. An error, a wrong byte or a SIGBUS ends the process, and `StressReaders.check` then raises.
"""

import mmap
import multiprocessing
import os
import random
from collections.abc import Mapping
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from harness.content import content
from harness.process import wait_for

# The kernel silently retries a buffered read that fails, but not a direct one.
PATTERNS = ("read", "direct", "mmap")

_PAGE = mmap.PAGESIZE
_MAX_PAGES = 64


def _read_forever(
    pattern: str, paths: Mapping[str, Path], sizes: Mapping[str, int], reads: "Synchronized[int]"
) -> None:
    rng = random.Random(f"{pattern} {paths}")
    flags = os.O_RDONLY | (os.O_DIRECT if pattern == "direct" else 0)
    files = {name: os.open(path, flags) for name, path in paths.items()}
    maps = {name: mmap.mmap(fd, 0, prot=mmap.PROT_READ) for name, fd in files.items()}
    while True:
        name = rng.choice(list(files))
        offset = rng.randrange(0, sizes[name], _PAGE)
        length = rng.randint(1, _MAX_PAGES) * _PAGE
        maps[name].madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(files[name], 0, 0, os.POSIX_FADV_DONTNEED)
        if pattern == "mmap":
            got = maps[name][offset : offset + length]
        else:
            got = os.pread(files[name], length, offset)
        if got != content(name, sizes[name], offset, length):
            raise RuntimeError(f"{pattern}: wrong bytes in {name} at {offset}")
        if os.stat(paths[name]).st_size != sizes[name]:
            raise RuntimeError(f"{pattern}: wrong size of {name}")
        reads.value += 1


class StressReaders:
    """`sizes` has the dataset's files. Use it in a `with`, which ends the readers."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._readers: list[tuple[multiprocessing.process.BaseProcess, Synchronized[int]]] = []

    def add(self, pattern: str, root: Path, directory: str = "") -> None:
        """Starts a reader of the files in the dataset's `directory` ("sub/"), shown at `root`."""
        paths = {
            n: root / n.removeprefix(directory) for n in self._sizes if n.startswith(directory)
        }
        context = multiprocessing.get_context("spawn")
        reads = context.Value("q", 0)
        reader = context.Process(
            target=_read_forever,
            args=(pattern, paths, self._sizes, reads),
            name=f"{pattern} of {root}",
        )
        reader.start()
        self._readers.append((reader, reads))

    def check(self) -> int:
        """Waits until every reader has finished a read that began after now. Returns all reads."""
        before = [reads.value for _, reads in self._readers]

        def all_progressed() -> bool:
            if ended := [reader for reader, _ in self._readers if not reader.is_alive()]:
                raise RuntimeError(f"readers have failed: {ended}")
            return all(r.value > n + 1 for (_, r), n in zip(self._readers, before, strict=True))

        wait_for("every reader to make progress", all_progressed)
        return sum(reads.value for _, reads in self._readers)

    def __enter__(self) -> "StressReaders":
        return self

    def __exit__(self, *_: object) -> None:
        for reader, _reads in self._readers:
            reader.kill()
            reader.join(timeout=30)
