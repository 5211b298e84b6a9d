"""Workloads on cached data. Each function returns the Turn of one system."""

import contextlib
import enum
import itertools
import re
import resource
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import datasets
from datasets import Dataset
from harness import cgroup
from harness.process import ROOT, run
from measure import Sample, Stopwatch, Turn, touch_memory
from systems import OURS, PEERS, System, program
from workspace import Workspace

READER = ROOT / "build/bench/bench_reader"
_FILES_FOR_A_PEER = 2000
_LMDB_LIMIT_BYTES = 256 << 20
_LMDB_SECONDS = 2


class From(enum.Enum):
    RAM = enum.auto()
    SSD = enum.auto()
    SSD_WITH_NO_NAMES = enum.auto()


def drop_data(system: System, names: Iterable[str]) -> None:
    """Drops these files' data from the page cache. Dentries and other files stay cached."""
    run(READER, system.root, "drop", stdin="\n".join(names))
    if system.cache_dir:
        cached = run("find", system.cache_dir, "-type", "f", check=False).stdout
        run(READER, system.cache_dir, "drop", stdin=cached)


def _bytes_from_disk(system: System) -> int:
    """The bytes read from disk so far, by the readers that have exited and by the server."""
    total = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512
    if system.pid:
        counters = Path(f"/proc/{system.pid}/io").read_text()
        total += int(re.findall(r"^read_bytes: (\d+)", counters, re.M)[0])
    return total


@contextlib.contextmanager
def expect_no_origin_requests(workspace: Workspace, dataset: Dataset, name: str) -> Iterator[None]:
    before = workspace.requests(dataset, name)
    yield
    if name == OURS and workspace.requests(dataset, name) != before:
        raise RuntimeError(f"a warm read of {dataset.name} reached the origin")


def read(workspace: Workspace, name: str, dataset: Dataset, source: From, threads: int = 8) -> Turn:
    system = workspace.warm(dataset, name)
    sizes = workspace.sizes(dataset)
    if name in PEERS:  # They are too slow for more.
        sizes = dict(itertools.islice(sizes.items(), _FILES_FOR_A_PEER))
    # One pass from RAM would be over too soon to time.
    passes = 20 if source is From.RAM and name not in PEERS else 1
    expected = sum(sizes.values()) * passes

    def read_all(seed: int) -> list[str]:
        arguments = map(str, (threads, passes, seed))
        return run(READER, system.root, *arguments, stdin="\n".join(sizes)).stdout.split()

    def prepare_memory() -> None:
        if len(sizes) > 1:
            touch_memory(expected)
            return
        # ext4 caches a large file in large folios, which come from other free memory than
        # touch_memory's small pages. The same read frees memory of just the kind that it needs.
        for _ in range(2):
            read_all(0)
            drop_data(system, sizes)

    def turn(seed: int) -> Sample:
        with expect_no_origin_requests(workspace, dataset, name):
            if source is not From.RAM:
                drop_data(system, sizes)
                prepare_memory()
            if source is From.SSD_WITH_NO_NAMES:
                Path("/proc/sys/vm/drop_caches").write_text("2")
            before = _bytes_from_disk(system)
            watch = Stopwatch()
            got, seconds = read_all(seed)
            sample = watch.stop(expected, float(seconds))
        if int(got) != expected:
            raise RuntimeError(f"{name} gave {got} of {expected} bytes")
        if seed and source is not From.RAM and _bytes_from_disk(system) - before < 0.9 * expected:
            raise RuntimeError(f"much of what {name} gave did not come from a disk")
        return sample

    return turn


def read_lmdb(workspace: Workspace, name: str, readahead: bool) -> Turn:
    system = workspace.warm(datasets.LMDB, name)

    def turn(seed: int) -> Sample:
        drop_data(system, ["data.mdb"])
        with (
            cgroup.limited("memory.max", _LMDB_LIMIT_BYTES) as procs,
            expect_no_origin_requests(workspace, datasets.LMDB, name),
        ):
            joined = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(procs), sys.executable]
            arguments = map(str, (system.root, _LMDB_SECONDS, seed, int(readahead)))
            watch = Stopwatch()
            got = run(*joined, Path(__file__).with_name("records.py"), *arguments).stdout
            return watch.stop(int(got), _LMDB_SECONDS)

    return turn


def walk(workspace: Workspace, name: str) -> Turn:
    system = workspace.warm(datasets.TREE, name)

    def turn(_seed: int) -> Sample:
        with expect_no_origin_requests(workspace, datasets.TREE, name):
            watch = Stopwatch()
            found = run("find", system.root, "-type", "f", "-size", "0", "-printf", ".").stdout
            sample = watch.stop(len(found))
        if len(found) != datasets.TREE_FILES:
            raise RuntimeError(f"{name} shows {len(found):,} files")
        return sample

    return turn


def import_torch(workspace: Workspace, name: str, source: From) -> Turn:
    """Times `import torch`, from the start of the process to its exit."""
    system = workspace.warm(datasets.TORCH, name)
    env = {"PYTHONPATH": str(system.root), "LD_LIBRARY_PATH": program("../lib")}
    script = "import torch; print(torch.__file__)"

    def turn(_seed: int) -> Sample:
        if source is From.SSD:
            drop_data(system, workspace.sizes(datasets.TORCH))
        with expect_no_origin_requests(workspace, datasets.TORCH, name):
            watch = Stopwatch()
            found = run(program("python"), "-Bc", script, env=env).stdout
            sample = watch.stop(1e6)
        if not found.startswith(str(system.root)):
            raise RuntimeError(f"torch came from {found}")
        return sample

    return turn


def load(workspace: Workspace, dataset: Dataset) -> None:
    """Brings the plain files into RAM, so that an origin which serves them needs no disk."""
    run(READER, workspace.path(dataset), "1", "1", "0", stdin="\n".join(workspace.sizes(dataset)))
