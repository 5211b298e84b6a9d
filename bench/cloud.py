"""First reads from an origin like a cloud's bucket. Mounting and listing are not timed."""

import dataclasses
import os
import re
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from datasets import Dataset
from harness.process import CommandError, run
from harness.workloads import frameworks
from measure import Sample, Stopwatch, Turn, touch_memory
from origins import Network, Origin
from systems import FOR_A_CLOUD, PEERS, System
from warm import READER
from workspace import Workspace

# A slower system is stopped here, and its rate so far counts. One that meets a target has finished.
_MAX_SECONDS = 35
# A peer that still has not answered is killed here. Nothing else frees a reader that waits for it.
_HUNG_SECONDS = 90

# Takes the mounted system, its files' sizes and a seed. Returns the bytes and the seconds, if it
# times itself.
Workload = Callable[[System, dict[str, int], int], tuple[float, float | None]]


def _reported(output: str) -> tuple[float, float]:
    amount, seconds = map(float, output.split())
    return amount, seconds


def readers(threads: int, *mode: str) -> Workload:
    def work(system: System, sizes: dict[str, int], seed: int) -> tuple[float, float]:
        arguments = map(str, (threads, 1, seed, _MAX_SECONDS, *mode))
        got, seconds = _reported(
            run(READER, system.root, *arguments, stdin="\n".join(sizes)).stdout
        )
        if got != sum(sizes.values()) and seconds < _MAX_SECONDS:
            raise RuntimeError(f"{system.root} gave {got:.0f} of {sum(sizes.values())} bytes")
        return got, seconds

    return work


def library(name: str) -> Workload:
    script = str(Path(__file__).with_name("load.py"))
    return lambda system, _sizes, _seed: _reported(
        run(*frameworks.command(script, name, system.root, _MAX_SECONDS)).stdout
    )


def prewarm(system: System, sizes: dict[str, int], _seed: int) -> tuple[float, None]:
    if system.mount:
        system.mount.command("prewarm")
    return sum(sizes.values()), None


def turn(
    workspace: Workspace,
    name: str,
    dataset: Dataset,
    origin: Origin,
    network: Network,
    work: Workload,
) -> Turn:
    def take(seed: int) -> Sample:
        sizes = workspace.sizes(dataset)
        with FOR_A_CLOUD[name](workspace.directory / "cold", origin) as system:
            run("find", system.root)
            os.sync()
            touch_memory(sum(sizes.values()))
            watchdog = threading.Timer(_HUNG_SECONDS, os.kill, (system.pid, signal.SIGKILL))
            if name in PEERS:
                watchdog.start()
            watch = Stopwatch(origin.pids)
            try:
                sample = watch.stop(*work(system, sizes, seed))
            except CommandError:
                if not watchdog.finished.is_set():
                    raise
                return Sample(0, _HUNG_SECONDS)
            finally:
                watchdog.cancel()
            status = Path(f"/proc/{system.pid}/status").read_text()
        return dataclasses.replace(
            sample,
            seconds=sample.seconds / network.slowdown,
            peak_bytes=int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10,
            slowed=network.slowdown > 1,
        )

    return take
