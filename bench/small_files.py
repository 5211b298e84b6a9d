"""Ordinary tools that write a tree of small files, and the requests that they cause."""

import dataclasses
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import origins
from datasets import Dataset
from harness.process import run
from measure import Sample, Stopwatch, Turn
from origins import CLOUD
from systems import WRITABLE
from workspace import Workspace

_DIRECTORIES = 10
_FILES_IN_EACH = 30
_WHEEL = "tree-1.0-py3-none-any.whl"
_GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.test"]


def _write_sources(directory: Path) -> None:
    """One tree of Python files: as it is, as an archive, as a repository and as a wheel."""
    tree = directory / "tree"
    for package in range(_DIRECTORIES):
        (tree / f"package{package}").mkdir(parents=True)
        for module in range(_FILES_IN_EACH):
            (tree / f"package{package}/module{module}.py").write_text(f"x = {package}, {module}\n")
    run("tar", "-cf", directory / "tree.tar", "-C", directory, "tree")
    run(*_GIT, "init", "--bare", "--template=", directory / "tree.git")
    for command in ["add", "."], ["commit", "-m", "First"]:
        run(*_GIT, f"--git-dir={directory}/tree.git", f"--work-tree={tree}", "-C", tree, *command)
    wheel = shutil.copytree(tree, directory / "wheel")
    (info := wheel / "tree-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tree\nVersion: 1.0\n")
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    (info / "RECORD").touch()
    Path(shutil.make_archive(str(wheel), "zip", wheel)).rename(directory / _WHEEL)


_SOURCES = Dataset("sources", _write_sources)

# Each takes the directory of the sources, and the one to write to.
TOOLS: dict[str, Callable[[Path, Path], list[str | Path]]] = {
    "tar x": lambda sources, to: ["tar", "-xf", sources / "tree.tar", "-C", to],
    "git clone": lambda sources, to: [*_GIT, "clone", f"file://{sources}/tree.git", to / "tree"],
    "pip install": lambda sources, to: [
        *(sys.executable, "-m", "pip", "install", "--no-index", "--prefix", to, sources / _WHEEL)
    ],
    "rsync -a": lambda sources, to: ["rsync", "-a", sources / "tree", to],
}


def turn(workspace: Workspace, name: str, tool: str) -> Turn:
    def take(_seed: int) -> Sample:
        sources = workspace.path(_SOURCES)
        with (
            origins.empty(CLOUD) as origin,
            WRITABLE[name](workspace.directory / "saving", origin) as system,
        ):
            before, watch = origin.requests(), Stopwatch(origin.pids)
            run(*TOOLS[tool](sources, system.root), timeout=1800)
            sample, requests = watch.stop(0), origin.requests() - before
            files = sum(not key.endswith("/") for key in origin.sizes())
        if files < _DIRECTORIES * _FILES_IN_EACH:
            raise RuntimeError(f"{tool} left only {files} files")
        return dataclasses.replace(sample, amount=files * 1e6, requests_each=requests / files)

    return take
