"""Work that starts with an empty cache. Each function gives one side's turn, mounting included."""

import os
import shutil
from collections.abc import Sequence

from datasets import Dataset
from harness.process import run
from measure import Sample, Stopwatch, Turn, touch_memory
from origins import BUCKET, Origin
from sides import MOUNTERS, program, rclone_environment, warmset
from stage import Stage
from warm import READER

RCLONE_COPY = "rclone copy"
SYNCED_COPY = "rclone copy and sync"

# It is spared all work that it can be: checks, times, temporary names, and a HEAD for each file.
_COPY_FLAGS = ["--fast-list", "--no-check-dest", "--ignore-checksum", "--use-server-modtime"]
_COPY_FLAGS += ["--s3-no-head-object", "--inplace", "--local-no-set-modtime"]
_FOR_SMALL_FILES = [[f"--transfers={n}"] for n in (32, 64, 128, 256)]
_FOR_LARGE_FILES = [
    [f"--transfers={transfers}", f"--multi-thread-streams={streams}"]
    for transfers, streams in ((2, 0), (8, 0), (4, 4), (8, 8))
]


def _settle(stage: Stage, dataset: Dataset) -> None:
    os.sync()
    touch_memory(2 * sum(stage.sizes(dataset).values()))  # A peer has two copies in RAM.


def read(stage: Stage, name: str, dataset: Dataset, origin: Origin, threads: int) -> Turn:
    """The job finds the files for itself."""
    expected = sum(stage.sizes(dataset).values())

    def turn(seed: int) -> Sample:
        _settle(stage, dataset)
        watch = Stopwatch(origin.pids)
        with MOUNTERS[name](stage.directory / "cold", origin) as side:
            names = run("find", side.root, "-type", "f", "-printf", "%P\n").stdout
            arguments = map(str, (threads, 1, seed))
            got = int(run(READER, side.root, *arguments, stdin=names).stdout.split()[0])
            sample = watch.stop(got)
        if got != expected:
            raise RuntimeError(f"{name} gave {got} of {expected} bytes")
        return sample

    return turn


def prewarm(stage: Stage, dataset: Dataset, origin: Origin) -> Turn:
    def turn(_seed: int) -> Sample:
        _settle(stage, dataset)
        watch = Stopwatch(origin.pids)
        with warmset(stage.directory / "cold", origin) as side:
            if side.mount:
                side.mount.command("prewarm")
            return watch.stop(sum(stage.sizes(dataset).values()))

    return turn


def copies(stage: Stage, dataset: Dataset, origin: Origin) -> dict[str, Turn]:
    """At the best of several settings, which it tries first. Only the second is durable."""
    sizes = stage.sizes(dataset)

    def copy_with(flags: Sequence[str], durable: bool = False) -> Sample:
        _settle(stage, dataset)
        target = stage.directory / "copy"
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
