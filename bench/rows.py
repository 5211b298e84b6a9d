"""What is measured. A new row is a line in one of SECTIONS."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping

import cold
import origins
import saving
import training
import warm
from datasets import FEWER, IMAGES, LARGE, SHARDS, SMALL, TINY, Dataset
from measure import Turn
from origins import Origin
from sides import MOUNTERS, OURS
from stage import Stage
from warm import From

LOCAL = "local disk"
BEST_PEER = "best peer"
DIRECT = "no cache"
_FAR_MS = 20

# Gives the row's sides. What it starts for them, it puts on the stack.
Sides = Callable[[Stage, contextlib.ExitStack], dict[str, Turn]]


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    sides: Sides
    # Whom ours is compared with, each with the least ratio that will do, or None.
    targets: Mapping[str, float | None]
    warm: bool = True
    unit: str = "MB"  # A million of what its samples count.
    most_turns: int = 99  # Fewer, where a turn is long.


def _warm(turn: Callable[[Stage, str], Turn], peers: bool = True) -> Sides:
    names = list(MOUNTERS) if peers else [OURS]
    return lambda stage, _: {LOCAL: turn(stage, stage.local)} | {n: turn(stage, n) for n in names}


def _read(name: str, dataset: Dataset, source: From, local: float, **more: float) -> Row:
    threads = int(more.get("threads", 8))
    sides = _warm(lambda stage, side: warm.read(stage, side, dataset, source, threads))
    return Row(name, sides, {LOCAL: local, BEST_PEER: more.get("peer")})


def _lmdb(name: str, readahead: bool) -> Row:
    sides = _warm(lambda stage, side: warm.read_lmdb(stage, side, readahead))
    return Row(name, sides, {LOCAL: 0.6, BEST_PEER: None})


def _far(
    name: str,
    dataset: Dataset,
    sides: Callable[[Stage, Origin], dict[str, Turn]],
    targets: Mapping[str, float | None],
) -> list[Row]:
    """On our own server. MinIO's row has no target, since it takes much of the CPU itself."""

    def on_ours(stage: Stage, stack: contextlib.ExitStack) -> dict[str, Turn]:
        warm.load(stage, dataset)
        return sides(stage, stack.enter_context(origins.served(stage.path(dataset), _FAR_MS)))

    def on_minio(stage: Stage, stack: contextlib.ExitStack) -> dict[str, Turn]:
        minio = origins.in_minio(
            stage.directory / f"{dataset.name}-minio", stage.sizes(dataset), _FAR_MS
        )
        return sides(stage, stack.enter_context(minio))

    return [
        Row(name, on_ours, targets, warm=False, most_turns=3),
        Row(f"{name}, MinIO", on_minio, dict.fromkeys(targets), warm=False, most_turns=3),
    ]


def _first_read(name: str, dataset: Dataset, threads: int, peer: float) -> list[Row]:
    def sides(stage: Stage, origin: Origin) -> dict[str, Turn]:
        return {side: cold.read(stage, side, dataset, origin, threads) for side in MOUNTERS}

    return _far(name, dataset, sides, {BEST_PEER: peer})


def _prewarm(name: str, dataset: Dataset) -> list[Row]:
    def sides(stage: Stage, origin: Origin) -> dict[str, Turn]:
        return {OURS: cold.prewarm(stage, dataset, origin), **cold.copies(stage, dataset, origin)}

    return _far(name, dataset, sides, {cold.RCLONE_COPY: 1.2, cold.SYNCED_COPY: None})


def _training(delay_ms: int, first_epoch: bool) -> Row:
    def sides(stage: Stage, stack: contextlib.ExitStack) -> dict[str, Turn]:
        warm.load(stage, IMAGES)
        origin = stack.enter_context(origins.served(stage.path(IMAGES), delay_ms))
        ours = (
            training.on_empty_cache(stage, origin)
            if first_epoch
            else training.on_cached(stage, OURS)
        )
        return {OURS: ours, DIRECT: training.on_origin(stage, origin)}

    name = f"DataLoader, {'first' if first_epoch else 'later'} epoch, {delay_ms} ms away"
    return Row(name, sides, {DIRECT: None}, warm=False, most_turns=3)


def _import(name: str, source: From) -> Row:
    sides = _warm(lambda stage, side: warm.import_torch(stage, side, source), peers=False)
    return Row(name, sides, {LOCAL: 0.84}, unit="imports")  # At most 1.2 times as long.


def _checkpoint(stage: Stage, stack: contextlib.ExitStack) -> dict[str, Turn]:
    to = stack.enter_context(saving.in_minio(stage))
    return {OURS: saving.through_mount(to), cold.RCLONE_COPY: saving.by_rclone(to)}


_DATASETS = [
    _read("4 KB, shuffled, from RAM", TINY, From.RAM, 0.85),
    _read("110 KB, shuffled, from RAM", SMALL, From.RAM, 0.85),
    _read("4 KB, shuffled, from SSD", TINY, From.SSD, 0.55, peer=3),
    _read("110 KB, shuffled, from SSD", SMALL, From.SSD, 0.65, peer=3),
    _read("4 KB, names dropped too", TINY, From.SSD_WITH_NO_NAMES, 0.5),
    _read("110 KB, names dropped too", SMALL, From.SSD_WITH_NO_NAMES, 0.5),
    _read("2 GiB in order, 1 reader", LARGE, From.SSD, 0.8, threads=1),
    _read("2 GiB in order, 4 readers", LARGE, From.SSD, 0.8, threads=4),
    _lmdb("LMDB by mmap, at random", readahead=True),
    _lmdb("LMDB by mmap, with readahead off", readahead=False),
    Row("find and stat, a million files", _warm(warm.walk, False), {LOCAL: 0.8}, unit="M files"),
    Row("DataLoader", _warm(training.on_cached, peers=False), {LOCAL: 0.97}, most_turns=3),
    *_first_read("First epoch, 110 KB", FEWER, threads=8, peer=4),
    *_first_read("First read, 2 GiB", LARGE, threads=1, peer=1.5),
    *_prewarm("Prewarm, 110 KB", SMALL),
    *_prewarm("Prewarm, 256 MiB", SHARDS),
    *(_training(delay_ms, first) for delay_ms in (2, _FAR_MS) for first in (True, False)),
]

_WORK = [
    _import("Work: import torch, from RAM", From.RAM),
    _import("Work: import torch, from SSD", From.SSD),
    Row("Work: a 2 GiB checkpoint", _checkpoint, {cold.RCLONE_COPY: 0.7}, warm=False),
]
# By the name of their place in the docs.
SECTIONS = {"datasets": _DATASETS, "work": _WORK}
ROWS = _DATASETS + _WORK
