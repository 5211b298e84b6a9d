"""Compares warm reads of this build with those of the last release, which it builds once.

Prints each row's ratio of throughput: the median of the turns, and their range.
"""

import argparse
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import warm
from datasets import LARGE, SMALL, TINY
from harness.process import run_main
from measure import Turn, measure
from report import spread
from systems import OURS, RELEASED
from warm import From
from workspace import Workspace

_ROWS: dict[str, Callable[[Workspace, str], Turn]] = {
    "4 KB from RAM": functools.partial(warm.read, dataset=TINY, source=From.RAM),
    "110 KB from RAM": functools.partial(warm.read, dataset=SMALL, source=From.RAM),
    "4 KB from SSD": functools.partial(warm.read, dataset=TINY, source=From.SSD),
    "110 KB from SSD": functools.partial(warm.read, dataset=SMALL, source=From.SSD),
    "4 KB, names dropped": functools.partial(
        warm.read, dataset=TINY, source=From.SSD_WITH_NO_NAMES
    ),
    "In order, 1 reader": functools.partial(warm.read, dataset=LARGE, source=From.SSD, threads=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench release", description=__doc__)
    parser.add_argument("--turns", type=int, default=7, help="timed runs of each (default 7)")
    turns = parser.parse_args().turns
    if turns < 1:
        parser.error("--turns must be at least 1")
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ["WARMSET_CACHE"]) as directory,
        Workspace(Path(directory).resolve()) as workspace,
    ):
        for row, turn in _ROWS.items():
            systems = {name: turn(workspace, name) for name in (OURS, RELEASED)}
            samples = measure(systems, turns, warm_up=True)
            pairs = zip(samples[OURS], samples[RELEASED], strict=True)
            ratios = [ours.rate / released.rate for ours, released in pairs]
            print(f"{row}: {spread(ratios)} of {RELEASED}", flush=True)


if __name__ == "__main__":
    run_main(main)
