"""Timing the systems of one row. A turn is one timed run of a workload on one system."""

import dataclasses
import mmap
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Sample:
    amount: float  # In the row's unit.
    seconds: float
    cpu_seconds: float = 0  # Of the whole machine, except the origin.
    origin_cpu_seconds: float = 0
    busy_share: float | None = None  # The fraction of the time spent in training steps.
    peak_bytes: int = 0  # The server's largest resident size.
    requests_each: float | None = None  # For each file that was written.
    moved_bytes: tuple[int, int] | None = None  # Sent to the origin, and fetched from it.
    slowed: bool = False  # In slow motion: `seconds` is scaled, and CPU time means nothing.

    @property
    def rate(self) -> float:
        return self.amount / self.seconds


Turn = Callable[[int], Sample]  # Takes a seed.
Samples = dict[str, list[Sample]]  # By system.


def _machine_cpu() -> float:
    """CPU seconds used so far. Derived from idle time, which is exact; busy time is sampled."""
    idle, waiting, *_, stolen = map(int, Path("/proc/stat").read_text().split()[4:9])
    unused = (idle + waiting + stolen) / os.sysconf("SC_CLK_TCK")
    return time.monotonic() * (os.cpu_count() or 1) - unused


def _process_cpu(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Stopwatch:
    """Measures wall and CPU time from its construction."""

    def __init__(self, origin_pids: Sequence[int] = ()) -> None:
        self._origin_pids = origin_pids
        self._began = self._read()

    def _read(self) -> tuple[float, float, float]:
        return time.monotonic(), _machine_cpu(), sum(map(_process_cpu, self._origin_pids))

    def stop(self, amount: float, seconds: float | None = None) -> Sample:
        """`seconds` overrides the measured wall time, for a workload that times itself."""
        took, cpu, origin = (b - a for a, b in zip(self._began, self._read(), strict=True))
        return Sample(amount, seconds or took, cpu - origin, origin)


def touch_memory(size: int) -> None:
    """Faults in `size` bytes of free memory.

    A hypervisor may reclaim a virtual machine's free memory, and the first use of a page then costs
    more than reading it from disk. That would penalize whichever system ran after a pause.
    """
    mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def measure(systems: Mapping[str, Turn], turns: int, warm_up: bool) -> Samples:
    """The systems alternate, so that noise affects all of them equally."""
    if warm_up:  # Fills the caches that the row is meant to find full.
        for turn in systems.values():
            turn(0)
        os.sync()
    samples: Samples = {name: [] for name in systems}
    for seed in range(1, turns + 1):
        for name in systems if seed % 2 else reversed(list(systems)):
            samples[name].append(systems[name](seed))
    return samples
