"""Saving large files to an origin like a cloud's bucket. Mounting is not timed."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import origins
import saving
import warm
from datasets import WEIGHTS
from harness.content import content
from harness.process import run
from harness.workloads import frameworks
from measure import Sample, Stopwatch, Turn, touch_memory
from origins import CLOUD, Network, Origin
from systems import WRITABLE, rclone_environment
from workspace import Workspace

_FILE_BYTES = 4 << 30
_PIECE_BYTES = 4 << 20
_LOG_BYTES, _RECORD_BYTES, _APPENDS = 200_000_000, 1000, 10
# Parts at once, and their size.
_COPY_SETTINGS = (16, "16M"), (32, "16M"), (32, "64M")

# Takes the directory and the slowdown. Returns the bytes and the seconds.
Workload = Callable[[Path, int], tuple[float, float]]


def in_order(bytes_per_second: float = float("inf")) -> Workload:
    """Writes one file and closes it. A writer that has been held up does not make up for it."""

    def work(directory: Path, slowdown: int) -> tuple[float, float]:
        piece = content("piece", _PIECE_BYTES)
        began = due = time.monotonic()
        with (directory / "checkpoint.bin").open("wb") as file:
            for _ in range(_FILE_BYTES // _PIECE_BYTES):
                file.write(piece)
                due = max(due + slowdown * _PIECE_BYTES / bytes_per_second, time.monotonic())
                time.sleep(max(0, due - time.monotonic()))
        return _FILE_BYTES, time.monotonic() - began

    return work


def library(name: str) -> Workload:
    def work(directory: Path, _slowdown: int) -> tuple[float, float]:
        script = str(Path(__file__).with_name("save.py"))
        amount, seconds = run(*frameworks.command(script, name, directory)).stdout.split()
        return float(amount), float(seconds)

    return work


def _check_stored(origin: Origin, sample: Sample, name: str) -> Sample:
    if (stored := sum(origin.sizes().values())) < sample.amount:
        raise RuntimeError(f"{name} had stored {stored} of {sample.amount:.0f} bytes")
    return sample


@contextlib.contextmanager
def _mounted(workspace: Workspace, name: str, origin: Origin) -> Iterator[Path]:
    directory = workspace.directory / "saving"
    if name == workspace.local:
        directory.mkdir()
        yield directory
        shutil.rmtree(directory)
    else:
        with WRITABLE[name](directory, origin) as system:
            (system.root / "step").mkdir()
            (system.root / "step/config.json").write_text("{}")
            yield system.root / "step"


def turn(workspace: Workspace, name: str, network: Network, work: Workload) -> Turn:
    def take(_seed: int) -> Sample:
        with origins.empty(network) as origin, _mounted(workspace, name, origin) as directory:
            os.sync()
            touch_memory(2 * _FILE_BYTES)
            watch = Stopwatch(origin.pids)
            sample = watch.stop(*work(directory, network.slowdown))
            if name != workspace.local:
                _check_stored(origin, sample, name)
        return dataclasses.replace(
            sample, seconds=sample.seconds / network.slowdown, slowed=network.slowdown > 1
        )

    return take


def appends(workspace: Workspace, name: str) -> Turn:
    """Opens a large log that is not cached, adds a record and closes it, several times."""

    def take(_seed: int) -> Sample:
        with tempfile.TemporaryDirectory() as bucket:
            with Path(bucket, "log").open("wb") as log:
                log.truncate(_LOG_BYTES)
            with (
                origins.served(Path(bucket), CLOUD) as origin,
                WRITABLE[name](workspace.directory / "saving", origin) as system,
            ):
                watch = Stopwatch(origin.pids)
                for _ in range(_APPENDS):
                    with (system.root / "log").open("ab") as log:
                        log.write(bytes(_RECORD_BYTES))
                sample = watch.stop(_APPENDS * 1e6)
                if origin.sizes()["log"] != _LOG_BYTES + _APPENDS * _RECORD_BYTES:
                    raise RuntimeError(f"{name} lost an append")
                return dataclasses.replace(sample, moved_bytes=origin.moved_bytes())

    return take


def by_rclone(workspace: Workspace) -> Turn:
    """`rclone copy` of a file in RAM, at the fastest of several settings."""

    def copy(parts: int, part_size: str) -> Sample:
        warm.load(workspace, WEIGHTS)
        command = saving.rclone_copy(workspace.path(WEIGHTS), parts, part_size)
        with origins.empty(CLOUD) as origin:
            touch_memory(_FILE_BYTES)
            watch = Stopwatch(origin.pids)
            run(*command, env=rclone_environment(origin))
            return _check_stored(origin, watch.stop(_FILE_BYTES), "rclone copy")

    best = max(_COPY_SETTINGS, key=lambda setting: copy(*setting).rate)
    print(f"rclone copy is best with {best[0]} parts of {best[1]} at once", flush=True)
    return lambda _: copy(*best)
