"""clang-tidy, which skips a file that has passed before with the very same inputs."""

import functools
import hashlib
import json
import os
import shlex
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.process import ROOT, run

# Debian's is older, and takes twice as long, since it checks system headers too.
_TIDY = os.environ["WARMSET_TIDY"] + "/bin/clang-tidy"
_BUILD = ROOT / "build"


@functools.cache
def _file_digest(name: str) -> str:
    """`name` is absolute, or relative to the checkout."""
    path = ROOT / name
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "missing"


def _digest(*lines: str) -> str:
    """Leaves out the checkout's path, so that checkouts share their passes."""
    return hashlib.sha256("\n".join(lines).replace(str(ROOT), "").encode()).hexdigest()


class _Record:
    """What is known of one text of a source file, under one tool, its settings and the flags.

    That is which files its last check read, and each state of them that has passed. To look a pass
    up takes no compiler.
    """

    def __init__(self, entry: dict[str, str], tool: str) -> None:
        folders = [f for f in Path(entry["file"]).parents if f.is_relative_to(ROOT)]
        files = [entry["file"], *(str(folder / ".clang-tidy") for folder in folders)]
        name = _digest(tool, entry["command"], *map(_file_digest, files))
        self._folder = Path(os.environ["WARMSET_CACHE"], "tidy", name)

    def has_passed(self) -> bool:
        inputs = self._folder / "inputs"
        return inputs.exists() and self._pass(inputs.read_text().splitlines()).exists()

    def add_pass(self, inputs: list[str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._pass(inputs).touch()
        (self._folder / "inputs").write_text("\n".join(inputs))

    def _pass(self, inputs: list[str]) -> Path:
        return self._folder / _digest(*(f"{name} {_file_digest(name)}" for name in inputs))


def _check(entry: dict[str, str], tool: str, began: float) -> bool:
    record = _Record(entry, tool)
    if record.has_passed():
        return True
    with tempfile.TemporaryDirectory() as scratch:
        rule = Path(scratch, "rule")
        # clang-tidy drops -MD, but not this spelling of it.
        command = [_TIDY, "--quiet", f"-p={_BUILD}", f"--extra-arg=-Wp,-MD,{rule}", entry["file"]]
        result = run("nice", *command, check=False, timeout=1200)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        names = shlex.split(rule.read_text().replace("\\\n", ""))[1:]
    paths = [Path(entry["directory"], name) for name in names]
    # The digest of a file that was edited meanwhile may not be of the text that was checked.
    if all(path.stat().st_mtime < began for path in paths):
        record.add_pass([str(path).removeprefix(f"{ROOT}/") for path in paths])
    return True


def tidy(sources: list[str]) -> bool:
    """Whether all of `sources`, relative to the checkout, pass. Generated headers must be built."""
    database = json.loads((_BUILD / "compile_commands.json").read_text())
    entries = {os.path.relpath(entry["file"], ROOT): entry for entry in database}
    if unbuilt := [source for source in sources if source not in entries]:
        print("no target builds", *unbuilt)
        return False
    tool = run(_TIDY, "--version").stdout.splitlines()[1]
    check = functools.partial(_check, tool=tool, began=time.time())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, (entries[source] for source in sources))))
