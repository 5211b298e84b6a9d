"""Workloads that start with an empty cache. Each function returns a Turn, which also mounts."""

import os
import shutil
from collections.abc import Sequence

from datasets import Dataset
from harness.process import run
from measure import Sample, Stopwatch, Turn, touch_memory
from origins import BUCKET, Origin
from systems import MOUNTERS, program, rclone_environment, warmset
from warm import READER
from workspace import Workspace

RCLONE_COPY = "rclone copy"
SYNCED_COPY = "rclone copy and sync"

# Turns off all optional work in rclone: checks, times, temporary names, and a HEAD for each file.
_COPY_FLAGS = ["--fast-list", "--no-check-dest", "--ignore-checksum", "--use-server-modtime"]
_COPY_FLAGS += ["--s3-no-head-object", "--inplace", "--local-no-set-modtime"]
_FOR_SMALL_FILES = [[f"--transfers={n}"] for n in (32, 64, 128, 256)]
_FOR_LARGE_FILES = [
    [f"--transfers={transfers}", f"--multi-thread-streams={streams}"]
    for transfers, streams in ((2, 0), (8, 0), (4, 4), (8, 8))
]


def _prepare_machine(workspace: Workspace, dataset: Dataset) -> None:
    os.sync()
    # rclone and s3fs cache data twice.
    touch_memory(min(2 * sum(workspace.sizes(dataset).values()), 10 << 30))


def read(workspace: Workspace, name: str, dataset: Dataset, origin: Origin, threads: int) -> Turn:
    """A first read of the whole dataset. The time includes listing the files."""
    expected = sum(workspace.sizes(dataset).values())

    def turn(seed: int) -> Sample:
        _prepare_machine(workspace, dataset)
        watch = Stopwatch(origin.pids)
        with MOUNTERS[name](workspace.directory / "cold", origin) as system:
            names = run("find", system.root, "-type", "f", "-printf", "%P\n").stdout
            arguments = map(str, (threads, 1, seed))
            got = int(run(READER, system.root, *arguments, stdin=names).stdout.split()[0])
            sample = watch.stop(got)
        if got != expected:
            raise RuntimeError(f"{name} gave {got} of {expected} bytes")
        return sample

    return turn


def prewarm(workspace: Workspace, dataset: Dataset, origin: Origin) -> Turn:
    def turn(_seed: int) -> Sample:
        _prepare_machine(workspace, dataset)
        watch = Stopwatch(origin.pids)
        with warmset(workspace.directory / "cold", origin) as system:
            if system.mount:
                system.mount.command("prewarm")
            return watch.stop(sum(workspace.sizes(dataset).values()))

    return turn


def copies(workspace: Workspace, dataset: Dataset, origin: Origin) -> dict[str, Turn]:
    """`rclone copy` without and with a final sync, at the fastest of several settings."""
    sizes = workspace.sizes(dataset)

    def copy_with(flags: Sequence[str], durable: bool = False) -> Sample:
        _prepare_machine(workspace, dataset)
        target = workspace.directory / "copy"
        command = [program("rclone"), "copy", f"s3:{BUCKET}", str(target), *_COPY_FLAGS, *flags]
        watch = Stopwatch(origin.pids)
        run(*command, env=rclone_environment(origin))
        if durable:
            os.sync()
        sample = watch.stop(sum(sizes.values()))
        if any((target / name).stat().st_size != size for name, size in sizes.items()):
            raise RuntimeError("rclone's copy is short")
        shutil.rmtree(target)
        return sample

    choices = _FOR_SMALL_FILES if len(sizes) > 100 else _FOR_LARGE_FILES
    best = max(choices, key=lambda flags: copy_with(flags).rate)
    print(f"{RCLONE_COPY} is best with {' '.join(best)}", flush=True)
    return {RCLONE_COPY: lambda _: copy_with(best), SYNCED_COPY: lambda _: copy_with(best, True)}
