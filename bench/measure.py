"""Timing one row on every side."""

import os
import re
import resource
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.process import ROOT, run
from rows import Row
from sides import Side

_READER = ROOT / "build/bench/bench_reader"


def _drop_from_page_cache(paths: Iterable[Path]) -> None:
    """Only these files' data: their names stay cached, and so does the rest of the machine."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def _bytes_from_disk(side: Side) -> int:
    """So far, by the readers that have exited and by the side's server."""
    total = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512
    if side.server_pid:
        counters = Path(f"/proc/{side.server_pid}/io").read_text()
        total += int(re.findall(r"^read_bytes: (\d+)", counters, re.M)[0])
    return total


def _turn(row: Row, side: Side, seed: int) -> float:
    """Bytes a second."""
    if not row.from_ram:
        _drop_from_page_cache(side.root / name for name in row.sizes)
        if side.cache_dir:
            _drop_from_page_cache(path for path in side.cache_dir.rglob("*") if path.is_file())
    before = _bytes_from_disk(side)
    arguments = map(str, (row.threads, row.passes, seed))
    read, seconds = run(_READER, side.root, *arguments, stdin="\n".join(row.sizes)).stdout.split()
    from_disk = _bytes_from_disk(side) - before

    expected = sum(row.sizes.values()) * row.passes
    if int(read) != expected:
        raise RuntimeError(f"{row.name}: {side.name} gave {read} of {expected} bytes")
    if not row.from_ram and from_disk < 0.9 * expected:
        raise RuntimeError(
            f"{row.name}: only {from_disk} of {side.name}'s {expected} bytes came from a disk"
        )
    return expected / float(seconds)


def measure(row: Row, sides: Sequence[Side], turns: int) -> dict[Side, list[float]]:
    """Each side's rate in each turn. The sides alternate, so that noise falls on all alike."""
    for side in sides:
        _turn(row, side, seed=0)  # Fills the caches that the row is meant to find full.
    rates: dict[Side, list[float]] = {side: [] for side in sides}
    for turn in range(1, turns + 1):
        for side in sides if turn % 2 else reversed(sides):
            rates[side].append(_turn(row, side, seed=turn))
    return rates
