"""Compares warmset with the local disk, with rclone and with s3fs.

Prints Markdown tables. Fails if a row misses its target, or a warm one touches the origin.
"""

import argparse
import contextlib
import os
import re
import tempfile
from pathlib import Path

import report
from harness.process import ROOT, run_main
from measure import measure
from report import Result
from rows import ROWS, SECTIONS, Row
from systems import OURS
from workspace import Workspace

_PAGE = ROOT / "docs/performance.md"


def _run(row: Row, workspace: Workspace, turns: int) -> Result:
    with contextlib.ExitStack() as stack:
        systems = row.systems(workspace, stack)
        result = Result(row, measure(systems, min(turns, row.max_turns), warm_up=row.warm))
    print(f"{row.name}: {'; '.join([result.cell(OURS), *result.verdicts()])}", flush=True)
    return result


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "--turns", type=int, default=5, help="timed runs of each system, at most (default 5)"
    )
    parser.add_argument("--rows", default="", metavar="REGEX", help="only rows whose name matches")
    parser.add_argument(
        "--dir", default=os.environ["WARMSET_CACHE"], help="a directory on the disk to measure"
    )
    parser.add_argument("--write", action="store_true", help="put the figures in the docs")
    options = parser.parse_args()
    try:
        options.rows = [row for row in ROWS if re.search(options.rows, row.name)]
    except re.error as error:
        parser.error(f"--rows: {error}")
    whole = [row for rows in SECTIONS.values() if rows[0] in options.rows for row in rows]
    if not options.rows or (options.write and options.rows != whole):
        names = "; ".join(row.name for row in ROWS)
        parser.error(f"the rows, of which --write takes whole sections, are: {names}")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if not os.path.isdir(options.dir):
        parser.error(f"--dir: {options.dir} is not a directory")
    return options


def _write(section: str, figures: str, results: list[Result]) -> None:
    opening = f"<!-- ./dev bench --write: {section} -->\n"
    before, _, rest = _PAGE.read_text().partition(opening)
    _PAGE.write_text(before + opening + figures + rest[rest.index("\n<!-- end -->") :])
    if section == "datasets":
        _PAGE.with_suffix(".svg").write_text(report.chart(results))


def _figures(hardware: str, results: list[Result]) -> str:
    kinds = ([result for result in results if result.row.warm == warm] for warm in (True, False))
    return "\n\n".join([hardware, *(report.table(some) for some in kinds if some)])


def main() -> None:
    options = _parse()
    results: list[Result] = []
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=options.dir) as directory,
        Workspace(Path(directory).resolve()) as workspace,
    ):
        hardware = report.hardware(workspace.directory, workspace.local)
        # Each section is reported as it ends, so that a later failure does not lose it.
        for section, rows in SECTIONS.items():
            own = [_run(row, workspace, options.turns) for row in rows if row in options.rows]
            if not own:
                continue
            figures = _figures(hardware, own)
            print(f"\n{figures}\n", flush=True)
            if options.write:
                _write(section, figures, own)
            results += own
    if missed := [r.row.name for r in results if not r.passes()]:
        raise RuntimeError(f"below target: {'; '.join(missed)}")


if __name__ == "__main__":
    run_main(main)
