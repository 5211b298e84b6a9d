"""Compares warm reads through warmset with the same files on the local disk.

Prints a Markdown table. Fails if a row misses its target, or touches the origin.
"""

import argparse
import contextlib
import os
import platform
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import sides
from harness.minio import Minio
from harness.mount import s3_environment
from harness.process import run_main
from harness.proxy import FaultProxy
from measure import measure
from rows import ROWS, Row


def _spread(values: Sequence[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}}-{max(values):{style}})"


def _print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _compare(
    rows: Sequence[Row], local: sides.Side, ours: sides.Side, origin: FaultProxy, turns: int
) -> None:
    cores = len(os.sched_getaffinity(0))
    print(f"\nLinux {platform.release()}, {cores} cores. Median (range) of {turns} turns.\n")
    _print_cells("Warm reads", f"{local.name}, MB/s", f"{ours.name}, MB/s", "Ratio", "Target")
    _print_cells(*["---"] * 5)
    missed = []
    for row in rows:
        origin.reset()
        rates = measure(row, [local, ours], turns)
        if origin.requests:
            raise RuntimeError(f"{row.name}: a warm row reached the origin: {origin.traffic()}")
        ratios = [a / b for a, b in zip(rates[ours], rates[local], strict=True)]
        speeds = [_spread([rate / 1e6 for rate in turn], ",.0f") for turn in rates.values()]
        _print_cells(row.name, *speeds, _spread(ratios, ".2f"), str(row.target or "none"))
        if row.target and statistics.median(ratios) < row.target:
            missed.append(row.name)
    if missed:
        raise RuntimeError(f"below target: {'; '.join(missed)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--turns", type=int, default=7, help="timed runs of each side (default 7)")
    parser.add_argument(
        "--rows", default="", metavar="TEXT", help="only rows with this in the name"
    )
    parser.add_argument(
        "--dir", default=os.environ["WARMSET_CACHE"], help="a folder on the disk to measure"
    )
    options = parser.parse_args()
    rows = [row for row in ROWS if options.rows in row.name]
    if not rows:
        parser.error(f"the rows are: {'; '.join(row.name for row in ROWS)}")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if not os.path.isdir(options.dir):
        parser.error(f"--dir: {options.dir} is not a folder")
    sizes = {name: size for row in rows for name, size in row.sizes.items()}

    with contextlib.ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="bench-", dir=options.dir)
        folder = Path(stack.enter_context(scratch)).resolve()
        print(f"Preparing {len(sizes):,} files, {sum(sizes.values()) / 1e6:,.0f} MB", flush=True)
        minio = Minio(folder / "minio")
        stack.callback(minio.stop)
        minio.start()
        bucket = minio.bucket()
        bucket.seed(sizes)
        origin = stack.enter_context(FaultProxy(minio.address))
        local = sides.local_disk(folder / "local", sizes)
        env = s3_environment(origin.endpoint, minio.keys)
        ours = stack.enter_context(sides.warmset(folder / "warmset", bucket.url(), env))
        minio.stop()  # It would take CPU for its scans. The proxy still counts any attempt.
        _compare(rows, local, ours, origin, options.turns)


if __name__ == "__main__":
    run_main(main)
