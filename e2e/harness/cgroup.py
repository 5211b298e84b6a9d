"""Control groups below this process's own, in either version of cgroups."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from harness.process import wait_for

_V1_FILES = {"memory.max": "memory.limit_in_bytes"}


@contextlib.contextmanager
def limited(file: str, value: int) -> Iterator[Path]:
    """A cgroup whose parent has a limit such as "pids.max". Gives the file by which to join it.

    Its processes must end within the block.
    """
    controller = file.partition(".")[0]
    own = re.findall(rf"^\d+:{controller}:/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    parent = Path("/sys/fs/cgroup", *([controller, own[0]] if own else []))
    parent /= f"warmset-{os.getpid()}-{secrets.token_hex(3)}"
    (group := parent / "nested").mkdir(parents=True)
    try:
        (parent / (_V1_FILES.get(file, file) if own else file)).write_text(str(value))
        yield group / "cgroup.procs"
    finally:
        wait_for("an empty cgroup", lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()
        parent.rmdir()
