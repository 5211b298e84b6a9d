"""clang-tidy, which skips a file that has passed before with the very same inputs."""

import functools
import hashlib
import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.process import ROOT, run

_TIDY = "clang-tidy-19"
_BUILD = ROOT / "build"


@functools.cache
def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _key(entry: dict[str, str], tool: str) -> str | None:
    """Covers the tool, its settings, the flags and every file read, but not the checkout's path."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    del command[output : output + 2]
    command.remove("-c")
    scan = subprocess.run([*command, "-M"], cwd=entry["directory"], capture_output=True, text=True)
    if scan.returncode != 0:
        return None
    inputs = [Path(entry["directory"], p) for p in shlex.split(scan.stdout.replace("\\\n", ""))[1:]]
    settings = [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    inputs += [path for path in settings if path.is_relative_to(ROOT) and path.exists()]
    text = "\n".join([tool, *command, *(f"{path} {_file_digest(path)}" for path in inputs)])
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def _check(entry: dict[str, str], tool: str) -> bool:
    key = _key(entry, tool)
    passes = Path(os.environ["WARMSET_CACHE"], "tidy")
    if key and (passes / key).exists():
        return True
    result = run(_TIDY, "--quiet", "-p", _BUILD, entry["file"], check=False, timeout=1200)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    if key:
        passes.mkdir(parents=True, exist_ok=True)
        (passes / key).touch()
    return True


def tidy(sources: list[str]) -> bool:
    """Whether all of `sources`, relative to the checkout, pass. Generated headers must be built."""
    database = json.loads((_BUILD / "compile_commands.json").read_text())
    entries = {os.path.relpath(entry["file"], ROOT): entry for entry in database}
    if unbuilt := [source for source in sources if source not in entries]:
        print("no target builds", *unbuilt)
        return False
    check = functools.partial(_check, tool=run(_TIDY, "--version").stdout.splitlines()[0])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, (entries[source] for source in sources))))
