"""A stand-in for a training job: reads a seeded dataset in shuffled order and checks every byte.

    python3 -m harness.epochs DIRECTORY [EPOCHS] [--uncached]

prints each Epoch as a line of JSON, and fails on the first wrong byte. With `--uncached` it drops
each file from the page cache. It runs in reader pods, so it uses the standard library alone.
"""

import dataclasses
import json
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.content import content

_READERS = 8
_READ_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Epoch:
    files: int
    bytes: int
    started: float  # Unix time, as `FaultProxy.traffic` takes it.
    ended: float


def verify_file(root: Path, name: str, uncached: bool = False) -> int:
    """Reads one file to its end, and returns its size."""
    with open(f"{root}/{name}", "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        offset = 0
        while data := file.read(min(size + 1, _READ_BYTES)):
            if data != content(name, size, offset, len(data)):
                raise ValueError(f"{name}: wrong bytes in the {len(data)} from offset {offset}")
            offset += len(data)
        if uncached:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if offset != size:
        raise ValueError(f"{name}: ended after {offset} of {size} bytes")
    return size


def _rethrow(error: OSError) -> None:
    raise error


def read_epoch(root: Path, uncached: bool = False) -> Epoch:
    """Walks `root`, and verifies each file in it once."""
    started = time.time()
    names = [
        os.path.relpath(f"{directory}/{file}", root)
        for directory, _, files in os.walk(root, onerror=_rethrow)
        for file in files
    ]
    random.shuffle(names)

    def read_slice(reader: int) -> int:
        return sum(verify_file(root, name, uncached) for name in names[reader::_READERS])

    with ThreadPoolExecutor(_READERS) as pool:
        total = sum(pool.map(read_slice, range(_READERS)))
    return Epoch(len(names), total, started, time.time())


def parse_epochs(output: str) -> list[Epoch]:
    """The inverse of what this program prints."""
    return [Epoch(**json.loads(line)) for line in output.splitlines()]


if __name__ == "__main__":
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 1):
        epoch = read_epoch(Path(sys.argv[1]), uncached="--uncached" in sys.argv)
        print(json.dumps(dataclasses.asdict(epoch)), flush=True)
