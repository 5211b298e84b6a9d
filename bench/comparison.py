"""Warm reads of two kinds of warmset mount, side by side."""

import argparse
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import warm
from datasets import LARGE, SMALL, TINY
from measure import Turn, measure
from report import spread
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
    "In order, 4 readers": functools.partial(warm.read, dataset=LARGE, source=From.SSD, threads=4),
    "LMDB": functools.partial(warm.read_lmdb, readahead=True),
    "LMDB, with readahead off": functools.partial(warm.read_lmdb, readahead=False),
}


def compare(subject: str, baseline: str, command: str) -> None:
    """Prints each row's ratio of throughput: the median of the turns, and their range."""
    parser = argparse.ArgumentParser(prog=f"./dev bench {command}", description=compare.__doc__)
    parser.add_argument("--turns", type=int, default=7, help="timed runs of each (default 7)")
    turns = parser.parse_args().turns
    if turns < 1:
        parser.error("--turns must be at least 1")
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ["WARMSET_CACHE"]) as directory,
        Workspace(Path(directory).resolve()) as workspace,
    ):
        for row, turn in _ROWS.items():
            systems = {name: turn(workspace, name) for name in (subject, baseline)}
            samples = measure(systems, turns, warm_up=True)
            pairs = zip(samples[subject], samples[baseline], strict=True)
            ratios = [one.rate / other.rate for one, other in pairs]
            print(f"{row}: {spread(ratios)} of {baseline}", flush=True)
