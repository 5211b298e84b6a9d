"""Measures one node with millions of files: listing, refreshing and walking them.

The mount is real, and the bucket synthetic. Prints a Markdown table, and fails if a row misses its
target.
"""

import argparse
import contextlib
import dataclasses
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.mount import Mount, s3_environment
from harness.process import free_port, memory_mib, run, run_main, wait_for
from harness.servers.proxy import FaultProxy
from harness.servers.synthetic import SyntheticBucket, flat_key, tree_key

_DELAY = 0.02
_REPLACED_ONE_IN = 1000
_FILES_IN_A_PART = 100_000

_MAX_SECONDS = 120
_MAX_INDEX_BYTES = 200
_MAX_MIB = 256
_MAX_SLOWDOWN = 1.5
_MAX_FIRST_READ_SECONDS = 2
_MAX_GROWTH_MIB = 8


@dataclasses.dataclass
class Figures:
    """Times are in seconds."""

    first_read: float = 0
    listing: float = 0
    refresh: float = 0
    requests: int = 0
    index_bytes: int = 0
    peak_mib: float = 0
    mib_around_walks: list[float] = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def _tracking_peak_memory(pid: int, figures: Figures) -> Iterator[None]:
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            figures.peak_mib = max(figures.peak_mib, memory_mib(pid, "RssAnon"))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()


def _check_read(mount: Mount, bucket: SyntheticBucket, n: int) -> None:
    if (mount.path / bucket.key_of(n)).read_bytes() != bucket.bytes_of(n):
        raise RuntimeError(f"{bucket.key_of(n)} has the wrong bytes")


def _await_listing(mount: Mount, origin: FaultProxy, files: int) -> float:
    """The Unix time of the listing's last commit.

    `warmset status` walks the index, so it runs only once the listing appears to be done.
    """
    (index,) = mount.cache_dir.glob("index/*/data.mdb")

    def listed() -> bool:
        quiet = time.time() - max(index.stat().st_mtime, origin.requests[-1].time) > 2
        return quiet and bool(mount.status()["listed"])

    wait_for("the listing", listed, timeout=1800)
    if (found := mount.status()["files"]) != files:
        raise RuntimeError(f"{found:,} files were listed, not {files:,}")
    return index.stat().st_mtime


def _walk(mount: Mount, files: int) -> None:
    """Stats half of a tree's files."""
    parts = sorted(mount.path.iterdir())[: files // _FILES_IN_A_PART // 2]
    found = run("find", *parts, "-type", "f", "-size", "+0", "-printf", ".", timeout=1800).stdout
    if len(found) != len(parts) * _FILES_IN_A_PART:
        raise RuntimeError(f"a walk of {len(parts)} parts found {len(found):,} files")


def _measure(files: int, key_of: Callable[[int], str], disk: str) -> Figures:
    figures = Figures()
    bucket = SyntheticBucket(files, key_of, _DELAY)
    with contextlib.ExitStack() as stack:
        directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=disk))
        )
        origin = stack.enter_context(FaultProxy(("127.0.0.1", free_port())))
        origin.hook = bucket.handle
        env = s3_environment(origin.endpoint, {})
        mount = Mount(directory.resolve(), "s3://synthetic/", ["--cache-size", "100Gi"], env)
        stack.callback(mount.kill)

        began = time.time()
        mount.start()
        server = mount.server_pid()
        stack.enter_context(_tracking_peak_memory(server, figures))
        if key_of is tree_key:
            _check_read(mount, bucket, files - 1)
            figures.first_read = time.time() - began
        figures.listing = _await_listing(mount, origin, files) - began
        figures.requests = origin.traffic().lists

        replaced = range(0, files, _REPLACED_ONE_IN)
        _check_read(mount, bucket, replaced[-1])
        bucket.versions = dict.fromkeys(replaced, 1)
        began = time.time()
        mount.command("refresh")
        figures.refresh = time.time() - began
        _check_read(mount, bucket, replaced[-1])
        figures.index_bytes = sum(f.stat().st_size for f in mount.cache_dir.glob("index/*/*"))

        if key_of is tree_key:
            figures.mib_around_walks.append(memory_mib(server, "RssAnon"))
            for _ in range(2):
                _walk(mount, files)
                figures.mib_around_walks.append(memory_mib(server, "RssAnon"))
        if mount.server_pid() != server:
            raise RuntimeError(f"the server died\n{mount.log()}")
    return figures


def _report(files: int, large: dict[str, Figures], small: dict[str, Figures]) -> list[str]:
    """Prints the table, and returns the rows that are off target."""
    missed = []

    def row(
        name: str, figure: Callable[[str], float | None], style: str, maximum: float = 0
    ) -> None:
        values = [figure(shape) for shape in large]
        cells = ["" if value is None else format(value, style) for value in values]
        print(f"| {name} | {' | '.join(cells)} | {f'at most {maximum}' if maximum else 'none'} |")
        if maximum and any(value is not None and value > maximum for value in values):
            missed.append(name)

    def growth(shape: str) -> float | None:
        mib = large[shape].mib_around_walks
        return max(mib) - mib[0] if mib else None

    print(f"\n| {files:,} files | {' | '.join(large)} | Target |\n| --- | --- | --- | --- |")
    row("First listing, s", lambda s: large[s].listing, ".0f", _MAX_SECONDS)
    row(
        "Its time a file, over that with a tenth of the files",
        lambda s: large[s].listing / small[s].listing / 10,
        ".2f",
        _MAX_SLOWDOWN,
    )
    row("Refresh, s", lambda s: large[s].refresh, ".0f", _MAX_SECONDS)
    row(
        "Its time a file, likewise",
        lambda s: large[s].refresh / small[s].refresh / 10,
        ".2f",
        _MAX_SLOWDOWN,
    )
    row("Requests for a listing", lambda s: large[s].requests, ",")
    row("Index, bytes a file", lambda s: large[s].index_bytes / files, ".0f", _MAX_INDEX_BYTES)
    row("Peak anonymous memory, MiB", lambda s: large[s].peak_mib, ".0f", _MAX_MIB)
    row("The same with a tenth of the files", lambda s: small[s].peak_mib, ".0f")
    row("Its growth in two walks of half the files", growth, ".1f", _MAX_GROWTH_MIB)
    row(
        "From the start to the first read, s",
        lambda s: large[s].first_read or None,
        ".1f",
        _MAX_FIRST_READ_SECONDS,
    )
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench listing", description=__doc__)
    parser.add_argument("--millions", type=int, default=10, help="of files (default 10)")
    parser.add_argument(
        "--dir", default=os.environ["WARMSET_CACHE"], help="a directory on the disk for the index"
    )
    options = parser.parse_args()
    if not 2 <= options.millions <= 100:
        parser.error("--millions must be from 2 to 100")
    if not os.path.isdir(options.dir):
        parser.error(f"--dir: {options.dir} is not a directory")

    files = options.millions * 1_000_000
    large: dict[str, Figures] = {}
    small: dict[str, Figures] = {}
    for shape, key_of in ("One prefix", flat_key), ("A tree", tree_key):
        for count, results in (files // 10, small), (files, large):
            print(f"{shape}: {count:,} files", flush=True)
            results[shape] = _measure(count, key_of, options.dir)
    if missed := _report(files, large, small):
        raise RuntimeError(f"off target: {'; '.join(missed)}")


if __name__ == "__main__":
    run_main(main)
