"""What is measured. A new row is a line in one of SECTIONS."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping

import checkpoints
import cloud
import cold
import datasets
import origins
import saving
import small_files
import training
import warm
from datasets import IMAGES, LARGE, SHARDS, SMALL, TINY, Dataset
from measure import Turn
from origins import CLOUD, SLOW_MOTION, Network, Origin
from systems import BY_LISTING, MOUNTERS, OURS, RELEASED
from warm import From
from workspace import Workspace

LOCAL = "local disk"
BEST_PEER = "best peer"
DIRECT = "no cache"
NO_TAIL = "warmset with no tail"
_REMOTE_MS = 20

# Returns a Turn for each system in the row. Servers that it starts go on the ExitStack.
Systems = Callable[[Workspace, contextlib.ExitStack], dict[str, Turn]]


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    systems: Systems
    # The systems that warmset is compared with, each with the minimum ratio that passes, or None.
    targets: Mapping[str, float | None]
    warm: bool = True
    unit: str = "MB"  # A million of what its samples count.
    max_turns: int = 99  # Fewer, where a turn is long.
    min_rate: float | None = None  # warmset's, in the row's unit a second.
    max_cpu: float | None = None  # warmset's, in seconds a GB.
    max_requests: int | None = None  # warmset's, for each file.
    max_moved_bytes: int | None = None  # What warmset sends, and what it fetches.


def _warm(turn: Callable[[Workspace, str], Turn], peers: bool = True) -> Systems:
    names = list(MOUNTERS) if peers else [OURS]
    return lambda workspace, _: (
        {LOCAL: turn(workspace, workspace.local)} | {n: turn(workspace, n) for n in names}
    )


def _read(name: str, dataset: Dataset, source: From, local: float, **more: float) -> Row:
    threads = int(more.get("threads", 8))
    systems = _warm(
        lambda workspace, system: warm.read(workspace, system, dataset, source, threads)
    )
    return Row(name, systems, {LOCAL: local, BEST_PEER: more.get("peer")})


def _many_tiny(workspace: Workspace, system: str) -> Turn:
    return warm.read(workspace, system, datasets.MANY_TINY, From.SSD)


def _lmdb(name: str, readahead: bool) -> Row:
    systems = _warm(lambda workspace, system: warm.read_lmdb(workspace, system, readahead))
    return Row(name, systems, {LOCAL: 0.6, BEST_PEER: None})


def _remote(
    name: str,
    dataset: Dataset,
    systems: Callable[[Workspace, Origin], dict[str, Turn]],
    targets: Mapping[str, float | None],
    max_cpu: float | None = None,
) -> list[Row]:
    """Two rows: against bench_origin, and against MinIO.

    MinIO's row has no target, because MinIO uses much of the CPU itself.
    """

    def on_ours(workspace: Workspace, stack: contextlib.ExitStack) -> dict[str, Turn]:
        warm.load(workspace, dataset)
        return systems(
            workspace,
            stack.enter_context(origins.served(workspace.path(dataset), Network(_REMOTE_MS))),
        )

    def on_minio(workspace: Workspace, stack: contextlib.ExitStack) -> dict[str, Turn]:
        minio = origins.in_minio(
            workspace.directory / f"{dataset.name}-minio", workspace.sizes(dataset), _REMOTE_MS
        )
        return systems(workspace, stack.enter_context(minio))

    return [
        Row(name, on_ours, targets, warm=False, max_turns=3, max_cpu=max_cpu),
        Row(f"{name}, MinIO", on_minio, dict.fromkeys(targets), warm=False, max_turns=1),
    ]


def _first_read(name: str, dataset: Dataset, threads: int, peer: float) -> list[Row]:
    def systems(workspace: Workspace, origin: Origin) -> dict[str, Turn]:
        return {
            system: cold.read(workspace, system, dataset, origin, threads) for system in MOUNTERS
        }

    return _remote(name, dataset, systems, {BEST_PEER: peer}, max_cpu=1.0)


def _prewarm(name: str, dataset: Dataset) -> list[Row]:
    def systems(workspace: Workspace, origin: Origin) -> dict[str, Turn]:
        return {
            OURS: cold.prewarm(workspace, dataset, origin),
            **cold.copies(workspace, dataset, origin),
        }

    return _remote(name, dataset, systems, {cold.RCLONE_COPY: 1.2, cold.SYNCED_COPY: None})


def _cloud(
    name: str,
    dataset: Dataset,
    work: cloud.Workload,
    network: Network,
    targets: Mapping[str, float | None],
) -> Row:
    def systems(workspace: Workspace, stack: contextlib.ExitStack) -> dict[str, Turn]:
        warm.load(workspace, dataset)
        origin = stack.enter_context(origins.served(workspace.path(dataset), network))
        names = MOUNTERS if targets else [OURS]
        return {n: cloud.turn(workspace, n, dataset, origin, network, work) for n in names}

    return Row(name, systems, targets, warm=False, max_turns=1)


def _slowed(name: str, dataset: Dataset, work: cloud.Workload, rate: float | None = None) -> Row:
    targets = {} if work is cloud.prewarm else {BEST_PEER: None}
    row = _cloud(f"Slow motion: {name}", dataset, work, SLOW_MOTION, targets)
    return dataclasses.replace(row, min_rate=rate)


def _slow_tail(workspace: Workspace, stack: contextlib.ExitStack) -> dict[str, Turn]:
    warm.load(workspace, datasets.WEIGHTS)
    turns = {}
    for name, network in (OURS, dataclasses.replace(CLOUD, tail_ms=2000)), (NO_TAIL, CLOUD):
        origin = stack.enter_context(origins.served(workspace.path(datasets.WEIGHTS), network))
        turns[name] = cloud.turn(
            workspace, OURS, datasets.WEIGHTS, origin, network, cloud.readers(1)
        )
    return turns


def _training(delay_ms: int, first_epoch: bool) -> Row:
    def systems(workspace: Workspace, stack: contextlib.ExitStack) -> dict[str, Turn]:
        warm.load(workspace, IMAGES)
        origin = stack.enter_context(origins.served(workspace.path(IMAGES), Network(delay_ms)))
        ours = (
            training.on_empty_cache(workspace, origin)
            if first_epoch
            else training.on_cached(workspace, OURS)
        )
        return {OURS: ours, DIRECT: training.on_origin(workspace, origin)}

    name = f"DataLoader, {'first' if first_epoch else 'later'} epoch, {delay_ms} ms away"
    return Row(name, systems, {DIRECT: None}, warm=False, max_turns=3)


def _import(name: str, source: From) -> Row:
    systems = _warm(
        lambda workspace, system: warm.import_torch(workspace, system, source), peers=False
    )
    return Row(name, systems, {LOCAL: 0.84}, unit="imports")  # At most 1.2 times as long.


def _checkpoint(workspace: Workspace, stack: contextlib.ExitStack) -> dict[str, Turn]:
    to = stack.enter_context(saving.in_minio(workspace))
    return {OURS: saving.through_mount(to), cold.RCLONE_COPY: saving.by_rclone(to)}


def _paced_save(workspace: Workspace, _: contextlib.ExitStack) -> dict[str, Turn]:
    network, work = dataclasses.replace(CLOUD, slowdown=4), checkpoints.in_order(800e6)
    return {
        name: checkpoints.turn(workspace, workspace.local if name == LOCAL else name, network, work)
        for name in (*MOUNTERS, LOCAL)
    }


def _fast_save(workspace: Workspace, _: contextlib.ExitStack) -> dict[str, Turn]:
    mounts = {n: checkpoints.turn(workspace, n, CLOUD, checkpoints.in_order()) for n in MOUNTERS}
    return mounts | {cold.RCLONE_COPY: checkpoints.by_rclone(workspace)}


def _library_save(name: str, library: str) -> Row:
    def systems(workspace: Workspace, _: contextlib.ExitStack) -> dict[str, Turn]:
        work = checkpoints.library(library)
        return {n: checkpoints.turn(workspace, n, CLOUD, work) for n in (OURS, RELEASED)}

    return Row(f"Saving: {name}", systems, {RELEASED: 2}, warm=False, max_turns=3)


def _appends(workspace: Workspace, _: contextlib.ExitStack) -> dict[str, Turn]:
    return {name: checkpoints.appends(workspace, name) for name in (OURS, RELEASED)}


def _tool(tool: str, max_requests: int) -> Row:
    def systems(workspace: Workspace, _: contextlib.ExitStack) -> dict[str, Turn]:
        return {name: small_files.turn(workspace, name, tool) for name in (OURS, BY_LISTING)}

    name = f"Small files: {tool}"
    return Row(name, systems, {}, warm=False, unit="files", max_turns=1, max_requests=max_requests)


_DATASETS = [
    _read("4 KB, shuffled, from RAM", TINY, From.RAM, 0.85),
    _read("110 KB, shuffled, from RAM", SMALL, From.RAM, 0.85),
    _read("4 KB, shuffled, from SSD", TINY, From.SSD, 0.65, peer=3),
    Row("4 KB, 100,000 files, from SSD", _warm(_many_tiny, False), {LOCAL: None}, max_turns=3),
    _read("110 KB, shuffled, from SSD", SMALL, From.SSD, 0.65, peer=3),
    _read("4 KB, names dropped too", TINY, From.SSD_WITH_NO_NAMES, 0.5),
    _read("110 KB, names dropped too", SMALL, From.SSD_WITH_NO_NAMES, 0.5),
    _read("2 GiB in order, 1 reader", LARGE, From.SSD, 0.85, threads=1),
    _read("2 GiB in order, 4 readers", LARGE, From.SSD, 0.8, threads=4),
    _lmdb("LMDB by mmap, at random", readahead=True),
    _lmdb("LMDB by mmap, with readahead off", readahead=False),
    Row("find and stat, a million files", _warm(warm.walk, False), {LOCAL: 0.8}, unit="M files"),
    Row("DataLoader", _warm(training.on_cached, peers=False), {LOCAL: 0.97}, max_turns=3),
    _cloud("First epoch, 110 KB", SMALL, cloud.readers(8), CLOUD, {"rclone": 10}),
    Row("First read, 4 GiB, slow tail", _slow_tail, {NO_TAIL: 0.8}, warm=False, max_turns=3),
    *_first_read("First read, 2 GiB", LARGE, threads=1, peer=1.5),
    *_prewarm("Prewarm, 110 KB", SMALL),
    *_prewarm("Prewarm, 256 MiB", SHARDS),
    *(_training(delay_ms, first) for delay_ms in (2, _REMOTE_MS) for first in (True, False)),
]

_CLOUD = [
    _slowed("one 4 GiB file", datasets.WEIGHTS, cloud.readers(1), 3200),
    _slowed("4 GiB of weights by mmap", datasets.WEIGHTS, cloud.readers(1, "map"), 2800),
    _slowed("48 shards of 64 MiB, shuffled", datasets.TAR_SHARDS, cloud.readers(1), 1500),
    _slowed("prewarm, 8 files of 512 MiB", datasets.HALF_GIBS, cloud.prewarm, 4000),
    _slowed("8 readers of 1 GiB each", datasets.GIBS, cloud.readers(8), 6000),
    _slowed("like UNet3D, 4 readers", datasets.UNET3D, cloud.readers(4)),
    _slowed("like ResNet-50, 8 readers", datasets.RESNET50, cloud.readers(8)),
    _slowed("like CosmoFlow, 4 readers", datasets.COSMOFLOW, cloud.readers(4)),
    _slowed("safetensors", datasets.WEIGHTS, cloud.library("safetensors")),
    _slowed("WebDataset", datasets.TAR_SHARDS, cloud.library("webdataset")),
]

_WORK = [
    _import("Work: import torch, from RAM", From.RAM),
    _import("Work: import torch, from SSD", From.SSD),
    Row("Work: a 2 GiB checkpoint", _checkpoint, {cold.RCLONE_COPY: 0.7}, warm=False),
]

_SAVING = [
    Row(
        "Saving: 4 GiB at 800 MB/s, in slow motion",
        _paced_save,
        {LOCAL: 0.87, BEST_PEER: None},  # At most 1.15 times as long.
        warm=False,
        max_turns=1,
    ),
    Row(
        "Saving: 4 GiB at full speed",
        _fast_save,
        {BEST_PEER: 1.0, cold.RCLONE_COPY: 1.0},
        warm=False,
        max_turns=3,
    ),
    _library_save("torch.save", "torch.save"),
    _library_save("safetensors", "safetensors"),
    _library_save("torch.distributed.checkpoint", "distributed"),
    Row(
        "Saving: ten appends of 1 KB to 200 MB",
        _appends,
        {RELEASED: None},
        warm=False,
        unit="appends",
        max_turns=1,
        max_moved_bytes=20_000_000,
    ),
]

_TOOLS = [_tool("tar x", 3), _tool("git clone", 5), _tool("pip install", 5), _tool("rsync -a", 8)]

# Keyed by the name of the section's marker in docs/performance.md.
SECTIONS = {
    "datasets": _DATASETS,
    "cloud": _CLOUD,
    "saving": _SAVING,
    "tools": _TOOLS,
    "work": _WORK,
}
ROWS = [row for rows in SECTIONS.values() for row in rows]
