"""Timing the sides of one row, turn by turn."""

import dataclasses
import mmap
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Sample:
    amount: float  # Of the row's unit.
    seconds: float
    cpu_seconds: float = 0  # Of the whole machine, but for the origin.
    origin_cpu_seconds: float = 0
    busy_share: float | None = None  # Of a training step.

    @property
    def rate(self) -> float:
        return self.amount / self.seconds


Turn = Callable[[int], Sample]  # Takes a seed.
Samples = dict[str, list[Sample]]  # By side.


def _machine_cpu() -> float:
    """By the idle time, which unlike the busy time is not merely sampled."""
    idle, waiting, *_, stolen = map(int, Path("/proc/stat").read_text().split()[4:9])
    unused = (idle + waiting + stolen) / os.sysconf("SC_CLK_TCK")
    return time.monotonic() * (os.cpu_count() or 1) - unused


def _process_cpu(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Stopwatch:
    """Starts as it is made."""

    def __init__(self, origin_pids: Sequence[int] = ()) -> None:
        self._origin_pids = origin_pids
        self._began = self._read()

    def _read(self) -> tuple[float, float, float]:
        return time.monotonic(), _machine_cpu(), sum(map(_process_cpu, self._origin_pids))

    def stop(self, amount: float, seconds: float | None = None) -> Sample:
        """`seconds` replaces its own time, for work that times itself."""
        took, cpu, origin = (b - a for a, b in zip(self._began, self._read(), strict=True))
        return Sample(amount, seconds or took, cpu - origin, origin)


def touch_memory(size: int) -> None:
    """A virtual machine's host may take free memory back, and then the first use of a page costs
    more than reading it. That would fall on whichever side came after a pause."""
    mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def measure(sides: Mapping[str, Turn], turns: int, rehearse: bool) -> Samples:
    """The sides alternate, so that noise falls on all alike."""
    if rehearse:  # Fills the caches that the row is meant to find full.
        for turn in sides.values():
            turn(0)
        os.sync()
    samples: Samples = {name: [] for name in sides}
    for seed in range(1, turns + 1):
        for name in sides if seed % 2 else reversed(list(sides)):
            samples[name].append(sides[name](seed))
    return samples
