"""clang-tidy, which skips a translation unit that has passed before with the very same inputs."""

import functools
import hashlib
import json
import os
import re
import shlex
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.process import ROOT, run

# Debian's is older, and takes twice as long, since it checks system headers too.
_TIDY = os.environ["WARMSET_TIDY"] + "/bin/clang-tidy"

# These look only at the main file, and so miss the sources that a unity file includes.
MAIN_FILE_CHECKS = "-*,clang-diagnostic-*,misc-unused-using-decls,readability-duplicate-include"


@functools.cache
def _file_digest(name: str) -> str:
    """`name` is absolute, or relative to the checkout."""
    path = ROOT / name
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "missing"


def _digest(*lines: str) -> str:
    """Leaves out the checkout's path, so that checkouts share their results."""
    return hashlib.sha256("\n".join(lines).replace(str(ROOT), "").encode()).hexdigest()


class _CachedResults:
    """The cached results for one version of a source file, tool, configuration and flags.

    It stores which files the last check read, and a digest of their contents for each run that
    passed. A lookup does not run the compiler.
    """

    def __init__(self, entry: dict[str, str], tool: str) -> None:
        directories = [f for f in Path(entry["file"]).parents if f.is_relative_to(ROOT)]
        files = [entry["file"], *(str(directory / ".clang-tidy") for directory in directories)]
        name = _digest(tool, entry["command"], *map(_file_digest, files))
        self._directory = Path(os.environ["WARMSET_CACHE"], "tidy", name)

    def has_passed(self) -> bool:
        inputs = self._directory / "inputs"
        return inputs.exists() and self._pass_marker(inputs.read_text().splitlines()).exists()

    def add_pass(self, inputs: list[str]) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._pass_marker(inputs).touch()
        (self._directory / "inputs").write_text("\n".join(inputs))

    def _pass_marker(self, inputs: list[str]) -> Path:
        return self._directory / _digest(*(f"{name} {_file_digest(name)}" for name in inputs))


def _check(entry: dict[str, str], version: str, options: list[str], began: float) -> bool:
    cached = _CachedResults(entry, " ".join([version, *options]))
    if cached.has_passed():
        return True
    with tempfile.TemporaryDirectory() as scratch:
        rule = Path(scratch, "rule")
        # Another version of clang made the precompiled headers.
        flags = re.sub(r' -include-pch ("[^"]*"|\S+)', "", entry["command"])
        Path(scratch, "compile_commands.json").write_text(json.dumps([entry | {"command": flags}]))
        # clang-tidy drops -MD, but not this spelling of it.
        command = [_TIDY, "--quiet", *options, f"-p={scratch}", f"--extra-arg=-Wp,-MD,{rule}"]
        result = run("nice", *command, entry["file"], check=False, timeout=1200)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        names = shlex.split(rule.read_text().replace("\\\n", ""))[1:]
    paths = [Path(entry["directory"], name) for name in names]
    # If a file was edited during the check, its digest may not match what was checked.
    if all(path.stat().st_mtime < began for path in paths):
        cached.add_pass([str(path).removeprefix(f"{ROOT}/") for path in paths])
    return True


def _sources_in(unit: Path) -> list[str]:
    """The source files of a translation unit, relative to the checkout. See cmake/Unity.cmake."""
    if unit.parent.name == "unity":
        return re.findall(r'^#include "(.*)"', unit.read_text(), re.M)
    return [os.path.relpath(unit, ROOT)]


def tidy(sources: list[str], build: Path, checks: str = "") -> bool:
    """Whether every translation unit of `build` that holds one of `sources` passes.

    `sources` are relative to the checkout, and `checks` replace those of .clang-tidy. Generated
    headers must be built.
    """
    entries = []
    unbuilt = set(sources)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if held := set(sources).intersection(_sources_in(Path(entry["file"]))):
            entries.append(entry)
            unbuilt -= held
    if unbuilt:
        print("no target builds", *sorted(unbuilt))
        return False
    check = functools.partial(
        _check,
        version=run(_TIDY, "--version").stdout.splitlines()[1],
        options=[f"--checks={checks}"] if checks else [],
        began=time.time(),
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, entries)))
